//! `simulate FIRST [COUNT]` runs simulation seeds on every core. One seed alone replays a failure.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

fn main() {
    let mut numbers = std::env::args().skip(1).map(|word| word.parse::<u64>().expect("usage: simulate FIRST [COUNT]"));
    let (first, count) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(1));
    let [next, exact_commits, crashes, failures] = [first, 0, 0, 0].map(AtomicU64::new);
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < first + count
        {
            match std::panic::catch_unwind(|| docweir_testkit::simulation::run(seed)) {
                Ok(run) => {
                    _ = (exact_commits.fetch_add(run.exact_commits, Relaxed), crashes.fetch_add(run.crashes, Relaxed))
                }
                Err(_) => _ = failures.fetch_add(1, Relaxed),
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work))
    });
    let failures = failures.into_inner();
    println!("{exact_commits:?} exact commits checked, through {crashes:?} crashes");
    println!("{} passed, {failures} failed", count - failures);
    std::process::exit(i32::from(failures > 0));
}
