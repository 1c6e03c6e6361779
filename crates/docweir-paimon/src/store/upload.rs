//! Streams a large file to the store in parts, and writes a small one in a single request.

use bytes::Bytes;
use object_store::{ObjectStoreExt, WriteMultipart};

use super::Store;
use crate::Result;

/// Above S3's minimum of 5 MiB. Parts are equal, which some compatible stores require.
const PART_BYTES: usize = 6 << 20;

pub(crate) struct Upload {
    store: Store,
    name: String,
    head: Vec<u8>,
    parts: Option<WriteMultipart>,
}

impl Upload {
    pub fn new(store: &Store, name: String) -> Self {
        Self { store: store.clone(), name, head: Vec::new(), parts: None }
    }

    pub async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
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
