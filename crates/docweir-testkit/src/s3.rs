//! A throw-away SeaweedFS, as an S3 store on loopback.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::LazyLock;

use object_store::ObjectStoreExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};

use crate::process::{Scratch, Server, free_port};
use crate::{block_on, eventually};

pub const BUCKET: &str = "lake";
pub const KEY_ID: &str = "test-key";
pub const SECRET: &str = "test-secret";

pub struct S3 {
    pub port: u16,
    _server: Server,
    _scratch: Scratch,
}

static SHARED: LazyLock<S3> = LazyLock::new(|| block_on(S3::start));

impl S3 {
    /// It takes a quarter of a minute to start, so all tests share one.
    pub fn shared() -> &'static Self {
        &SHARED
    }

    async fn start() -> Self {
        let scratch = Scratch::default();
        let identity = serde_json::json!({
            "name": "test",
            "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        });
        std::fs::write(scratch.path().join("s3.json"), serde_json::json!({"identities": [identity]}).to_string())
            .unwrap();
        let fixed = "server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none \
            -master.volumeSizeLimitMB=256 -volume.max=100 -volume.minFreeSpace=0 -filer -s3 -s3.port.iceberg=0 -s3.iam=false";
        let mut arguments: Vec<_> = fixed.split(' ').map(str::to_owned).collect();
        for (flag, file) in
            [("dir", ""), ("filer.localSocket", "filer.sock"), ("s3.localSocket", "s3.sock"), ("s3.config", "s3.json")]
        {
            arguments.push(format!("-{flag}={}", scratch.path().join(file).display()));
        }
        let [_, _, filer, port] = ["master", "volume", "filer", "s3"].map(|part| {
            let port = free_port();
            arguments.extend([format!("-{part}.port={port}"), format!("-{part}.port.grpc={}", free_port())]);
            port
        });
        let s3 =
            Self { port, _server: Server::start("weed", &arguments, &scratch.path().join("log")), _scratch: scratch };
        eventually("the bucket", async || create_bucket(filer).map_err(|error| error.to_string())).await;
        // The first write succeeds while the master is still warming up; the second waits for it.
        for name in ["ready/1", "ready/2"] {
            eventually("a write", async || {
                s3.objects().put(&name.into(), vec![0; 4096].into()).await.map_err(|e| e.to_string())
            })
            .await;
        }
        s3
    }

    pub fn objects(&self) -> AmazonS3 {
        let builder =
            AmazonS3Builder::new().with_endpoint(format!("http://127.0.0.1:{}", self.port)).with_allow_http(true);
        builder.with_bucket_name(BUCKET).with_access_key_id(KEY_ID).with_secret_access_key(SECRET).build().unwrap()
    }

    /// The variables that point an S3 client at `port`, with static credentials.
    pub fn variables(port: u16) -> Vec<(String, String)> {
        let endpoint = format!("http://127.0.0.1:{port}");
        let pairs = [
            ("AWS_ENDPOINT_URL", endpoint.as_str()),
            ("AWS_ACCESS_KEY_ID", KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }
}

fn create_bucket(filer_port: u16) -> std::io::Result<()> {
    let mut filer = TcpStream::connect(("127.0.0.1", filer_port))?;
    filer.write_all(format!("POST /buckets/{BUCKET}/ HTTP/1.0\r\nContent-Length: 0\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    filer.read_to_string(&mut reply)?;
    if reply.contains(" 201 ") { Ok(()) } else { Err(std::io::Error::other(reply)) }
}
