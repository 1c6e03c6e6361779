//! Makes a schema fit a shape. Nothing here touches a store.

use docweir_paimon::{ColumnType, Schema};

use super::Shape;
use crate::columns::Declarations;
use crate::{Error, Result};

impl Shape {
    /// `schema` with this shape's masks and declared types. A column that has to change is replaced by an empty one.
    pub fn reshape(&self, schema: &Schema) -> Result<Schema> {
        let stored = super::Masks::stored_in(schema)?;
        let mut columns = Declarations::new(schema);
        for field in columns.fields().into_iter().filter(|field| !self.paths.contains_key(field)) {
            let masks = |paths: &std::collections::BTreeSet<String>| {
                paths.contains(&field) || paths.contains(&format!("**.{field}"))
            };
            let is_hashed_anew = masks(&self.masks.hash) && !masks(&stored.hash);
            // A hash is text, whatever the column was.
            if masks(&self.masks.drop) || (is_hashed_anew && columns.kind_of(&field) != Some(ColumnType::String)) {
                columns.remove(&field).map_err(Error::Refused)?;
            }
        }
        for (field, (kind, is_json)) in &self.types {
            columns.declare(field, *kind, *is_json).map_err(Error::Refused)?;
        }
        let mut schema = columns.finish();
        self.masks.store_in(&mut schema);
        Ok(schema)
    }
}
