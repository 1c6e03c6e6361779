//! A store that counts requests and fails them as scripted, and a clock that tests can move.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use docweir_paimon::{Clock, Store, SystemClock};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMode,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Get,
    Put,
    /// A write that fails if the file exists.
    Create,
    List,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The request never arrives.
    Reject,
    /// It takes effect, and the caller gets an error.
    LoseReply,
    /// It takes effect only after this many milliseconds.
    Delay(u64),
    /// It never arrives and never returns, as when the caller has crashed.
    Hang,
    /// A create overwrites.
    IgnoreCondition,
}

type Script = dyn FnMut(Op, &str) -> Option<Fault> + Send;

/// Decides each request's fate, and counts them.
#[derive(Clone)]
pub struct Faults {
    script: Arc<Mutex<Box<Script>>>,
    counts: Arc<Mutex<[u64; 5]>>,
}

impl Default for Faults {
    fn default() -> Self {
        Self { script: Arc::new(Mutex::new(Box::new(|_, _| None))), counts: Arc::default() }
    }
}

impl Faults {
    pub fn wrap(&self, store: Store) -> Store {
        store.wrapped(|inner| Arc::new(Faulty { inner, faults: self.clone() }))
    }

    pub fn script(&self, script: impl FnMut(Op, &str) -> Option<Fault> + Send + 'static) {
        *self.script.lock().unwrap() = Box::new(script);
    }

    /// Applies `fault` to the next `op` on a path that contains `part`.
    pub fn on_next(&self, op: Op, part: &'static str, fault: Fault) {
        let mut fault = Some(fault);
        self.script(move |seen, path| fault.take_if(|_| seen == op && path.contains(part)));
    }

    pub fn count(&self, op: Op) -> u64 {
        self.counts.lock().unwrap()[op as usize]
    }

    fn decide(&self, op: Op, path: &str) -> Option<Fault> {
        self.counts.lock().unwrap()[op as usize] += 1;
        self.script.lock().unwrap()(op, path)
    }
}

async fn suffer<T>(fault: Option<Fault>, request: impl Future<Output = Result<T>>) -> Result<T> {
    let timed_out = || Err(object_store::Error::Generic { store: "faulty", source: "the request timed out".into() });
    match fault {
        Some(Fault::Reject) => return timed_out(),
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::Delay(millis)) => tokio::time::sleep(std::time::Duration::from_millis(millis)).await,
        _ => {}
    }
    let outcome = request.await;
    if fault == Some(Fault::LoseReply) { timed_out() } else { outcome }
}

struct Faulty {
    inner: Arc<dyn ObjectStore>,
    faults: Faults,
}

impl fmt::Debug for Faulty {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "faulty {}", self.inner)
    }
}

impl fmt::Display for Faulty {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{self:?}")
    }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let fault =
            self.faults.decide(if options.mode == PutMode::Create { Op::Create } else { Op::Put }, path.as_ref());
        let options = if fault == Some(Fault::IgnoreCondition) { PutOptions::default() } else { options };
        suffer(fault, self.inner.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        suffer(self.faults.decide(Op::Put, path.as_ref()), self.inner.put_multipart_opts(path, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        suffer(self.faults.decide(Op::Get, path.as_ref()), self.inner.get_opts(path, options)).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        suffer(self.faults.decide(Op::Get, path.as_ref()), self.inner.get_ranges(path, ranges)).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let (inner, faults) = (self.inner.clone(), self.faults.clone());
        let delete = async move {
            let paths: Vec<_> = paths.try_collect().await?;
            let Some(first) = paths.first() else { return Ok(stream::iter(vec![])) };
            let fault = faults.decide(Op::Delete, first.as_ref());
            suffer(fault, async {
                Ok(stream::iter(inner.delete_stream(stream::iter(paths).map(Ok).boxed()).collect::<Vec<_>>().await))
            })
            .await
        };
        stream::once(delete).try_flatten().boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let fault = self.faults.decide(Op::List, prefix.map_or("", Path::as_ref));
        let (inner, prefix) = (self.inner.clone(), prefix.cloned());
        stream::once(suffer(fault, async move { Ok(inner.list(prefix.as_ref())) })).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        suffer(self.faults.decide(Op::List, prefix.map_or("", Path::as_ref)), self.inner.list_with_delimiter(prefix))
            .await
    }

    /// On disk, a create is a link to a staged file.
    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        suffer(self.faults.decide(Op::Create, to.as_ref()), self.inner.copy_opts(from, to, options)).await
    }
}

/// Starts at the real time, and moves with Tokio's timer and with [`TestClock::advance`].
pub struct TestClock {
    origin_ms: AtomicI64,
    started: tokio::time::Instant,
}

impl TestClock {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { origin_ms: SystemClock.now_ms().into(), started: tokio::time::Instant::now() })
    }

    pub fn advance(&self, by: std::time::Duration) {
        self.origin_ms.fetch_add(by.as_millis() as i64, Ordering::Relaxed);
    }
}

impl Clock for TestClock {
    fn now_ms(&self) -> i64 {
        self.origin_ms.load(Ordering::Relaxed) + self.started.elapsed().as_millis() as i64
    }
}
