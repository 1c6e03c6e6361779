//! One entry to everything that docweir parses itself, for the fuzzer and for a quick seeded test.

use std::sync::{Arc, LazyLock};

use docweir_paimon::{Schema, Store, SystemClock, Table, TableName, View, Warehouse};
use docweir_sync::columns::{Converter, Row};
use docweir_sync::key::KeyKind;
use docweir_sync::raw::Value;
use futures::FutureExt;
use object_store::memory::InMemory;

static EMPTY_TABLE: LazyLock<View> = LazyLock::new(|| {
    crate::block_on(async || {
        let warehouse = Warehouse::new(Store::new(Arc::new(InMemory::new()), "memory://"), Arc::new(SystemClock));
        Table::create(&warehouse, &TableName::new("d", "t"), &Schema::bare()).await.unwrap().view()
    })
});

/// The first byte chooses the target.
pub fn run(bytes: &[u8]) {
    let Some((target, bytes)) = bytes.split_first() else { return };
    let kind = KeyKind::ALL[usize::from(target / 5) % KeyKind::ALL.len()];
    match target % 5 {
        0 => documents(bytes),
        1 => {
            let mut text = Vec::new();
            Value::decode(bytes).into_iter().for_each(|id| kind.write(id, &mut text));
            assert!(str::from_utf8(&text).is_ok());
        }
        2 => _ = kind.decode(&String::from_utf8_lossy(bytes)),
        3 => docweir_sync::source::fuzz(bytes),
        _ => docweir_paimon::fuzz(bytes),
    }
}

/// The bytes as a document, and then their second half as another that has to fit the same columns.
fn documents(bytes: &[u8]) {
    let converter = Converter::reading(EMPTY_TABLE.clone());
    for document in [bytes, &bytes[bytes.len() / 2..]] {
        let rows = [Row { key: "k", document: Some(document) }];
        converter.convert(&mut &rows[..]).now_or_never().unwrap().unwrap();
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn no_target_panics_on_damaged_documents() {
        let mut rng = StdRng::seed_from_u64(1);
        for target in (0..=255).cycle().take(5000) {
            let mut bytes = crate::generate::fields(&mut rng).to_vec().unwrap();
            let at = rng.random_range(0..bytes.len());
            bytes[at] = rng.random();
            assert!(std::panic::catch_unwind(|| super::run(&[&[target], &bytes[..]].concat())).is_ok(), "{bytes:?}");
        }
    }
}
