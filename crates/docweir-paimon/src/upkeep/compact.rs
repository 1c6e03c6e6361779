//! Rewrites files without their hidden rows, beside a writer that goes on hiding more.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use super::plan::{self, Step};
use super::tiers::{self, Landing};
use crate::data::{BucketWriter, Merge, Origin};
use crate::format::bucket::Bucket;
use crate::table::{Change, Hidden, Kind, apart};
use crate::{ColumnType, Draft, Error, LiveFile, NewFile, Result, Table, View};

/// How often a full compaction starts a step again after losing its files to another process.
const CONFLICTS_MAX: usize = 8;

/// Files to merge. No other compaction of this process takes them while it lives.
pub struct Compaction {
    view: View,
    inputs: Vec<LiveFile>,
    landing: Option<Landing>,
    busy: Arc<Mutex<HashSet<String>>>,
}

impl Drop for Compaction {
    fn drop(&mut self) {
        let mut busy = self.busy.lock().unwrap();
        for input in &self.inputs {
            busy.remove(input.name());
        }
    }
}

impl Table {
    /// The compaction that is due, if any.
    pub fn due_compaction(&self) -> Option<Compaction> {
        self.reserve(|view, idle| plan::due(view, idle, self.home.now_ms()))
    }

    /// A compaction that frees levels in a bucket.
    pub(crate) fn level_merge(&self, bucket: &Bucket) -> Option<Compaction> {
        self.reserve(|view, idle| plan::for_room(view, idle.iter().find(|files| *files[0].data.bucket == *bucket)?))
    }

    /// Lets `choose` pick from each bucket's idle files. Without vectors, a bucket has one merge at a time.
    fn reserve(&self, choose: impl FnOnce(&View, &[Vec<LiveFile>]) -> Option<Step>) -> Option<Compaction> {
        let mut busy = self.busy.lock().unwrap();
        let view = self.view();
        let idle = view.state.buckets().into_values().filter_map(|mut files| {
            let count = files.len();
            files.retain(|file| !busy.contains(file.name()));
            (files.len() == count || (view.options.vectors && !files.is_empty())).then_some(files)
        });
        let Step { inputs, landing } = choose(&view, &idle.collect::<Vec<_>>())?;
        busy.extend(inputs.iter().map(|input| input.name().to_owned()));
        Some(Compaction { view, inputs, landing, busy: self.busy.clone() })
    }

    /// Leaves the rows that the table has now in one sorted run, with none hidden.
    pub async fn compact_fully(&self) -> Result<()> {
        self.reopen().await?;
        // Beside a running writer there is always more, so later appends are left to it.
        let last_sequence = self.view().state.files.iter().map(|file| file.data.meta.max_sequence).max();
        let is_ours_to_do = |file: &&LiveFile| Some(file.data.meta.min_sequence) <= last_sequence;
        let (mut settled, mut conflicts) = (HashSet::new(), 0);
        loop {
            let choose = |view: &View, idle: &[Vec<LiveFile>]| {
                idle.iter().find_map(|bucket| {
                    let files: Vec<_> = bucket.iter().filter(is_ours_to_do).cloned().collect();
                    let step = plan::full(view, &files, |file| settled.contains(file.name()))?;
                    // Levels there follow age, so later appends have to come along.
                    Some(if view.options.vectors { step } else { tiers::whole(view, bucket) })
                })
            };
            let Some(compaction) = self.reserve(choose) else { break };

            match self.run(compaction).await {
                Ok(outputs) => settled.extend(outputs.iter().map(|output| output.file.name().to_owned())),
                // Another process may also have expired a file that was being read.
                Err(Error::Conflict(_) | Error::Unavailable(_)) if conflicts < CONFLICTS_MAX => {
                    conflicts += 1;
                    self.reopen().await?;
                }
                Err(error) => return Err(error),
            }
        }
        self.refresh().await?;
        self.publish().await
    }

    /// Runs a compaction and commits it.
    pub async fn compact(&self, compaction: Compaction) -> Result<()> {
        self.run(compaction).await.map(drop)
    }

    pub(crate) async fn merge(
        &self,
        draft: &Draft,
        view: &View,
        inputs: &[LiveFile],
        keeps_tombstones: bool,
    ) -> Result<Vec<NewFile>> {
        let mut merge = Merge::new(view.clone(), inputs, keeps_tombstones);
        let mut writer = BucketWriter::new(draft, inputs[0].data.bucket.clone());
        // Known beforehand, a NaN does not split the output into as many files as went in.
        for column in view.schema.columns.iter().filter(|column| column.kind == ColumnType::Double) {
            let lacks_stats =
                |input: &LiveFile| input.schema.column(column.id).is_some() && input.stats(column.id).nulls.is_none();
            if inputs.iter().any(lacks_stats) {
                writer.expect_nan(column.id);
            }
        }
        // Decoding and encoding cost about the same, so each gets a core.
        let (sender, mut merged) = tokio::sync::mpsc::channel(2);
        let reading = tokio::spawn(async move {
            while let Some(stored) = merge.next().await?
                && sender.send(stored).await.is_ok()
            {}
            Ok::<_, Error>(())
        });
        while let Some(stored) = merged.recv().await {
            writer.write_numbered(stored.rows, stored.sequences).await?;
        }
        reading.await.expect("a merge does not panic")?;
        writer.finish().await
    }

    /// After a failure the output is left to the sweep, because the commit may have landed all the same.
    async fn run(&self, compaction: Compaction) -> Result<Vec<NewFile>> {
        let draft = self.draft_as(Origin::Compaction);
        let (stretches, mut moved) = match compaction.landing {
            Some(landing) => tiers::divide(&compaction.view, &compaction.inputs, landing),
            None => (vec![compaction.inputs.clone()], vec![]),
        };
        let level = compaction.landing.map(|landing| landing.level);
        moved.retain(|file| Some(file.level()) != level);
        let (keeps_tombstones, mut outputs) = (compaction.landing.is_some_and(|landing| !landing.is_whole), Vec::new());
        for stretch in &stretches {
            outputs.extend(self.merge(&draft, &compaction.view, stretch, keeps_tombstones).await?);
        }
        let new = [self.as_live(&outputs).await?, moved.clone()].concat();
        let mut known: HashMap<_, _> =
            stretches.iter().flatten().chain(&moved).map(|input| (input.name(), input.clone())).collect();
        let mut carried = Hidden::default();
        let mut turn = self.turn().await;
        loop {
            let view = self.view();
            draft.check_unswept(&view)?;
            let bucket = view.state.files.iter().filter(|file| file.data.bucket == compaction.inputs[0].data.bucket);
            let (removed, kept): (Vec<_>, Vec<_>) = bucket.cloned().partition(|file| known.contains_key(file.name()));
            let added = match level {
                Some(level) => new.iter().map(|file| file.on_level(level)).collect(),
                None => apart(&kept, &new),
            };
            let is_misplaced = |file: &LiveFile| match file.level() {
                ..=0 => view.options.vectors,
                level => kept.iter().any(|other| other.level() == level && other.data.overlaps(&file.data)),
            };
            let has_moved = |file: &LiveFile| level.is_some() && known[file.name()].level() != file.level();
            if removed.len() < known.len() || removed.iter().any(has_moved) || added.iter().any(is_misplaced) {
                return Err(Error::Conflict("it compacted the same files"));
            }
            // Rows that were hidden during the merge are still in its output. Each attempt looks up only the newest.
            for now in &removed {
                let then = known.get_mut(now.name()).expect("it was chosen for being there");
                let since = now.hidden(self.store()).await? - then.hidden(self.store()).await?;
                if !since.is_empty() {
                    carried.add_keys_of(self.store(), &now.data, Some(&since), &added).await?;
                }
                *then = now.clone();
            }
            let change = Change {
                added,
                removed,
                hidden: carried.clone(),
                draft: Some(draft.clone()),
                ..Change::new(Kind::Compact, &view)
            };
            if turn.commit(&view, change).await? {
                return Ok(outputs);
            }
        }
    }
}
