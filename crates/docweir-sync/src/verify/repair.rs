//! Writes the rows that differ, beside a sync that may be running.

use std::sync::Arc;

use docweir_paimon::Terms;

use super::{Inspection, endure};
use crate::columns::Converter;
use crate::key::{KeySet, SortedKeys};
use crate::transfer::Sink;
use crate::{Checkpoint, Error, Result};

/// Small, so that a repair fits between two commits of a running sync.
const REPAIR_KEYS: usize = 20_000;

impl Inspection<'_> {
    pub(super) async fn repair(&self, mut wrong: SortedKeys) -> Result<u64> {
        let (converter, mut written) =
            (Arc::new(Converter::writing(self.table.clone()).speaking(self.job.settings.dialect())), 0);
        while let Some(keys) = wrong.take(REPAIR_KEYS)? {
            let mut attempts = 0;
            written += loop {
                let mut chunk = self.key_set();
                keys.texts.iter().flatten().try_for_each(|key| chunk.add_text(key))?;
                match self.repair_chunk(&converter, chunk).await {
                    Ok(rows) => break rows,
                    Err(error) => endure(error, &mut attempts).await?,
                }
            };
        }
        Ok(written)
    }

    /// Lands only if the sync has committed nothing since the read, so it never overwrites a newer row.
    async fn repair_chunk(&self, converter: &Arc<Converter>, keys: KeySet) -> Result<u64> {
        self.table.reopen().await?;
        let (view, draft) = (self.table.view(), self.table.draft());
        self.job.shape(&self.checkpoint.source.name).masks.must_cover(view.schema())?;
        let mut next = Checkpoint::of(view.state())?
            .filter(|now| now.sources().eq(self.checkpoint.sources()))
            .ok_or(Error::Replaced)?;
        let transfer = self.transfer(converter, Sink::Mend(draft.clone(), view.clone(), Arc::default())).await?;
        let moved = transfer.fetch(keys).await?;
        let rows = moved.rows_written();
        if rows > 0 {
            next.tally.add(moved.tally);
            next.read_until = next.read_until.max(transfer.at).max(moved.read_later);
            next.settle(next.exact);
            let terms = Terms { claim: None, expected: view.state().checkpoint(), checkpoint: &next.encode() };
            self.table.append(&draft, moved.files, terms).await?;
        }
        Ok(rows)
    }
}
