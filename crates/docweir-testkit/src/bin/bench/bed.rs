//! One server with the collection `db.t`: what commands cost on it, its two yardsticks, and the check of a table.

use std::process::Command;
use std::time::{Duration, Instant};

use bson::{Timestamp, doc};
use docweir_paimon::{Table, TableName, Warehouse};
use docweir_sync::columns::cell_text;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::{Scratch, cpu_seconds, measure, peak_mib};
use docweir_testkit::workload::{Body, KeyMaker, Orders};
use futures::TryStreamExt;
use mongodb::Database;

use crate::docweir;

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub own_cpu: f64,
    pub server_cpu: f64,
    pub peak_mib: u64,
}

impl Cost {
    pub fn heading(title: &str) {
        println!("\n| {title} | Seconds | Own CPU s | mongod's CPU s | Peak MiB | Ratio |\n|---|---|---|---|---|---|");
    }

    pub fn report(self, what: &str, ratio: impl Into<Option<f64>>) {
        let Self { seconds, own_cpu, server_cpu, peak_mib } = self;
        let ratio = ratio.into().map_or(String::new(), |ratio| format!("{ratio:.2}"));
        println!("| {what} | {seconds:.2} | {own_cpu:.1} | {server_cpu:.1} | {peak_mib} | {ratio} |");
    }

    pub fn fastest(runs: impl IntoIterator<Item = Self>) -> Self {
        runs.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds)).unwrap()
    }
}

/// The rows, and the sum of `revision`, which every update raises.
pub type Totals = (i64, i64);

pub struct Bed {
    pub cluster: Cluster,
    pub database: Database,
    pub orders: Orders,
    pub scratch: Scratch,
}

impl Bed {
    pub async fn new(cache_gb: &str, key: KeyMaker, body: Body) -> Self {
        let cluster = Cluster::replica_set(1, &["--oplogSize", "4000", "--wiredTigerCacheSizeGB", cache_gb]).await;
        let database = cluster.client().await.database("db");
        Self {
            orders: Orders::shaped(database.collection("t"), key, body),
            cluster,
            database,
            scratch: Scratch::default(),
        }
    }

    pub fn folder(&self, name: &str) -> String {
        self.scratch.path().join(name).display().to_string()
    }

    /// Lets the server finish writing, so that it does not while something is timed. Returns the last write's time.
    pub async fn settle(&self) -> Timestamp {
        let reply = self.database.client().database("admin").run_command(doc! {"fsync": 1}).await.unwrap();
        reply.get_timestamp("operationTime").unwrap()
    }

    pub async fn resize_cache(&self, size: &str) {
        let resize = doc! {"setParameter": 1, "wiredTigerEngineRuntimeConfig": format!("cache_size={size}")};
        self.database.client().database("admin").run_command(resize).await.unwrap();
        // The server evicts in the background.
        tokio::time::sleep(Duration::from_secs(3)).await;
    }

    fn server_cpu(&self) -> f64 {
        cpu_seconds(self.cluster.nodes[0].pid())
    }

    /// The cost of a command that ends by itself.
    pub fn time(&self, command: &Command) -> Cost {
        let (before, run) = (self.server_cpu(), measure(command));
        let server_cpu = self.server_cpu() - before;
        Cost { seconds: run.seconds, own_cpu: run.cpu_seconds, server_cpu, peak_mib: run.peak_mib }
    }

    /// The cost of a process from its start, which `work` brings about, until `work` returns its id.
    pub async fn time_process(&self, work: impl Future<Output = u32>) -> Cost {
        let this = std::process::id();
        // Resets this process's peak.
        std::fs::write("/proc/self/clear_refs", "5").unwrap();
        let (started, before, ours) = (Instant::now(), self.server_cpu(), cpu_seconds(this));
        let pid = work.await;
        Cost {
            seconds: started.elapsed().as_secs_f64(),
            own_cpu: cpu_seconds(pid) - if pid == this { ours } else { 0.0 },
            server_cpu: self.server_cpu() - before,
            peak_mib: peak_mib(pid),
        }
    }

    /// `docweir` with the words of `line`, in which `URI` and `HOST` are the server's.
    pub fn command(&self, line: &str) -> Command {
        let line = line.replace("URI", &self.cluster.uri()).replace("HOST", &self.cluster.nodes[0].host());
        docweir(&line.split_whitespace().collect::<Vec<_>>())
    }

    pub fn docweir(&self, line: &str) -> Cost {
        self.time(&self.command(line))
    }

    /// It reads the same bytes as a copy, and converts nothing.
    pub fn dump(&self) -> Cost {
        let (uri, folder) = (self.cluster.uri(), self.folder("dump"));
        let cost =
            self.time(Command::new("mongodump").args(["--quiet", "--uri", &uri, "--db", "db", "--out", &folder]));
        std::fs::remove_dir_all(folder).unwrap();
        cost
    }

    /// The least that a tool which looks up each updated document has to do: it throws the events away.
    pub async fn bare_stream(&self, after: Timestamp) -> Cost {
        let start = Timestamp { increment: after.increment + 1, ..after };
        let stage = doc! {"$changeStream": {"fullDocument": "updateLookup", "startAtOperationTime": start}};
        let read = async {
            let cursor = self.database.run_cursor_command(doc! {"aggregate": "t", "pipeline": [stage], "cursor": {}});
            let mut batches = cursor.max_time(Duration::from_millis(1)).batch().await.unwrap();
            while !batches.try_next().await.unwrap().unwrap().doc_slices().unwrap().is_empty() {}
            std::process::id()
        };
        self.time_process(read).await
    }

    pub async fn totals(&self) -> Totals {
        let sums = doc! {"_id": 0, "rows": {"$sum": 1_i64}, "revisions": {"$sum": {"$toLong": "$revision"}}};
        let sums = self.orders.collection.aggregate([doc! {"$group": sums}]).await.unwrap().try_next().await;
        let sums = sums.unwrap().unwrap();
        (sums.get_i64("rows").unwrap(), sums.get_i64("revisions").unwrap())
    }
}

/// For the tables that `verify` does not take: those in Java's text.
pub async fn table_totals(lake: &str) -> Totals {
    let warehouse = Warehouse::open(lake).await.unwrap();
    let view = Table::open(&warehouse, &TableName::new("db", "t")).await.unwrap().unwrap().view();
    let column = view.schema().columns.iter().position(|column| column.name == "revision").unwrap();
    let (mut batches, mut totals) = (std::pin::pin!(view.scan()), (0, 0));
    while let Some(rows) = batches.try_next().await.unwrap() {
        for row in 0..rows.columns[0].len() {
            totals = (totals.0 + 1, totals.1 + cell_text(&rows, column, row).unwrap().parse::<i64>().unwrap());
        }
    }
    totals
}
