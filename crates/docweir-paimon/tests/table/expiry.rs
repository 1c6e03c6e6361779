use docweir_paimon::{Error, Schema, View};

use crate::rig::{DAY, HOUR, Rig, commit, keep_up, key, model, put, write};

#[tokio::test]
async fn files_and_metadata_stay_bounded_and_tags_and_consumers_keep_what_they_need() {
    let rig = Rig::new(&[]).await;
    let churn = async |rounds| {
        for round in 0..rounds {
            put(&rig.table, [0, round % 50 + 1], Some(round)).await.unwrap();
            rig.clock.advance(HOUR / 4);
            keep_up(&rig.table).await;
        }
        ["bucket-0", "index", "manifest", "metadata", "snapshot"].map(|folder| rig.count(folder))
    };
    churn(3).await;
    rig.outside("java-tag", &["early"]);
    let consumer = rig.path("consumer/consumer-flink");
    std::fs::create_dir_all(rig.path("consumer")).unwrap();
    std::fs::write(&consumer, r#"{"nextSnapshot":2}"#).unwrap();
    churn(30).await;
    assert!(!rig.path("snapshot/snapshot-1").exists());
    assert!(rig.outside("java", &["--snapshot", "2"]).contains(&key(2)));

    std::fs::remove_file(consumer).unwrap();
    let (early, late) = (churn(40).await, churn(80).await);
    assert!(early.iter().zip(late).all(|(early, late)| late <= early * 3 / 2) && late[4] <= 13, "{early:?} {late:?}");
    // The tag is a copy of snapshot 3, so putting it back shows whether its files are whole.
    std::fs::copy(rig.path("tag/tag-early"), rig.path("snapshot/snapshot-3")).unwrap();
    assert_eq!(rig.outside("pypaimon", &["--snapshot", "3"]).lines().count(), 1 + 4);
    assert_eq!(rig.keys("pyiceberg").len(), 51);
}

#[tokio::test]
async fn a_deleted_row_is_erased_within_the_stated_time_and_a_dead_consumer_is_named() {
    let rig = Rig::new(&[]).await;
    put(&rig.table, 0..10_000, Some(1)).await.unwrap();
    rig.clock.advance(DAY * 400);
    put(&rig.table, [9999], None).await.unwrap();
    rig.table.tag("replaced").await.unwrap();
    let live_on = async |days| {
        for _ in 0..days * 4 {
            rig.clock.advance(HOUR * 6);
            put(&rig.table, [], None).await.unwrap();
            keep_up(&rig.table).await;
        }
    };
    live_on(5).await;
    assert_eq!(rig.table.view().state().files().len(), 2, "one delete does not rewrite a cold file at once");
    live_on(9).await;
    assert_eq!(
        (rig.outside("grep", &[&key(9999)]), rig.table.unerased_since_ms().await.unwrap()),
        (String::new(), None)
    );

    let next = rig.table.view().state().id();
    std::fs::write(rig.path("consumer/consumer-dead"), format!(r#"{{"nextSnapshot":{next}}}"#)).unwrap();
    put(&rig.table, [9998], None).await.unwrap();
    live_on(8).await;
    assert_eq!(
        rig.table.blockers().await.unwrap().iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["consumer dead"]
    );
    assert!(rig.table.unerased_since_ms().await.unwrap().is_some());
}

#[tokio::test]
async fn orphans_go_after_a_day_and_a_writer_that_owned_one_cannot_commit_it() {
    let rig = Rig::new(&[]).await;
    put(&rig.table, [1], Some(1)).await.unwrap();
    let uncommitted = write(&rig.table, &[vec![(2, Some(1))]]).await.unwrap();
    rig.table.tidy().await.unwrap();
    rig.clock.advance(HOUR * 23);
    rig.table.tidy().await.unwrap();
    assert_eq!(rig.count("bucket-0"), 2);
    rig.clock.advance(HOUR * 2);
    let appends = async {
        for _ in 0..20 {
            put(&rig.table, [], None).await.unwrap();
        }
    };
    tokio::join!(rig.table.tidy(), appends).0.unwrap();
    assert_eq!(rig.count("bucket-0"), 1);
    assert!(matches!(commit(&rig.table, uncommitted).await, Err(Error::Conflict(_))));
    assert_eq!(rig.contents().await, model([1], 1));
}

#[tokio::test]
async fn an_unreadable_manifest_stops_the_clean_up_before_it_deletes_anything() {
    let rig = Rig::new(&[]).await;
    put(&rig.table, [1], Some(1)).await.unwrap();
    rig.table.tidy().await.unwrap();
    for file in std::fs::read_dir(rig.path("manifest")).unwrap().map(|file| file.unwrap().path()) {
        if !file.to_string_lossy().contains("manifest-list") {
            std::fs::write(file, "damaged").unwrap();
        }
    }
    rig.clock.advance(DAY * 2);
    assert!(rig.table.tidy().await.unwrap_err().to_string().contains("cannot read"));
    assert_eq!(rig.count("bucket-0"), 1);
}

#[tokio::test]
async fn expiry_after_another_engines_commits_keeps_the_checkpoint() {
    let rig = Rig::new(&[("snapshot.num-retained.min", "1")]).await;
    put(&rig.table, 0..3, Some(1)).await.unwrap();
    put(&rig.table, [1], None).await.unwrap();
    rig.outside("java-compact", &[]);
    rig.clock.advance(DAY);
    rig.other().await.tidy().await.unwrap();
    assert!(!rig.path("snapshot/snapshot-2").exists());
    assert_eq!(rig.other().await.view().state().checkpoint(), Some("position"));
}

#[tokio::test]
async fn only_the_consumers_of_others_expire_and_only_if_the_table_says_so() {
    for (options, left) in [(&[][..], 2), (&[("consumer.expiration-time", "1 d")], 1)] {
        let rig = Rig::new(options).await;
        put(&rig.table, [1], Some(1)).await.unwrap();
        rig.table.hold("catalog", 1).await.unwrap();
        std::fs::write(rig.path("consumer/consumer-flink"), r#"{"nextSnapshot":1}"#).unwrap();
        rig.table.tidy().await.unwrap();
        assert_eq!(rig.count("consumer"), 2);
        rig.clock.advance(DAY * 2);
        rig.table.tidy().await.unwrap();
        assert_eq!((rig.count("consumer"), rig.table.held_at("catalog").await.unwrap()), (left, Some(1)));
    }
}

#[tokio::test]
async fn a_branch_with_a_schema_of_its_own_keeps_its_files_and_its_changelog() {
    let rig = Rig::new(&[("changelog-producer", "input")]).await;
    put(&rig.table, [1], Some(1)).await.unwrap();
    rig.table.tidy().await.unwrap();
    let alter = |view: &View| {
        let mut schema = Schema::clone(view.schema());
        schema.options.insert("comment".into(), "on a branch".into());
        schema
    };
    rig.table.evolve(alter).await.unwrap();
    put(&rig.table, [2], Some(1)).await.unwrap();
    for (folder, file) in [("snapshot", "snapshot-2"), ("schema", "schema-1")] {
        let branch = rig.path("branch/branch-b").join(folder);
        std::fs::create_dir_all(&branch).unwrap();
        std::fs::rename(rig.path(folder).join(file), branch.join(file)).unwrap();
    }
    let files = rig.data_files();
    rig.clock.advance(DAY * 2);
    rig.other().await.tidy().await.unwrap();
    assert_eq!((rig.data_files(), rig.contents().await), (files, model([1], 1)));
}

#[tokio::test]
async fn expiry_leaves_the_changelog_that_a_branch_shares() {
    let rig = Rig::new(&[("changelog-producer", "input"), ("snapshot.num-retained.min", "1")]).await;
    put(&rig.table, [1], Some(1)).await.unwrap();
    let branch = rig.path("branch/branch-b/snapshot");
    std::fs::create_dir_all(&branch).unwrap();
    std::fs::copy(rig.path("snapshot/snapshot-1"), branch.join("snapshot-1")).unwrap();
    put(&rig.table, [2], Some(1)).await.unwrap();
    let files = rig.data_files();
    rig.clock.advance(DAY * 2);
    rig.table.tidy().await.unwrap();
    assert_eq!((rig.path("snapshot/snapshot-1").exists(), rig.data_files()), (false, files));
}
