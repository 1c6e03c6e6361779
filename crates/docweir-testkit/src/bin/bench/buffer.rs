//! The write buffer on a cluster of its own: enqueueing, draining, a long backlog, and a reader during a burst.

use std::time::{Duration, Instant};

use bson::{Document, RawDocumentBuf, doc, rawdoc};
use docweir::buffer::{Buffer, Op};
use docweir::{CancellationToken, Weir};
use docweir_testkit::mongo::Cluster;
use docweir_testkit::process::{Scratch, peak_mib};
use futures::TryStreamExt;
use mongodb::{Collection, Database};
use serde_json::json;

use crate::contest::{Contender, Contest, durable, serve};
use crate::percentile;

const BATCH: usize = 100;
const DRAINED: usize = 300_000;

/// About 200 bytes with its `_id`.
fn message() -> RawDocumentBuf {
    rawdoc! {"user": rand::random::<i32>(), "text": "t".repeat(160)}
}

async fn count(collection: &Collection<RawDocumentBuf>) -> i64 {
    collection.estimated_document_count().await.unwrap() as i64
}

async fn head(buffer: &Buffer) -> i64 {
    buffer.status().await.unwrap().partitions[0].head
}

async fn fill(buffer: &Buffer, messages: usize) {
    for _ in 0..messages / 1000 {
        buffer.send((0..1000).map(|_| Op::Insert(message()))).await.unwrap();
    }
}

struct Bench {
    main: Database,
    side: Database,
    weir: Weir,
    main_uri: String,
    contest: Contest,
}

pub async fn run(seconds: u64, backlog: u64) {
    let (main, side) = tokio::join!(Cluster::replica_set(1, &[]), Cluster::replica_set(1, &[]));
    let (main_uri, uri) = (main.uri_as("", "db"), side.uri_as("", "db"));
    let bench = Bench {
        main: durable(&main_uri).await,
        side: durable(&uri).await,
        weir: Weir::connect(&main_uri).await.unwrap(),
        main_uri,
        contest: Contest { uri, length: Duration::from_secs(seconds), callers: vec![1, 8, 64] },
    };
    bench.burst().await;
    bench.drain().await;
    bench.enqueue().await;
    for messages in [backlog / 10, backlog] {
        bench.backlog(messages as usize).await;
    }
}

impl Bench {
    async fn buffer(&self, name: &str) -> Buffer {
        self.weir.buffer(name).on(&self.contest.uri).open().await.unwrap()
    }

    async fn enqueue(&self) {
        let (scratch, uri) = (Scratch::default(), &self.contest.uri);
        let (by_library, by_http) = (self.buffer("library").await, self.buffer("http").await);
        by_http.pause().await.unwrap();
        let (_server, http) = serve(&scratch, &self.main_uri, &format!("[buffers.http]\nuri = {uri:?}")).await;
        let (rows, mut expected) = (self.side.collection::<RawDocumentBuf>("rows"), [0; 3]);
        println!("| Calls a second (p99) | | 1 caller | 8 | 64 |");
        for (job, size, peers) in
            [("one message", 1, &["mongodb-queue-add", "jetstream-publish"][..]), ("100 messages", BATCH, &[])]
        {
            let body = bytes::Bytes::from(json!(vec![json!({"user": 7, "text": "t".repeat(160)}); size]).to_string());
            let mut all = [
                Contender::new("plain insert", rows.clone(), move |rows, _| async move {
                    rows.insert_many((0..size).map(|_| message()).collect::<Vec<_>>()).await.unwrap();
                }),
                Contender::new("library", by_library.clone(), move |buffer, _| async move {
                    buffer.send((0..size).map(|_| Op::Insert(message()))).await.unwrap();
                }),
                Contender::new("HTTP", (http.clone(), body), async |(http, body), _| {
                    http.send("POST /v1/buffers/http/documents", &[], body).await.expect(202);
                }),
            ];
            self.contest.run(job, &mut all, peers).await;
            expected.iter_mut().zip(all).for_each(|(total, contender)| *total += contender.calls * size as i64);
        }
        assert_eq!([count(&rows).await, head(&by_library).await, head(&by_http).await], expected);
    }

    /// Each way keeps the messages' order, so it has one worker.
    async fn drain(&self) {
        let (queue, buffer) = (self.side.collection::<Document>("queue"), self.buffer("drained").await);
        queue
            .insert_many((0..DRAINED / 3).map(|_| doc! {"p": false, "message": Document::try_from(message()).unwrap()}))
            .await
            .unwrap();
        self.side
            .run_command(doc! {"createIndexes": "queue", "indexes": [{"key": {"p": 1, "_id": 1}, "name": "p"}]})
            .await
            .unwrap();
        fill(&buffer, DRAINED).await;
        println!("| Draining | Messages a second |");
        let report = async |way: &str, target: &str, messages: usize, started: Instant| {
            println!("| {way} | {:.0} |", messages as f64 / started.elapsed().as_secs_f64());
            assert_eq!(count(&self.main.collection(target)).await, messages as i64);
        };
        let (flagged, started) = (doc! {"$set": {"p": true}}, Instant::now());
        for _ in 0..1000 {
            let row = queue.find_one_and_update(doc! {"p": false}, flagged.clone()).await.unwrap().unwrap();
            self.main.collection::<Document>("single").insert_one(row.get_document("message").unwrap()).await.unwrap();
        }
        report("`findAndModify` and insert", "single", 1000, started).await;
        let started = Instant::now();
        for _ in 1..DRAINED / 3000 {
            let rows: Vec<_> =
                queue.find(doc! {"p": false}).limit(1000).batch_size(1000).await.unwrap().try_collect().await.unwrap();
            let messages = rows.iter().map(|row| row.get_document("message").unwrap());
            self.main.collection::<Document>("batched").insert_many(messages).await.unwrap();
            let ids: Vec<_> = rows.iter().map(|row| row.get("_id")).collect();
            queue.update_many(doc! {"_id": {"$in": ids}}, flagged.clone()).await.unwrap();
        }
        report("find, insert and flag, 1,000 at a time", "batched", DRAINED / 3 - 1000, started).await;
        let (ready, started) = ((0..1000).map(|_| message()).collect::<Vec<_>>(), Instant::now());
        for _ in 0..DRAINED / 1000 {
            self.main.collection::<RawDocumentBuf>("floor").insert_many(&ready).await.unwrap();
        }
        report("only the inserts, 1,000 at a time", "floor", DRAINED, started).await;
        let (stop, started) = (CancellationToken::new(), Instant::now());
        let receipt = docweir::buffer::Receipt { partition: 0, offset: 0, count: DRAINED as i64 };
        let drainer = tokio::spawn(buffer.drainer().run(stop.clone()));
        buffer.drained(&receipt).await.unwrap();
        report("docweir", "drained", DRAINED, started).await;
        stop.cancel();
        drainer.await.unwrap();
        println!("| mongodb-queue, 64 workers |{}", self.contest.peer("mongodb-queue-drain", 64));
    }

    /// One server takes a backlog over HTTP while it is paused, and then drains it.
    async fn backlog(&self, messages: usize) {
        let (scratch, name) = (Scratch::default(), format!("backlog{messages}"));
        let buffer = self.buffer(&name).await;
        buffer.pause().await.unwrap();
        let (server, http) =
            serve(&scratch, &self.main_uri, &format!("[buffers.{name}]\nuri = {:?}", self.contest.uri)).await;
        let body = bytes::Bytes::from(json!(vec![json!({"user": 7, "text": "t".repeat(20)}); 1000]).to_string());
        for _ in 0..messages / 1000 {
            http.send(&format!("POST /v1/buffers/{name}/documents"), &[], body.clone()).await.expect(202);
        }
        buffer.resume(false).await.unwrap();
        buffer.drained(&docweir::buffer::Receipt { partition: 0, offset: 0, count: messages as i64 }).await.unwrap();
        assert_eq!(count(&self.main.collection(&name)).await, messages as i64);
        println!("a backlog of {messages}: the server's peak is {} MiB", peak_mib(server.pid));
    }

    /// 300 clients each send about ten messages a second, while one reads from the main cluster.
    async fn burst(&self) {
        let (read, buffer) = (self.main.collection::<Document>("read"), self.buffer("burst").await);
        read.insert_one(doc! {"_id": 1}).await.unwrap();
        let stop = CancellationToken::new();
        let _stopping = stop.clone().drop_guard();
        tokio::spawn(buffer.drainer().run(stop));
        let paced = async |send: futures::future::BoxFuture<'static, ()>| {
            tokio::join!(send, tokio::time::sleep(Duration::from_millis(200).mul_f64(rand::random())));
        };
        let all = [
            ("no writes", Contender::new("", (), move |(), _| paced(Box::pin(async {})))),
            (
                "direct",
                Contender::new("", self.main.collection::<RawDocumentBuf>("direct"), move |rows, _| {
                    paced(Box::pin(async move { _ = rows.insert_one(message()).await.unwrap() }))
                }),
            ),
            (
                "through the buffer",
                Contender::new("", buffer, move |buffer, _| {
                    paced(Box::pin(async move { _ = buffer.send([Op::Insert(message())]).await.unwrap() }))
                }),
            ),
        ];
        println!("| 300 clients | Writes a second | Reader's median, ms | p99 |");
        let reader = durable(&self.main_uri).await.collection::<Document>("read");
        let mut reader =
            Contender::new("", reader, async |read, _| _ = read.find_one(doc! {"_id": 1}).await.unwrap().unwrap());
        for (way, mut writers) in all {
            writers.turn(300, Duration::from_secs(1)).await;
            let length = self.contest.length * 2;
            let ((seconds, writes), (_, mut reads)) = tokio::join!(writers.turn(300, length), reader.turn(1, length));
            let rate = if way == "no writes" { 0.0 } else { writes.len() as f64 / seconds };
            println!("| {way} | {rate:.0} | {:.2} | {:.2} |", percentile(&mut reads, 50), percentile(&mut reads, 99));
        }
    }
}
