//! The overview in Prometheus's text format. Each token sees its own names, so there is no shared registry.

use docweir::buffer::Status;
use docweir_sync::{LiveTable, Phase, TableState};

use crate::watch::Overview;

type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const TABLES: [Gauge<LiveTable>; 9] = [
    ("table_lag_seconds", "The age of the oldest change that the table may lack.", |table| {
        Some(table.lag_seconds as f64)
    }),
    ("oplog_headroom_seconds", "How far the oplog reaches back beyond the stored position, up to 30 days.", |table| {
        Some(table.headroom_seconds? as f64)
    }),
    ("table_parked", "1 if the table needs a person.", |table| Some(f64::from(table.state == TableState::Parked))),
    ("table_paused", "1 if somebody has paused the table.", |table| Some(f64::from(table.state == TableState::Paused))),
    ("table_exact", "1 if the table is the collection at one instant.", |table| Some(f64::from(table.exact))),
    ("table_rows", "The rows of the table.", |table| Some(table.rows as f64)),
    ("table_misfits", "The values written to __other columns.", |table| Some(table.misfits as f64)),
    ("table_copy_ratio", "How far a copy or reconcile has come.", |table| {
        table.copy.map(|copy| copy.done as f64 / copy.total.max(1) as f64)
    }),
    ("table_catalog_problems", "The table's catalog entries that cannot be written.", |table| {
        Some(table.catalog_problems.len() as f64)
    }),
];

const BUFFERS: [Gauge<Status>; 5] = [
    ("buffer_lag_seconds", "The age of the oldest undrained message.", |buffer| Some(buffer.lag_seconds)),
    ("buffer_backlog_bytes", "The undrained bytes.", |buffer| Some(buffer.backlog_bytes as f64)),
    ("buffer_dead_letters", "The messages that the target refused.", |buffer| Some(buffer.dead? as f64)),
    ("buffer_paused", "1 if somebody has paused draining.", |buffer| Some(f64::from(buffer.paused))),
    ("buffer_halted_partitions", "The partitions that wait for a gap to be accepted.", |buffer| {
        Some(buffer.partitions.iter().filter(|partition| partition.halted.is_some()).count() as f64)
    }),
];

fn family<'a>(
    name: &str,
    help: &str,
    kind: &str,
    label: &str,
    samples: impl Iterator<Item = (&'a str, f64)>,
) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let lines: String =
        samples.map(|(of, value)| format!("docweir_{name}{{{label}=\"{}\"}} {value}\n", escape(of))).collect();
    format!("# HELP docweir_{name} {help}\n# TYPE docweir_{name} {kind}\n{lines}")
}

pub fn render(overview: &Overview, answers: &[u64; 6]) -> String {
    let tables = TABLES.iter().map(|(name, help, of)| {
        family(
            name,
            help,
            "gauge",
            "table",
            overview.tables.iter().filter_map(|table| Some((&*table.now.table, of(&table.now)?))),
        )
    });
    let buffers = || overview.buffers.iter().map(|buffer| (&*buffer.now.name, buffer.now.status.as_ref()));
    let gauges = BUFFERS.iter().map(|(name, help, of)| {
        family(name, help, "gauge", "buffer", buffers().filter_map(|(name, status)| Some((name, of(status?)?))))
    });
    let up = family(
        "buffer_up",
        "1 if the buffer's cluster answers.",
        "gauge",
        "buffer",
        buffers().map(|(name, status)| (name, f64::from(status.is_some()))),
    );
    let phase = overview.sync.map(|phase| match phase {
        Phase::Starting => ("starting", 1.0),
        Phase::StandingBy => ("standing_by", 1.0),
        Phase::Running => ("running", 1.0),
    });
    let phase = family("sync_phase", "1 for the phase that the sync is in.", "gauge", "phase", phase.into_iter());
    let classes = ["2xx", "3xx", "4xx", "5xx"].into_iter().zip(answers[2..].iter().map(|count| *count as f64));
    tables
        .chain(gauges)
        .chain([up, phase, family("http_answers_total", "The requests answered.", "counter", "status", classes)])
        .collect()
}
