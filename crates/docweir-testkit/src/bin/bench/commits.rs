//! Many small commits, ten simulated seconds apart: does anything grow?

use std::time::{Duration, Instant};

use docweir_testkit::faulty::Op;
use docweir_testkit::process::Scratch;

use crate::percentile;
use crate::tables::{Orders, object_id_key};

const ROWS: u64 = 50_000;
const CHANGES: usize = 300;

fn own(file: &str, name: &str) -> u64 {
    docweir_testkit::process::figure(std::process::id(), file, name)
}

fn folder_bytes(folder: String) -> u64 {
    std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

pub async fn run(count: u64) {
    let scratch = Scratch::default();
    let (mut orders, keys) = (Orders::create(scratch.path()).await, (0..ROWS).map(object_id_key).collect::<Vec<_>>());
    orders.put(&keys.iter().map(String::as_str).collect::<Vec<_>>()).await;
    println!(
        "| Commits | Median ms | p99 ms | Live files, most | Metadata MiB | Memory MiB | Write amplification | Writes | Reads | Lists | Deletes |"
    );
    let part = count / 10;
    for first in (0..count).step_by(part as usize) {
        let requests = |orders: &Orders| [Op::Put, Op::Get, Op::List, Op::Delete].map(|op| orders.faults.count(op));
        let (requests_before, written_before) = (requests(&orders), own("io", "wchar:"));
        let (mut millis, mut files, mut appended) = (Vec::new(), 0, 0);
        for _ in 0..part {
            let started = Instant::now();
            appended += orders.update(&keys, CHANGES).await;
            millis.push(started.elapsed().as_secs_f64() * 1000.0);
            files = files.max(orders.table.view().state().files().len());
            orders.clock.advance(Duration::from_secs(10));
            orders.keep_up().await;
        }
        let metadata =
            ["index", "manifest", "metadata", "snapshot"].map(|name| folder_bytes(format!("{}/{name}", orders.path())));
        let each = requests(&orders)
            .into_iter()
            .zip(requests_before)
            .map(|(now, then)| format!("{:.2}", (now - then) as f64 / part as f64));
        println!(
            "| {}-{} | {:.1} | {:.1} | {files} | {:.1} | {} | {:.1} | {} |",
            first + 1,
            first + part,
            percentile(&mut millis, 50),
            percentile(&mut millis, 99),
            metadata.iter().sum::<u64>() as f64 / f64::from(1 << 20),
            own("status", "VmRSS:") / 1024,
            (own("io", "wchar:") - written_before) as f64 / appended as f64,
            each.collect::<Vec<_>>().join(" | "),
        );
    }
}
