//! A commit: `snapshot/snapshot-<id>`. A tag is a copy of one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::OURS;
use crate::{Error, Result};

pub const LATEST: &str = "snapshot/LATEST";
pub const EARLIEST: &str = "snapshot/EARLIEST";

const NOTES: &str = "docweir.table";
const CHECKPOINT: &str = "docweir.checkpoint";
const NOTES_FORMAT: u32 = 1;

pub fn path(id: i64) -> String {
    format!("snapshot/snapshot-{id}")
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub version: Option<i32>,
    pub id: i64,
    pub schema_id: i64,
    pub base_manifest_list: String,
    pub delta_manifest_list: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changelog_manifest_list: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index_manifest: Option<String>,
    pub commit_user: String,
    pub commit_identifier: i64,
    pub commit_kind: String,
    pub time_millis: i64,
    pub total_record_count: Option<i64>,
    pub delta_record_count: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changelog_record_count: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub properties: Option<BTreeMap<String, String>>,
}

/// A process's right to append. The greater of two claims holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Claim {
    /// Raised by each process that starts; 0 on a table that none has taken.
    pub epoch: u64,
    /// Names the process, and breaks a tie between two that started together.
    pub owner: String,
}

/// What docweir carries from each of its snapshots to the next. Other engines' commits drop it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Notes {
    format: u32,

    #[serde(flatten)]
    pub claim: Claim,
    /// The last snapshot that changed files or columns. Iceberg's versions have these numbers.
    pub content_snapshot: i64,
    /// The last snapshot after which another engine was seen to have changed the table.
    pub foreign_snapshot: Option<i64>,
    /// No row that is still in a live file was hidden before this.
    pub hidden_since_ms: Option<i64>,
    /// Since when the manifests describe, statistics included, a file that is no longer live.
    pub stale_since_ms: Option<i64>,
    /// Raised before our unreferenced files are deleted, which voids every draft begun earlier.
    pub sweep: u64,
    #[serde(skip)]
    pub checkpoint: Option<String>,
}

impl Notes {
    pub fn properties(&self) -> BTreeMap<String, String> {
        let notes =
            serde_json::to_string(&Self { format: NOTES_FORMAT, ..self.clone() }).expect("notes are plain data");
        let checkpoint = self.checkpoint.clone().map(|text| (CHECKPOINT.to_owned(), text));
        checkpoint.into_iter().chain([(NOTES.to_owned(), notes)]).collect()
    }
}

impl Snapshot {
    /// The notes, if docweir made this snapshot.
    pub fn notes(&self) -> Result<Option<Notes>> {
        let ours = self.properties.as_ref().filter(|_| self.commit_user.starts_with(OURS));
        let Some((properties, text)) = ours.and_then(|all| Some((all, all.get(NOTES)?))) else { return Ok(None) };
        let notes: Notes = serde_json::from_str(text).map_err(|cause| Error::damaged(path(self.id), cause))?;
        if notes.format > NOTES_FORMAT {
            return Err(Error::Refused("a newer docweir wrote this table; upgrade this one".into()));
        }
        Ok(Some(Notes { checkpoint: properties.get(CHECKPOINT).cloned(), ..notes }))
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("a snapshot is plain data")
    }
}
