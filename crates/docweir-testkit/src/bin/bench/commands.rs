//! The write path from the command line: what one call costs, and a file of many messages beside `mongoimport`.

use std::io::{BufWriter, Write};
use std::process::Command;

use bson::{Document, doc};
use docweir_testkit::workload::{object_id, order};

use crate::bed::{Bed, Cost};

const CALLS: i32 = 5;

pub async fn run(sizes: &[u64]) {
    let bed = Bed::new("4", object_id, order).await;
    let (uri, config, file) = (bed.cluster.uri_as("", "db"), bed.folder("docweir.toml"), bed.folder("messages"));
    let sections = "[sequences.plain]\n[sequences.invoices]\nmode = 'gapless'\nfield = 'no'
        [documents.posts]\nid_type = 'string'\n[buffers.messages]";
    std::fs::write(&config, format!("[mongodb]\nuri = {uri:?}\n{sections}")).unwrap();
    let index = doc! {"key": {"no": 1}, "name": "no", "unique": true};
    bed.database.run_command(doc! {"createIndexes": "invoices", "indexes": [index]}).await.unwrap();
    let run = |line: &str| bed.docweir(&format!("{line} --config {config}"));
    let count = async |name, filter| bed.database.collection::<Document>(name).count_documents(filter).await.unwrap();

    Cost::heading("One call, the fastest of five");
    run(r#"doc create posts {"_id":"a"}"#);
    for (what, line) in [
        ("`seq next`", "seq next plain"),
        ("`seq insert`", r#"seq insert invoices {"total":N}"#),
        ("`doc get`", "doc get posts a"),
        ("`doc patch`", r#"doc patch posts a --if-match * {"likes":N}"#),
        ("`buffer push`", r#"buffer push messages {"user":N}"#),
    ] {
        Cost::fastest((0..CALLS).map(|call| run(&line.replace('N', &call.to_string())))).report(what, None);
    }
    assert_eq!(count("docweir_sequences", doc! {"_id": "plain", "seq": CALLS}).await, 1);
    assert_eq!(count("invoices", doc! {"no": {"$lte": CALLS}}).await, CALLS as u64);
    assert_eq!(count("posts", doc! {"_lock_version": CALLS}).await, 1);

    Cost::heading("A file of messages; the ratio is to `mongoimport`'s time");
    let mut pushed = CALLS as u64;
    for &size in sizes {
        let mut lines = BufWriter::new(std::fs::File::create(&file).unwrap());
        (0..size).for_each(|user| writeln!(lines, r#"{{"user": {user}, "text": "a few words"}}"#).unwrap());
        lines.flush().unwrap();
        let import = bed.time(Command::new("mongoimport").args(["--quiet", "--uri", &uri, "-c", "imported", &file]));
        import.report(&format!("`mongoimport`, {size}"), None);
        for (what, line) in
            [("push", format!("buffer push messages {file}")), ("drain", "buffer drain messages --once".into())]
        {
            let cost = run(&line);
            cost.report(&format!("`buffer {what}`, {size}"), cost.seconds / import.seconds);
        }
        pushed += size;
        assert_eq!(count("messages", doc! {}).await, pushed);
    }
}
