//! Paimon's Flink action as a peer, with the settings at which it was fastest.

use std::process::Command;
use std::time::Duration;

use bson::DateTime;
use docweir_testkit::process::Server;
use docweir_testkit::{eventually, readers};

use crate::bed::{Bed, Cost};

pub const LAKE: &str = "java";
const JVM: &str = "JAVA_OPTIONS=-Xmx6g -Dparallelism=2 -Dcheckpoints=5s";

/// The arguments of `env`.
fn words(bed: &Bed, start: &str, only_writes: bool) -> Vec<String> {
    let (lake, host) = (bed.folder(LAKE), bed.cluster.nodes[0].host());
    let line = format!(
        "mongodb_sync_table --warehouse {lake} --database db --table t --table_conf bucket=2 --table_conf write-only={only_writes}"
    );
    let source = format!(
        "hosts={host} database=db collection=t batch.size=8192 poll.max.batch.size=8192 poll.await.time.ms=10 {start}"
    );
    let source = source.split(' ').flat_map(|setting| ["--mongodb_conf", setting]);
    let (script, temporary) = (readers::script("java-action"), format!("TMPDIR={}", bed.folder("")));
    let arguments = line.split(' ').chain(source).map(str::to_owned);
    [JVM.to_owned(), temporary, script].into_iter().chain(arguments).collect()
}

pub fn copy(bed: &Bed) -> Cost {
    bed.time(Command::new("env").args(words(bed, "scan.startup.mode=snapshot", true)))
}

/// A time after every write so far. The action can start only at a whole second.
pub async fn next_second() -> DateTime {
    tokio::time::sleep(Duration::from_secs(1)).await;
    DateTime::now()
}

/// The job never ends, so it is timed until the key that was written last is in the table.
pub async fn catch_up(bed: &Bed, since: DateTime, last_key: &str) -> Cost {
    let start = format!("scan.startup.mode=timestamp scan.startup.timestamp-millis={}", since.timestamp_millis());
    let job = Server::start("env", &words(bed, &start, false), &bed.scratch.path().join("java.log"));
    let has_arrived = async || {
        tokio::time::sleep(Duration::from_millis(450)).await;
        let shown = bed.command(&format!("show {} db.t --id {last_key}", bed.folder(LAKE))).output().unwrap();
        let is_shown = String::from_utf8_lossy(&shown.stdout).contains(last_key);
        let log = || std::fs::read_to_string(bed.folder("java.log")).unwrap() + &String::from_utf8_lossy(&shown.stderr);
        is_shown.then_some(job.pid).ok_or_else(log)
    };
    bed.time_process(eventually("the Java action", has_arrived)).await
}
