use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{Float64Array, StringArray};
use docweir_paimon::{ColumnType, Marks, Rows, Schema};
use docweir_testkit::faulty::Op;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::rig::{Model, Rig, commit, keep_up, key, model, put, write};

#[tokio::test]
async fn compaction_never_changes_an_answer_though_rows_are_hidden_while_it_runs() {
    let (rig, mut rng, mut expected) =
        (Rig::new(&[("target-file-size", "4kb")]).await, StdRng::seed_from_u64(1), Model::new());
    let (mut planned, mut compactions) = (None, 0);
    for _ in 0..60 {
        let change = |_| (rng.random_range(0..3000), rng.random_ratio(3, 4).then(|| rng.random()));
        let batch: Vec<_> = (0..200).map(change).collect::<BTreeMap<_, _>>().into_iter().collect();
        for (number, value) in &batch {
            expected.remove(&key(*number));
            expected.extend(value.map(|value| (key(*number), value)));
        }
        commit(&rig.table, write(&rig.table, &[batch]).await.unwrap()).await.unwrap();
        // It was planned before that append.
        if let Some(compaction) = planned.take() {
            rig.table.compact(compaction).await.unwrap();
            compactions += 1;
        }
        planned = rig.table.due_compaction();
        assert_eq!(rig.contents().await, expected);
    }
    assert!(compactions > 5);
    for reader in ["java", "java-stream", "duckdb"] {
        assert!(rig.keys(reader).iter().eq(expected.keys()), "{reader}");
    }
}

#[tokio::test]
async fn a_writer_that_outruns_compaction_does_some_itself() {
    let rig = Rig::new(&[]).await;
    for number in 1..70 {
        put(&rig.table, [0, number, 100], Some(1)).await.unwrap();
        assert!(rig.table.view().state().files().len() <= 24);
    }
    rig.outside("java-compact", &[]);
    assert_eq!(rig.contents().await, model((0..70).chain([100]), 1));
}

#[tokio::test]
async fn batches_that_all_overlap_are_merged_before_they_are_committed() {
    let rig = Rig::new(&[]).await;
    let batches: Vec<_> = (0..50).map(|number| vec![(number, Some(1)), (99 - number, Some(1))]).collect();
    commit(&rig.table, write(&rig.table, &batches).await.unwrap()).await.unwrap();
    assert!(rig.count("bucket-0") <= 8);
    assert_eq!(rig.contents().await, model(0..100, 1));
}

#[tokio::test]
async fn a_full_compaction_ends_though_a_nan_comes_late() {
    let rig = Rig::new(&[]).await;
    let with_double = |view: &docweir_paimon::View| {
        let mut schema = Schema::clone(view.schema());
        schema.columns[1].kind = ColumnType::Double;
        schema
    };
    let (schema, draft) = (rig.table.evolve(with_double).await.unwrap(), rig.table.draft());
    let mut writer = draft.writer();
    for (keys, value) in [(0..5000, 1.0), (5000..5001, f64::NAN)] {
        let values = Arc::new(Float64Array::from_value(value, keys.clone().count()));
        let columns = vec![Arc::new(StringArray::from_iter_values(keys.map(key))) as _, values as _];
        writer.write(Rows { schema: schema.clone(), columns, deleted: None }).await.unwrap();
    }
    commit(&rig.table, (draft, writer.finish().await.unwrap())).await.unwrap();
    rig.table.compact_fully().await.unwrap();
    assert_eq!((rig.table.view().state().id(), rig.table.view().state().files().len()), (2, 1));
}

#[tokio::test]
async fn a_look_up_reads_only_the_file_that_can_hold_the_key() {
    let rig = Rig::new(&[("target-file-size", "4kb")]).await;
    let batches: Vec<_> =
        (0..20).map(|part| (part * 3000..(part + 1) * 3000).map(|n| (n, Some(n))).collect()).collect();
    commit(&rig.table, write(&rig.table, &batches).await.unwrap()).await.unwrap();
    keep_up(&rig.table).await;
    let (view, mut found) = (rig.other().await.view(), 0);
    let before = rig.faults.count(Op::Get);
    view.find(&vec![key(31_234)].into(), &Marks::default(), |rows| found += rows.asked.len()).await.unwrap();
    assert_eq!((view.state().files().len(), found, rig.faults.count(Op::Get) - before), (20, 1, 1));
}
