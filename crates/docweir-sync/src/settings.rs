//! What a user asks of a sync, however it was said.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use docweir_paimon::Options;

use crate::action::Rules;
use crate::java::Dialect;
use crate::key::KeyStyle;
use crate::{Error, MaskKey, Result, Selection, TableSettings};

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
    /// The top-level fields to partition new tables by.
    pub partition_keys: Vec<String>,
    /// By name or glob, what differs for some tables of `sync`.
    pub tables: BTreeMap<String, TableSettings>,
    /// The secret of the tables' `hash` masks.
    pub mask_key: Option<MaskKey>,
    /// Let a table lose masks, or change their key.
    pub accept_new_masks: bool,
    /// The most bytes of documents to read in a second.
    pub read_bytes_per_second: Option<u64>,
    /// The catalogs to name the tables in.
    pub catalogs: docweir_catalog::Settings,
    /// Name and write tables as one of Paimon's Java actions does.
    pub action: Option<Arc<Rules>>,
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
            partition_keys: vec![],
            tables: BTreeMap::new(),
            mask_key: None,
            accept_new_masks: false,
            read_bytes_per_second: None,
            catalogs: Default::default(),
            action: None,
        }
    }

    /// The intervals of the job and of its tables.
    pub(crate) fn intervals(&self) -> impl Iterator<Item = Duration> {
        self.tables.values().filter_map(|table| table.commit_interval).chain([self.commit_interval])
    }

    /// How often the loop goes round.
    pub(crate) fn round_interval(&self) -> Duration {
        self.intervals().fold(self.commit_interval, Duration::min)
    }

    pub(crate) fn dialect(&self) -> Option<Arc<Dialect>> {
        self.action.as_ref().map(|rules| rules.dialect.clone())
    }

    pub(crate) fn key_style(&self) -> KeyStyle {
        KeyStyle::of(self.dialect().as_deref())
    }

    /// Only the Java-style commands let an option pass that does nothing.
    pub(crate) fn refuse_unused(&self, options: &Options) -> Result<()> {
        match options.unused.first().filter(|_| self.action.is_none()) {
            Some(key) => {
                Err(Error::Refused(format!("cannot honour the table option {key}: docweir does not use it; remove it")))
            }
            None if options.erases_late && self.action.is_none() => Err(Error::Refused(
                "snapshot.time-retained is over half of erase_within, so deleted rows would outlive it; lower the first or raise the second".into())),
            None => Ok(()),
        }
    }
}
