//! OLake as a peer. It writes plain Parquet, which spares it all work on a table.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::process::Command;

use bson::doc;
use parquet::file::reader::SerializedFileReader;
use parquet::record::Field;
use serde_json::{Value, json};

use crate::bed::{Bed, Cost, Totals};

/// The path of the binary of its MongoDB driver.
pub struct OLake(pub String);

fn file(bed: &Bed, name: &str) -> String {
    bed.folder(&format!("olake/{name}.json"))
}

fn store(bed: &Bed, name: &str, contents: &Value) {
    std::fs::write(file(bed, name), contents.to_string()).unwrap();
}

impl OLake {
    fn run(&self, bed: &Bed, verb: &str, files: &[&str]) -> Cost {
        let flags = files.iter().flat_map(|name| [format!("--{name}"), file(bed, name)]);
        bed.time(
            Command::new(&self.0)
                .arg(verb)
                .args(flags)
                .env("TELEMETRY_DISABLED", "true")
                .env("HOME", bed.folder("olake")),
        )
    }

    pub async fn prepare(&self, bed: &Bed) {
        let user = doc! {"createUser": "olake", "pwd": "olake", "roles": ["root"]};
        bed.database.client().database("admin").run_command(user).await.unwrap();
        std::fs::create_dir(bed.folder("olake")).unwrap();
        let source = json!({
            "hosts": [bed.cluster.nodes[0].host()], "replica_set": "rs0", "database": "db",
            "username": "olake", "password": "olake", "authdb": "admin",
            "max_threads": 2, "chunking_strategy": "timestamp",
        });
        store(bed, "config", &source);
        store(bed, "destination", &json!({"type": "PARQUET", "writer": {"local_path": bed.folder("olake/out")}}));
        store(bed, "state", &json!({"type": "STREAM", "version": 7}));
        self.run(bed, "discover", &["config"]);
        let mut streams: Value = serde_json::from_slice(&std::fs::read(file(bed, "streams")).unwrap()).unwrap();
        streams["streams"][0]["stream"]["sync_mode"] = "cdc".into();
        streams["selected_streams"]["db"][0]["normalization"] = true.into();
        store(bed, "streams", &streams);
    }

    /// The first run copies, and a later one catches up.
    pub fn sync(&self, bed: &Bed) -> Cost {
        self.run(bed, "sync", &["config", "destination", "streams", "state"])
    }

    /// Of the state that its files add up to.
    pub fn totals(bed: &Bed) -> Totals {
        let mut revisions = HashMap::new();
        read_all(bed.folder("olake/out").as_ref(), &mut revisions);
        revisions.into_values().filter(|revision| *revision < DELETED).fold((0, 0), |sum, one| (sum.0 + 1, sum.1 + one))
    }
}

const DELETED: i64 = i64::MAX;

fn read_all(path: &Path, revisions: &mut HashMap<String, i64>) {
    if path.is_dir() {
        path.read_dir().unwrap().for_each(|entry| read_all(&entry.unwrap().path(), revisions));
    } else if path.extension().is_some_and(|extension| extension == "parquet") {
        for row in SerializedFileReader::new(File::open(path).unwrap()).unwrap() {
            let cells: HashMap<_, _> = row.unwrap().into_columns().into_iter().collect();
            let revision = match cells["_op_type"] == Field::Str("d".into()) {
                true => DELETED,
                false => cells["revision"].to_string().parse().unwrap(),
            };
            let highest = revisions.entry(cells["_id"].to_string()).or_default();
            *highest = revision.max(*highest);
        }
    }
}
