//! Throw-away MongoDB deployments on loopback.

use std::path::PathBuf;
use std::sync::LazyLock;

use bson::{Document, doc};
use mongodb::Client;

use crate::process::{Scratch, Server, free_port};
use crate::{block_on, eventually};

/// One `mongod` or `mongos`.
pub struct Node {
    server: Option<Server>,
    program: &'static str,
    arguments: Vec<String>,
    pub port: u16,
    scratch: Scratch,
}

impl Node {
    fn start(program: &'static str, flags: &[&str]) -> Self {
        let (port, scratch) = (free_port(), Scratch::default());
        let mut node = Self { server: None, program, arguments: vec![], port, scratch };
        let mut own = format!("--bind_ip 127.0.0.1 --port {port} --nounixsocket --setParameter enableTestCommands=1");
        own += " --setParameter diagnosticDataCollectionEnabled=false";
        node.arguments = own.split(' ').chain(flags.iter().copied()).map(str::to_owned).collect();
        if program == "mongod" {
            std::fs::create_dir(node.data()).unwrap();
            node.arguments.extend(["--dbpath".to_owned(), node.data().display().to_string()]);
            if !flags.contains(&"--wiredTigerCacheSizeGB") {
                node.arguments.extend(["--wiredTigerCacheSizeGB".to_owned(), "1".to_owned()]);
            }
        }
        node.restart();
        node
    }

    pub fn data(&self) -> PathBuf {
        self.scratch.path().join("data")
    }

    pub fn pid(&self) -> u32 {
        self.server.as_ref().unwrap().pid
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        self.server = Some(Server::start(self.program, &self.arguments, &self.scratch.path().join("log")));
    }

    /// A client of this node alone.
    pub async fn client(&self) -> Client {
        let options = "directConnection=true&serverSelectionTimeoutMS=1000&heartbeatFrequencyMS=500";
        Client::with_uri_str(format!("mongodb://{}/?{options}", self.host())).await.unwrap()
    }

    /// Sends an admin command until the node takes it.
    pub async fn insist(&self, command: Document) -> Document {
        let admin = self.client().await.database("admin");
        let log = || std::fs::read_to_string(self.scratch.path().join("log")).unwrap_or_default();
        let last_line = || log().lines().last().unwrap_or_default().to_owned();
        let attempt =
            async || admin.run_command(command.clone()).await.map_err(|error| format!("{error}\n{}", last_line()));
        eventually(&format!("{command}"), attempt).await
    }
}

pub struct Cluster {
    /// For a sharded cluster, the router comes first.
    pub nodes: Vec<Node>,
    hosts: String,
    options: String,
}

static SHARED: LazyLock<Cluster> = LazyLock::new(|| block_on(async || Cluster::replica_set(1, &[]).await));

impl Cluster {
    /// A one-member replica set for tests that keep to databases of their own.
    pub fn shared() -> &'static Self {
        &SHARED
    }

    pub async fn standalone() -> Self {
        let node = Node::start("mongod", &[]);
        node.insist(doc! {"ping": 1}).await;
        Self { hosts: node.host(), options: "directConnection=true".into(), nodes: vec![node] }
    }

    /// Member 0 is the first primary. The last of several is tagged `use: sync` and is never elected.
    pub async fn replica_set(members: usize, flags: &[&str]) -> Self {
        Self::named_set("rs0", members, flags).await
    }

    async fn named_set(name: &str, members: usize, flags: &[&str]) -> Self {
        let size: &[_] = if flags.contains(&"--oplogSize") { &[] } else { &["--oplogSize", "2000"] };
        let flags = [&["--replSet", name], size, flags].concat();
        let nodes: Vec<_> = (0..members).map(|_| Node::start("mongod", &flags)).collect();
        let member = |(id, node): (usize, &Node)| match id {
            1.. if id == members - 1 => {
                doc! {"_id": id as i32, "host": node.host(), "priority": 0, "tags": {"use": "sync"}}
            }
            _ => doc! {"_id": id as i32, "host": node.host()},
        };
        let config = doc! {
            "_id": name,
            "members": nodes.iter().enumerate().map(member).collect::<Vec<_>>(),
            "settings": {"electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 500},
        };
        nodes[0].insist(doc! {"replSetInitiate": config}).await;
        let hosts = nodes.iter().map(Node::host).collect::<Vec<_>>().join(",");
        let cluster = Self { nodes, hosts, options: format!("replicaSet={name}") };
        cluster.primary().await;
        cluster
    }

    /// Two shards, `shard0` and `shard1`, of one member each.
    pub async fn sharded() -> Self {
        // Idle shards speak every second instead of every ten.
        let chatty = ["--setParameter", "periodicNoopIntervalSecs=1"];
        let (config, shard) = ([&["--configsvr"], &chatty[..]].concat(), [&["--shardsvr"], &chatty[..]].concat());
        let (config, first, second) = tokio::join!(
            Self::named_set("config", 1, &config),
            Self::named_set("shard0", 1, &shard),
            Self::named_set("shard1", 1, &shard),
        );
        let router = Node::start("mongos", &["--configdb", &format!("config/{}", config.hosts)]);
        router.insist(doc! {"addShard": format!("shard0/{}", first.hosts)}).await;
        router.insist(doc! {"addShard": format!("shard1/{}", second.hosts)}).await;
        let hosts = router.host();
        let nodes = [vec![router], first.nodes, second.nodes, config.nodes].into_iter().flatten().collect();
        Self { nodes, hosts, options: "directConnection=false".into() }
    }

    /// The index of the primary, once there is one.
    pub async fn primary(&self) -> usize {
        let find = async || {
            for (index, node) in self.nodes.iter().enumerate().filter(|(_, node)| node.server.is_some()) {
                let hello = node.client().await.database("admin").run_command(doc! {"hello": 1}).await;
                if hello.is_ok_and(|hello| hello.get_bool("isWritablePrimary").unwrap_or(false)) {
                    return Ok(index);
                }
            }
            Err("no member is primary".to_owned())
        };
        eventually("a primary", find).await
    }

    pub fn uri(&self) -> String {
        self.uri_as("", "")
    }

    /// `login` is empty or `user:password@`. More options can be appended with `&`.
    pub fn uri_as(&self, login: &str, database: &str) -> String {
        format!("mongodb://{login}{}/{database}?{}", self.hosts, self.options)
    }

    pub async fn client(&self) -> Client {
        Client::with_uri_str(self.uri()).await.unwrap()
    }
}

/// The major and minor version of a client's server.
pub async fn version(client: &Client) -> (i32, i32) {
    let info = client.database("admin").run_command(doc! {"buildInfo": 1}).await.unwrap();
    let parts = info.get_array("versionArray").unwrap();
    (parts[0].as_i32().unwrap(), parts[1].as_i32().unwrap())
}
