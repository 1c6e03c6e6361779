//! Child processes that end with the test process, however that ends.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

/// A port that is free now. It lies below those that the system hands to outgoing connections.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate = || (20_000 + (std::process::id() * 211 + NEXT.fetch_add(1, Ordering::Relaxed)) % 12_000) as u16;
    std::iter::repeat_with(candidate).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub fn signal(pid: u32, name: &str) {
    assert!(Command::new("kill").args(["-s", name, &pid.to_string()]).status().unwrap().success());
}

/// A shell that runs `clean_up` once its input closes, which a dying parent cannot fail to do.
struct Watchdog(Child);

impl Watchdog {
    fn start(script: &str, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("trap '' INT; {script}"), "sh"]).args(arguments);
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        self.0.wait().unwrap();
    }
}

/// A temporary folder that goes even if it is held in a `static`.
pub struct Scratch {
    path: PathBuf,
    _watchdog: Watchdog,
}

impl Default for Scratch {
    fn default() -> Self {
        let path = tempfile::Builder::new().prefix("docweir-").tempdir().unwrap().keep();
        // A server that is being killed may still be writing there.
        let watchdog = Watchdog::start(r#"read _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#, [&path]);
        Self { path, _watchdog: watchdog }
    }
}

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// A server from PATH, killed on drop.
pub struct Server {
    pub pid: u32,
    _watchdog: Watchdog,
}

impl Server {
    pub fn start(program: &str, arguments: &[String], log: &Path) -> Self {
        let on_path =
            std::env::split_paths(&std::env::var_os("PATH").unwrap()).any(|folder| folder.join(program).exists());
        assert!(on_path, "{program} is not on PATH; run the tests through scripts/test, which fetches it");
        let script = r#"log=$1; shift; "$@" </dev/null >>"$log" 2>&1 & pid=$!; echo $pid; read _; kill -9 $pid; wait"#;
        let words = [log.as_os_str(), program.as_ref()].into_iter().chain(arguments.iter().map(OsStr::new));
        let mut watchdog = Watchdog::start(script, words);
        let mut pid = String::new();
        BufReader::new(watchdog.0.stdout.take().unwrap()).read_line(&mut pid).unwrap();
        Self { pid: pid.trim().parse().unwrap(), _watchdog: watchdog }
    }

    pub async fn await_port(&self, port: u16) {
        let connect =
            async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.map_err(|error| error.to_string());
        crate::eventually(&format!("process {} to listen", self.pid), connect).await;
    }
}

/// What a command cost.
pub struct Measured {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: u64,
    /// Its standard error.
    pub log: String,
}

/// Runs a command, which must succeed, under Python: its `wait4` is the same on Linux and macOS.
pub fn measure(command: &Command) -> Measured {
    let script = "import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
per_mib = 2**20 if sys.platform == 'darwin' else 2**10
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / per_mib)
sys.exit(status != 0)";
    let output = Command::new("python3")
        .args(["-c", script])
        .arg(command.get_program())
        .args(command.get_args())
        .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .output()
        .unwrap();
    let (out, log) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.success(), "{out}{log}");
    let figures: Vec<f64> = out.lines().last().unwrap().split(' ').map(|figure| figure.parse().unwrap()).collect();
    Measured { seconds: figures[0], cpu_seconds: figures[1], peak_mib: figures[2].ceil() as u64, log }
}

/// A figure that Linux keeps about a process.
pub fn figure(pid: u32, file: &str, name: &str) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    text.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn peak_mib(pid: u32) -> u64 {
    figure(pid, "status", "VmHWM:").div_ceil(1024)
}

pub fn cpu_seconds(pid: u32) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = text.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}
