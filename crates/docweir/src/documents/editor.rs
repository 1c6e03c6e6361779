//! Edits of one document take turns: one read, the edits in order, one save.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use bson::Document;

use super::store::Store;
use crate::combiner::Batcher;
use crate::db::Backoff;
use crate::value::Keyed;
use crate::{Error, Result};

/// Longer waits would let one process keep a hot document to itself.
const WAIT_MAX: Duration = Duration::from_millis(16);

/// Makes the edited document, and something for the caller.
pub type Edit = Box<dyn Fn(&Document) -> Result<(Document, Box<dyn Any + Send>)> + Send + Sync>;

/// The document after an edit, and what the edit returned.
type Edited = (Arc<Document>, Box<dyn Any + Send>);

pub struct Editor(pub Arc<Store>);

impl Editor {
    async fn apply(&self, id: &Keyed, edits: &[Edit]) -> Result<Vec<Result<Edited>>> {
        let (store, mut backoff) = (&self.0, Backoff::new(self.0.db.deadline));
        let mut before = Arc::new(store.get(id.0.clone()).await?);
        loop {
            let mut latest = before.clone();
            let run = |edit: &Edit| {
                let outcome = catch_unwind(AssertUnwindSafe(|| edit(&latest)));
                let (edited, output) =
                    outcome.unwrap_or_else(|_| Err(Error::Rejected("the closure panicked".into())))?;
                latest = Arc::new(store.rules.next(&latest, edited)?);
                Ok((latest.clone(), output))
            };
            let answers = edits.iter().map(run).collect();
            // A refusal waits for the save too, since it may rest on a state that was never stored.
            match store.save(&before, &latest).await {
                Err(Error::Stale { .. }) if backoff.wait_at_most(WAIT_MAX).await => {
                    before = Arc::new(store.get(id.0.clone()).await?)
                }
                outcome => return outcome.map(|()| answers),
            }
        }
    }
}

impl Batcher for Editor {
    type Key = Keyed;
    type Call = Edit;
    type Answer = Edited;

    async fn run(&self, id: &Keyed, edits: Vec<Edit>) -> Result<Vec<Result<Edited>>> {
        match self.apply(id, &edits).await {
            Err(Error::Rejected(_) | Error::TooLarge(_)) if edits.len() > 1 => {
                let mut answers = Vec::new();
                for edit in edits.chunks(1) {
                    answers.extend(self.apply(id, edit).await.unwrap_or_else(|error| vec![Err(error)]));
                }
                Ok(answers)
            }
            outcome => outcome,
        }
    }
}
