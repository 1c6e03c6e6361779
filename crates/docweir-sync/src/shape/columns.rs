//! Makes a schema fit a shape. Nothing here touches a store.

use std::collections::BTreeSet;

use docweir_paimon::{ColumnType, Schema};

use super::Shape;
use crate::columns::Declarations;
use crate::{Error, Result};

/// Whether one of a mask's paths is a whole top-level field.
fn covers(paths: &BTreeSet<String>, field: &str) -> bool {
    paths.contains(field) || paths.contains(&format!("**.{field}"))
}

impl Shape {
    /// `schema` with this shape's masks and declared types. A column that has to change is replaced by an empty one.
    pub fn reshape(&self, schema: &Schema) -> Result<Schema> {
        let stored = super::Masks::stored_in(schema)?;
        let mut columns = Declarations::new(schema);
        for field in columns.fields().into_iter().filter(|field| !self.paths.contains_key(field)) {
            let is_hashed_anew = covers(&self.masks.hash, &field) && !covers(&stored.hash, &field);
            // A hash is text, whatever the column was.
            if covers(&self.masks.drop, &field)
                || (is_hashed_anew && columns.kind_of(&field) != Some(ColumnType::String))
            {
                columns.remove(&field).map_err(Error::Refused)?;
            }
        }
        for (field, (kind, is_json)) in &self.types {
            // A dropped field gets no column. Each start would remove it again, and a removal calls for a reconcile.
            if self.paths.contains_key(field) || !covers(&self.masks.drop, field) {
                columns.declare(field, *kind, *is_json).map_err(Error::Refused)?;
            }
        }
        let mut schema = columns.finish();
        self.masks.store_in(&mut schema);
        Ok(schema)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::columns::typed_schema;
    use crate::{Namespace, Selection, Settings, TableSettings};

    #[test]
    fn a_dropped_field_with_a_type_has_no_column_and_a_restart_changes_nothing() {
        let table = TableSettings {
            drop: vec!["pin".into(), "**.ssn".into()],
            types: ["age", "pin", "ssn"].map(|field| (field.to_owned(), "BIGINT".to_owned())).into(),
            ..Default::default()
        };
        let mut settings = Settings::new(Selection::new(&["d.c"], &[]).unwrap());
        settings.tables = [("d.c".into(), table)].into();
        let shape = Shape::of(&settings, &Namespace::new("d", "c")).unwrap();

        let first = shape.reshape(&typed_schema(&Default::default(), &[]).unwrap()).unwrap();

        assert_eq!(first.columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>(), ["_id", "age"]);
        assert!(shape.reshape(&first).unwrap() == first);
    }
}
