use docweir_paimon::{ColumnType, Schema, Store, Table, View, Warehouse};
use docweir_testkit::faulty::{Fault, Op};
use docweir_testkit::readers::{ICEBERG, parse};

use crate::rig::{DAY, Rig, keep_up, key, put};

#[tokio::test]
async fn a_crash_between_the_two_kinds_of_metadata_is_mended_by_the_next_commit() {
    for (op, part) in [(Op::Put, "deletes.parquet"), (Op::Create, ".metadata.json"), (Op::Put, "version-hint")] {
        let rig = Rig::new(&[]).await;
        put(&rig.table, 0..4, Some(1)).await.unwrap();
        rig.faults.script(move |seen, path| (seen == op && path.contains(part)).then_some(Fault::Reject));
        put(&rig.table, [1], None).await.unwrap_err();
        rig.faults.script(|_, _| None);
        assert_eq!(rig.keys("duckdb").len(), 4, "readers keep the last whole state");
        put(&rig.other().await, [2], None).await.unwrap();
        assert_eq!(rig.keys("duckdb"), [key(0), key(3)]);
    }
}

#[tokio::test]
async fn readers_keep_the_old_state_through_expiry_until_a_widened_column_is_rewritten() {
    let rig = Rig::new(&[("snapshot.num-retained.min", "1")]).await;
    put(&rig.table, 0..4, Some(1)).await.unwrap();
    put(&rig.table, [0], None).await.unwrap();
    let widen = |view: &View| {
        let mut schema = Schema::clone(view.schema());
        schema.columns[1].kind = ColumnType::Double;
        schema
    };
    rig.table.evolve(widen).await.unwrap();
    put(&rig.table, [], None).await.unwrap();
    // One step of the rewrite, and then another process takes over.
    rig.table.compact(rig.table.due_compaction().unwrap()).await.unwrap();
    rig.clock.advance(DAY);
    rig.table.tidy().await.unwrap();
    assert!(rig.table.view().awaits_rewrite());
    for reader in ICEBERG {
        assert_eq!(parse(&rig.outside(reader, &[]))[0].column("n"), [1_i64, 1, 1].map(Into::into));
    }

    keep_up(&rig.other().await).await;
    for reader in ICEBERG {
        assert_eq!(rig.outside(reader, &[]).matches("double").count(), 3);
    }
}

#[tokio::test]
async fn upkeep_through_another_address_of_the_folder_deletes_nothing_that_readers_need() {
    let rig = Rig::new(&[("snapshot.num-retained.min", "1")]).await;
    for number in 0..3 {
        put(&rig.table, [number], Some(1)).await.unwrap();
    }
    let link = rig.path("../../link");
    std::os::unix::fs::symlink(rig.path("../.."), &link).unwrap();
    let warehouse = Warehouse::new(Store::open(link.to_str().unwrap()).await.unwrap(), rig.clock.clone());
    rig.clock.advance(DAY);
    Table::open(&warehouse, rig.table.name()).await.unwrap().unwrap().tidy().await.unwrap();
    assert!(!rig.path("metadata/v1.metadata.json").exists());
    assert_eq!(rig.keys("pyiceberg").len(), 3);
}

#[tokio::test]
async fn versions_have_no_gaps_and_a_copy_keeps_its_files_through_expiry() {
    let rig = Rig::new(&[("snapshot.num-retained.min", "2")]).await;
    put(&rig.table, 0..3, Some(1)).await.unwrap();
    for _ in 0..3 {
        put(&rig.table, [], None).await.unwrap();
    }
    put(&rig.table, [1], None).await.unwrap();
    rig.clock.advance(DAY);
    rig.table.tidy().await.unwrap();
    let version = |number| std::fs::read(rig.path(&format!("metadata/v{number}.metadata.json"))).unwrap();
    assert_eq!([2, 3, 4].map(version), [1; 3].map(version));
    assert_eq!(rig.keys("duckdb"), [key(0), key(2)]);
    std::fs::write(rig.path("metadata/version-hint.text"), "4").unwrap();
    assert_eq!(rig.keys("duckdb").len(), 3);
}

#[tokio::test]
async fn a_gap_after_a_version_that_got_no_hint_takes_no_reader_back_in_time() {
    let rig = Rig::new(&[]).await;
    for keys in [0..1, 1..2, 0..0] {
        put(&rig.table, keys, Some(1)).await.unwrap();
    }
    std::fs::write(rig.path("metadata/version-hint.text"), "1").unwrap();
    put(&rig.other().await, [2], Some(1)).await.unwrap();
    let version = |number| std::fs::read(rig.path(&format!("metadata/v{number}.metadata.json"))).unwrap();
    assert_eq!(version(3), version(2));
}
