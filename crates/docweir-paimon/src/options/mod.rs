//! Table options: those that docweir obeys, and the refusal of those that it cannot.

mod known;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Error, Result};
use known::Verdict;

/// The layout in which no reader has to merge.
const LAYOUT: [(&str, &str); 4] =
    [("bucket", "1"), ("deletion-vectors.enabled", "true"), (LEVELS, "32"), ("file.format", "parquet")];

pub(crate) const LEVELS: &str = "num-levels";
const RUNS_TRIGGER: &str = "num-sorted-run.compaction-trigger";
/// A table that may keep nothing on level 0 needs this many levels, or every commit would wait for a merge.
pub(crate) const LEVELS_MAX: i32 = 32;
/// Java numbers dynamic buckets with a `short`.
const BUCKETS_MAX: u16 = i16::MAX as u16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Buckets {
    Fixed(i32),
    Dynamic,
}

impl Buckets {
    pub fn total(self) -> i32 {
        if let Self::Fixed(count) = self { count } else { -1 }
    }
}

/// `changelog-producer`. Both kinds get the same files, with the rows as they were before each change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Changelog {
    None,
    Input,
    /// Its streaming readers start from the files above level 0 alone.
    Lookup,
}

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
    /// The options that only tune Flink or Paimon's own writer, or that nobody knows. They have no effect.
    pub unused: Vec<String>,
    /// `erase_within` is not set, and `snapshot.time-retained` has stretched it.
    pub erases_late: bool,
    pub(crate) buckets: Buckets,
    pub(crate) bucket_keys_max: usize,
    pub(crate) buckets_max: u16,
    /// Replaced rows are hidden by deletion vectors. Otherwise readers merge.
    pub(crate) vectors: bool,
    pub(crate) changelog: Changelog,
    pub(crate) top_level: i32,
    pub(crate) consumers_expire_after: Option<Duration>,
}

impl Options {
    /// What a new table stores, before any choice of the user's.
    pub(crate) fn layout() -> BTreeMap<String, String> {
        LAYOUT.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    /// Checks the options of a table, with Paimon's defaults for those that are absent.
    pub fn parse(stored: &BTreeMap<String, String>) -> Result<Self> {
        let mut options = Self {
            target_file_bytes: 128 << 20,
            manifests_max: 30,
            time_retained: HOUR,
            retained_min: 10,
            retained_max: usize::MAX,
            expire_limit: 1000,
            erase_within: HOUR * 24 * 14,
            unused: vec![],
            erases_late: false,
            buckets: Buckets::Dynamic,
            bucket_keys_max: 2_000_000,
            buckets_max: BUCKETS_MAX,
            vectors: false,
            changelog: Changelog::None,
            // Java has one level more than this trigger, unless `num-levels` says otherwise.
            top_level: stored.get(RUNS_TRIGGER).and_then(|runs| runs.trim().parse().ok()).unwrap_or(5).clamp(1, 999),
            consumers_expire_after: None,
        };
        for (key, value) in stored {
            options
                .set(key, value.trim())
                .map_err(|remedy| Error::Refused(format!("cannot honour the table option {key}={value}: {remedy}")))?;
        }
        if options.lowest_level() > 0 {
            options.top_level = LEVELS_MAX - 1;
        }
        if options.retained_min > options.retained_max {
            return Err(Error::Refused(
                "snapshot.num-retained.min is above snapshot.num-retained.max; lower it".into(),
            ));
        }
        if options.time_retained > options.history_max() && !stored.contains_key("erase_within") {
            (options.erase_within, options.erases_late) = (options.time_retained * 2, true);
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
        let count = || value.parse::<usize>().ok().filter(|count| *count > 0).ok_or("give a whole number above 0");
        match key {
            "target-file-size" => self.target_file_bytes = size(value).ok_or("give a size such as 128mb")?,
            "manifest.merge-min-count" => self.manifests_max = count()?,
            "snapshot.time-retained" => self.time_retained = duration(value).ok_or("give a time such as 1h")?,
            "snapshot.num-retained.min" => self.retained_min = count()?,
            "snapshot.num-retained.max" => self.retained_max = count()?,
            "snapshot.expire.limit" => self.expire_limit = count()?,
            "erase_within" => self.erase_within = duration(value).ok_or("give a time such as 14d")?,
            "consumer.expiration-time" => {
                self.consumers_expire_after = Some(duration(value).ok_or("give a time such as 1d")?)
            }
            "bucket" => {
                self.buckets = match value.parse() {
                    Ok(-1) => Buckets::Dynamic,
                    Ok(count @ 1..) => Buckets::Fixed(count),
                    _ => return Err("give a whole number above 0, or -1 for dynamic buckets".into()),
                }
            }
            "dynamic-bucket.target-row-num" => self.bucket_keys_max = count()?,
            "dynamic-bucket.max-buckets" if value == "-1" => {}
            "dynamic-bucket.max-buckets" => self.buckets_max = count()?.min(BUCKETS_MAX.into()) as u16,
            "deletion-vectors.enabled" => self.vectors = value.to_lowercase().parse().or(Err("give true or false"))?,
            "changelog-producer" => {
                self.changelog = match value.to_lowercase().as_str() {
                    "none" => Changelog::None,
                    "input" => Changelog::Input,
                    "lookup" => Changelog::Lookup,
                    _ => return Err("give none, input or lookup".into()),
                }
            }
            LEVELS => {
                self.top_level =
                    Some(count()?).filter(|count| (2..1000).contains(count)).ok_or("give 2 or more")? as i32 - 1
            }
            "partition.default-name" => {}
            _ => match known::judge(key, value) {
                Verdict::Met => {}
                Verdict::Unused => self.unused.push(key.to_owned()),
                Verdict::Refused(remedy) => return Err(remedy),
            },
        }
        Ok(())
    }

    /// Whether an option has to keep the value that a table's first file was written with.
    pub fn is_fixed(key: &str) -> bool {
        ["bucket", "deletion-vectors.enabled", "partition.default-name"].contains(&key)
    }

    /// The lowest level on which every reader sees a file.
    pub(crate) fn lowest_level(&self) -> i32 {
        (self.vectors || self.changelog == Changelog::Lookup).into()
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
        Options::parse(&[(key.to_owned(), value.to_owned())].into()).unwrap_err().to_string()
    }

    #[test]
    fn the_top_level_is_the_one_that_java_reads_as_compacted() {
        let top = |pairs: &[(&str, &str)]| {
            Options::parse(&pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect())
                .unwrap()
                .top_level
        };
        assert_eq!([top(&[]), top(&[(RUNS_TRIGGER, "10")]), top(&[(RUNS_TRIGGER, "10"), (LEVELS, "4")])], [5, 10, 3]);
    }

    #[test]
    fn an_option_that_cannot_be_honoured_is_refused_by_name() {
        assert!(refusal("sequence.field", "at").contains("sequence.field=at"));
        assert!(refusal("file.format", "orc").contains("file.format=orc: it must be parquet"));
        assert!(refusal("snapshot.time-retained", "soon").contains("such as 1h"));
        assert!(refusal("erase_within", "1 h").contains("snapshot.time-retained"));
        assert!(refusal("file.compression", "LZ4").contains("snappy"));
    }

    #[test]
    fn sizes_and_times_follow_paimons_grammar() {
        assert_eq!(size("128 MB"), Some(128 << 20));
        assert_eq!(duration("5 min"), Some(Duration::from_secs(300)));
        assert_eq!(duration("1.5h"), None);
    }
}
