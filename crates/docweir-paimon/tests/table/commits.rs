use docweir_paimon::{Claim, Error, Terms};
use docweir_testkit::eventually;
use docweir_testkit::faulty::{Fault, Op};

use crate::rig::{Rig, commit, key, model, put, write};

#[tokio::test]
async fn a_commit_lands_once_whether_its_request_or_its_reply_is_lost() {
    let rig = Rig::new(&[]).await;
    for (id, fault) in (1..).zip([Fault::LoseReply, Fault::Reject]) {
        rig.faults.on_next(Op::Create, "snapshot-", fault);
        put(&rig.table, 0..3, Some(id)).await.unwrap();
        assert_eq!((rig.other().await.view().state().id(), rig.contents().await), (id, model(0..3, id)));
    }
}

#[tokio::test]
async fn two_processes_that_race_for_every_snapshot_lose_no_commit() {
    let rig = Rig::new(&[]).await;
    put(&rig.table, [0], Some(1)).await.unwrap();
    let other = rig.other().await;
    let race = async |table, first: i64| {
        for number in first..first + 10 {
            put(table, [0, number], Some(1)).await.unwrap();
        }
    };
    tokio::join!(race(&rig.table, 1), race(&other, 11));
    assert_eq!((rig.other().await.view().state().id(), rig.contents().await), (21, model(0..21, 1)));
    assert!(
        std::fs::read_dir(rig.path("snapshot")).unwrap().all(|file| !file
            .unwrap()
            .file_name()
            .to_string_lossy()
            .contains(['#', '.']))
    );
}

#[tokio::test]
async fn of_two_claims_the_greater_holds_whichever_comes_first() {
    let rig = Rig::new(&[]).await;
    let other = rig.other().await;
    let [lesser, greater] = ["a", "b"].map(|owner| Claim { epoch: 1, owner: owner.into() });
    rig.table.claim(&lesser).await.unwrap();
    other.claim(&greater).await.unwrap();
    let (draft, files) = write(&rig.table, &[vec![(1, Some(1))]]).await.unwrap();
    let appended =
        rig.table.append(&draft, files, Terms { claim: Some(&lesser), expected: None, checkpoint: "" }).await;
    assert!(matches!((appended, rig.table.claim(&lesser).await), (Err(Error::Fenced), Err(Error::Fenced))));
    assert_eq!(rig.contents().await, model([], 0));
}

#[tokio::test]
async fn a_process_that_slept_through_an_expiry_does_not_commit_into_the_gap() {
    let rig = Rig::new(&[]).await;
    put(&rig.table, [1], Some(1)).await.unwrap();
    let written = write(&rig.table, &[vec![(9, Some(1))]]).await.unwrap();
    let other = rig.other().await;
    put(&other, [2], Some(1)).await.unwrap();
    other.purge().await.unwrap();
    assert!(matches!(commit(&rig.table, written).await, Err(Error::Conflict(_))));
    assert_eq!(rig.keys("java"), [key(1), key(2)]);
}

#[tokio::test]
async fn a_store_that_is_full_loses_nothing_and_works_again_once_it_has_room() {
    let rig = Rig::new(&[]).await;
    put(&rig.table, 0..3, Some(0)).await.unwrap();
    for room in 0.. {
        let mut left = room;
        rig.faults.script(move |op, _| {
            left -= i32::from(op == Op::Put);
            (op == Op::Put && left < 0).then_some(Fault::Reject)
        });
        let outcome = put(&rig.table, 0..3, Some(room.into())).await;
        rig.faults.script(|_, _| None);
        let numbers: Vec<_> = rig.contents().await.into_values().collect();
        assert!(
            numbers.len() == 3 && numbers.iter().all(|number| *number == numbers[0]),
            "a commit is whole or absent"
        );
        match outcome {
            Err(error) => assert!(matches!(error, Error::Unavailable(_))),
            Ok(()) => {
                assert_eq!(numbers[0], i64::from(room));
                break;
            }
        }
        rig.table.reopen().await.unwrap();
    }
    assert_eq!(rig.keys("duckdb"), [key(0), key(1), key(2)]);
}

#[tokio::test]
async fn work_that_fails_before_its_commit_leaves_no_data_file() {
    let rig = Rig::new(&[]).await;
    rig.faults.on_next(Op::Put, "manifest", Fault::Reject);
    put(&rig.table, 0..3, Some(1)).await.unwrap_err();
    eventually("the clean-up", async || if rig.count("bucket-0") == 0 { Ok(()) } else { Err("a file is left".into()) })
        .await;
}
