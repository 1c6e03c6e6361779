use docweir::Error;
use docweir::bson::{Bson, Document, doc};
use docweir::documents::{Guard, Preset, Versioned};
use docweir_testkit::mongo::Cluster;
use docweir_testkit::proxy::Action;
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use crate::rig::{Rig, code};

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Post {
    likes: i64,
}

impl Rig {
    async fn posts<T>(&self, stored: impl IntoIterator<Item = Document>) -> Versioned<T> {
        self.collection("posts").insert_many(stored).await.unwrap();
        self.weir.versioned("posts").ignore("views").open().await.unwrap()
    }

    async fn meddle(&self, id: i32, update: Document) {
        self.collection("posts").update_one(doc! {"_id": id}, update).await.unwrap();
    }
}

#[tokio::test]
async fn each_save_of_a_batch_gets_its_own_verdict() {
    let rig = Rig::new().await;
    let posts = rig.posts::<Post>((0..6).map(|id| doc! {"_id": id, "likes": id, "views": 0, "unknown": "kept"})).await;
    rig.unique_index("posts", doc! {"likes": 1}).await;
    let mut loaded: Vec<_> = join_all((0..6).map(|id| posts.get(id))).await.into_iter().map(Result::unwrap).collect();
    loaded.iter_mut().for_each(|post| post.likes += 10);
    (loaded[3].likes, loaded[4].likes) = (1, 4);
    rig.meddle(0, doc! {"$inc": {"views": 7}}).await;
    rig.meddle(1, doc! {"$set": {"bypassed": true}}).await;
    rig.collection("posts").delete_one(doc! {"_id": 2}).await.unwrap();
    rig.meddle(4, doc! {"$inc": {"likes": 100}}).await;
    rig.meddle(5, doc! {"$unset": {"views": 1}}).await;
    let verdicts = posts.save_all(&mut loaded).await;
    let codes: Vec<_> =
        verdicts.iter().map(|verdict| verdict.as_ref().map_or_else(Error::code, |()| "saved")).collect();
    assert_eq!(codes, ["saved", "stale", "not_found", "rejected", "stale", "saved"]);
    assert!(matches!(&verdicts[1], Err(Error::Stale { current }) if current.contains_key("bypassed")));

    loaded[0].likes += 10;
    posts.save(&mut loaded[0]).await.unwrap();
    posts.save(&mut loaded[0]).await.unwrap();
    let stored = rig.all("posts").await;
    assert_eq!(
        (stored.len(), &stored[0]),
        (5, &doc! {"_id": 0, "likes": 20_i64, "views": 7, "unknown": "kept", "_lock_version": 2})
    );
    assert!(!stored[4].contains_key("views"));
    assert_eq!((code(posts.delete(&loaded[1]).await), posts.delete(&loaded[0]).await), ("stale", Ok(())));
}

#[tokio::test]
async fn a_deleted_document_is_never_revived_however_bare_or_guarded() {
    let rig = Rig::new().await;
    for guard in [Guard::Content, Guard::Version] {
        let posts = rig.weir.versioned::<Document>("posts").guard(guard).ignore("views").open().await.unwrap();
        for stored in
            [doc! {"_id": 1}, doc! {"_id": 1, "views": 1}, doc! {"_id": 1, "a": 1}, doc! {"_id": 1, "_lock_version": 0}]
        {
            rig.collection("posts").insert_one(&stored).await.unwrap();
            let mut post = posts.get(1).await.unwrap();
            post.insert("b", 1);
            rig.collection("posts").delete_many(doc! {}).await.unwrap();
            assert_eq!((code(posts.save(&mut post).await), rig.all("posts").await), ("not_found", vec![]), "{stored}");
        }
    }
}

#[tokio::test]
async fn closures_of_two_processes_all_count_and_a_bad_one_fails_alone() {
    let rig = Rig::new().await;
    rig.command(doc! {"create": "posts", "validator": {"likes": {"$lt": 1000}}}).await;
    let handles = [
        rig.posts::<Post>([doc! {"_id": 1, "likes": 0}]).await,
        rig.other().await.versioned("posts").open().await.unwrap(),
    ];
    let like = |n: usize| {
        handles[n % 2].update(1, move |post| {
            post.likes += if n == 7 { 5000 } else { 1 };
            assert!(n != 8, "this closure panics on purpose");
            if n == 9 { Err(Error::Rejected("no".into())) } else { Ok(post.likes) }
        })
    };
    let mut seen: Vec<_> = join_all((0..103).map(like)).await.into_iter().flatten().collect();
    seen.sort_unstable();
    assert_eq!(seen, (1..=100).collect::<Vec<_>>());
    assert_eq!(rig.all("posts").await, [doc! {"_id": 1, "likes": 100_i64, "_lock_version": 100}]);
}

#[tokio::test]
async fn a_lost_reply_is_neither_stale_nor_applied_twice() {
    let rig = Rig::new().await;
    let posts = rig.posts::<Post>([doc! {"_id": 1, "likes": 0}]).await;
    rig.on_next(2, "replaceWith", Action::LoseReply);
    assert_eq!(posts.update(1, |post| Ok((post.likes += 1, post.likes).1)).await, Ok(1));
    let mut post = posts.get(1).await.unwrap();
    post.likes += 1;
    let mut after_restart = post.clone();
    rig.on_next(2, "commitTransaction", Action::LoseReply);
    posts.save_once(&mut post, "key").await.unwrap();
    posts.save_once(&mut after_restart.clone(), "key").await.unwrap();
    after_restart.likes = 9;
    assert_eq!(
        [
            code(posts.save_once(&mut after_restart, "key").await),
            code(posts.save_once(&mut after_restart, "new").await)
        ],
        ["key_reused", "stale"]
    );
    assert_eq!(rig.all("posts").await, [doc! {"_id": 1, "likes": 2_i64, "_lock_version": 2}]);
}

#[tokio::test]
async fn presets_version_as_their_libraries_do_and_a_merge_names_its_conflicts() {
    let rig = Rig::new().await;
    for (preset, field) in [
        (Preset::Mongoose, "__v"),
        (Preset::Version, "version"),
        (Preset::Beanie, "revision_id"),
        (Preset::Eve, "_etag"),
    ] {
        let posts = rig.weir.versioned::<Document>("posts").preset(preset).guard(Guard::Version).open().await.unwrap();
        let mut mine = posts.create(doc! {"a": 0, "b": 0}).await.unwrap();
        let (mut theirs, mut rival, first) = (mine.clone(), mine.clone(), mine.get(field).cloned().unwrap());
        for (post, field) in [(&mut theirs, "a"), (&mut mine, "b"), (&mut rival, "b")] {
            post.insert(field, 1);
        }
        posts.save(&mut theirs).await.unwrap();
        assert_eq!(code(posts.save(&mut mine).await), "stale");
        posts.save_merging(&mut mine).await.unwrap();
        assert_eq!((mine.get("a"), mine.get("b")), (Some(&Bson::Int32(1)), Some(&Bson::Int32(1))));
        assert!(
            mine.get(field).is_some_and(|version| *version != first && version.element_type() == first.element_type())
        );
        assert!(matches!(posts.save_merging(&mut rival).await, Err(Error::Conflict { paths, .. }) if paths == ["b"]));
    }
}

#[tokio::test]
async fn a_taken_id_is_told_apart_in_a_clustered_collection_too() {
    let rig = Rig::new().await;
    rig.command(doc! {"create": "clustered", "clusteredIndex": {"key": {"_id": 1}, "unique": true}}).await;
    rig.command(doc! {"create": "collated", "collation": {"locale": "en"}}).await;
    for name in ["clustered", "collated"] {
        rig.unique_index(name, doc! {"n": 1}).await;
        let posts = rig.weir.versioned::<Document>(name).open().await.unwrap();
        posts.create(doc! {"_id": "a", "n": 1}).await.unwrap();
        assert_eq!(posts.create(doc! {"_id": "a", "n": 2}).await.unwrap_err(), Error::Exists);
        assert_eq!(code(posts.create(doc! {"_id": "b", "n": 1}).await), "rejected");
    }
}

#[tokio::test]
async fn a_large_document_needs_the_version_guard() {
    let rig = Rig::new().await;
    let posts = rig.posts::<Post>([doc! {"_id": 1, "likes": 0, "_lock_version": 0, "body": "x".repeat(9 << 20)}]).await;
    let like = |post: &mut Post| Ok((post.likes += 1, post.likes).1);
    assert!(posts.update(1, like).await.unwrap_err().to_string().contains("guard"));
    assert_eq!(
        rig.weir.versioned::<Post>("posts").guard(Guard::Version).open().await.unwrap().update(1, like).await,
        Ok(1)
    );
}

#[tokio::test]
async fn saves_find_their_shard_and_can_move_to_another() {
    let cluster = Cluster::sharded().await;
    let rig = Rig::on(&cluster, std::time::Duration::from_secs(30)).await;
    let shard = doc! {"shardCollection": format!("{}.posts", rig.db.name()), "key": {"at.zone": "hashed"}};
    rig.db.client().database("admin").run_command(shard).await.unwrap();
    let posts = rig.posts::<Document>((0..8).map(|id| doc! {"_id": id, "at": {"zone": id}, "n": 0})).await;
    let mut loaded: Vec<_> = join_all((0..8).map(|id| posts.get(id))).await.into_iter().map(Result::unwrap).collect();
    for (id, post) in loaded.iter_mut().enumerate() {
        post.insert(if id < 4 { "n" } else { "at" }, doc! {"zone": id as i32 * 7 + 1});
    }
    rig.meddle(1, doc! {"$inc": {"n": 1}}).await;
    rig.collection("posts").delete_one(doc! {"_id": 2}).await.unwrap();
    let codes: Vec<_> = posts
        .save_all(&mut loaded)
        .await
        .iter()
        .map(|verdict| verdict.as_ref().map_or_else(Error::code, |()| ""))
        .collect();
    assert_eq!((codes, rig.all("posts").await.len()), (vec!["", "stale", "not_found", "", "", "", "", ""], 7));
}
