use std::collections::HashMap;

use bson::{Bson, bson, doc};
use docweir_sync::key::KeyKind;
use docweir_sync::raw::{self, Value};
use docweir_testkit::generate::{self, decimal};
use docweir_testkit::oracle::canonical;
use rand::SeedableRng;
use rand::rngs::StdRng;

fn text(kind: KeyKind, id: &Bson) -> String {
    let mut text = Vec::new();
    kind.write(raw::get(&doc! {"_id": id}.to_vec().unwrap(), "_id").unwrap(), &mut text);
    String::from_utf8(text).unwrap()
}

#[test]
fn two_ids_share_a_key_exactly_when_mongodb_holds_them_equal_and_every_key_decodes() {
    let mut rng = StdRng::seed_from_u64(1);
    for kind in KeyKind::ALL {
        let (mut by_text, mut by_value) = (HashMap::new(), HashMap::new());
        for id in (0..4000).map(|_| generate::id(&mut rng)) {
            let (text, value) = (text(kind, &id), canonical(&id));
            assert_eq!(*by_text.entry(text.clone()).or_insert(value.clone()), value, "{text} stands for two values");
            assert_eq!(*by_value.entry(value).or_insert(text.clone()), text, "{id} has two keys");
            let decoded = kind.decode(&text).unwrap_or_else(|| panic!("{text} does not decode"));
            assert!(Value::decode(&decoded).is_some());
        }
        assert!(by_text.len() < 3000, "equal values have to meet for this to show anything");
    }
}

#[test]
fn the_usual_kind_is_plain_and_any_other_is_wrapped() {
    let cases = [
        (KeyKind::Integer, decimal("7.00"), "7"),
        (KeyKind::Integer, bson!(-0.0), "0"),
        (KeyKind::Integer, bson!("7"), r#"{"_id":"7"}"#),
        (KeyKind::Integer, decimal("0.50"), r#"{"_id":0.5}"#),
        (KeyKind::Integer, decimal("0.10"), r#"{"_id":{"$numberDecimal":"1E-1"}}"#),
        (KeyKind::String, bson!(r#"{"_id":7}"#), r#"{"_id":"{\"_id\":7}"}"#),
        (KeyKind::Document, bson!({"b": 1.0, "a": [2_i64]}), r#"{"b":1,"a":[2]}"#),
        (KeyKind::Document, bson!({"_id": 1}), r#"{"_id":{"_id":1}}"#),
        (KeyKind::ObjectId, Bson::Null, r#"{"_id":null}"#),
    ];
    for (kind, id, expected) in cases {
        assert_eq!(text(kind, &id), expected);
    }
}

#[test]
fn a_key_that_no_document_can_have_does_not_decode() {
    for text in ["007", "7.0", "", "x", r#"{"_id":7}"#, r#"{"_id":[1]}"#, r#"{"_id":"#] {
        assert_eq!(KeyKind::Integer.decode(text), None, "{text}");
    }
}

#[test]
fn a_key_in_javas_text_stands_for_one_value_and_decodes_to_it() {
    let mut rng = StdRng::seed_from_u64(2);
    for kind in KeyKind::JAVA {
        let mut by_text = HashMap::new();
        for id in (0..4000).map(|_| generate::id(&mut rng)) {
            let (text, value) = (text(kind, &id), canonical(&id));
            assert_eq!(*by_text.entry(text.clone()).or_insert(value.clone()), value, "{text} stands for two values");
            assert!(kind.decode(&text).is_some(), "{text} does not decode as {kind:?}");
        }
    }
    assert_eq!(text(KeyKind::JavaNumber, &bson!(7_i64)), r#"{"$numberLong":"7"}"#);
}
