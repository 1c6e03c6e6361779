//! `mongodb-sync-table` and `mongodb-sync-database`.

use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, bson, doc};
use docweir_testkit::eventually;
use docweir_testkit::generate::decimal;
use docweir_testkit::readers::{self, Contents};
use docweir_testkit::workload::integer;

use crate::rig::{Outcome, Rig, numbered};

pub const TABLE: &str = "mongodb-sync-table";
pub const DATABASE: &str = "mongodb_sync_database";

impl Rig {
    /// The words of an action from this rig's database into one of the same name. `more` is split at spaces.
    pub fn action_words(&self, action: &str, more: &str) -> Vec<String> {
        let (hosts, name) = (self.uri.split('/').nth(2).unwrap(), self.db.name());
        let line = format!(
            "{action} --warehouse {} --database {name} --mongodb_conf hosts={hosts} --mongodb_conf database={name} {more}",
            self.lake
        );
        line.split_whitespace().map(str::to_owned).collect()
    }

    pub async fn action(&self, action: &str, more: &str) -> Outcome {
        let words = self.action_words(action, &format!("{more} --once"));
        self.run(&words.iter().map(String::as_str).collect::<Vec<_>>()).await
    }

    /// Runs the table action from `t` into `t`.
    pub async fn table_action(&self, more: &str) -> Outcome {
        self.action(TABLE, &format!("--table t --mongodb_conf collection=t {more}")).await
    }

    async fn contents(&self, name: &str) -> Contents {
        Contents::of(&self.table(name).await.view()).await.unwrap()
    }
}

fn names(contents: &Contents) -> Vec<&str> {
    contents.columns.iter().map(|(name, _)| name.as_str()).collect()
}

fn cells(values: Bson) -> Vec<Bson> {
    let widen = |value: &Bson| value.as_i32().map_or(value.clone(), |number| Bson::Int64(number.into()));
    values.as_array().unwrap().iter().map(widen).collect()
}

#[tokio::test]
async fn values_get_javas_text_and_what_stops_java_does_not_stop_us() {
    let rig = Rig::new().await;
    let cases = [
        (Bson::Null, "null"),
        (bson!(7_i64), r#"{"$numberLong":"7"}"#),
        (bson!(1e-4), "1.0E-4"),
        (bson!(f64::NAN), "NaN"),
        (bson!([f64::INFINITY, "\u{8}\u{1F}/"]), r#"[{"$numberDouble":"Infinity"},"\b\u001F/"]"#),
        (decimal("10.50"), r#"{"$numberDecimal":"10.50"}"#),
        (DateTime::from_millis(-5).into(), r#"{"$date":-5}"#),
        (
            Binary { subtype: BinarySubtype::UserDefined(0x8A), bytes: vec![1, 2, 3] }.into(),
            r#"{"$binary":"AQID","$type":"8A"}"#,
        ),
    ];
    rig.insert("t", cases.iter().zip(1..).map(|((value, _), id)| doc! {"_id": id, "v": value})).await;
    rig.insert("t", [doc! {"_id": "7", "rowkind": "x", "a.b": 1, "V": 2}]).await;
    let log = rig.table_action("--mongodb_conf password=hunter2 --mongodb_conf batch.size=9").await.ok().err;
    assert!(log.matches("has no effect").count() == 1 && !log.contains("hunter2"), "{log}");
    let contents = rig.read("java", "t").await;
    assert_eq!(names(&contents), ["_id", "v", "rowkind_2", "a.b", "V"]);
    assert_eq!(contents.column("v")[..cases.len()], cases.map(|(_, text)| Bson::from(text)));
    assert_eq!(contents.keys()[6..], ["7", "8", r#"{"_id":"7"}"#]);
    rig.try_sync(&[]).await.fails_with(&["Java-style command"]);
}

#[tokio::test]
async fn a_row_leaves_its_partition_when_it_moves_or_is_deleted() {
    let rig = Rig::new().await;
    let day = |day: i64| DateTime::from_millis(day * 86_400_000);
    rig.insert("t", (0..6).map(|id| doc! {"_id": id, "at": day(id % 2)})).await;
    let more = "--computed_column day=day(at) --partition_keys day --table_conf changelog-producer=lookup";
    rig.table_action(more).await.ok();
    rig.update("t", 0_i64, doc! {"$set": {"at": day(4)}}).await;
    rig.update("t", 1_i64, doc! {"$unset": {"at": 1}}).await;
    rig.update("t", 2_i64, doc! {"$set": {"new": 1}}).await;
    rig.delete("t", 3_i64).await;
    rig.table_action(more).await.ok();
    for (reader, arguments) in [("java", &[][..]), ("pypaimon", &[]), ("java-stream", &["--strict"])] {
        let contents = readers::parse(&rig.outside(reader, "t", arguments).await).remove(0);
        assert_eq!(contents.column("day"), cells(bson!([5, null, 1, 1, 2])), "{reader}");
    }
    let fifth = readers::parse(&rig.outside("java", "t", &["--where", "day", "=", "5"]).await).remove(0);
    assert_eq!(fifth.keys(), [r#"{"$numberLong":"0"}"#]);
}

#[tokio::test]
async fn sync_keeps_a_partitioned_table_equal_for_every_reader() {
    let rig = Rig::new().await;
    let mut orders = rig.orders("orders", integer, 3000).await;
    rig.insert("orders", [doc! {"_id": -1, "status": "a/b %20#1"}, doc! {"_id": -2}, doc! {"_id": -3, "status": 7}])
        .await;
    rig.sync(&["--partition-keys", "status"]).await;
    orders.churn(1000).await.unwrap();
    rig.update("orders", -1, doc! {"$set": {"n": 1}}).await;
    rig.sync(&[]).await;
    rig.assert_equal("orders", &["java", "pypaimon", "duckdb", "pyiceberg", "java-stream"]).await;
    rig.verify(&[]).await.ok();
    rig.try_sync(&["--partition-keys", "total"]).await.fails_with(&["partitioned by", "status"]);
    rig.try_sync(&["--table-conf", "bucket=3"]).await.fails_with(&["another bucket"]);
}

#[tokio::test]
async fn specified_columns_follow_updates_and_a_changed_path_rewrites_the_rows() {
    let rig = Rig::new().await;
    rig.insert("t", [doc! {"_id": 1, "a": {"b": [5, 6]}}, doc! {"_id": 2, "a": {"b": [7]}}, doc! {"_id": 3}]).await;
    let run = async |path: &str| {
        let specified = "--mongodb_conf schema.start.mode=specified --mongodb_conf field.name=b,_id";
        let computed = "--computed_column one=cast(1,BIGINT) --computed_column at=now()";
        rig.table_action(&format!("{specified} {computed} --mongodb_conf parser.path={path},$._id")).await.ok();
    };
    run("$.a.b[1]").await;
    rig.update("t", 2, doc! {"$push": {"a.b": 8}}).await;
    rig.delete("t", 1).await;
    run("$.a.b[1]").await;
    assert_eq!(rig.contents("t").await.column("b"), cells(bson!(["8", null])));
    run("$.a").await;
    for reader in readers::PAIMON {
        let contents = rig.read(reader, "t").await;
        assert_eq!(names(&contents), ["b", "_id", "one", "at"]);
        assert_eq!(
            (contents.column("b"), contents.column("one")),
            (cells(bson!([r#"{"b":[7,8]}"#, null])), cells(bson!([1, 1])))
        );
    }
    let found = readers::parse(&rig.outside("java", "t", &["--where", "_id", "=", "\"3\""]).await).remove(0);
    assert_eq!(found.keys(), ["3"]);
}

#[tokio::test]
async fn several_collections_feed_one_table_until_two_share_a_key() {
    let rig = Rig::new().await;
    rig.insert("t_1", numbered(0..3)).await;
    rig.insert("t_2", numbered(3..5)).await;
    let more = r"--table t --mongodb_conf collection=t_\d{1,2}";
    let words = rig.action_words(TABLE, &format!("{more} --commit-interval 100ms"));
    let running = rig.start(&words.iter().map(String::as_str).collect::<Vec<_>>());
    let await_keys = async |expected: &[&str]| {
        let check = async || {
            let keys = Contents::of(&rig.try_table("t").await?.view()).await.map_err(|error| error.to_string())?.keys();
            if keys == expected { Ok(()) } else { Err(format!("{keys:?}\n{}", running.log())) }
        };
        eventually("the keys", check).await;
    };
    await_keys(&["0", "1", "2", "3", "4"]).await;
    rig.delete("t_2", 3).await;
    rig.insert("t_0", numbered(7..8)).await;
    await_keys(&["0", "1", "2", "4", "7"]).await;
    rig.collection("t_1").drop().await.unwrap();
    await_keys(&["4", "7"]).await;
    rig.insert("t_0", numbered(4..5)).await;
    running.await_log("_id 4").await;
    running.kill().await;
    rig.action(TABLE, &more.replace("--table t", "--table fresh")).await.fails_with(&["collections hold", "_id 4"]);
    rig.action(TABLE, "--table t --mongodb_conf collection=t_0").await.fails_with(&["t_2", "--accept-new-source"]);
}

#[tokio::test]
async fn a_start_up_mode_decides_only_where_a_new_table_starts() {
    for mode in ["oplog", "stream"] {
        let rig = Rig::new().await;
        rig.insert("t", numbered(0..2)).await;
        let now = rig.admin(doc! {"ping": 1}).await.get_timestamp("operationTime").unwrap().time;
        let later = DateTime::from_millis(i64::from(now + 1) * 1000);
        eventually("the next second", async || if DateTime::now() > later { Ok(()) } else { Err(String::new()) }).await;
        rig.insert("t", numbered(2..3)).await;
        let common = format!("--changes {mode} --mongodb_conf collection=t --mongodb_conf scan.startup.mode=");
        let latest = format!("--table latest {common}latest-offset");
        let from_time = format!(
            "--table time {common}timestamp --mongodb_conf scan.startup.timestamp-millis={}",
            later.timestamp_millis()
        );
        rig.action(TABLE, &latest).await.ok();
        rig.update("t", 0, doc! {"$set": {"n": 9}}).await;
        rig.action(TABLE, &latest).await.ok();
        rig.action(TABLE, &from_time).await.ok();
        assert_eq!(rig.contents("latest").await.keys(), ["0"]);
        assert_eq!(rig.contents("time").await.keys(), ["0", "2"]);
        assert!(!rig.checkpoint("time").await.exact);
    }
}

#[tokio::test]
async fn the_database_action_names_partitions_and_lowers_as_java_does() {
    let rig = Rig::new().await;
    rig.insert("Users", [doc! {"_id": 1, "Zone": "eu", "Name": "A", "name": "a"}]).await;
    rig.insert("logs", numbered(0..1)).await;
    rig.insert("tmp", numbered(0..1)).await;
    rig.db.create_collection("empty").await.unwrap();
    let more = "--catalog_conf case-sensitive=false --table_prefix ods_ --excluding_tables tmp --partition_keys Zone --primary_keys _id,Zone";
    rig.action(DATABASE, more).await.ok();
    assert_eq!(rig.list("", ""), ["ods_logs", "ods_users"]);
    let (users, logs) = (rig.table("ods_users").await.view(), rig.table("ods_logs").await.view());
    assert_eq!(
        (users.schema().primary_keys(), logs.schema().partition_keys()),
        (&["_id".into(), "zone".into()][..], &[][..])
    );
    let contents = rig.read("java", "ods_users").await;
    assert_eq!((contents.column("name"), contents.column("name_2")), (cells(bson!(["A"])), cells(bson!(["a"]))));
    rig.insert("Users", [doc! {"_id": 2}]).await;
    rig.action(DATABASE, more).await.fails_with(&["ods_users", "no zone"]);
}

#[tokio::test]
async fn a_missing_collection_starts_with_its_key_alone() {
    let rig = Rig::new().await;
    rig.table_action("").await.ok();
    assert_eq!(names(&rig.contents("t").await), ["_id"]);
    rig.insert("t", numbered(0..2)).await;
    rig.table_action("--table_conf bucket=4").await.ok();
    assert_eq!(rig.contents("t").await.column("n"), cells(bson!(["0", "1"])));
}

#[tokio::test]
async fn a_table_of_orc_files_is_refused_by_name() {
    let rig = Rig::new().await;
    rig.insert("t", numbered(0..2)).await;
    let schema = r#"{"version": 2, "id": 0, "fields": [{"id": 0, "name": "_id", "type": "STRING NOT NULL"}],
        "highestFieldId": 0, "partitionKeys": [], "primaryKeys": ["_id"], "options": {}}"#;
    std::fs::create_dir_all(rig.folder("t/schema")).unwrap();
    std::fs::write(rig.folder("t/schema/schema-0"), schema).unwrap();
    rig.table_action("").await.fails_with(&["file.format=orc"]);
}

#[tokio::test]
async fn the_builders_example_runs() {
    let mut rig = Rig::new().await;
    rig.orders("orders", integer, 50).await;
    rig.binary = rig.binary.with_file_name("examples").join("action");
    let outcome = rig.run(&[rig.uri.split('/').nth(2).unwrap(), rig.db.name(), "orders", &rig.lake]).await.ok();
    assert!(outcome.out.contains("50 documents, 0 differences"), "{outcome:?}");
    assert_eq!(rig.list("orders", "year=2026"), ["bucket-0"]);
}
