//! Deals out a block of numbers from memory, and fetches the next one before it runs out.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::counter::{Counter, SCOPES_MAX};
use crate::combiner::Combiner;
use crate::value::Keyed;
use crate::{Error, Result};

#[derive(Default)]
pub struct Caches(Mutex<HashMap<Keyed, Arc<Cache>>>);

impl Caches {
    pub fn of(&self, scope: &Keyed) -> Arc<Cache> {
        let mut caches = self.0.lock().unwrap();
        if caches.len() >= SCOPES_MAX {
            caches.retain(|_, cache| Arc::strong_count(cache) > 1);
        }
        caches.entry(scope.clone()).or_default().clone()
    }
}

/// The numbers above `dealt`, through `last`.
#[derive(Clone, Copy, Default)]
struct Block {
    dealt: i64,
    last: i64,
}

#[derive(Default)]
pub struct Cache {
    current: Mutex<Block>,
    /// The block fetched ahead. Held during a fetch, so blocks come into use in the order of their numbers.
    next: Arc<tokio::sync::Mutex<Option<Block>>>,
}

impl Cache {
    /// The last of `count` numbers in a row.
    pub async fn take(&self, counter: &Arc<Combiner<Counter>>, scope: &Keyed, count: i64) -> Result<i64> {
        if let Some((last, left)) = self.deal(count) {
            let half = counter.batcher.block() / 2;
            if left <= half && left + count > half {
                self.fetch_ahead(counter, scope);
            }
            return Ok(last);
        }
        let mut next = self.next.lock().await;
        loop {
            if let Some((last, _)) = self.deal(count) {
                return Ok(last);
            }
            let block = match next.take() {
                Some(block) => block,
                None => fetch(counter, scope, count).await?,
            };
            *self.current.lock().unwrap() = block;
        }
    }

    /// The last number dealt, and how many are left.
    fn deal(&self, count: i64) -> Option<(i64, i64)> {
        let mut block = self.current.lock().unwrap();
        let left = Some(block.last - block.dealt - count).filter(|left| *left >= 0)?;
        block.dealt += count;
        Some((block.dealt, left))
    }

    fn fetch_ahead(&self, counter: &Arc<Combiner<Counter>>, scope: &Keyed) {
        if let Some(mut next) = self.next.clone().try_lock_owned().ok().filter(|next| next.is_none()) {
            let (counter, scope) = (counter.clone(), scope.clone());
            // If this fails, the caller who runs out meets the same error.
            tokio::spawn(async move { *next = fetch(&counter, &scope, 1).await.ok() });
        }
    }

    pub async fn skip_past(&self, number: i64) {
        let (mut next, mut current) = (self.next.lock().await, self.current.lock().unwrap());
        for block in next.iter_mut().chain([&mut *current]) {
            block.dealt = number.clamp(block.dealt, block.last);
        }
    }
}

async fn fetch(counter: &Arc<Combiner<Counter>>, scope: &Keyed, at_least: i64) -> Result<Block> {
    let block = async |size| counter.call(scope.clone(), size, 0).await.map(|last| Block { dealt: last - size, last });
    match block(counter.batcher.block().max(at_least)).await {
        Err(Error::Exhausted) => block(at_least).await,
        block => block,
    }
}
