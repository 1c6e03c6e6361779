//! Connection strings, privileges, and the messages for what a user gets wrong.

use std::path::Path;
use std::process::Command;

use bson::doc;
use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::{Scratch, free_port};
use mongodb::Client;

use crate::rig::{Rig, numbered};

const PASSWORD: &str = "p@ss:w/rd?#%";
const ENCODED: &str = "p%40ss%3Aw%2Frd%3F%23%25";

fn shell(folder: &Path, script: &str) {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// A replica set that demands a login, and a rig whose own client is root. `keys` must outlive them.
pub async fn secured(keys: &Scratch, members: usize, flags: &[&str]) -> (Cluster, Rig) {
    shell(keys.path(), "echo 0123456789abcdef > key; chmod 600 key");
    let key = keys.path().join("key").display().to_string();
    let cluster = Cluster::replica_set(members, &[&["--keyFile", &key], flags].concat()).await;
    let mut rig = Rig::on(&cluster).await;
    rig.admin(doc! {"createUser": "root", "pwd": "root", "roles": ["root"]}).await;
    rig.client = Client::with_uri_str(cluster.uri_as("root:root@", "admin")).await.unwrap();
    rig.db = rig.client.database(rig.db.name());
    rig.db.run_command(doc! {"createUser": "reader", "pwd": PASSWORD, "roles": ["read"]}).await.unwrap();
    rig.uri = cluster.uri_as(&format!("reader:{ENCODED}@"), rig.db.name());
    (cluster, rig)
}

#[tokio::test]
async fn read_on_the_databases_is_enough_and_what_is_missing_is_named() {
    let keys = Scratch::default();
    let (cluster, mut rig) = secured(&keys, 1, &[]).await;
    rig.insert("c", numbered(0..10)).await;
    let second = rig.client.database("second").collection("c");
    second.insert_one(doc! {"_id": 1}).await.unwrap();
    rig.try_sync(&["second.c"]).await.fails_with(&["not authorized on second", "role read"]);
    rig.try_sync(&["--changes=oplog"]).await.fails_with(&["may not read the oplog", "read on the database local"]);

    rig.db.run_command(doc! {"grantRolesToUser": "reader", "roles": [{"role": "read", "db": "second"}]}).await.unwrap();
    rig.sync(&["*.*"]).await;
    rig.delete("c", 1).await;
    second.insert_one(doc! {"_id": 2}).await.unwrap();
    let log = rig.sync(&["*.*"]).await;
    assert!(log.contains("second.c: committed 1 changed") && !log.contains(ENCODED), "{log}");
    rig.assert_equal("c", &["pypaimon"]).await;
    rig.verify(&[]).await.ok();

    rig.uri = cluster.uri_as("reader:hunter2@", rig.db.name());
    assert!(!rig.try_sync(&[]).await.fails_with(&["refused the login", "password"]).err.contains("hunter2"));
    rig.uri = cluster.uri_as("", rig.db.name());
    rig.try_sync(&[]).await.fails_with(&["requires authentication"]);
}

#[tokio::test]
async fn tls_with_a_client_certificate_and_compression_works() {
    let keys = Scratch::default();
    let certificates = "
        openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.pem -subj /CN=ca -days 2
        echo subjectAltName=IP:127.0.0.1 > extensions
        for name in server client; do
            openssl req -newkey rsa:2048 -nodes -keyout $name.key -subj /O=$name/CN=$name |
                openssl x509 -req -CA ca.pem -CAkey ca.key -CAcreateserial -days 2 -extfile extensions > $name.crt
            cat $name.key $name.crt > $name.pem
        done";
    shell(keys.path(), certificates);
    let [ca, server, client] = ["ca", "server", "client"].map(|name| format!("{}/{name}.pem", keys.path().display()));
    let (cluster, mut rig) =
        secured(&keys, 1, &["--tlsMode", "allowTLS", "--tlsCertificateKeyFile", &server, "--tlsCAFile", &ca]).await;
    let user = doc! {"createUser": "CN=client,O=client", "roles": [{"role": "read", "db": rig.db.name()}]};
    rig.client.database("$external").run_command(user).await.unwrap();
    let tls = format!(
        "&tls=true&tlsCAFile={ca}&tlsCertificateKeyFile={client}&authMechanism=MONGODB-X509&authSource=$external"
    );
    for (n, compressor) in (0..).zip(["zstd", "zlib", "snappy"]) {
        rig.insert("c", numbered(n..n + 1)).await;
        rig.uri = format!("{}{tls}&compressors={compressor}", cluster.uri_as("", rig.db.name()));
        rig.sync(&[]).await;
    }
    rig.assert_equal("c", &["pypaimon"]).await;
}

#[tokio::test]
async fn each_mistake_gets_one_message_with_its_remedy_and_no_secret() {
    let rig = Rig::new().await;
    rig.insert("c", numbered(0..1)).await;
    let (uri, lake) = (rig.uri.as_str(), rig.lake.as_str());
    let closed = format!("mongodb://user:hunter2@127.0.0.1:{}/shop?serverSelectionTimeoutMS=300", free_port());
    let file = rig.scratch.path().join("file").display().to_string();
    std::fs::write(&file, "").unwrap();
    let cases: [(&[&str], &[&str]); 14] = [
        (&[&closed, lake], &["cannot reach MongoDB", "refused", "check the address"]),
        (&["mongodb://user:hunter2/x@127.0.0.1/shop", lake], &["percent-encode"]),
        (&["mongo://user:hunter2@127.0.0.1", lake], &["cannot use the connection string", "looks like mongodb://"]),
        (&[lake, &closed], &["warehouse"]),
        (&[uri, lake, &closed], &["an address stands where a name"]),
        (&[uri, lake, &rig.full("C")], &["no collection matches", "letter case"]),
        (&[uri, lake, "nothing.*"], &["no collection matches nothing.*"]),
        (&[uri, lake, "orders"], &["DATABASE.COLLECTION"]),
        (&[uri, &file], &[&file, "writable folder"]),
        (&[uri, "ftp://host/lake"], &["s3://"]),
        (&[uri, lake, "--memory=1MiB"], &["at least 256MiB"]),
        (&[uri, lake, "--commit-interval=often"], &["like 10s"]),
        (&[uri, lake, "--table-conf=merge-engine=partial-update"], &["merge-engine", "must be deduplicate"]),
        (&[uri, lake, "--changes", &closed], &["invalid value"]),
    ];
    for (arguments, parts) in cases {
        let outcome = rig.run(&[&["sync"], arguments].concat()).await.fails_with(parts);
        assert!(!outcome.err.contains("hunter2") && outcome.err.starts_with("error: "), "{outcome:?}");
    }
    assert!(!Path::new(&rig.folder("c")).exists());
}
