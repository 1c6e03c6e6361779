//! Streams a large file to the store in parts, and writes a small one in a single request.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use object_store::{ObjectStoreExt, WriteMultipart};

use super::Store;
use crate::{Error, Result};

/// Above S3's minimum of 5 MiB. Parts are equal, which some compatible stores require.
const PART_BYTES: usize = 6 << 20;

/// A nameless temporary file in which many uploads wait for their end.
#[derive(Clone, Default)]
pub(crate) struct Spool(Arc<Mutex<Option<File>>>);

impl Spool {
    fn with<T>(&self, work: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        let outcome = match &mut *self.0.lock().unwrap() {
            Some(file) => work(file),
            unmade => tempfile::tempfile().and_then(|file| work(unmade.insert(file))),
        };
        outcome.map_err(|cause| {
            let folder = std::env::temp_dir();
            Error::Unavailable(format!("cannot keep rows in {}: {cause}; free space or set TMPDIR", folder.display()))
        })
    }
}

pub(crate) struct Upload {
    store: Store,
    name: String,
    head: Vec<u8>,
    parts: Option<WriteMultipart>,
    spool: Option<Spool>,
    /// The offsets and lengths of what waits in the spool.
    waiting: Vec<(u64, usize)>,
}

impl Upload {
    pub fn new(store: &Store, name: String) -> Self {
        Self { store: store.clone(), name, head: Vec::new(), parts: None, spool: None, waiting: vec![] }
    }

    pub fn spool_in(&mut self, spool: Option<Spool>) {
        self.spool = spool;
    }

    pub async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        if let Some(spool) = &self.spool {
            let offset =
                spool.with(|file| file.seek(SeekFrom::End(0)).and_then(|end| file.write_all(&bytes).map(|()| end)))?;
            self.waiting.push((offset, bytes.len()));
            return Ok(());
        }
        let failure = self.store.failure(&self.name);
        if let Some(parts) = &mut self.parts {
            parts.wait_for_capacity(1).await.map_err(failure)?;
            parts.put(bytes.into());
            return Ok(());
        }
        if self.head.is_empty() {
            self.head = bytes;
        } else {
            self.head.extend(bytes);
        }
        if self.head.len() >= PART_BYTES {
            let upload = self.store.objects.put_multipart(&self.store.path(&self.name)?).await.map_err(failure)?;
            let parts = self.parts.insert(WriteMultipart::new_with_chunk_size(upload, PART_BYTES));
            parts.put(std::mem::take(&mut self.head).into());
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<()> {
        if let Some(spool) = self.spool.take() {
            for (offset, length) in std::mem::take(&mut self.waiting) {
                let mut bytes = vec![0; length];
                spool.with(|file| file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes)))?;
                self.write(bytes).await?;
            }
        }
        match self.parts.take() {
            Some(parts) => parts.finish().await.map(drop).map_err(self.store.failure(&self.name)),
            None => self.store.put_and_keep(&self.name, Bytes::from(std::mem::take(&mut self.head))).await,
        }
    }
}

impl Drop for Upload {
    /// An object store keeps, and bills, the parts of an upload that nobody ends.
    fn drop(&mut self) {
        if let (Some(parts), Ok(runtime)) = (self.parts.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(parts.abort());
        }
    }
}
