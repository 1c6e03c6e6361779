//! Times several ways of doing one job, in alternating turns so that a slow moment of the disk hits all alike.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use docweir_testkit::http::Http;
use docweir_testkit::process::{Scratch, Server, free_port};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use mongodb::options::{ClientOptions, WriteConcern};
use mongodb::{Client, Database};

use crate::percentile;

const TURNS: u32 = 8;

/// One way of doing the job. A call takes its caller's number.
pub struct Contender {
    name: &'static str,
    call: Arc<dyn Fn(usize) -> BoxFuture<'static, ()> + Send + Sync>,
    /// All that were acknowledged, to be compared with what is stored.
    pub calls: i64,
}

impl Contender {
    pub fn new<S: Clone + Send + Sync + 'static, F: Future<Output = ()> + Send + 'static>(
        name: &'static str,
        shared: S,
        call: impl Fn(S, usize) -> F + Send + Sync + 'static,
    ) -> Self {
        Self { name, call: Arc::new(move |caller| call(shared.clone(), caller).boxed()), calls: 0 }
    }

    /// Returns the seconds that it took, and each call's milliseconds.
    pub async fn turn(&mut self, callers: usize, length: Duration) -> (f64, Vec<f64>) {
        let started = Instant::now();
        let run = |caller| {
            let call = self.call.clone();
            tokio::spawn(async move {
                let mut times = Vec::new();
                while started.elapsed() < length {
                    let called = Instant::now();
                    call(caller).await;
                    times.push(called.elapsed().as_secs_f64() * 1000.0);
                }
                times
            })
        };
        let times = try_join_all((0..callers).map(run)).await.unwrap().concat();
        self.calls += times.len() as i64;
        (started.elapsed().as_secs_f64(), times)
    }
}

pub struct Contest {
    pub uri: String,
    pub length: Duration,
    pub callers: Vec<usize>,
}

impl Contest {
    /// Prints a row for each contender and peer: calls a second and the 99th percentile, for each count of callers.
    pub async fn run(&self, job: &str, contenders: &mut [Contender], peers: &[&str]) {
        let mut rows = vec![String::new(); contenders.len()];
        for &callers in &self.callers {
            let mut totals = vec![(0.0, Vec::new()); contenders.len()];
            for turn in 0..=TURNS {
                for (contender, total) in contenders.iter_mut().zip(&mut totals) {
                    // The first turn opens the connections.
                    let (seconds, times) =
                        contender.turn(callers, self.length / if turn == 0 { 20 } else { TURNS }).await;
                    if turn > 0 {
                        total.0 += seconds;
                        total.1.extend(times);
                    }
                }
            }
            for (row, (seconds, mut times)) in rows.iter_mut().zip(totals) {
                *row += &cell(times.len() as f64 / seconds, percentile(&mut times, 99));
            }
        }
        contenders.iter().zip(rows).for_each(|(contender, row)| println!("| {job} | {} |{row}", contender.name));
        for peer in peers {
            println!(
                "| {job} | {peer} |{}",
                self.callers.iter().map(|callers| self.peer(peer, *callers)).collect::<String>()
            );
        }
    }

    pub fn peer(&self, name: &str, callers: usize) -> String {
        let arguments = [name, &self.uri, &callers.to_string(), &self.length.as_secs().to_string()];
        let output =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../peers/run")).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let figures: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        cell(figures["per_second"].as_f64().unwrap(), figures["p99_ms"].as_f64().unwrap())
    }
}

fn cell(per_second: f64, p99_ms: f64) -> String {
    format!(" {per_second:.0} ({p99_ms:.1} ms) |")
}

/// For the recipes: as durable as docweir, with a connection for each caller.
pub async fn durable(uri: &str) -> Database {
    let mut options = ClientOptions::parse(uri).await.unwrap();
    (options.write_concern, options.max_pool_size) = (Some(WriteConcern::majority()), Some(300));
    Client::with_options(options).unwrap().default_database().unwrap()
}

/// Starts `docweir serve` with these sections.
pub async fn serve(scratch: &Scratch, uri: &str, sections: &str) -> (Server, Http) {
    let (port, path) = (free_port(), scratch.path().join("docweir.toml"));
    std::fs::write(&path, format!("[mongodb]\nuri = {uri:?}\n[http]\nlisten = '127.0.0.1:{port}'\n{sections}"))
        .unwrap();
    let (binary, arguments) = (crate::docweir(&[]), ["serve".into(), "--config".into(), path.display().to_string()]);
    let server = Server::start(binary.get_program().to_str().unwrap(), &arguments, &scratch.path().join("log"));
    server.await_port(port).await;
    (server, Http::new(port))
}
