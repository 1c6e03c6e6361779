use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use docweir::Weir;
use docweir::bson::{Document, doc};
use docweir_testkit::mongo::Cluster;
use docweir_testkit::proxy::{Action, Proxy, find};
use docweir_testkit::workload::documents;
use mongodb::{Collection, Database};

static NEXT: AtomicU32 = AtomicU32::new(0);

/// A database, and a connection to it that passes through a proxy.
pub struct Rig {
    pub db: Database,
    pub weir: Weir,
    pub proxy: Proxy,
    /// Past the proxy.
    pub uri: String,
}

impl Rig {
    pub async fn new() -> Self {
        Self::on(Cluster::shared(), Duration::from_secs(30)).await
    }

    pub async fn on(cluster: &Cluster, deadline: Duration) -> Self {
        let (name, proxy) =
            (format!("db{}", NEXT.fetch_add(1, Ordering::Relaxed)), Proxy::start(cluster.nodes[0].port).await);
        let proxied = format!("mongodb://127.0.0.1:{}/{name}?directConnection=true", proxy.port);
        let weir = Weir::connect_with_deadline(&proxied, deadline);
        Self {
            db: cluster.client().await.database(&name),
            weir: weir.await.unwrap(),
            proxy,
            uri: cluster.uri_as("", &name),
        }
    }

    /// As another process has it.
    pub async fn other(&self) -> Weir {
        Weir::connect(&self.uri).await.unwrap()
    }

    pub fn collection(&self, name: &str) -> Collection<Document> {
        self.db.collection(name)
    }

    pub async fn all(&self, name: &str) -> Vec<Document> {
        documents(&self.collection(name)).await
    }

    pub async fn command(&self, command: Document) {
        self.db.run_command(command).await.unwrap();
    }

    pub async fn unique_index(&self, collection: &str, key: Document) {
        self.command(doc! {"createIndexes": collection, "indexes": [{"key": key, "name": "unique", "unique": true, "sparse": false}]})
            .await;
    }

    /// Applies `action` to the next `count` requests that hold `text`.
    pub fn on_next(&self, mut count: usize, text: &'static str, action: Action) {
        self.proxy.set(move |piece| match find(piece, text) {
            Some(_) if count > 0 => (count -= 1, action).1,
            _ => Action::Pass,
        });
    }
}

#[track_caller]
pub fn code<T: std::fmt::Debug>(outcome: docweir::Result<T>) -> &'static str {
    outcome.unwrap_err().code()
}
