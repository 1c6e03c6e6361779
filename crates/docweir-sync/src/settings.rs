//! What a user asks of a sync, however it was said.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Selection;

/// The settings of one job.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The collections.
    pub selection: Selection,
    /// Return once everything written before the start is readable, instead of following.
    pub once: bool,
    /// How often changes are committed. Shorter means fresher tables and more requests.
    pub commit_interval: Duration,
    /// The memory that all tables share.
    pub memory_bytes: u64,
    /// Paimon options to store in each table.
    pub table_options: BTreeMap<String, String>,
    /// Wait until the tables' owner has died.
    pub standby: bool,
    /// Let a table follow a collection that is not the one that it was copied from.
    pub accept_new_source: bool,
}

impl Settings {
    /// Follows `selection`, committing every 10 s within 512 MiB.
    pub fn new(selection: Selection) -> Self {
        Self {
            selection,
            once: false,
            commit_interval: Duration::from_secs(10),
            memory_bytes: 512 << 20,
            table_options: BTreeMap::new(),
            standby: false,
            accept_new_source: false,
        }
    }
}
