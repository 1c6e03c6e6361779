//! The real sync loop against a model source and a faulty store, in simulated time. A seed decides everything.

mod model;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use docweir_paimon::{Store, Table, TableName, Warehouse};
use docweir_sync::{Checkpoint, Job, Selection, Settings};
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::faulty::{Fault, Faults, Op, TestClock};
use crate::oracle;
use crate::readers::Contents;
use model::{Model, NAMES};

const STEPS: usize = 60;

/// What a run did. The same seed gives the same one.
#[derive(Debug, Default, PartialEq)]
pub struct Run {
    pub exact_commits: u64,
    pub crashes: u64,
    pub requests: u64,
}

/// Runs one seed, and panics if an exact commit is not the source at its position or the tables do not converge.
pub fn run(seed: u64) -> Run {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut world = World::new(seed);
        let ended = tokio::time::timeout(Duration::from_secs(3600), world.play()).await;
        ended.unwrap_or(Err("it never ends".into())).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        world.run.requests = [Op::Get, Op::Put, Op::Create].map(|op| world.faults.count(op)).iter().sum();
        world.run
    })
}

struct World {
    rng: StdRng,
    model: Model,
    objects: Arc<InMemory>,
    faults: Faults,
    clock: Arc<TestClock>,
    /// When each snapshot that a process is creating will have landed.
    landings: mpsc::UnboundedReceiver<(Instant, usize)>,
    checked: HashSet<(usize, i64)>,
    run: Run,
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut rng, faults) = (StdRng::seed_from_u64(seed), Faults::default());
        let (mut store_rng, (announce, landings)) = (StdRng::from_rng(&mut rng), mpsc::unbounded_channel());
        // Each request takes time, so a crash can fall between any two.
        faults.script(move |op, path| {
            let (fault, millis) = match store_rng.random_range(0..400) {
                0 => (Fault::Reject, 0),
                1 | 2 => (Fault::LoseReply, 0),
                3 => (Fault::Delay(1500), 1500),
                _ => (Fault::Delay(2), 2),
            };
            if let Some(table) =
                NAMES.iter().position(|name| op == Op::Create && path.contains(&format!("/{name}/snapshot/")))
            {
                announce.send((Instant::now() + Duration::from_millis(millis + 1), table)).unwrap();
            }
            Some(fault)
        });
        let model = Model::new(StdRng::from_rng(&mut rng));
        let (objects, checked, run) = Default::default();
        Self { rng, model, objects, faults, clock: TestClock::new(), landings, checked, run }
    }

    fn warehouse(&self, is_faulty: bool) -> Warehouse {
        let store = Store::new(self.objects.clone(), "memory://lake");
        Warehouse::new(if is_faulty { self.faults.wrap(store) } else { store }, self.clock.clone())
    }

    fn job(&self, once: bool) -> Job {
        let retention =
            [("snapshot.time-retained", "1s"), ("snapshot.num-retained.min", "2"), ("manifest.merge-min-count", "4")];
        let settings = Settings {
            once,
            commit_interval: Duration::from_millis(10),
            table_options: retention.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
            // A drop that the log has lost, or that a restore has undone, looks like another cluster.
            accept_new_source: true,
            ..Settings::new(Selection::new(&["db.*"], &[]).unwrap())
        };
        Job::new(Arc::new(self.model.clone()), self.warehouse(!once), settings).unwrap()
    }

    async fn play(&mut self) -> Result<(), String> {
        let (mut syncs, mut others) = (JoinSet::new(), JoinSet::new());
        for _ in 0..STEPS {
            while let Some(ended) = syncs.try_join_next().or_else(|| others.try_join_next()) {
                ended.map_err(|error| error.to_string())?;
            }
            let (job, warehouse) = (self.job(false), self.warehouse(true));
            let table = TableName::new("db", NAMES[self.rng.random_range(0..NAMES.len())]);
            match self.rng.random_range(0..100) {
                0..=3 => {
                    syncs.shutdown().await;
                    self.run.crashes += 1;
                }
                roll if roll == 4 || syncs.is_empty() => _ = syncs.spawn(async move { _ = job.sync().await }),
                5 => self.model.replace(),
                6 => self.model.roll_log_over(),
                7 => self.model.restore(),
                8..14 => self.model.forget_snapshots(),
                14 => _ = others.spawn(async move { _ = job.verify(true).await }),
                15 => _ = others.spawn(async move { _ = purge(warehouse, table).await }),
                _ => self.model.transact(self.rng.random_range(1..5)),
            }
            let pause = Duration::from_millis(self.rng.random_range(1..80));
            self.watch_until(Instant::now() + pause).await?;
        }
        syncs.shutdown().await;
        others.shutdown().await;
        self.converge().await
    }

    /// Checks each snapshot as it lands.
    async fn watch_until(&mut self, end: Instant) -> Result<(), String> {
        while let Ok(Some((lands_at, table))) = tokio::time::timeout_at(end, self.landings.recv()).await {
            // A delayed snapshot is seen along with a later one, so that the world does not stand still for it.
            sleep_until(lands_at.min(Instant::now() + Duration::from_millis(3))).await;
            self.check(table).await?;
        }
        Ok(())
    }

    async fn check(&mut self, table: usize) -> Result<Option<Contents>, String> {
        let name = NAMES[table];
        let opened = Table::open(&self.warehouse(false), &TableName::new("db", name)).await;
        let Some(view) = opened.map_err(|error| format!("{name} does not open: {error}"))?.map(|table| table.view())
        else {
            return Ok(None);
        };
        let id = view.state().id();
        let contents =
            Contents::of(&view).await.map_err(|error| format!("snapshot {id} of {name} is unreadable: {error}"))?;
        let exact = Checkpoint::of(view.state()).unwrap().filter(|checkpoint| checkpoint.exact);
        if let Some(Checkpoint { position, .. }) = exact.filter(|_| self.checked.insert((table, id))) {
            self.run.exact_commits += 1;
            let source = self.model.documents(name, position);
            oracle::check(&source, &contents)
                .map_err(|faults| format!("snapshot {id} of {name} is marked exact: {faults}"))?;
        }
        Ok(Some(contents))
    }

    async fn converge(&mut self) -> Result<(), String> {
        self.model.calm_down();
        self.model.transact(10);
        sleep(Duration::from_millis(10)).await;
        self.job(true).sync().await.map_err(|error| format!("the last sync failed: {error}"))?;
        for (table, name) in NAMES.iter().enumerate() {
            let contents = self.check(table).await?.unwrap_or_default();
            oracle::check(&self.model.documents(name, None), &contents)
                .map_err(|faults| format!("{name} ends wrong: {faults}"))?;
        }
        Ok(())
    }
}

async fn purge(warehouse: Warehouse, name: TableName) -> docweir_paimon::Result<()> {
    if let Some(table) = Table::open(&warehouse, &name).await? {
        table.purge().await?;
    }
    Ok(())
}
