//! Table options: those that docweir obeys, and the refusal of those that it cannot.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Error, Result};

/// Options that define the layout. A table with any other value is refused.
const LAYOUT: [(&str, &str); 4] =
    [("bucket", "1"), ("deletion-vectors.enabled", "true"), ("num-levels", "32"), ("file.format", "parquet")];

/// Options that may be absent or hold this value, which is what docweir does anyway.
const FIXED: [(&str, &str); 11] = [
    ("merge-engine", "deduplicate"),
    ("changelog-producer", "none"),
    ("file.compression", "zstd"),
    ("manifest.format", "avro"),
    ("manifest.compression", "zstd"),
    ("deletion-vectors.bitmap64", "false"),
    ("data-file.thin-mode", "false"),
    ("ignore-delete", "false"),
    ("write-only", "false"),
    ("metadata.iceberg.storage", "disabled"),
    ("bucket-key", "_id"),
];

/// Options that speak only to readers or to people, so that a writer has nothing to honour.
const NOT_FOR_WRITERS: [&str; 9] =
    ["docweir.", "scan.", "read.", "source.", "streaming-read-", "continuous.", "lookup.cache", "comment", "owner"];

const HOUR: Duration = Duration::from_secs(3600);

/// The options that change how a table is kept.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// `target-file-size`
    pub target_file_bytes: u64,
    /// `manifest.merge-min-count`
    pub manifests_max: usize,
    /// `snapshot.time-retained`
    pub time_retained: Duration,
    /// `snapshot.num-retained.min`
    pub retained_min: usize,
    /// `snapshot.num-retained.max`
    pub retained_max: usize,
    /// `snapshot.expire.limit`
    pub expire_limit: usize,
    /// `erase_within`
    pub erase_within: Duration,
}

impl Options {
    /// What a new table stores, before any choice of the user's.
    pub(crate) fn layout() -> BTreeMap<String, String> {
        LAYOUT.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    /// Checks options that a user asks for, as they would stand on a new table.
    pub fn check(wanted: &BTreeMap<String, String>) -> Result<()> {
        Self::parse(&Self::layout().into_iter().chain(wanted.clone()).collect()).map(drop)
    }

    pub(crate) fn parse(stored: &BTreeMap<String, String>) -> Result<Self> {
        if let Some((key, value)) = LAYOUT.iter().find(|(key, _)| !stored.contains_key(*key)) {
            return Err(Error::Refused(format!("docweir needs the table option {key}={value}; sync into a new table")));
        }
        let mut options = Self {
            target_file_bytes: 128 << 20,
            manifests_max: 30,
            time_retained: HOUR,
            retained_min: 10,
            retained_max: usize::MAX,
            expire_limit: 1000,
            erase_within: HOUR * 24 * 14,
        };
        for (key, value) in stored {
            options
                .set(key, value.trim())
                .map_err(|remedy| Error::Refused(format!("cannot honour the table option {key}={value}: {remedy}")))?;
        }
        if options.retained_min > options.retained_max {
            return Err(Error::Refused(
                "snapshot.num-retained.min is above snapshot.num-retained.max; lower it".into(),
            ));
        }
        if options.time_retained > options.history_max() {
            return Err(Error::Refused(
                "snapshot.time-retained is over half of erase_within, so deleted rows would outlive it; \
                 lower the first or raise the second"
                    .into(),
            ));
        }
        Ok(options)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let count = || value.parse().ok().filter(|count| *count > 0).ok_or("give a whole number above 0");
        match key {
            "target-file-size" => self.target_file_bytes = size(value).ok_or("give a size such as 128mb")?,
            "manifest.merge-min-count" => self.manifests_max = count()?,
            "snapshot.time-retained" => self.time_retained = duration(value).ok_or("give a time such as 1h")?,
            "snapshot.num-retained.min" => self.retained_min = count()?,
            "snapshot.num-retained.max" => self.retained_max = count()?,
            "snapshot.expire.limit" => self.expire_limit = count()?,
            "erase_within" => self.erase_within = duration(value).ok_or("give a time such as 14d")?,
            _ => match LAYOUT.iter().chain(&FIXED).find(|(known, _)| *known == key) {
                Some((_, only)) if !only.eq_ignore_ascii_case(value) => return Err(format!("it must be {only}")),
                None if !NOT_FOR_WRITERS.iter().any(|prefix| key.starts_with(prefix)) => {
                    return Err("docweir does not know it; remove it".into());
                }
                _ => {}
            },
        }
        Ok(())
    }

    /// How long a hidden row may wait for its file to be rewritten.
    ///
    /// With [`Self::history_max`] this leaves a tenth of `erase_within` for the rewriting itself.
    pub(crate) fn hidden_max(&self) -> Duration {
        self.erase_within * 2 / 5
    }

    /// How long a superseded snapshot or one of our tags may keep rewritten files alive.
    pub(crate) fn history_max(&self) -> Duration {
        self.erase_within / 2
    }
}

fn number_and_unit(text: &str) -> Option<(u64, String)> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_ascii_lowercase()))
}

/// Java Paimon reads the same options, so this is its grammar: whole numbers, in powers of 1,024.
fn size(text: &str) -> Option<u64> {
    let (number, unit) = number_and_unit(text)?;
    let shift = match unit.as_str() {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "kibibytes" => 10,
        "m" | "mb" | "mebibytes" => 20,
        "g" | "gb" | "gibibytes" => 30,
        _ => return None,
    };
    number.checked_mul(1 << shift).filter(|bytes| *bytes > 0)
}

/// Java Paimon's grammar, in which a bare number is milliseconds.
fn duration(text: &str) -> Option<Duration> {
    let (number, unit) = number_and_unit(text)?;
    let millis = match unit.as_str() {
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => 1,
        "s" | "sec" | "secs" | "second" | "seconds" => 1000,
        "m" | "min" | "minute" | "minutes" => 60_000,
        "h" | "hour" | "hours" => 3_600_000,
        "d" | "day" | "days" => 86_400_000,
        _ => return None,
    };
    number.checked_mul(millis).filter(|total| *total < 1 << 50).map(Duration::from_millis)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(key: &str, value: &str) -> String {
        Options::check(&[(key.to_owned(), value.to_owned())].into()).unwrap_err().to_string()
    }

    #[test]
    fn an_option_that_cannot_be_honoured_is_refused_by_name() {
        assert!(refusal("sequence.field", "at").contains("sequence.field=at"));
        assert!(refusal("bucket", "4").contains("bucket=4: it must be 1"));
        assert!(refusal("snapshot.time-retained", "soon").contains("such as 1h"));
        assert!(refusal("snapshot.time-retained", "30 d").contains("erase_within"));
    }

    #[test]
    fn sizes_and_times_follow_paimons_grammar() {
        assert_eq!(size("128 MB"), Some(128 << 20));
        assert_eq!(duration("5 min"), Some(Duration::from_secs(300)));
        assert_eq!(duration("1.5h"), None);
    }
}
