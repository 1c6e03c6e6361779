//! Standard error: logs, the progress bar and failures. Results go to standard output.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::Duration;

use docweir_sync::Job;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// Draws nothing unless standard error is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes log lines above the progress bar.
struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write(line))
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

pub fn start_logging() {
    let level = std::env::var("DOCWEIR_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(Level::INFO);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| AboveBars);
    // Libraries' own logs can hold credentials and documents.
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("docweir", level)).init();
}

/// Libraries echo a misplaced connection string in their errors, so its login and options are taken out.
fn without_credentials(text: String) -> String {
    let mask = |line: &str| match line.split_once("://") {
        Some((before, address)) if before.contains("mongo") => {
            let hosts = address.rsplit_once('@').map_or(address, |(_, hosts)| hosts);
            format!("{before}://{}", hosts.split('?').next().unwrap_or_default())
        }
        _ => line.to_owned(),
    };
    text.split('\n').map(mask).collect::<Vec<_>>().join("\n")
}

pub fn usage(error: &clap::Error) -> ExitCode {
    if error.use_stderr() {
        eprint!("{}", without_credentials(error.render().to_string()));
    } else if error.print().is_err() {
        return ExitCode::FAILURE;
    }
    ExitCode::from(error.exit_code() as u8)
}

pub fn report(error: &anyhow::Error, code: u8) -> ExitCode {
    // A reader such as `head` has had enough.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::from(141);
    }
    eprintln!("error: {}", without_credentials(format!("{error:#}")));
    ExitCode::from(code)
}

/// Runs work that the first Ctrl-C or SIGTERM asks to stop. The second ends it at once.
pub async fn until_stopped<T>(stop: impl Fn(), work: impl Future<Output = T>) -> anyhow::Result<T> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut work, mut stopping) = (std::pin::pin!(work), false);
    loop {
        tokio::select! {
            outcome = &mut work => return Ok(outcome),
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        anyhow::ensure!(!stopping, "stopped at once; everything committed is safe");
        tracing::info!("finishing the current step; signal again to stop at once");
        stopping = true;
        stop();
    }
}

/// Runs a job's work under a progress bar, until it ends or is stopped.
pub async fn attend<T>(job: &Job, work: impl Future<Output = docweir_sync::Result<T>>) -> anyhow::Result<T> {
    let (mut ticks, mut bar) = (tokio::time::interval(Duration::from_millis(200)), None);
    let mut work = std::pin::pin!(until_stopped(|| job.stop(), work));
    loop {
        tokio::select! {
            outcome = &mut work => {
                draw(&mut bar, (0, 0));
                return Ok(outcome??);
            }
            _ = ticks.tick() => draw(&mut bar, job.progress().get()),
        }
    }
}

fn draw(bar: &mut Option<ProgressBar>, (done, total): (u64, u64)) {
    if total == 0 {
        bar.take().inspect(|bar| bar.finish_and_clear());
        return;
    }
    let bar = bar.get_or_insert_with(|| {
        let template = "{wide_bar} {human_pos} of {human_len} documents, {per_sec:0}, {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = BARS.add(ProgressBar::new(total).with_style(style).with_position(done));
        bar.reset_eta();
        bar
    });
    bar.set_length(total.max(done));
    bar.set_position(done);
}
