//! Columns whose type a user has chosen, and the removal of columns.

use std::num::NonZeroU32;

use docweir_paimon::{ColumnType, Schema};

use super::layout::{DECLARED, FIELD_COMMENT, Layout, Role, field_of, role_option};
use super::names::Names;

const REMOVALS: &str = "docweir.removed-columns";

/// How many columns a table has lost. Each may have to be filled again, whatever the settings are by then.
pub fn removals(schema: &Schema) -> Option<NonZeroU32> {
    schema.options.get(REMOVALS).and_then(|count| count.parse().ok())
}

/// A schema in which no type is declared until [`Declarations::declare`] says so.
pub struct Declarations(Schema);

impl Declarations {
    pub fn new(schema: &Schema) -> Self {
        let mut schema = schema.clone();
        schema.options.retain(|key, _| !key.starts_with(DECLARED));
        Self(schema)
    }

    fn layout(&self) -> Layout {
        Layout::new(self.0.clone().into(), None)
    }

    /// The fields that have a column, but for the key.
    pub fn fields(&self) -> Vec<String> {
        self.layout().fields.into_iter().skip(1).map(|field| field.name).collect()
    }

    pub fn kind_of(&self, field: &str) -> Option<ColumnType> {
        self.layout().fields.iter().find(|each| each.name == field).map(|each| each.kind)
    }

    /// Removes a field's column and its sibling.
    pub fn remove(&mut self, field: &str) -> Result<(), String> {
        let columns = self
            .0
            .columns
            .iter()
            .filter(|column| field_of(column) == field && Role::of(&self.0, column.id) != Some(Role::Extra));
        for (id, name) in columns.map(|column| (column.id, column.name.clone())).collect::<Vec<_>>() {
            if self.0.partition_keys().contains(&name) {
                return Err(format!(
                    "the table is partitioned by {name}, which stays a text column; sync into a new table to change that"
                ));
            }
            self.0.columns.retain(|column| column.id != id);
            self.0.options.remove(&role_option(id));
            self.0.options.insert(REMOVALS.into(), (removals(&self.0).map_or(0, u32::from) + 1).to_string());
        }
        Ok(())
    }

    pub fn declare(&mut self, field: &str, kind: ColumnType, is_json: bool) -> Result<(), String> {
        let layout = self.layout();
        let id = match layout
            .fields
            .iter()
            .find(|each| each.name == field && (each.kind, each.is_json) == (kind, is_json))
        {
            Some(existing) => self.0.columns[existing.column].id,
            None => {
                self.remove(field)?;
                let name = Names::new(&self.0).take(field);
                let comment = (name != field).then(|| format!("{FIELD_COMMENT}{field}"));
                self.0.add(name, kind, comment)
            }
        };
        if is_json {
            Role::Json.assign(&mut self.0, id);
        }
        self.0.options.insert(format!("{DECLARED}{id}"), "true".into());
        Ok(())
    }

    pub fn finish(self) -> Schema {
        self.0
    }
}
