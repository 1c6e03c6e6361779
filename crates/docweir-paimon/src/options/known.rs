//! Paimon's options that docweir does not act on, sorted by whether that changes any result.
//!
//! A name that ends in `*` stands for every option that starts so.

/// They may be absent or hold this value, which is what docweir does anyway.
const FIXED: [(&str, &str); 23] = [
    ("type", "table"),
    ("branch", "main"),
    ("file.format", "parquet"),
    ("changelog-file.format", "parquet"),
    ("manifest.format", "avro"),
    ("merge-engine", "deduplicate"),
    ("bucket-key", "_id"),
    ("bucket-function.type", "default"),
    ("deletion-vectors.bitmap64", "false"),
    ("deletion-vectors.merge-on-read", "false"),
    ("ignore-delete", "false"),
    ("write-only", "false"),
    ("force-lookup", "false"),
    ("metadata.iceberg.storage", "disabled"),
    ("metastore.partitioned-table", "false"),
    ("tag.automatic-creation", "none"),
    ("index-file-in-data-file-dir", "false"),
    ("row-tracking.enabled", "false"),
    ("data-evolution.enabled", "false"),
    ("chain-table.enabled", "false"),
    ("pk-clustering-override", "false"),
    ("sequence.snapshot-ordering", "false"),
    ("cdc.skip-corrupt-record", "false"),
];

/// With any value they change which rows a table holds, where its files lie, or what happens on a commit.
const REFUSED: [&str; 25] = [
    "primary-key",
    "partition",
    "sequence.field",
    "rowkind.field",
    "fields.*",
    "*.ignore-delete",
    "record-level.*",
    "partition.expiration-time",
    "partition.idle-time-to-done",
    "partition.end-input-to-done",
    "cross-partition-upsert.index-ttl",
    "changelog.num-retained.*",
    "changelog.time-retained",
    "changelog-producer.row-deduplicate-ignore-fields",
    "data-file.external-paths",
    "data-file.path-directory",
    "file.format.per.level",
    "full-compaction.delta-commits",
    "compaction.optimization-interval",
    "commit.callbacks",
    "tag.callbacks",
    "metastore.tag-to-partition",
    "blob-*",
    "vector-field",
    "pk-*",
];

/// They speak only to readers or to people, so a writer has nothing to honour.
const NOT_FOR_WRITERS: [&str; 14] = [
    "docweir.*",
    "scan.*",
    "read.*",
    "source.*",
    "streaming-read-*",
    "continuous.*",
    "lookup.cache*",
    "lookup.continuous.*",
    "consumer-id",
    "consumer.mode",
    "consumer.ignore-progress",
    "comment",
    "owner",
    "path",
];

/// They tune a writer, and any value gives the same rows. docweir happens to work this way.
const AS_IT_IS: [(&str, &str); 3] =
    [("file.compression", "zstd"), ("manifest.compression", "zstd"), ("data-file.thin-mode", "false")];

#[derive(PartialEq)]
pub enum Verdict {
    /// It holds without docweir doing anything.
    Met,
    /// It tunes Flink or Paimon's own writer, or nobody knows it.
    Unused,
    /// With the remedy.
    Refused(String),
}

fn is_readable(codecs: &str) -> bool {
    !["lz", "gzip", "brotli", "zlib"].iter().any(|codec| codecs.to_lowercase().contains(codec))
}

pub fn judge(key: &str, value: &str) -> Verdict {
    let names = |pattern: &&str| match (pattern.strip_suffix('*'), pattern.strip_prefix('*')) {
        (Some(prefix), _) => key.starts_with(prefix),
        (_, Some(suffix)) => key.ends_with(suffix),
        _ => key == *pattern,
    };
    let holds = |(known, only): &(&str, &str)| *known == key && only.eq_ignore_ascii_case(value);
    if FIXED.iter().chain(&AS_IT_IS).any(holds) || NOT_FOR_WRITERS.iter().any(names) {
        Verdict::Met
    } else if let Some((_, only)) = FIXED.iter().find(|(known, _)| *known == key) {
        Verdict::Refused(format!("it must be {only}"))
    } else if key.starts_with("file.compression") && !is_readable(value) {
        Verdict::Refused(
            "docweir reads only zstd, snappy and uncompressed files; set one of those and compact fully".into(),
        )
    } else if REFUSED.iter().any(names) {
        Verdict::Refused("docweir does not implement it; remove it".into())
    } else {
        Verdict::Unused
    }
}
