//! Rewrites files without their hidden rows, beside a writer that goes on hiding more.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use super::plan;
use crate::data::{Merge, Origin};
use crate::table::{Change, Kind, MERGE_WAYS};
use crate::{Draft, Error, LiveFile, NewFile, Result, Table, View};

/// How often a full compaction starts a step again after losing its files to another process.
const CONFLICTS_MAX: usize = 8;

/// Files to merge. No other compaction of this process takes them while it lives.
pub struct Compaction {
    view: View,
    inputs: Vec<LiveFile>,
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

    /// A compaction that frees levels.
    pub(crate) fn level_merge(&self) -> Option<Compaction> {
        self.reserve(|_, idle| {
            let inputs = plan::smallest_levels(idle, MERGE_WAYS);
            inputs.iter().any(|input| input.data.meta.level != inputs[0].data.meta.level).then_some(inputs)
        })
    }

    fn reserve(&self, choose: impl FnOnce(&View, &[LiveFile]) -> Option<Vec<LiveFile>>) -> Option<Compaction> {
        let mut busy = self.busy.lock().unwrap();
        let view = self.view();
        let idle: Vec<_> = view.state.files.iter().filter(|file| !busy.contains(file.name())).cloned().collect();
        let inputs = choose(&view, &idle)?;
        busy.extend(inputs.iter().map(|input| input.name().to_owned()));
        Some(Compaction { view, inputs, busy: self.busy.clone() })
    }

    /// Leaves the rows that the table has now in one sorted run, with none hidden.
    pub async fn compact_fully(&self) -> Result<()> {
        // Beside a running writer there is always more, so later appends are left to it.
        let last_sequence = self.view().state.files.iter().map(|file| file.data.meta.max_sequence).max();
        let is_ours_to_do = |file: &&LiveFile| Some(file.data.meta.min_sequence) <= last_sequence;
        let (mut settled, mut conflicts) = (HashSet::new(), 0);
        loop {
            let choose = |view: &View, idle: &[LiveFile]| {
                let mut files: Vec<_> = idle.iter().filter(is_ours_to_do).cloned().collect();
                for file in files.iter_mut().filter(|file| settled.contains(file.name())) {
                    file.vector = None;
                }
                let chosen = plan::full(view, &files)?;
                Some(idle.iter().filter(|file| chosen.iter().any(|one| one.name() == file.name())).cloned().collect())
            };
            let Some(compaction) = self.reserve(choose) else { break };
            match self.run(compaction).await {
                Ok(outputs) => settled.extend(outputs.iter().map(|output| output.file.name().to_owned())),
                Err(Error::Conflict(_)) if conflicts < CONFLICTS_MAX => conflicts += 1,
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

    pub(crate) async fn merge(&self, draft: &Draft, view: &View, inputs: &[LiveFile]) -> Result<Vec<NewFile>> {
        let (mut merge, mut writer) = (Merge::new(view.clone(), inputs), draft.writer());
        while let Some(stored) = merge.next().await? {
            writer.write_numbered(stored.rows, stored.sequences).await?;
        }
        writer.finish().await
    }

    async fn run(&self, compaction: Compaction) -> Result<Vec<NewFile>> {
        let draft = self.draft_as(Origin::Compaction);
        let outputs = self.merge(&draft, &compaction.view, &compaction.inputs).await?;
        let committed = self.swap(&draft, &compaction.inputs, &outputs).await;
        if let Ok(Err(_)) = committed {
            self.store().delete(outputs.iter().map(|output| output.file.path()).collect::<Vec<_>>()).await?;
        }
        committed?.map(|()| outputs)
    }

    /// Commits `outputs` in place of `inputs`. The inner error means that this surely did not happen.
    async fn swap(&self, draft: &Draft, inputs: &[LiveFile], outputs: &[NewFile]) -> Result<Result<()>> {
        let read: HashMap<_, _> = inputs.iter().map(|input| (input.name(), input)).collect();
        let mut turn = self.turn().await;
        loop {
            let view = self.view();
            let (removed, kept): (Vec<_>, Vec<_>) =
                view.state.files.iter().cloned().partition(|file| read.contains_key(file.name()));
            let mut change = Change::new(Kind::Compact, &view);
            change.added = self.placed(&kept, outputs).await?;
            if removed.len() < inputs.len() || change.added.iter().any(|file| file.data.meta.level < 1) {
                return Ok(Err(Error::Conflict("it compacted the same files")));
            }
            if let Err(swept) = draft.check_unswept(&view) {
                return Ok(Err(swept));
            }
            // Rows that were hidden during the merge are still in its output.
            for now in &removed {
                let since = now.hidden(self.store()).await? - read[now.name()].hidden(self.store()).await?;
                if !since.is_empty() {
                    change.hidden.add_keys_of(self.store(), &now.data, Some(&since), &change.added).await?;
                }
            }
            change.removed = removed;
            if turn.commit(&view, change).await? {
                return Ok(Ok(()));
            }
        }
    }
}
