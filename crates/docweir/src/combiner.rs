//! The only batching. Each key has one batch in flight, and the calls that arrive meanwhile form the next.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use tokio::sync::oneshot;

use crate::{Error, Result};

const BATCH_CALLS_MAX: usize = 1000;
const BATCH_BYTES_MAX: usize = 8 << 20;
const QUEUED_CALLS_MAX: usize = 100_000;
const QUEUED_BYTES_MAX: usize = 256 << 20;
/// How often a batch lets the callers of the last one run first.
const TURNS_MAX: usize = 8;

pub trait Batcher: Send + Sync + 'static {
    type Key: Clone + Eq + Hash + Send + Sync;
    type Call: Send;
    type Answer: Send;

    /// An answer for each call, in order, or one error for all.
    fn run(
        &self,
        key: &Self::Key,
        calls: Vec<Self::Call>,
    ) -> impl Future<Output = Result<Vec<Result<Self::Answer>>>> + Send;
}

struct Waiting<B: Batcher> {
    call: B::Call,
    bytes: usize,
    answer: oneshot::Sender<Result<B::Answer>>,
}

struct Queues<B: Batcher> {
    /// A key is here for as long as its task runs.
    by_key: HashMap<B::Key, VecDeque<Waiting<B>>>,
    calls: usize,
    bytes: usize,
}

pub struct Combiner<B: Batcher> {
    pub batcher: B,
    queues: Mutex<Queues<B>>,
}

impl<B: Batcher> Combiner<B> {
    pub fn new(batcher: B) -> Arc<Self> {
        Arc::new(Self { batcher, queues: Mutex::new(Queues { by_key: HashMap::new(), calls: 0, bytes: 0 }) })
    }

    /// Queues the call at once. It runs whether or not anybody waits for the answer.
    pub fn call(
        self: &Arc<Self>,
        key: B::Key,
        call: B::Call,
        bytes: usize,
    ) -> impl Future<Output = Result<B::Answer>> + use<B> {
        let (answer, answered) = oneshot::channel();
        let mut queues = self.queues.lock().unwrap();
        if queues.calls >= QUEUED_CALLS_MAX || queues.bytes >= QUEUED_BYTES_MAX {
            _ = answer.send(Err(Error::Overloaded));
        } else {
            (queues.calls, queues.bytes) = (queues.calls + 1, queues.bytes + bytes);
            let queue = match queues.by_key.entry(key) {
                Entry::Occupied(running) => running.into_mut(),
                Entry::Vacant(idle) => {
                    tokio::spawn(self.clone().serve(idle.key().clone()));
                    idle.insert(VecDeque::new())
                }
            };
            queue.push_back(Waiting { call, bytes, answer });
        }
        answered
            .map(|answer| answer.unwrap_or_else(|_| Err(Error::Unknown("the batch ended without an answer".into()))))
    }

    async fn serve(self: Arc<Self>, key: B::Key) {
        while let Some(batch) = self.next_batch(&key) {
            let (calls, answers): (Vec<_>, Vec<_>) = batch.into_iter().map(|each| (each.call, each.answer)).unzip();
            let outcome = AssertUnwindSafe(self.batcher.run(&key, calls)).catch_unwind().await;
            let expected = BATCH_CALLS_MAX.min(self.queued(&key) + answers.len());
            match outcome {
                Ok(Ok(results)) => {
                    answers.into_iter().zip(results).for_each(|(answer, result)| _ = answer.send(result))
                }
                Ok(Err(error)) => answers.into_iter().for_each(|answer| _ = answer.send(Err(error.clone()))),
                Err(_) => drop(answers),
            }
            // Callers that come straight back would otherwise miss every other batch. Yielding takes no time if none does.
            for _ in 0..TURNS_MAX {
                if expected == 1 || self.queued(&key) >= expected {
                    break;
                }
                tokio::task::yield_now().await;
            }
        }
    }

    fn queued(&self, key: &B::Key) -> usize {
        self.queues.lock().unwrap().by_key.get(key).map_or(0, VecDeque::len)
    }

    fn next_batch(&self, key: &B::Key) -> Option<Vec<Waiting<B>>> {
        let queues = &mut *self.queues.lock().unwrap();
        let (queue, mut batch, mut bytes) = (queues.by_key.get_mut(key)?, Vec::new(), 0);
        while let Some(next) = queue.pop_front_if(|next| {
            batch.is_empty() || (batch.len() < BATCH_CALLS_MAX && bytes + next.bytes <= BATCH_BYTES_MAX)
        }) {
            bytes += next.bytes;
            batch.push(next);
        }
        if batch.is_empty() {
            queues.by_key.remove(key);
            return None;
        }
        (queues.calls, queues.bytes) = (queues.calls - batch.len(), queues.bytes - bytes);
        Some(batch)
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    /// Answers each call with itself and the size of its batch.
    struct Echo;

    impl Batcher for Echo {
        type Key = ();
        type Call = usize;
        type Answer = (usize, usize);

        async fn run(&self, _: &(), calls: Vec<usize>) -> Result<Vec<Result<Self::Answer>>> {
            assert!(!calls.contains(&usize::MAX));
            Ok(calls.iter().map(|call| Ok((*call, calls.len()))).collect())
        }
    }

    #[tokio::test]
    async fn batches_keep_order_and_limits_and_outlive_a_panic() {
        let combiner = Combiner::new(Echo);
        drop(combiner.call((), 0, 0));
        let answers = join_all((1..1002).map(|call| combiner.call((), call, 0))).await;
        assert_eq!((&answers[0], &answers[1000]), (&Ok((1, 1000)), &Ok((1001, 2))));
        assert_eq!(combiner.call((), usize::MAX, 0).await.unwrap_err().code(), "unknown");
        let answers = join_all((0..33).map(|call| combiner.call((), call, BATCH_BYTES_MAX))).await;
        assert_eq!((&answers[31], &answers[32]), (&Ok((31, 1)), &Err(Error::Overloaded)));
    }
}
