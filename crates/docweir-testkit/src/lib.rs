//! Servers, a faulty store, generators and table comparison for docweir's tests and benchmarks.

pub mod faulty;
pub mod fuzz;
pub mod generate;
pub mod http;
pub mod mongo;
pub mod oracle;
pub mod process;
pub mod proxy;
pub mod readers;
pub mod s3;
pub mod simulation;
pub mod workload;

use std::time::Duration;

/// Polls until `check` gives a value. The limit only keeps a broken test from hanging.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Result<T, String>) -> T {
    let deadline = tokio::time::Instant::now() + Duration::from_secs(180);
    loop {
        match check().await {
            Ok(value) => return value,
            Err(why) => assert!(tokio::time::Instant::now() < deadline, "gave up waiting for {what}: {why}"),
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Runs async set-up from a `static`'s initialiser, whichever runtime the caller is on.
pub(crate) fn block_on<T: Send>(work: impl AsyncFnOnce() -> T + Send) -> T {
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work());
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}
