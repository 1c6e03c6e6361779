//! Files that one process writes and another commits.

use std::collections::BTreeSet;

use super::{Draft, Table};
use crate::data::NewFile;
use crate::format::manifest::ADD;
use crate::{ColumnType, Error, Result};

impl Table {
    /// Describes files without tombstones for [`Table::take_over`]. Dropping their draft no longer removes them.
    pub fn hand_over(&self, draft: &Draft, files: &[NewFile]) -> serde_json::Value {
        assert!(files.iter().all(|new| new.tombstones.is_empty()), "a first copy deletes nothing");
        draft.files.keep();
        serde_json::to_value(files.iter().map(|new| new.file.entry(ADD)).collect::<Vec<_>>())
            .expect("entries are plain data")
    }

    /// The files that another process has handed over.
    pub async fn take_over(&self, description: serde_json::Value) -> Result<Vec<NewFile>> {
        let entries = serde_json::from_value(description).map_err(|cause| Error::damaged("a task's result", cause))?;
        let files = self.loader.files(entries).await?;
        Ok(files.into_iter().map(|file| NewFile { file: file.into(), tombstones: Default::default() }).collect())
    }

    /// Refuses files that are gone, as after another engine's removal of orphans.
    pub async fn check_present(&self, files: &[NewFile]) -> Result<()> {
        let mut missing: BTreeSet<_> = files.iter().map(|new| new.file.path()).collect();
        let folders: BTreeSet<_> =
            missing.iter().filter_map(|path| Some(path.rsplit_once('/')?.0.to_owned())).collect();
        for folder in folders {
            for file in self.store().list(&folder).await? {
                missing.remove(&format!("{folder}/{}", file.name));
            }
        }
        let gone =
            |path| Error::Refused(format!("a task's file {path} is gone; remove the table's folder and copy again"));
        missing.first().map_or(Ok(()), |path| Err(gone(path)))
    }

    /// Removes files that nobody will commit.
    pub async fn discard(&self, files: &[NewFile]) -> Result<()> {
        self.store().delete(files.iter().map(|new| new.file.path()).collect::<Vec<_>>()).await
    }

    /// Whether reading the files with the newest schema rounds a number. Fails if one would overflow.
    pub async fn would_round(&self, files: &[NewFile]) -> Result<bool> {
        let (schema, mut rounds) = (self.view().schema, false);
        for file in self.as_live(files).await?.iter().filter(|file| schema.retypes(&file.schema)) {
            for column in &schema.columns {
                match (column.kind, file.magnitude(column.id)) {
                    (ColumnType::Double, magnitude) => rounds |= magnitude > ColumnType::DOUBLE_INTEGER_MAX,
                    (ColumnType::Decimal { scale }, magnitude) if magnitude >= 10_u128.pow(38 - u32::from(scale)) => {
                        return Err(Error::Refused(format!(
                            "the column {} became {}, which earlier numbers overflow; declare its type, remove the \
                             table's folder and copy again",
                            column.name, column.kind
                        )));
                    }
                    _ => {}
                }
            }
        }
        Ok(rounds)
    }
}
