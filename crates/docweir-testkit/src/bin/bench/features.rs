//! Each feature of the sync through each interface, at several sizes.

use std::sync::Arc;

use docweir_paimon::Warehouse;
use docweir_sync::source::{MongoSource, Reader};
use docweir_sync::{Job, Selection, Settings};
use docweir_testkit::eventually;
use docweir_testkit::proxy::{Action, Proxy};
use docweir_testkit::s3::{BUCKET, S3};
use docweir_testkit::workload::{object_id, order};

use crate::bed::{Bed, Cost, table_totals};
use crate::contest::serve;

const DELAY: Action = Action::Distance(20);
const SOURCE: &str = "--warehouse LAKE --database db --mongodb-conf hosts=HOST --mongodb-conf database=db";

#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// `sync` with these flags.
    Sync(&'static str),
    /// A Java-style command with these flags.
    Action(&'static str, &'static str),
    Masked,
    Library,
    Serve,
    Store,
    FarServer,
    FarServerAndStore,
}

const WAYS: [(&str, Way); 11] = [
    ("`sync`", Way::Sync("")),
    ("Library", Way::Library),
    ("`serve`", Way::Serve),
    ("Partitioned", Way::Sync("--partition-keys currency")),
    ("Masked", Way::Masked),
    ("S3", Way::Store),
    ("MongoDB 20 ms away", Way::FarServer),
    ("MongoDB and S3 20 ms away", Way::FarServerAndStore),
    ("`mongodb-sync-table`, dynamic buckets", Way::Action("table", "--table t --mongodb-conf collection=t")),
    (
        "Specified mode",
        Way::Action(
            "table",
            "--table t --mongodb-conf collection=t --mongodb-conf schema.start.mode=specified \
            --mongodb-conf field.name=_id,revision,city --mongodb-conf parser.path=$._id,$.revision,$.address.city",
        ),
    ),
    ("`mongodb-sync-database`, 4 buckets", Way::Action("database", "--table-conf bucket=4")),
];

struct Trial {
    bed: Bed,
    far_server: Proxy,
    far_store: Proxy,
}

impl Trial {
    fn lake(&self, index: usize) -> String {
        match WAYS[index].1 {
            Way::Store | Way::FarServerAndStore => format!("s3://{BUCKET}/{}-{index}", self.far_server.port),
            _ => self.bed.folder(&index.to_string()),
        }
    }

    /// Runs `sync` or `verify` with the addresses and settings of a way.
    fn command(&self, index: usize, verb: &str) -> Cost {
        let (way, lake) = (WAYS[index].1, self.lake(index));
        let line = match way {
            Way::Masked => {
                let (uri, path) = (self.bed.cluster.uri(), self.bed.folder("masks.toml"));
                let file = format!(
                    "[mongodb]\nuri = {uri:?}\n[sync]\nwarehouse = {lake:?}\ncollections = ['db.t']
                    mask_key = '0123456789abcdef'\n[sync.tables.'db.t']\nhash = ['email']\ndrop = ['address.street']"
                );
                std::fs::write(&path, file).unwrap();
                format!("{verb} --config {path}")
            }
            Way::FarServer | Way::FarServerAndStore => {
                format!("{verb} mongodb://127.0.0.1:{}/?directConnection=true {lake} db.t", self.far_server.port)
            }
            _ => format!("{verb} URI {lake} db.t"),
        };
        let store = if way == Way::FarServerAndStore { self.far_store.port } else { S3::shared().port };
        self.bed.time(self.bed.command(&line).envs(S3::variables(store)))
    }

    /// Brings a way's table up to date, with so many rows.
    async fn sync(&self, index: usize, rows: i64) -> Cost {
        let (bed, lake) = (&self.bed, self.lake(index));
        match WAYS[index].1 {
            Way::Sync(flags) => self.command(index, &format!("sync --once {flags}")),
            Way::Action(kind, flags) => {
                bed.docweir(&format!("mongodb-sync-{kind} --once {SOURCE} {flags}").replace("LAKE", &lake))
            }
            Way::Library => bed.time_process(by_library(bed, &lake)).await,
            Way::Serve => by_server(bed, &lake, rows).await,
            _ => self.command(index, "sync --once"),
        }
    }
}

async fn by_library(bed: &Bed, lake: &str) -> u32 {
    let source = MongoSource::connect(&bed.cluster.uri(), Reader::Auto).await.unwrap();
    let settings = Settings { once: true, ..Settings::new(Selection::new(&["db.t"], &[]).unwrap()) };
    Job::new(Arc::new(source), Warehouse::open(lake).await.unwrap(), settings).unwrap().sync().await.unwrap();
    std::process::id()
}

async fn by_server(bed: &Bed, lake: &str, rows: i64) -> Cost {
    let mut running = None;
    let follow = async {
        let sections = format!("[sync]\nwarehouse = {lake:?}");
        let (server, http) = running.insert(serve(&bed.scratch, &bed.cluster.uri_as("", "db"), &sections).await);
        let has_arrived = async || {
            let table = http.get("/v1/status").await.body["tables"][0].clone();
            let is_there = table["state"] == "following" && table["rows"] == rows;
            is_there.then_some(server.pid).ok_or(table.to_string())
        };
        eventually("the table", has_arrived).await
    };
    bed.time_process(follow).await
}

/// `chosen` is a part of the names of the ways to run.
pub async fn run(documents: u64, chosen: &[String]) {
    let bed = Bed::new("10", object_id, order).await;
    let (far_server, far_store) =
        (Proxy::start(bed.cluster.nodes[0].port).await, Proxy::start(S3::shared().port).await);
    far_server.set(|_| DELAY);
    far_store.set(|_| DELAY);
    let mut trial = Trial { bed, far_server, far_store };
    let ways: Vec<_> =
        (0..WAYS.len()).filter(|index| *index == 0 || crate::is_chosen(WAYS[*index].0, chosen)).collect();
    trial.bed.orders.insert(documents).await.unwrap();
    let before = trial.bed.settle().await;

    Cost::heading(&format!("Copy of {documents} orders; the ratio is to `mongodump`'s time"));
    let dump = trial.bed.dump();
    dump.report("`mongodump`", None);
    for &index in &ways {
        let cost = trial.sync(index, documents as i64).await;
        cost.report(WAYS[index].0, cost.seconds / dump.seconds);
    }

    trial.bed.orders.churn(documents / 10).await.unwrap();
    trial.bed.settle().await;
    let totals = trial.bed.totals().await;
    Cost::heading(&format!("Catch-up on {} changes; the ratio is to the bare stream's speed", documents / 10));
    let stream = trial.bed.bare_stream(before).await;
    stream.report("Bare stream", None);
    for &index in &ways {
        let cost = trial.sync(index, totals.0).await;
        cost.report(WAYS[index].0, stream.seconds / cost.seconds);
    }

    Cost::heading(&format!("Other commands, on {documents} orders"));
    for &index in &ways {
        match WAYS[index].1 {
            Way::Action(..) => assert_eq!(table_totals(&trial.lake(index)).await, totals),
            _ => trial.command(index, "verify").report(&format!("`verify`, {}", WAYS[index].0), None),
        }
    }
    let last = object_id(documents - 1).as_object_id().unwrap();
    for (what, line) in [
        ("`sync --once` with nothing to do", "sync URI LAKE db.t --once"),
        ("`check`", "check URI LAKE db.t"),
        ("`status`", "status LAKE"),
        ("`show`", "show LAKE db.t"),
        ("`show --id`", &format!("show LAKE db.t --id {last}")),
        ("`compact`", "compact LAKE"),
        ("`verify` after it", "verify URI LAKE db.t"),
    ] {
        trial.bed.docweir(&line.replace("LAKE", &trial.lake(0))).report(what, None);
    }
}
