//! What others need of a table beside its rows: its address, its Iceberg version, and a place for notes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Table;
use crate::{Result, iceberg};

impl Table {
    /// The address of the table's folder.
    pub fn url(&self) -> &str {
        self.store().url()
    }

    /// The Iceberg version that readers find, if any is published.
    pub async fn iceberg_version(&self) -> Result<Option<i64>> {
        // A commit publishes its version within its turn.
        let _turn = self.turn.lock().await;
        iceberg::version(self.store()).await
    }

    /// The address of an Iceberg version's metadata.
    pub fn iceberg_url(&self, version: i64) -> String {
        self.store().url_of(&iceberg::metadata_path(version))
    }

    /// Whether that metadata exists.
    pub async fn has_iceberg_version(&self, version: i64) -> Result<bool> {
        self.store().exists(&iceberg::metadata_path(version)).await
    }

    /// Stores a small record beside the table, outside any commit.
    pub async fn put_note(&self, kind: &str, name: &str, note: &impl Serialize) -> Result<()> {
        self.store()
            .put(&format!("docweir/{kind}/{name}"), serde_json::to_vec(note).expect("a note is plain data"))
            .await
    }

    /// Stores a record unless it exists, and says whether it is this one.
    pub async fn create_note(&self, kind: &str, name: &str, note: &impl Serialize) -> Result<bool> {
        self.store()
            .create(&format!("docweir/{kind}/{name}"), serde_json::to_vec(note).expect("a note is plain data"))
            .await
    }

    /// One record.
    pub async fn note<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<Option<T>> {
        self.store().get_json(&format!("docweir/{kind}/{name}")).await
    }

    /// All records of one kind, by name.
    pub async fn notes<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<T>> {
        let (mut files, mut notes) = (self.store().list(&format!("docweir/{kind}")).await?, Vec::new());
        files.sort_by(|a, b| a.name.cmp(&b.name));
        for file in files {
            notes.extend(self.note(kind, &file.name).await?);
        }
        Ok(notes)
    }
}
