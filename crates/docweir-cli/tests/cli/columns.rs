//! No valid document stops the sync, and no value disappears.

use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, RawDocumentBuf, Regex, Timestamp, doc, rawdoc};
use docweir_testkit::generate::{self, decimal};
use docweir_testkit::readers::{self, ICEBERG, PAIMON};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::rig::{Rig, numbered};

async fn types(rig: &Rig, name: &str) -> Vec<String> {
    let view = rig.table(name).await.view();
    view.schema().columns.iter().skip(1).map(|column| format!("{} {}", column.name, column.kind)).collect()
}

#[tokio::test]
async fn columns_appear_with_their_first_value_and_rows_are_replaced_whole() {
    let rig = Rig::new().await;
    rig.insert("c", (1..4).map(|id| doc! {"_id": id, "later": null})).await;
    rig.sync(&[]).await;
    assert_eq!(types(&rig, "c").await, [""; 0]);
    rig.update("c", 1, doc! {"$set": {"email": "a@example.com", "later": 5}}).await;
    rig.update("c", 2, doc! {"$set": {"email": "b@example.com", "later": 6}}).await;
    rig.sync(&[]).await;
    rig.update("c", 1, doc! {"$unset": {"email": 1}, "$set": {"later": null, "name": "Ada"}}).await;
    rig.delete("c", 3).await;
    rig.sync(&[]).await;

    assert_eq!(types(&rig, "c").await, ["later BIGINT", "email STRING", "name STRING"]);
    assert_eq!(rig.read("pypaimon", "c").await.column("email"), [Bson::Null, "b@example.com".into()]);
    rig.assert_equal("c", &[PAIMON, ICEBERG].concat()).await;
}

#[tokio::test]
async fn every_bson_type_has_one_column_form_and_one_json_form() {
    let rig = Rig::new().await;
    let binary = |subtype| Bson::from(Binary { subtype: BinarySubtype::from(subtype), bytes: vec![1, 2, 3] });
    let id = ObjectId::from_bytes([0xab; 12]);
    let date = Bson::from(DateTime::from_millis(1_767_225_600_120));
    let regex = Regex { pattern: "^a".to_owned().try_into().unwrap(), options: "i".to_owned().try_into().unwrap() };
    // Each value, its cell if that is not its JSON, and its JSON.
    let cases: Vec<(Bson, Option<Bson>, &str)> = vec![
        (7.into(), Some(7_i64.into()), "7"),
        (i64::MIN.into(), Some(i64::MIN.into()), "-9223372036854775808"),
        (5.0.into(), Some(5.0.into()), "5.0"),
        (f64::INFINITY.into(), Some(f64::INFINITY.into()), r#"{"$numberDouble":"Infinity"}"#),
        (decimal("10.50"), Some(Bson::Symbol("10.50".into())), r#"{"$numberDecimal":"10.50"}"#),
        (true.into(), Some(true.into()), "true"),
        (date.clone(), Some(date), r#"{"$date":"2026-01-01T00:00:00.120Z"}"#),
        (binary(0), Some(binary(0)), r#"{"$binary":{"base64":"AQID","subType":"00"}}"#),
        ("é\"\n".into(), Some("é\"\n".into()), r#""é\"\n""#),
        (id.into(), Some(id.to_hex().into()), r#"{"$oid":"abababababababababababab"}"#),
        (
            bson::Uuid::from_bytes([0; 16]).into(),
            Some("00000000-0000-0000-0000-000000000000".into()),
            r#"{"$binary":{"base64":"AAAAAAAAAAAAAAAAAAAAAA==","subType":"04"}}"#,
        ),
        (binary(0x80), None, r#"{"$binary":{"base64":"AQID","subType":"80"}}"#),
        (bson::bson!([[], [1, [null]], {"a": 1}, {"b": {}}]), None, r#"[[],[1,[null]],{"a":1},{"b":{}}]"#),
        (regex.into(), None, r#"{"$regularExpression":{"pattern":"^a","options":"i"}}"#),
        (Timestamp { time: 5, increment: 2 }.into(), None, r#"{"$timestamp":{"t":5,"i":2}}"#),
        (Bson::JavaScriptCode("f()".into()), None, r#"{"$code":"f()"}"#),
        (Bson::Symbol("s".into()), None, r#"{"$symbol":"s"}"#),
        (Bson::Undefined, None, r#"{"$undefined":true}"#),
        (Bson::MinKey, None, r#"{"$minKey":1}"#),
        (Bson::MaxKey, None, r#"{"$maxKey":1}"#),
    ];
    let mut document = doc! {"_id": 1};
    for (index, (value, ..)) in cases.iter().enumerate() {
        document.extend(doc! {format!("top{index}"): value, format!("deep{index}"): {"a": [value]}});
    }
    rig.insert("c", [document]).await;
    rig.sync(&[]).await;

    for reader in [PAIMON, ICEBERG].concat() {
        let table = rig.read(reader, "c").await;
        for (index, (_, cell, json)) in cases.iter().enumerate() {
            assert_eq!(table.column(&format!("top{index}")), [cell.clone().unwrap_or((*json).into())], "{reader}");
            assert_eq!(table.column(&format!("deep{index}")), [format!(r#"{{"a":[{json}]}}"#).into()], "{reader}");
        }
    }
}

#[tokio::test]
async fn numbers_stay_together_and_never_lose_a_digit() {
    let rig = Rig::new().await;
    let big = (1_i64 << 53) + 1;
    rig.insert(
        "c",
        [doc! {"_id": 1, "a": 1, "b": 1, "c": big, "d": 1, "e": decimal("1.5"), "f": 0.5, "g": decimal("1E+30")}],
    )
    .await;
    rig.sync(&[]).await;
    let (tiny, small) = (decimal("1E-25"), decimal("1E-12"));
    rig.insert(
        "c",
        [doc! {"_id": 2, "a": big, "b": 5.5, "c": 5.5, "d": decimal("2.25"), "e": tiny, "f": big, "g": small}],
    )
    .await;
    rig.sync(&[]).await;

    let expected = [
        "a BIGINT",
        "b DOUBLE",
        "c DECIMAL(38, 1)",
        "d DECIMAL(38, 2)",
        "e DECIMAL(38, 18)",
        "f DOUBLE",
        "g DECIMAL(38, 7)",
        "e__other STRING",
        "f__other STRING",
        "g__other STRING",
    ];
    assert_eq!(types(&rig, "c").await, expected);
    rig.assert_equal("c", &[PAIMON, ICEBERG].concat()).await;
}

#[tokio::test]
async fn a_misfit_goes_to_a_sibling_and_is_counted() {
    let rig = Rig::new().await;
    let date = DateTime::from_millis;
    rig.insert("c", (0..5).map(|n| doc! {"_id": n, "n": n, "at": date(n.into()), "text": "x", "json": [n]})).await;
    let far = doc! {"_id": 5, "n": "n/a", "at": date(1_200_000_000_000_000), "text": {"a": 1}, "json": "x"};
    rig.insert("c", [far, doc! {"_id": 6, "n": [1], "at": date(i64::MIN), "text": 5}]).await;
    rig.insert(
        "c",
        [doc! {"_id": 7, "at": date(-62_135_596_800_000)}, doc! {"_id": 8, "at": date(253_402_300_799_999)}],
    )
    .await;
    rig.sync(&[]).await;

    let table = rig.read("java", "c").await;
    assert_eq!(table.column("n__other")[5..7], [r#""n/a""#.into(), "[1]".into()]);
    assert_eq!(table.column("at__other")[5], r#"{"$date":{"$numberLong":"1200000000000000"}}"#.into());
    assert_eq!((&table.column("text")[5], &table.column("json")[5]), (&r#"{"a":1}"#.into(), &r#""x""#.into()));
    assert_eq!(rig.status("c").await["misfits"], serde_json::json!({"at__other": 2, "n__other": 2}));
    rig.assert_equal("c", &["pypaimon", "duckdb"]).await;
}

#[tokio::test]
async fn a_field_that_no_sample_holds_is_kept() {
    let rig = Rig::new().await;
    rig.insert("c", (0..8000).map(|n| doc! {"_id": n, "pad": "x".repeat(900), "empty": null})).await;
    rig.update("c", 7999, doc! {"$set": {"rare": true, "empty": 2.5}}).await;
    rig.sync(&[]).await;
    assert_eq!(types(&rig, "c").await, ["pad STRING", "empty DOUBLE", "rare BOOLEAN"]);
    rig.assert_equal("c", &["pypaimon"]).await;
}

#[tokio::test]
async fn statistics_do_not_hide_a_nan() {
    let rig = Rig::new().await;
    rig.insert("c", [doc! {"_id": 1, "x": 1.5}, doc! {"_id": 2, "x": f64::NAN, "deep": [f64::NAN]}]).await;
    rig.sync(&[]).await;
    // DuckDB sorts NaN above every number, so only a wrong maximum could drop this row.
    let above = rig.outside("duckdb", "c", &["--where", "x", ">", r#"{"double":"100"}"#]).await;
    assert_eq!(readers::parse(&above)[0].keys(), ["2"]);
    rig.assert_equal("c", &PAIMON).await;
}

/// Turns each `~` into a byte that is not UTF-8.
fn damaged(document: RawDocumentBuf, byte: u8) -> RawDocumentBuf {
    let bytes = document.into_bytes().into_iter().map(|each| if each == b'~' { byte } else { each });
    RawDocumentBuf::from_bytes(bytes.collect()).unwrap()
}

#[tokio::test]
async fn bytes_that_are_not_utf8_are_repaired_and_counted_and_keys_stay_apart() {
    let rig = Rig::new().await;
    let insert = async |document| {
        let command = rawdoc! {"insert": "c", "documents": [document]};
        assert_eq!(rig.db.run_raw_command(command).await.unwrap().get_i32("n").unwrap(), 1);
    };
    insert(rawdoc! {"_id": "ok", "twice": 1, "twice": 2}).await;
    insert(damaged(rawdoc! {"_id": "k~", "text": "a~", "name~": 1, "deep": {"x~": "y"}}, 0xff)).await;
    rig.sync(&[]).await;
    insert(damaged(rawdoc! {"_id": "k~", "text": "b"}, 0xfe)).await;
    rig.sync(&[]).await;

    let table = rig.read("pypaimon", "c").await;
    assert_eq!(table.keys(), ["ok", r#"{"_id":{"$invalidUtf8":"6bfe"}}"#, r#"{"_id":{"$invalidUtf8":"6bff"}}"#]);
    assert_eq!(table.column("text")[1..], ["b".into(), "a\u{fffd}".into()]);
    assert_eq!(
        (&table.column("name\u{fffd}")[2], &table.column("deep")[2]),
        (&1_i64.into(), &"{\"x\u{fffd}\":\"y\"}".into())
    );
    assert_eq!((&table.column("twice")[0], &table.column("_extra")[0]), (&1_i64.into(), &r#"{"twice":2}"#.into()));
    assert_eq!(rig.status("c").await["repaired_texts"], 3);
    rig.verify(&[]).await.ok();
}

#[tokio::test]
async fn awkward_field_names_get_stable_columns_that_filters_work_on() {
    let rig = Rig::new().await;
    let names = [
        "email",
        "Email",
        "",
        "a.b",
        "rowkind",
        "_KEY__id",
        "_VALUE_KIND",
        "_extra",
        "_pos",
        "two words",
        "'; --",
        "日本",
    ];
    let document =
        |id: i32| [("_id".to_owned(), id.into())].into_iter().chain(names.map(|name| (name.to_owned(), id.into())));
    rig.insert("c", [document(1).collect()]).await;
    rig.sync(&[]).await;
    let before = types(&rig, "c").await;
    rig.insert("c", [document(2).rev().collect()]).await;
    rig.sync(&[]).await;

    assert_eq!(types(&rig, "c").await, before);
    rig.assert_equal("c", &[PAIMON, ICEBERG].concat()).await;
    assert_eq!(readers::parse(&rig.outside("java", "c", &["--where", "a_b", "=", "2"]).await)[0].keys(), ["2"]);
}

#[tokio::test]
async fn columns_are_bounded_and_the_rest_of_a_wide_or_deep_document_is_kept() {
    let rig = Rig::new().await;
    let wide =
        |id: i32| numbered(id..id + 1).flatten().chain((0..60).map(move |n| (format!("f{}", id * 60 + n), n.into())));
    rig.insert("c", (0..20).map(|id| wide(id).collect())).await;
    rig.update("c", 0, doc! {"$set": {"f1": (0..60).fold(Bson::Null, |inner, _| doc! {"a": inner}.into())}}).await;
    rig.sync(&[]).await;
    let columns = types(&rig, "c").await;
    assert_eq!((columns.len(), columns.last().unwrap().as_str()), (1000, "_extra STRING"));
    rig.assert_equal("c", &PAIMON).await;
}

#[tokio::test]
async fn a_document_and_a_key_nested_as_deep_as_the_server_allows_are_kept() {
    let rig = Rig::new().await;
    let deep = (0..170).fold(rawdoc! {}, |inner, _| rawdoc! {"a": inner});
    let insert = rawdoc! {"insert": "c", "documents": [{"_id": deep.clone(), "deep": deep}]};
    assert_eq!(rig.db.run_raw_command(insert).await.unwrap().get_i32("n").unwrap(), 1);
    rig.sync(&[]).await;
    let json = Bson::from(format!("{}{{}}{}", r#"{"a":"#.repeat(170), "}".repeat(170)));
    assert_eq!(rig.read("pypaimon", "c").await.rows, [[json.clone(), json]]);
    rig.verify(&[]).await.ok();
}

#[tokio::test]
async fn generated_documents_of_every_type_survive_copy_changes_and_compaction() {
    let (rig, mut rng) = (Rig::new().await, StdRng::seed_from_u64(7));
    for _ in 0..4 {
        for _ in 0..150 {
            let (id, fields) = (generate::id(&mut rng), generate::fields(&mut rng));
            rig.collection("c").delete_one(doc! {"_id": {"$in": [&id]}}).await.unwrap();
            rig.insert("c", [doc! {"_id": id}.into_iter().chain(fields).collect()]).await;
        }
        rig.sync(&[]).await;
    }
    rig.assert_equal("c", &["pypaimon", "java", "java-stream", "duckdb", "pyiceberg"]).await;
    rig.verify(&[]).await.ok();
    rig.outside("java-compact", "c", &[]).await;
    rig.assert_equal("c", &PAIMON).await;
}
