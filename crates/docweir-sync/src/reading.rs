//! The one way in for documents: through their table's masks, and within the rate.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tokio::time::{Instant, sleep_until};

use crate::shape::Shape;
use crate::source::{Collection, Documents, LogTime, Place, Query, Scanned, Survey};
use crate::{Job, Namespace, Result};

impl Job {
    pub(crate) fn shape(&self, name: &Namespace) -> Arc<Shape> {
        let of = || Arc::new(Shape::of(&self.settings, name).expect("each entry was checked when the job was made"));
        self.shapes.lock().unwrap().entry(name.clone()).or_insert_with(of).clone()
    }

    pub(crate) async fn read(
        &self,
        collection: &Collection,
        query: Query<'_>,
        at: Option<LogTime>,
    ) -> Result<BoxStream<'static, Result<Documents>>> {
        let (job, shape) = (self.clone(), self.shape(&collection.name));
        Ok(self
            .source
            .read(collection, query, at)
            .await?
            .and_then(move |documents| job.admit(&shape, documents))
            .boxed())
    }

    pub(crate) async fn scan(
        &self,
        collection: &Collection,
        after: Option<&Place>,
        batch: u32,
        at: LogTime,
    ) -> Result<Option<Scanned>> {
        let (job, shape) = (self.clone(), self.shape(&collection.name));
        let admit = move |(documents, place)| job.admit(&shape, documents).map_ok(|documents| (documents, place));
        Ok(self.source.scan(collection, after, batch, at).await?.map(|batches| batches.and_then(admit).boxed()))
    }

    fn admit(&self, shape: &Shape, documents: Documents) -> impl Future<Output = Result<Documents>> + use<> {
        let (allowed_at, documents) = (self.allowed_at(documents.array.len()), shape.rewrite(documents));
        let stop = self.stop.clone();
        async move {
            if let Some(time) = allowed_at {
                stop.run_until_cancelled(sleep_until(time)).await;
            }
            Ok(documents)
        }
    }

    /// When reading may go on after so many bytes, if there is a limit.
    fn allowed_at(&self, bytes: usize) -> Option<Instant> {
        let cost = Duration::from_secs_f64(bytes as f64 / self.settings.read_bytes_per_second? as f64);
        let mut paid_until = self.paid_until.lock().unwrap();
        *paid_until = (*paid_until).max(Instant::now()) + cost;
        Some(*paid_until)
    }

    pub(crate) async fn survey(&self, name: &Namespace) -> Result<Survey> {
        let (survey, shape) = (self.source.survey(name).await?, self.shape(name));
        Ok(Survey { sample: survey.sample.into_iter().map(|documents| shape.rewrite(documents)).collect(), ..survey })
    }

    /// How many seconds before `now` the log reaches back, within 2%, and at most 30 days.
    ///
    /// It tries start times, so it needs no right to read the oplog.
    pub(crate) async fn log_window(&self, name: &Namespace, now: LogTime) -> Result<u32> {
        let reaches = |age: u32| {
            self.source.log_reaches(name, LogTime { seconds: now.seconds.saturating_sub(age).max(1), increment: 1 })
        };
        let (mut reached, mut lost) = (0, 30 * 86_400);
        if reaches(lost).await? {
            return Ok(lost);
        }
        while lost - reached > 1 + reached / 50 {
            let middle = ((f64::from(reached + 1) * f64::from(lost)).sqrt() as u32).clamp(reached + 1, lost - 1);
            if reaches(middle).await? { reached = middle } else { lost = middle }
        }
        Ok(reached)
    }
}
