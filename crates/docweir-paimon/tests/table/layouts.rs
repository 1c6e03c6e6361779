//! Partitions, buckets, merge-on-read and changelogs, against a model and against Apache's readers.

use std::collections::BTreeMap;

use docweir_paimon::Marks;
use docweir_testkit::readers;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::rig::{DAY, Model, Rig, commit, keep_up, key, model, put, write};

const VECTORS: (&str, &str) = ("deletion-vectors.enabled", "true");
const SMALL_BUCKETS: (&str, &str) = ("dynamic-bucket.target-row-num", "40");
const SMALL_FILES: (&str, &str) = ("target-file-size", "8kb");

/// Commits random writes and deletes, with compactions that run late, early and across commits.
async fn churn(rig: &Rig, seed: u64) -> Model {
    let (mut rng, mut expected, mut pending) = (StdRng::seed_from_u64(seed), Model::new(), None);
    for round in 0..45 {
        let (start, span) = (rng.random_range(0..150), rng.random_range(1..60));
        let mut changes = BTreeMap::new();
        for _ in 0..rng.random_range(1..30) {
            changes.insert(start + rng.random_range(0..span), rng.random_bool(0.7).then(|| rng.random_range(0..9)));
        }
        commit(&rig.table, write(&rig.table, &[changes.clone().into_iter().collect()]).await.unwrap()).await.unwrap();
        for (number, value) in changes {
            expected.remove(&key(number));
            expected.extend(value.map(|value| (key(number), value)));
        }
        if let Some(compaction) = pending.take() {
            rig.table.compact(compaction).await.unwrap();
        }
        // The last rounds leave it to the writer to make room.
        if round < 15 {
            pending = rig.table.due_compaction();
        }
    }
    assert_eq!(rig.contents().await, expected);
    let unmarked = rig.table.view().unmarked_keys(&Marks::default(), None, 20).await.unwrap();
    assert_eq!(unmarked, expected.keys().take(20).cloned().collect::<Vec<_>>());
    expected
}

fn seen_by(rig: &Rig, reader: &str, arguments: &[&str]) -> Model {
    let contents = readers::parse(&rig.outside(reader, arguments)).remove(0);
    let model: Model =
        contents.keys().into_iter().zip(contents.column("n").iter().map(|n| n.as_i64().unwrap())).collect();
    assert_eq!(model.len(), contents.rows.len(), "{reader} sees a key twice");
    model
}

async fn check(is_partitioned: bool, options: &[(&str, &str)], readers: &[&str]) {
    let rig = Rig::with_paimon_defaults(is_partitioned, options).await;
    let expected = churn(&rig, options.len() as u64).await;
    keep_up(&rig.table).await;
    for reader in readers {
        assert_eq!(seen_by(&rig, reader, &[]), expected, "{reader}");
    }
    let has_changelog = options.iter().any(|(key, _)| *key == "changelog-producer");
    assert_eq!(seen_by(&rig, "java-stream", if has_changelog { &["--strict"] } else { &[] }), expected, "stream");
    if has_changelog {
        let last = rig.table.view().state().id().to_string();
        assert_eq!(seen_by(&rig, "java-stream", &["--snapshot", &last, "--full"]), expected, "stream from the rows");
    }
    assert!(rig.table.purge().await.unwrap().is_empty());
    assert_eq!((rig.contents().await, rig.table.view().state().rows()), (expected.clone(), expected.len() as u64));
    assert_eq!(rig.data_files(), rig.table.view().state().files().len());
}

#[tokio::test]
async fn dynamic_buckets_without_vectors() {
    check(false, &[SMALL_BUCKETS, SMALL_FILES], &["java", "pypaimon"]).await;
}

#[tokio::test]
async fn fixed_buckets_with_an_input_changelog() {
    check(false, &[("bucket", "3"), ("changelog-producer", "input")], &["java"]).await;
}

#[tokio::test]
async fn partitions_with_dynamic_buckets_and_a_lookup_changelog() {
    check(true, &[SMALL_BUCKETS, ("changelog-producer", "lookup")], &["java", "pypaimon"]).await;
}

#[tokio::test]
async fn partitions_with_fixed_buckets_and_vectors() {
    check(true, &[VECTORS, ("bucket", "2")], &["java", "pypaimon", "duckdb", "pyiceberg"]).await;
}

#[tokio::test]
async fn java_finds_our_keys_in_their_buckets_and_we_go_on_after_it() {
    for options in [&[SMALL_BUCKETS, VECTORS][..], &[("bucket", "3")]] {
        let rig = Rig::with_paimon_defaults(false, options).await;
        let mut expected = churn(&rig, 7).await;
        let (gone, _) = expected.pop_last().unwrap();
        rig.outside("java-delete-row", &[&gone]);
        rig.outside("java-compact", &[]);
        assert_eq!(rig.contents().await, expected);
        rig.table.reopen().await.unwrap();
        put(&rig.table, 0..300, Some(1)).await.unwrap();
        assert_eq!(seen_by(&rig, "java", &[]), model(0..300, 1));
    }
}

#[tokio::test]
async fn without_vectors_a_deleted_row_is_erased_in_time() {
    let rig = Rig::with_paimon_defaults(false, &[]).await;
    put(&rig.table, 0..10, Some(1)).await.unwrap();
    put(&rig.table, [3], None).await.unwrap();
    for _ in 0..14 {
        rig.clock.advance(DAY);
        put(&rig.table, [], None).await.unwrap();
        keep_up(&rig.table).await;
    }
    assert_eq!((rig.table.view().state().rows(), rig.data_files()), (9, 1));
}

#[tokio::test]
async fn a_draft_that_another_writer_overtook_is_refused() {
    let rig = Rig::with_paimon_defaults(false, &[SMALL_BUCKETS]).await;
    put(&rig.table, 0..30, Some(1)).await.unwrap();
    let late = write(&rig.table, &[(30..50).map(|key| (key, Some(2))).collect()]).await.unwrap();
    put(&rig.other().await, 45..60, Some(3)).await.unwrap();
    assert!(commit(&rig.table, late).await.unwrap_err().to_string().contains("wrote rows"));
    put(&rig.table, 0..60, Some(4)).await.unwrap();
    assert_eq!(rig.contents().await, model(0..60, 4));
}

#[tokio::test]
async fn a_table_with_vectors_asks_for_the_lookup_join_that_obeys_them() {
    assert_eq!(Rig::new(&[]).await.table.view().schema().options["lookup.cache"], "FULL");
}
