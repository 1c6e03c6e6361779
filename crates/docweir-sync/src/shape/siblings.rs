//! Keeps a collection that one table masks from reaching another table of the warehouse unmasked.

use docweir_paimon::{Table, TableName};

use crate::source::Collection;
use crate::{Job, Result};

impl Job {
    /// Refuses a table with fewer masks than the collection's last one has, and notes this one if it has any.
    pub(crate) async fn share_masks(&self, table: &TableName, source: &Collection) -> Result<()> {
        let Some(uuid) = source.uuid else { return Ok(()) };
        let (shape, label, usual) = (self.shape(&source.name), format!("masked/{uuid}"), source.name.table());
        let other = self.warehouse.labelled(&label).await?;
        if let Some(other) = other.filter(|other| other != table && !self.settings.accept_new_masks)
            && let Some(opened) = Table::open(&self.warehouse, &other).await?
        {
            shape.masks.must_cover(opened.view().schema()).map_err(|error| error.about(&other))?;
        }
        if shape.masks.is_empty() {
            return Ok(());
        }
        if usual != *table && Table::open(&self.warehouse, &usual).await?.is_some() {
            tracing::warn!("{table}: the table {usual} keeps what it holds of the masked fields; remove its folder");
        }
        Ok(self.warehouse.set_label(&label, table).await?)
    }
}
