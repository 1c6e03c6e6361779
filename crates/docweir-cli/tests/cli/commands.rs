//! `show`, `status` and `--config`.

use bson::doc;
use docweir_testkit::generate::decimal;

use crate::rig::{Rig, numbered};

#[tokio::test]
async fn show_prints_chosen_rows_and_columns_now_or_earlier() {
    let rig = Rig::new().await;
    let first = doc! {"_id": 1, "price": decimal("2.50"), "at": bson::DateTime::from_millis(0), "note": "a\u{1b}[2J"};
    rig.insert("c", [first, doc! {"_id": 2}, doc! {"_id": -3}]).await;
    rig.sync(&[]).await;
    let earlier = jiff::Timestamp::now().to_string();
    rig.delete("c", 2).await;
    rig.sync(&[]).await;
    let table = rig.full("c");
    let show = async |more: &[&str]| rig.run(&[&["show", &rig.lake, &table], more].concat()).await;

    let all = "\
_id  price  at                    note
-3   NULL   NULL                  NULL
1    2.50   1970-01-01T00:00:00Z  a\\u{1b}[2J
";
    assert_eq!(show(&[]).await.ok().out, all);
    assert_eq!(show(&["--id", "1", "--columns", "PRICE,_id"]).await.ok().out, "price  _id\n2.50   1\n");
    assert_eq!(show(&["--limit", "1", "--columns", "_id"]).await.ok().out, "_id\n-3\n");
    assert_eq!(show(&["--id", "2", "--columns", "_id", "--at", &earlier]).await.ok().out, "_id\n2\n");
    show(&["--id", "2"]).await.fails_with(&["no row with the _id 2"]);
    show(&["--at", "1h ago"]).await.fails_with(&["keeps no snapshot", "snapshot.time-retained"]);
    show(&["--at", "2027-01-02 10:00"]).await.fails_with(&["with its zone"]);
    show(&["--columns", "cost"]).await.fails_with(&["no column \"cost\"", "price"]);
    rig.run(&["show", &rig.lake, "no.table"]).await.fails_with(&["has no table no.table"]);
}

#[tokio::test]
async fn status_tells_position_and_size_from_the_table_alone() {
    let rig = Rig::new().await;
    rig.run(&["status", &rig.lake]).await.fails_with(&["holds no table"]);
    rig.insert("c", numbered(0..10)).await;
    rig.sync(&[]).await;
    rig.delete("c", 1).await;
    let deleted_at = rig.admin(doc! {"ping": 1}).await.get_timestamp("operationTime").unwrap();
    rig.sync(&[]).await;

    let status = rig.status("c").await;
    for (name, value) in [("rows", 9), ("hidden_rows", 2), ("files", 2)] {
        assert_eq!(status[name], value, "{name}");
    }
    assert!(status["position"]["t"].as_u64() >= Some(deleted_at.time.into()) && status["lag_seconds"].is_u64());
    assert!(rig.run(&["status", &rig.lake]).await.ok().out.contains(&format!("{}  following", rig.full("c"))));
}

#[tokio::test]
async fn a_config_file_stands_in_for_the_arguments_however_it_was_saved() {
    let mut rig = Rig::new().await;
    rig.insert("c", numbered(0..3)).await;
    rig.insert("left_out", numbered(0..3)).await;
    let path = rig.scratch.path().join("docweir.toml").display().to_string();
    let text = format!("\u{feff}[sync]\r\nwarehouse = '{}'\r\nexclude = ['left*']\r\nmemory = '300 mib'\r\n", rig.lake);
    std::fs::write(&path, &text).unwrap();
    rig.variables.push(("DOCWEIR_MONGODB__URI".into(), rig.uri.clone()));
    rig.run(&["sync", "--config", &path, "--once"]).await.ok();
    rig.run(&["verify", "--config", &path]).await.ok();
    assert_eq!(rig.run(&["show", "--config", &path, &rig.full("c"), "--columns=n"]).await.ok().out, "n\n0\n1\n2\n");
    assert_eq!(rig.list("", ""), ["c"]);

    std::fs::write(&path, text.replace("exclude", "exlcude")).unwrap();
    rig.run(&["status", "--config", &path]).await.fails_with(&["exlcude", "exclude"]);
    rig.variables.clear();
    std::fs::write(&path, "mongodb = 'mongodb://user:hunter2@host'").unwrap();
    assert!(!rig.run(&["status", "--config", &path]).await.fails_with(&["invalid type"]).err.contains("hunter2"));
    std::fs::write(&path, "[mongodb]\nuri = mongodb://user:hunter2@host").unwrap();
    assert!(!rig.run(&["status", "--config", &path]).await.fails_with(&["line 2"]).err.contains("hunter2"));
}
