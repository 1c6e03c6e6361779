//! A folder in an object store or on disk.

mod open;
mod tails;
mod uncommitted;
mod upload;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::{Error, Result};
pub use open::S3Access;
use tails::Tails;
pub(crate) use uncommitted::Uncommitted;
pub(crate) use upload::{Spool, Upload};

const CREATE_ATTEMPTS: usize = 4;

/// A folder that holds a warehouse or a table.
#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    prefix: String,
    url: String,
    on_disk: Option<PathBuf>,
    tails: Arc<Tails>,
}

/// A file in a listing, named relative to the folder that was listed.
pub(crate) struct Listed {
    pub name: String,
    pub modified_ms: i64,
}

impl Store {
    /// The root of `objects`, which other programs know as `url`.
    pub fn new(objects: Arc<dyn ObjectStore>, url: &str) -> Self {
        Self { objects, prefix: String::new(), url: url.to_owned(), on_disk: None, tails: Arc::default() }
    }

    /// The same folder behind a layer that counts or breaks requests.
    pub fn wrapped(self, layer: impl FnOnce(Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore>) -> Self {
        Self { objects: layer(self.objects), ..self }
    }

    /// The folder's address, with no trailing slash.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn folder(&self, name: &str) -> Self {
        Self {
            prefix: format!("{}{name}/", self.prefix),
            url: self.url_of(name),
            on_disk: self.on_disk.as_ref().map(|root| root.join(name)),
            ..self.clone()
        }
    }

    /// Another folder of the same bucket or file system, however Hadoop spells its address.
    pub(crate) fn sibling(&self, url: &str) -> Option<Self> {
        let root_url = &self.url[..self.url.len() - self.prefix.len()];
        let parts = |url: &str| {
            let (scheme, path) = url.split_once(":/").unwrap_or(("file", url));
            std::iter::once(scheme.replace("s3a", "s3"))
                .chain(path.split('/').filter(|part| !part.is_empty()).map(str::to_owned))
                .collect::<Vec<_>>()
        };
        let on_disk = self.on_disk.as_ref().map(|_| PathBuf::from("/"));
        let root = Self { prefix: String::new(), url: root_url.to_owned(), on_disk, ..self.clone() };
        Some(parts(url).strip_prefix(&parts(root_url)[..])?.iter().fold(root, |at, part| at.folder(part)))
    }

    pub(crate) fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.url)
    }

    fn path(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}{name}", self.prefix)).map_err(|cause| Error::damaged(self.url_of(name), cause))
    }

    fn failure(&self, name: &str) -> impl Fn(object_store::Error) -> Error + use<> {
        let location = self.url_of(name);
        move |error| Error::from_store(&location, error)
    }

    fn unless_missing<T>(&self, name: &str, outcome: object_store::Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            outcome => outcome.map(Some).map_err(self.failure(name)),
        }
    }

    pub(crate) async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let path = self.path(name)?;
        self.unless_missing(name, async { self.objects.get(&path).await?.bytes().await }.await)
    }

    /// A file that metadata names. It can be missing when expiry has overtaken the caller's snapshot.
    pub(crate) async fn require(&self, name: &str) -> Result<Bytes> {
        self.get(name).await?.ok_or_else(|| Error::Unavailable(format!("{} is missing", self.url_of(name))))
    }

    pub(crate) async fn get_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parse = |bytes: Bytes| serde_json::from_slice(&bytes).map_err(|why| Error::damaged(self.url_of(name), why));
        self.get(name).await?.map(parse).transpose()
    }

    /// A file that holds one decimal number. Such files are hints, so an unreadable one counts as absent.
    pub(crate) async fn get_hint(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.get(name).await?.and_then(|bytes| str::from_utf8(&bytes).ok()?.trim().parse().ok()))
    }

    pub(crate) async fn exists(&self, name: &str) -> Result<bool> {
        Ok(self.unless_missing(name, self.objects.head(&self.path(name)?).await)?.is_some())
    }

    /// Parts of a file that never changes.
    pub(crate) async fn get_ranges(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let path = self.path(name)?;
        match self.tails.get(&path, ranges) {
            Some(parts) => Ok(parts),
            None => self.objects.get_ranges(&path, ranges).await.map_err(self.failure(name)),
        }
    }

    /// The end of a file that never changes, kept in memory for later reads.
    pub(crate) async fn get_tail(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        let bytes = self.get_ranges(name, std::slice::from_ref(&range)).await?.remove(0);
        self.tails.keep(self.path(name)?, range.start, &bytes);
        Ok(bytes)
    }

    pub(crate) async fn put(&self, name: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.objects.put(&self.path(name)?, bytes.into().into()).await.map(drop).map_err(self.failure(name))
    }

    pub(crate) async fn copy(&self, from: &str, to: &str) -> Result<()> {
        self.objects.copy(&self.path(from)?, &self.path(to)?).await.map_err(self.failure(to))
    }

    /// Writes a file that never changes and will soon be read again.
    pub(crate) async fn put_and_keep(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.tails.keep(self.path(name)?, 0, &bytes);
        self.put(name, bytes).await
    }

    /// Writes a file unless it exists, and says whether it now holds these bytes.
    pub(crate) async fn create(&self, name: &str, bytes: impl Into<Bytes>) -> Result<bool> {
        let bytes = bytes.into();
        let mut attempts_left = CREATE_ATTEMPTS;
        loop {
            let Err(error) = self.create_once(name, bytes.clone()).await? else { return Ok(true) };
            // A lost reply, or the client's own retry after one, looks like a failure: the content decides.
            if let Some(holder) = self.get(name).await? {
                return Ok(holder == bytes);
            }
            attempts_left -= 1;
            if attempts_left == 0 {
                return Err(self.failure(name)(error));
            }
        }
    }

    async fn create_once(&self, name: &str, bytes: Bytes) -> Result<object_store::Result<()>> {
        let path = self.path(name)?;
        if self.on_disk.is_none() {
            return Ok(self.objects.put_opts(&path, bytes.into(), PutMode::Create.into()).await.map(drop));
        }
        // The library would stage `snapshot-7#1`, and Java Paimon throws on parsing that number.
        let folder = name.rsplit_once('/').map_or("", |(folder, _)| folder);
        let staged = format!("{folder}/.docweir-{}.tmp", Uuid::new_v4());
        self.put(&staged, bytes).await?;
        let linked = self.objects.copy_if_not_exists(&self.path(&staged)?, &path).await;
        self.delete([staged]).await?;
        Ok(linked)
    }

    pub(crate) async fn delete(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let paths: Vec<_> = names.into_iter().map(|name| self.path(&name)).collect::<Result<_>>()?;
        let outcomes: Vec<_> = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed()).collect().await;
        outcomes.into_iter().try_for_each(|outcome| self.unless_missing("", outcome).map(drop))
    }

    /// Every file under `folder`, at any depth.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let path = self.path(folder)?;
        let listed = self.objects.list(Some(&path)).map_ok(|object| Listed {
            name: object.location.as_ref()[path.as_ref().len()..].trim_start_matches('/').to_owned(),
            modified_ms: object.last_modified.timestamp_millis(),
        });
        listed.try_collect().await.map_err(self.failure(folder))
    }

    /// The numbers of the files `<folder>/<folder>-<number>`, rising.
    pub(crate) async fn list_numbers(&self, folder: &str) -> Result<Vec<i64>> {
        let number = |file: Listed| file.name.strip_prefix(folder)?.strip_prefix('-')?.parse().ok();
        let mut numbers: Vec<i64> = self.list(folder).await?.into_iter().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(crate) async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.objects.list_with_delimiter(Some(&self.path(folder)?)).await;
        let folders = listing.map_err(self.failure(folder))?.common_prefixes;
        Ok(folders.iter().filter_map(|path| path.filename().map(str::to_owned)).collect())
    }

    /// Only a disk has folders that outlast their files. A writer makes them again as it needs them.
    pub(crate) fn remove_empty_folders(&self, folder: &str) {
        fn remove(path: PathBuf) {
            std::fs::read_dir(&path).into_iter().flatten().flatten().for_each(|entry| remove(entry.path()));
            _ = std::fs::remove_dir(path);
        }
        self.on_disk.iter().for_each(|root| remove(root.join(folder)));
    }

    /// Half-written files that a crash left on disk. The library stages its own as `<name>#<n>` and lists none.
    pub(crate) fn list_staged(&self, folder: &str) -> Vec<(PathBuf, Listed)> {
        let (mut folders, mut entries): (Vec<_>, _) =
            (self.on_disk.iter().map(|root| root.join(folder)).collect(), vec![]);
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(entry.path())
                } else {
                    entries.push(entry)
                }
            }
        }
        let staged = entries.into_iter().filter_map(|entry| {
            let name =
                entry.file_name().into_string().ok().filter(|name| name.contains('#') || name.ends_with(".tmp"))?;
            let modified = jiff::Timestamp::try_from(entry.metadata().ok()?.modified().ok()?).ok()?;
            Some((entry.path(), Listed { name, modified_ms: modified.as_millisecond() }))
        });
        staged.collect()
    }
}
