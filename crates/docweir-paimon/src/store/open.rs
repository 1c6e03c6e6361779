//! Turns a warehouse address into a store.

use std::path::Component;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use bytes::Bytes;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::{CredentialProvider, ObjectStore, RetryConfig, StaticCredentialProvider};
use uuid::Uuid;

use super::Store;
use crate::{Error, Result};

/// Credentials are renewed this long before they expire.
const CREDENTIAL_MARGIN: Duration = Duration::from_secs(300);

/// How to reach S3, where that differs from what the environment says.
#[derive(Clone, Default)]
pub struct S3Access {
    /// A URL, or a host that speaks HTTPS.
    pub endpoint: Option<String>,
    /// The bucket's region.
    pub region: Option<String>,
    /// An access key's id and secret.
    pub key: Option<(String, String)>,
}

impl Store {
    /// Opens a folder, or an `s3://`, `gs://`, `az://` or `abfss://` address. Nothing is created.
    pub async fn open(address: &str) -> Result<Self> {
        Self::open_with(address, &S3Access::default()).await
    }

    /// The same, with settings that beat the environment's.
    pub async fn open_with(address: &str, access: &S3Access) -> Result<Self> {
        // Hadoop writes `file:/folder`.
        let (scheme, rest) =
            address.split_once("://").unwrap_or(("file", address.strip_prefix("file:").unwrap_or(address)));
        let scheme = scheme.to_ascii_lowercase();
        if scheme == "file" {
            return Self::on_disk(rest);
        }
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.contains(':') {
            let remedy = "give credentials and the endpoint in the environment (AWS_ENDPOINT_URL)";
            return Err(Error::Refused(format!("a warehouse address holds only a bucket and a folder; {remedy}")));
        }
        let root = format!("{scheme}://{bucket}");
        let unusable = |cause| Error::Refused(format!("cannot open {root}: {cause}"));
        // Callers retry for longer, and report while they do.
        let retry = RetryConfig { max_retries: 5, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
        let objects: Arc<dyn ObjectStore> = match scheme.as_str() {
            "s3" | "s3a" => Arc::new(s3(bucket, access).await?.with_retry(retry).build().map_err(unusable)?),
            "gs" => Arc::new(
                GoogleCloudStorageBuilder::from_env().with_url(&root).with_retry(retry).build().map_err(unusable)?,
            ),
            "az" | "abfs" | "abfss" => {
                Arc::new(MicrosoftAzureBuilder::from_env().with_url(&root).with_retry(retry).build().map_err(unusable)?)
            }
            _ => {
                let choices = "a folder, or starts with s3://, gs://, az:// or abfss://";
                return Err(Error::Refused(format!("a warehouse is {choices}, not with {scheme}://")));
            }
        };
        Ok(prefix
            .split('/')
            .filter(|part| !part.is_empty())
            .fold(Self::new(objects, &root), |at, part| at.folder(part)))
    }

    fn on_disk(folder: &str) -> Result<Self> {
        let unusable = |cause| Error::Refused(format!("cannot use {folder:?} as a warehouse: {cause}"));
        let mut root = std::path::PathBuf::new();
        for part in std::path::absolute(folder).map_err(unusable)?.components() {
            root.push(part);
            // The store refuses `..` in a path, and only the file system knows where it leads.
            if part == Component::ParentDir {
                root = root.canonicalize().map_err(unusable)?;
            }
        }
        let path = root.to_string_lossy();
        let path = path.trim_matches('/');
        let files = Self::new(Arc::new(LocalFileSystem::new().with_fsync(true)), "file://");
        Ok(Self { on_disk: Some(root.clone()), ..files.folder(path) })
    }

    /// Like [`Store::probe`], but on disk it makes no folder.
    pub async fn probe_without_trace(&self) -> Result<()> {
        let Some(nearest) = self.on_disk.iter().flat_map(|root| root.ancestors()).find(|folder| folder.exists()) else {
            return self.probe().await;
        };
        let unusable = |cause| {
            Error::Refused(format!(
                "cannot write in {}: {}; choose a writable folder",
                nearest.display(),
                std::io::Error::kind(&cause)
            ))
        };
        tempfile::tempfile_in(nearest).map(drop).map_err(unusable)
    }

    /// Proves that the store takes writes and refuses to create a file twice, which commits rely on.
    pub async fn probe(&self) -> Result<()> {
        let name = format!("docweir/probe-{}", Uuid::new_v4());
        let unwritable = |error: Error| match error {
            Error::Unavailable(cause) => {
                Error::Unavailable(format!("cannot write to the warehouse: {cause}; check its address and rights"))
            }
            other => other,
        };
        self.put(&name, "first").await.map_err(unwritable)?;
        let overwritten = self.create(&name, Bytes::from("second")).await?;
        self.delete([name]).await?;
        if overwritten {
            return Err(Error::Refused(format!(
                "{} ignores conditional writes (If-None-Match), so two commits could overwrite each other; \
                 upgrade the store or choose another",
                self.url
            )));
        }
        Ok(())
    }
}

async fn s3(bucket: &str, access: &S3Access) -> Result<AmazonS3Builder> {
    let config = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
    if let Some(region) = access.region.as_deref().or(config.region().map(AsRef::as_ref)) {
        builder = builder.with_region(region);
    }
    let given = access.endpoint.clone().map(|at| if at.contains("://") { at } else { format!("https://{at}") });
    let endpoint = given.or(builder.get_config_value(&AmazonS3ConfigKey::S3Endpoint));
    if let Some(endpoint) = endpoint.as_deref().or(config.endpoint_url()) {
        builder = builder
            .with_allow_http(endpoint.starts_with("http://"))
            .with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
    }
    if let Some((key_id, secret_key)) = access.key.clone() {
        let fixed = StaticCredentialProvider::new(AwsCredential { key_id, secret_key, token: None });
        return Ok(builder.with_credentials(Arc::new(fixed)));
    }
    let missing =
        || Error::Refused("found no AWS credentials; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret".into());
    let chain = AwsChain { provider: config.credentials_provider().ok_or_else(missing)?, held: Default::default() };
    chain.get_credential().await.map_err(|_| missing())?;
    Ok(builder.with_credentials(Arc::new(chain)))
}

/// The AWS SDK's credential chain, which unlike the store's own reads profiles and single sign-on.
struct AwsChain {
    provider: SharedCredentialsProvider,
    held: tokio::sync::Mutex<Option<(SystemTime, Arc<AwsCredential>)>>,
}

impl std::fmt::Debug for AwsChain {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("AwsChain")
    }
}

#[async_trait::async_trait]
impl CredentialProvider for AwsChain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        if let Some((renew_at, credential)) = &*held
            && SystemTime::now() < *renew_at
        {
            return Ok(credential.clone());
        }
        let found = self.provider.provide_credentials().await;
        let found = found.map_err(|cause| object_store::Error::Generic { store: "S3", source: cause.into() })?;
        let credential = Arc::new(AwsCredential {
            key_id: found.access_key_id().to_owned(),
            secret_key: found.secret_access_key().to_owned(),
            token: found.session_token().map(str::to_owned),
        });
        let renew_at = found.expiry().map_or(SystemTime::now() + CREDENTIAL_MARGIN, |at| at - CREDENTIAL_MARGIN);
        *held = Some((renew_at, credential.clone()));
        Ok(credential)
    }
}
