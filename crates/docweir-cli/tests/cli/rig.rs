//! A database, a warehouse and the binary, for one test.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicU32, Ordering};

use bson::{Document, doc};
use docweir_paimon::{Table, TableName, Warehouse};
use docweir_sync::Checkpoint;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::{Scratch, signal};
use docweir_testkit::proxy::{Action, Proxy, find};
use docweir_testkit::readers::{self, Contents};
use docweir_testkit::workload::{KeyMaker, Orders, documents};
use docweir_testkit::{eventually, oracle};
use mongodb::{Client, Collection, Database};
use tokio::process::{Child, Command};

/// The two ways of reading changes.
pub const MODES: [&str; 2] = ["--changes=oplog", "--changes=stream"];

/// Waves then last 60 ms.
pub const SHORT_WAVES: &str = "--commit-interval=10ms";

static NEXT: AtomicU32 = AtomicU32::new(0);

pub struct Rig {
    pub client: Client,
    pub db: Database,
    /// Names the database, so a command without a namespace takes all of it.
    pub uri: String,
    pub lake: String,
    pub variables: Vec<(String, String)>,
    pub binary: PathBuf,
    pub scratch: Scratch,
}

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self
    }

    /// Asserts a failure whose message has all of `parts`.
    #[track_caller]
    pub fn fails_with(self, parts: &[&str]) -> Self {
        let message = format!("\n{}", self.err)
            .split_once("\nerror: ")
            .map(|(_, message)| message.to_owned())
            .unwrap_or_default();
        assert!(self.code != 0 && parts.iter().all(|part| message.contains(part)), "wanted {parts:?} in {self:#?}");
        self
    }
}

/// A `docweir` process, killed on drop.
pub struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub async fn await_log(&self, text: &str) {
        eventually(text, async || if self.log().contains(text) { Ok(()) } else { Err(self.log()) }).await;
    }

    pub fn signal(&self, name: &str) {
        signal(self.child.id().unwrap(), name);
    }

    pub async fn wait(mut self) -> Outcome {
        let code = self.child.wait().await.unwrap().code().unwrap_or(-1);
        Outcome { code, out: String::new(), err: self.log() }
    }

    pub async fn stop(self) -> Outcome {
        self.signal("TERM");
        self.wait().await
    }

    pub async fn kill(self) -> Outcome {
        self.signal("KILL");
        self.wait().await
    }
}

impl Rig {
    pub async fn new() -> Self {
        Self::on(Cluster::shared()).await
    }

    pub async fn on(cluster: &Cluster) -> Self {
        let (name, scratch) = (format!("db{}", NEXT.fetch_add(1, Ordering::Relaxed)), Scratch::default());
        let client = cluster.client().await;
        Self {
            db: client.database(&name),
            client,
            uri: cluster.uri_as("", &name),
            lake: scratch.path().join("lake").display().to_string(),
            variables: vec![],
            binary: env!("CARGO_BIN_EXE_docweir").into(),
            scratch,
        }
    }

    /// Reaches a one-member cluster through a proxy from now on.
    pub async fn through_proxy(&mut self, cluster: &Cluster) -> Proxy {
        let proxy = Proxy::start(cluster.nodes[0].port).await;
        self.uri = format!("mongodb://127.0.0.1:{}/{}?directConnection=true", proxy.port, self.db.name());
        proxy
    }

    /// Makes each batch of a copy take longer than a wave does under [`SHORT_WAVES`].
    pub async fn slow_down_copies(&mut self, cluster: &Cluster) -> Proxy {
        let proxy = self.through_proxy(cluster).await;
        proxy.set(|request| if find(request, "\x03min\0").is_some() { Action::Delay(70) } else { Action::Pass });
        proxy
    }

    /// Uses the optimised binary, which `scripts/test-long` builds.
    pub fn optimised(mut self) -> Self {
        self.binary = self.binary.parent().unwrap().with_file_name("release").join("docweir");
        assert!(self.binary.exists(), "run this test through scripts/test-long");
        self
    }

    pub fn collection(&self, name: &str) -> Collection<Document> {
        self.db.collection(name)
    }

    pub async fn insert(&self, name: &str, documents: impl IntoIterator<Item = Document>) {
        self.collection(name).insert_many(documents).await.unwrap();
    }

    pub async fn update(&self, name: &str, id: impl Into<bson::Bson>, update: Document) {
        assert_eq!(self.collection(name).update_one(doc! {"_id": id.into()}, update).await.unwrap().matched_count, 1);
    }

    pub async fn delete(&self, name: &str, id: impl Into<bson::Bson>) {
        assert_eq!(self.collection(name).delete_one(doc! {"_id": id.into()}).await.unwrap().deleted_count, 1);
    }

    pub async fn orders(&self, name: &str, key: KeyMaker, count: u64) -> Orders {
        let mut orders = Orders::new(self.collection(name), key);
        orders.insert(count).await.unwrap();
        orders
    }

    pub async fn admin(&self, command: Document) -> Document {
        self.client.database("admin").run_command(command).await.unwrap()
    }

    /// `database.collection`
    pub fn full(&self, name: &str) -> String {
        format!("{}.{name}", self.db.name())
    }

    pub fn folder(&self, name: &str) -> String {
        format!("{}/{}.db/{name}", self.lake, self.db.name())
    }

    /// The names in one of a table's folders.
    pub fn list(&self, name: &str, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(Path::new(&self.folder(name)).join(folder)).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments).envs(self.variables.iter().cloned()).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Outcome {
        let output = self.command(arguments).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome { code: output.status.code().unwrap_or(-1), out: text(output.stdout), err: text(output.stderr) }
    }

    pub async fn try_sync(&self, more: &[&str]) -> Outcome {
        self.run(&[&["sync", &self.uri, &self.lake, "--once"], more].concat()).await
    }

    /// Runs `sync --once` and returns its log.
    pub async fn sync(&self, more: &[&str]) -> String {
        self.try_sync(more).await.ok().err
    }

    pub async fn verify(&self, more: &[&str]) -> Outcome {
        self.run(&[&["verify", &self.uri, &self.lake], more].concat()).await
    }

    pub fn start(&self, arguments: &[&str]) -> Running {
        let log = self.scratch.path().join(format!("log{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        Running { child: self.command(arguments).stderr(File::create(&log).unwrap()).spawn().unwrap(), log }
    }

    /// Starts a sync that follows, committing ten times a second unless `more` says otherwise.
    pub fn follow(&self, more: &[&str]) -> Running {
        let has_interval = more.iter().any(|word| word.starts_with("--commit-interval"));
        let interval: &[_] = if has_interval { &[] } else { &["--commit-interval=100ms"] };
        self.start(&[&["sync", &self.uri, &self.lake], interval, more].concat())
    }

    pub async fn try_table(&self, name: &str) -> Result<Table, String> {
        let warehouse = Warehouse::open(&self.lake).await.unwrap();
        let table = Table::open(&warehouse, &TableName::new(self.db.name(), name)).await;
        table.map_err(|error| error.to_string())?.ok_or("no table".to_owned())
    }

    pub async fn table(&self, name: &str) -> Table {
        self.try_table(name).await.unwrap()
    }

    pub async fn checkpoint(&self, name: &str) -> Checkpoint {
        Checkpoint::of(self.table(name).await.view().state()).unwrap().unwrap()
    }

    pub async fn status(&self, name: &str) -> serde_json::Value {
        let all: serde_json::Value =
            serde_json::from_str(&self.run(&["status", &self.lake, "--json"]).await.ok().out).unwrap();
        all["tables"].as_array().unwrap().iter().find(|table| table["table"] == self.full(name)).unwrap().clone()
    }

    /// Runs a verb of `readers/read` on a table.
    pub async fn outside(&self, verb: &str, name: &str, arguments: &[&str]) -> String {
        let (verb, folder, variables) = (verb.to_owned(), self.folder(name), self.variables.clone());
        let arguments: Vec<_> = arguments.iter().map(|word| word.to_string()).collect();
        let run =
            move || readers::run(&verb, &folder, &arguments.iter().map(String::as_str).collect::<Vec<_>>(), &variables);
        tokio::task::spawn_blocking(run).await.unwrap()
    }

    pub async fn read(&self, reader: &str, name: &str) -> Contents {
        readers::parse(&self.outside(reader, name, &[]).await).remove(0)
    }

    pub async fn assert_equal(&self, name: &str, readers: &[&str]) {
        let documents = documents(&self.collection(name)).await;
        for reader in readers {
            let mut contents = self.read(reader, name).await;
            if *reader == "duckdb" {
                // It shows no comments, and they say which field a column holds.
                let columns = self.table(name).await.view().schema().columns.clone();
                contents.columns.iter_mut().zip(columns).for_each(|(shown, column)| shown.1 = column.comment);
            }
            oracle::check(&documents, &contents).unwrap_or_else(|faults| panic!("{reader} on {name}: {faults}"));
        }
    }

    /// Waits until a running sync has made the table equal to the collection.
    pub async fn await_equal(&self, name: &str) {
        let check = async || {
            let contents =
                Contents::of(&self.try_table(name).await?.view()).await.map_err(|error| error.to_string())?;
            oracle::check(&documents(&self.collection(name)).await, &contents)
        };
        eventually(&format!("{name} to be equal"), check).await;
    }
}

/// Documents `{_id: n, n}`.
pub fn numbered(range: std::ops::Range<i32>) -> impl Iterator<Item = Document> {
    range.map(|n| doc! {"_id": n, "n": n})
}

/// Runs `write` over and over until `work` is done.
pub async fn while_writing<T>(mut write: impl AsyncFnMut(u64), work: impl Future<Output = T>) -> T {
    let done = std::cell::Cell::new(false);
    let writes = async {
        for round in (0..).take_while(|_| !done.get()) {
            write(round).await;
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let work = async {
        let outcome = work.await;
        done.set(true);
        outcome
    };
    tokio::join!(work, writes).0
}
