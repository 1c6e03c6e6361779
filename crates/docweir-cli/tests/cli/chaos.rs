//! Four `serve` processes, and what can go wrong with them and with their clusters. Part of the long suite.

use std::time::Duration;

use bson::doc;
use docweir_testkit::http::{Answer, Http};
use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::{free_port, signal};
use tokio::time::sleep;

use crate::rig::{Rig, Running};

pub const SERVERS: usize = 4;

pub struct Fleet<'a> {
    rig: &'a Rig,
    sections: &'a str,
    servers: Vec<(u16, Running)>,
}

impl<'a> Fleet<'a> {
    pub async fn start(rig: &'a Rig, sections: &'a str) -> (Self, Vec<Http>) {
        let mut servers = Vec::new();
        for port in std::iter::repeat_with(free_port).take(SERVERS) {
            servers.push((port, rig.serve_on(port, sections).await));
        }
        let clients = servers.iter().map(|(port, _)| Http::new(*port)).collect();
        (Self { rig, sections, servers }, clients)
    }

    pub async fn kill(&mut self, index: usize) {
        let (port, running) = self.servers.remove(index);
        running.kill().await;
        self.servers.insert(index, (port, self.rig.serve_on(port, self.sections).await));
    }

    pub async fn freeze(&self, index: usize, seconds: u64) {
        self.servers[index].1.signal("STOP");
        sleep(Duration::from_secs(seconds)).await;
        self.servers[index].1.signal("CONT");
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Election,
    Kill,
    Freeze,
    /// Writes are carried out, and their connections closed before the reply.
    LostReplies,
    /// Commits are carried out, and said not to be durable.
    DoubtfulCommits,
    Outage,
}

/// Strikes the primary of a replica set. Of a sharded cluster, it strikes both shards, or kills the router too.
pub async fn strike(cluster: &mut Cluster, mishap: Mishap) {
    let is_sharded = !cluster.uri().contains("replicaSet");
    let struck = match mishap {
        Mishap::Outage => (0..3).collect(),
        Mishap::Kill if is_sharded => vec![0, 1],
        _ if is_sharded => vec![1, 2],
        _ => vec![cluster.primary().await],
    };
    let command = match mishap {
        Mishap::Election => doc! {"replSetStepDown": 2, "secondaryCatchUpPeriodSecs": 0, "force": true},
        Mishap::LostReplies => {
            doc! {"configureFailPoint": "onPrimaryTransactionalWrite", "mode": {"times": 30}, "data": {"closeConnection": true}}
        }
        Mishap::DoubtfulCommits => {
            let error = doc! {"code": 91, "errmsg": "as in a shutdown"};
            let data = doc! {"failCommands": ["commitTransaction", "insert"], "writeConcernError": error, "failInternalCommands": is_sharded};
            doc! {"configureFailPoint": "failCommand", "mode": {"times": 10}, "data": data}
        }
        Mishap::Freeze => {
            struck.iter().for_each(|node| signal(cluster.nodes[*node].pid(), "STOP"));
            sleep(Duration::from_secs(6)).await;
            return struck.iter().for_each(|node| signal(cluster.nodes[*node].pid(), "CONT"));
        }
        Mishap::Kill | Mishap::Outage => {
            struck.iter().for_each(|node| cluster.nodes[*node].kill());
            sleep(Duration::from_secs(if let Mishap::Outage = mishap { 10 } else { 1 })).await;
            struck.iter().for_each(|node| cluster.nodes[*node].restart());
            for node in struck {
                cluster.nodes[node].insist(doc! {"ping": 1}).await;
            }
            return;
        }
    };
    for node in struck {
        cluster.nodes[node].insist(command.clone()).await;
    }
}

/// Whether an answer says for certain what became of a request.
pub fn is_final(answer: &Answer) -> bool {
    assert_ne!(answer.status, 500, "{}", answer.body);
    (200..500).contains(&answer.status) && answer.status != 429
}

/// Repeats a request, at one server after another, until its outcome is known.
pub async fn insist(clients: &[Http], first: usize, request: &str, headers: &[(&str, &str)], body: &str) -> Answer {
    for attempt in first..first + 3000 {
        match clients[attempt % SERVERS].send(request, headers, body.to_owned()).await {
            answer if is_final(&answer) => return answer,
            _ => sleep(Duration::from_millis(100)).await,
        }
    }
    panic!("{request} is never answered")
}
