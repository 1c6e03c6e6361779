//! Tables on an S3 store.

use std::sync::Arc;

use bson::spec::BinarySubtype;
use bson::{Binary, doc};
use docweir_paimon::Store;
use docweir_testkit::faulty::{Fault, Faults};
use docweir_testkit::proxy::{Action, Proxy, find};
use docweir_testkit::s3::{BUCKET, KEY_ID, S3, SECRET};
use docweir_testkit::workload::{object_id, scatter};

use crate::rig::{Rig, numbered};

pub async fn on_s3(port: u16) -> Rig {
    let mut rig = Rig::new().await;
    rig.lake = format!("s3://{BUCKET}/ware house");
    rig.variables = S3::variables(port);
    rig
}

#[tokio::test]
async fn a_table_on_s3_is_synced_in_parts_read_and_purged() {
    let mut rig = on_s3(S3::shared().port).await;
    rig.lake = format!("s3://{BUCKET}/warehouse");
    let mut orders = rig.orders("c", object_id, 1000).await;
    // Noise does not compress, so the file goes up in several parts.
    let noise = |n: u64| (0..1 << 17).flat_map(|word| scatter(n << 32 | word).to_le_bytes()).collect();
    let large =
        |n| doc! {"_id": object_id(n + 5000), "noise": Binary { subtype: BinarySubtype::Generic, bytes: noise(n) }};
    rig.insert("c", (0..14).map(large)).await;
    rig.sync(&[]).await;
    orders.churn(300).await.unwrap();
    rig.sync(&[]).await;
    rig.assert_equal("c", &["pypaimon", "pyiceberg"]).await;
    assert_eq!(rig.status("c").await["rows"], rig.read("duckdb", "c").await.rows.len());

    rig.run(&["compact", &rig.lake, &rig.full("c"), "--purge"]).await.ok();
    rig.verify(&[]).await.ok();
    rig.assert_equal("c", &["pypaimon", "pyiceberg"]).await;
}

#[tokio::test]
async fn credentials_and_the_endpoint_can_come_from_a_profile() {
    let mut rig = on_s3(S3::shared().port).await;
    rig.insert("c", numbered(0..3)).await;
    let path = rig.scratch.path().join("aws").display().to_string();
    let profile = |secret| {
        let endpoint = format!("http://127.0.0.1:{}", S3::shared().port);
        format!(
            "[profile lake]\nregion=us-east-1\nendpoint_url={endpoint}\naws_access_key_id={KEY_ID}\naws_secret_access_key={secret}\n"
        )
    };
    let variables = [("AWS_PROFILE", "lake"), ("AWS_CONFIG_FILE", &path), ("AWS_EC2_METADATA_DISABLED", "true")];
    rig.variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();

    std::fs::write(&path, profile("hunter2")).unwrap();
    assert!(!rig.try_sync(&[]).await.fails_with(&["check the credentials"]).err.contains("hunter2"));
    std::fs::write(&path, profile(SECRET)).unwrap();
    rig.sync(&[]).await;
    assert_eq!(rig.status("c").await["rows"], 3);
}

#[tokio::test]
async fn a_store_that_ignores_the_condition_is_refused() {
    let store = Store::new(Arc::new(S3::shared().objects()), "s3://lake");
    store.probe().await.unwrap();
    let faults = Faults::default();
    faults.script(|_, _| Some(Fault::IgnoreCondition));
    assert!(faults.wrap(store).probe().await.unwrap_err().to_string().contains("ignores conditional writes"));
}

#[tokio::test]
async fn lost_replies_and_cut_requests_commit_each_change_once() {
    let proxy = Proxy::start(S3::shared().port).await;
    let rig = on_s3(proxy.port).await;
    let mut seen = 0;
    proxy.set(move |request| {
        seen += u32::from(request.starts_with(b"PUT "));
        match request.starts_with(b"PUT ") {
            true if find(request, "/snapshot/snapshot-").is_some() => Action::LoseReply,
            true if seen > 3 && seen % 7 == 0 => Action::Cut,
            _ => Action::Pass,
        }
    });
    rig.insert("c", numbered(0..10)).await;
    rig.sync(&[]).await;
    rig.update("c", 1, doc! {"$inc": {"n": 1}}).await;
    rig.sync(&[]).await;
    let status = rig.status("c").await;
    assert_eq!((&status["files"], &status["hidden_rows"]), (&2.into(), &1.into()));
    rig.verify(&[]).await.ok();
}
