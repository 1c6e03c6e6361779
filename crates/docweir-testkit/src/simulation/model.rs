//! A replica set in memory that remembers every state that it has had.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bson::{Bson, Document, doc};
use docweir_sync::raw::{self, Value};
use docweir_sync::source::{
    Changes, Collection, Documents, History, IdRange, Listing, LogRequest, LogTime, Place, Query, Scanned, Source,
    Survey, Tip, Topology,
};
use docweir_sync::{Checkpoint, Error, Namespace, Result, Selection};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use rand::RngExt;
use rand::rngs::StdRng;
use uuid::Uuid;

pub const NAMES: [&str; 2] = ["a", "b"];

/// An `_id`'s place in the index, where numbers are one type and strings ignore case.
type Rank = (u8, i64, String);

fn rank(id: &Bson) -> Rank {
    match id {
        Bson::MinKey => (0, 0, String::new()),
        Bson::Int32(number) => (1, (*number).into(), String::new()),
        Bson::Int64(number) => (1, *number, String::new()),
        Bson::Double(number) => (1, *number as i64, String::new()),
        Bson::String(text) => (2, 0, text.to_lowercase()),
        _ => (3, 0, String::new()),
    }
}

fn encode(id: &Bson) -> Vec<u8> {
    raw::get(&doc! {"v": id}.to_vec().unwrap(), "v").unwrap().encoded()
}

fn decode(id: &[u8]) -> Bson {
    let document = [&(id.len() as u32 + 7).to_le_bytes(), &id[..1], b"v\0", &id[1..], b"\0"].concat();
    Document::from_reader(&document[..]).unwrap().remove("v").unwrap()
}

#[derive(Clone, Default)]
struct Contents {
    uuid: Option<Uuid>,
    documents: BTreeMap<Rank, Document>,
}

type World = [Contents; NAMES.len()];

enum Event {
    Changed(usize, Bson),
    Replaced(usize),
}

struct Inner {
    rng: StdRng,
    /// Every state there has been, those that a restore has undone included.
    states: BTreeMap<LogTime, World>,
    log: BTreeMap<LogTime, Vec<Event>>,
    oldest_snapshot: LogTime,
    restarts: u32,
    is_flaky: bool,
}

#[derive(Clone)]
pub struct Model(Arc<Mutex<Inner>>);

impl Inner {
    fn now(&self) -> LogTime {
        *self.states.last_key_value().unwrap().0
    }

    fn world(&self) -> World {
        self.states[&self.now()].clone()
    }

    /// A collection as of `at`, or else as of now and with that time.
    fn snapshot(&self, collection: &Collection, at: Option<LogTime>) -> Result<(Contents, Option<LogTime>)> {
        let later = (at < Some(self.oldest_snapshot)).then(|| self.now());
        let contents = &self.states[&later.or(at).unwrap()][index(&collection.name.collection)];
        if contents.uuid == collection.uuid { Ok((contents.clone(), later)) } else { Err(Error::Replaced) }
    }

    fn advance(&mut self, world: World, events: Vec<Event>) {
        let now = LogTime { seconds: self.now().seconds + 1, increment: 1 };
        self.states.insert(now, world);
        self.log.insert(now, events);
    }

    fn id(&mut self) -> Bson {
        let number = self.rng.random_range(0..14) * 9;
        match self.rng.random_range(0..10) {
            0 => f64::from(number).into(),
            1 | 2 => ["k", "K", "z"][self.rng.random_range(0..3)].into(),
            3 if number == 0 => Bson::MaxKey,
            _ => number.into(),
        }
    }

    fn write(&mut self, world: &mut World, events: &mut Vec<Event>, deletes: bool) {
        let (which, id) = (self.rng.random_range(0..NAMES.len()), self.id());
        let contents = &mut world[which];
        contents.uuid.get_or_insert_with(|| Uuid::from_u128(self.rng.random()));
        if let Some(mut old) = contents.documents.remove(&rank(&id)) {
            events.push(Event::Changed(which, old.remove("_id").unwrap()));
        }
        if !deletes {
            let value = if self.rng.random_ratio(1, 40) {
                crate::generate::value(&mut self.rng, 1)
            } else {
                self.rng.random::<i32>().into()
            };
            let field = if self.rng.random_ratio(1, 20) { "rare" } else { "n" };
            contents.documents.insert(rank(&id), doc! {"_id": &id, field: value});
            events.push(Event::Changed(which, id));
        }
    }
}

impl Model {
    pub fn new(rng: StdRng) -> Self {
        let start = LogTime { seconds: 1_000_000, increment: 1 };
        let (states, log) = ([(start, World::default())].into(), [(start, vec![])].into());
        let model =
            Self(Arc::new(Mutex::new(Inner { rng, states, log, oldest_snapshot: start, restarts: 0, is_flaky: true })));
        model.transact(40);
        model
    }

    /// Commits `writes` random writes at one time.
    pub fn transact(&self, writes: usize) {
        let mut inner = self.0.lock().unwrap();
        let (mut world, mut events) = (inner.world(), Vec::new());
        for _ in 0..writes {
            let deletes = inner.rng.random_ratio(1, 4);
            inner.write(&mut world, &mut events, deletes);
        }
        inner.advance(world, events);
    }

    /// Drops a collection, or renames another over it.
    pub fn replace(&self) {
        let mut inner = self.0.lock().unwrap();
        let (mut world, which) = (inner.world(), inner.rng.random_range(0..NAMES.len()));
        let other = Contents { uuid: Some(Uuid::from_u128(inner.rng.random())), ..world[1 - which].clone() };
        world[which] = if inner.rng.random() { other } else { Contents::default() };
        inner.advance(world, vec![Event::Replaced(which)]);
    }

    pub fn forget_snapshots(&self) {
        let mut inner = self.0.lock().unwrap();
        inner.oldest_snapshot = inner.now();
    }

    pub fn roll_log_over(&self) {
        let mut inner = self.0.lock().unwrap();
        let now = inner.now();
        inner.log = inner.log.split_off(&now);
    }

    /// Goes back to an earlier state that the log still holds.
    pub fn restore(&self) {
        let mut inner = self.0.lock().unwrap();
        for _ in 0..inner.rng.random_range(1..10).min(inner.log.len() - 1) {
            inner.log.pop_last();
        }
        let world = inner.states[inner.log.last_key_value().unwrap().0].clone();
        inner.advance(world, vec![]);
        (inner.oldest_snapshot, inner.restarts) = (inner.now(), inner.restarts + 1);
    }

    pub fn calm_down(&self) {
        self.0.lock().unwrap().is_flaky = false;
    }

    /// A collection's documents at `time`, or now.
    pub fn documents(&self, name: &str, time: Option<LogTime>) -> Vec<Document> {
        let inner = self.0.lock().unwrap();
        inner.states[&time.unwrap_or(inner.now())][index(name)].documents.values().cloned().collect()
    }

    fn deliver(
        &self,
        documents: &[Document],
        size: usize,
        later: Option<LogTime>,
    ) -> BoxStream<'static, Result<Documents>> {
        let mut batches: Vec<_> = documents.chunks(size).map(|chunk| batch(chunk, later)).collect();
        if batches.is_empty() {
            batches.push(batch(&[], later));
        }
        batches.last_mut().unwrap().is_last = true;
        let model = self.clone();
        let arrive = move |batch| {
            let model = model.clone();
            async move { model.travel().await.map(|_| batch) }
        };
        stream::iter(batches).then(arrive).boxed()
    }

    /// Lets time pass, in which the world changes, and sometimes fails.
    async fn travel(&self) -> Result<std::sync::MutexGuard<'_, Inner>> {
        let (millis, fails) = {
            let mut inner = self.0.lock().unwrap();
            (inner.rng.random_range(1..25), inner.is_flaky && inner.rng.random_ratio(1, 40))
        };
        tokio::time::sleep(Duration::from_millis(millis)).await;
        if fails { Err(Error::Unavailable("the connection was cut".into())) } else { Ok(self.0.lock().unwrap()) }
    }
}

fn index(name: &str) -> usize {
    NAMES.iter().position(|known| *known == name).unwrap()
}

fn in_range(contents: &Contents, range: &IdRange) -> Vec<Document> {
    let holds = |at: &Rank| match range {
        IdRange::Span { from, to, .. } => (rank(&decode(from))..rank(&decode(to))).contains(at),
        IdRange::MaxKey => *at == rank(&Bson::MaxKey),
    };
    contents.documents.iter().filter(|(at, _)| holds(at)).map(|(_, document)| document.clone()).collect()
}

fn batch(documents: &[Document], read_later: Option<LogTime>) -> Documents {
    let array: Document = documents.iter().zip(0..).map(|(document, n)| (format!("{n}"), document.into())).collect();
    Documents { array: array.to_vec().unwrap().into(), read_later, is_last: false }
}

#[async_trait]
impl Source for Model {
    fn topology(&self) -> Topology {
        Topology::ReplicaSet
    }

    fn reads_across_databases(&self) -> bool {
        true
    }

    async fn list(&self, _: &Selection) -> Result<Listing> {
        let world = self.travel().await?.world();
        let all = NAMES
            .iter()
            .zip(world)
            .map(|(name, contents)| Collection { name: Namespace::new("db", name), uuid: contents.uuid });
        Ok(Listing { collections: all.filter(|collection| collection.uuid.is_some()).collect(), unfit: vec![] })
    }

    async fn collection(&self, name: &Namespace) -> Result<Collection> {
        Ok(Collection { name: name.clone(), uuid: self.travel().await?.world()[index(&name.collection)].uuid })
    }

    async fn tip(&self) -> Result<Tip> {
        let inner = self.travel().await?;
        Ok(Tip { time: inner.now(), incarnation: inner.restarts.to_string() })
    }

    async fn latest(&self, _: &[Namespace]) -> Result<LogTime> {
        Ok(self.travel().await?.now())
    }

    async fn read_log(&self, request: LogRequest<'_>, changes: &mut Changes) -> Result<LogTime> {
        let mut inner = self.travel().await?;
        let (after, mut end) = (request.positions[0], request.until);
        // As if the batch had filled.
        if inner.rng.random_ratio(1, 4) {
            end = inner.log.range(after..=end).nth(1).map_or(end, |(time, _)| *time);
        }
        if let Some(missing) = request.positions.iter().find(|at| **at <= end && !inner.log.contains_key(at)) {
            let is_covered = inner.log.first_key_value().unwrap().0 < missing;
            return Err(if is_covered { Error::Forked(*missing) } else { Error::HistoryLost });
        }
        if !inner.log.contains_key(&end) {
            return Err(Error::Unavailable("the end of the log was rolled back".into()));
        }
        for (time, events) in inner.log.range(after..=end) {
            for event in events {
                match event {
                    Event::Changed(which, id) => {
                        changes.changed(
                            *time,
                            format!("db.{}", NAMES[*which]).as_bytes(),
                            Value::decode(&encode(id)).unwrap(),
                        )?;
                    }
                    Event::Replaced(which) => changes.replaced(*time, format!("db.{}", NAMES[*which]).as_bytes()),
                }
            }
        }
        Ok(end)
    }

    async fn log_reaches(&self, _: &Namespace, time: LogTime) -> Result<bool> {
        Ok(*self.travel().await?.log.first_key_value().unwrap().0 <= time)
    }

    async fn position_before(&self, _: &Namespace, seconds: u32) -> Result<LogTime> {
        Ok(LogTime { seconds, increment: 0 })
    }

    async fn reign(&self) -> Result<Option<String>> {
        Ok(Some(self.travel().await?.restarts.to_string()))
    }

    async fn history(&self, _: &Checkpoint) -> Result<History> {
        Ok(History::Sound)
    }

    /// It claims to be large, so that the copy has several ranges of small batches.
    async fn survey(&self, name: &Namespace) -> Result<Survey> {
        let mut inner = self.travel().await?;
        let documents = inner.world()[index(&name.collection)].documents.clone();
        let ids = documents.values().map(|document| encode(document.get("_id").unwrap())).collect();
        Ok(Survey {
            documents: documents.len() as u64,
            bytes: 90 << 20,
            ids,
            sample: vec![],
            suits_scan: inner.rng.random(),
        })
    }

    async fn id_within(&self, name: &Namespace, range: &IdRange, skip: u64) -> Result<Option<Vec<u8>>> {
        let documents = in_range(&self.travel().await?.world()[index(&name.collection)], range);
        Ok(documents.get(skip as usize).map(|document| encode(document.get("_id").unwrap())))
    }

    async fn read(
        &self,
        collection: &Collection,
        query: Query<'_>,
        at: Option<LogTime>,
    ) -> Result<BoxStream<'static, Result<Documents>>> {
        if collection.uuid.is_none() {
            return Ok(stream::empty().boxed());
        }
        let (contents, later) = self.travel().await?.snapshot(collection, at)?;
        let (documents, size) = match query {
            Query::Range(range, size) => (in_range(&contents, range), size as usize),
            Query::First => (contents.documents.iter().take(1).map(|(_, document)| document.clone()).collect(), 1),
            Query::Keys(keys) => {
                let ranks: Vec<_> = keys.ids().map(|id| rank(&decode(&id.encoded()))).collect();
                (
                    contents
                        .documents
                        .iter()
                        .filter(|(at, _)| ranks.contains(at))
                        .map(|(_, found)| found.clone())
                        .collect(),
                    100,
                )
            }
        };
        Ok(self.deliver(&documents, size, later))
    }

    /// Each restart shuffles the natural order.
    async fn scan(
        &self,
        collection: &Collection,
        after: Option<&Place>,
        size: u32,
        at: LogTime,
    ) -> Result<Option<Scanned>> {
        let inner = self.travel().await?;
        let ((contents, later), restarts) = (inner.snapshot(collection, Some(at))?, inner.restarts);
        let place = move |id: &Bson| Place {
            incarnation: restarts.to_string(),
            token: BuildHasherDefault::<DefaultHasher>::new().hash_one((rank(id), restarts)).to_string(),
            ..Place::default()
        };
        let mut documents: Vec<_> = contents.documents.into_values().collect();
        documents.sort_by_key(|document| place(document.get("_id").unwrap()).token);
        if let Some(after) = after {
            let is_last_read = |document: &Document| place(document.get("_id").unwrap()) == *after;
            let Some(last) = documents.iter().position(is_last_read) else { return Ok(None) };
            documents.drain(..=last);
        }
        let placed = move |batch: Documents| {
            let last = batch.iter().last().map(|document| decode(&raw::get(document, "_id").unwrap().encoded()));
            (batch, last.map_or_else(Place::default, |id| place(&id)))
        };
        Ok(Some(self.deliver(&documents, size as usize, later).map_ok(placed).boxed()))
    }
}
