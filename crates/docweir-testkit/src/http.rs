//! A client of `docweir serve`.

use reqwest::header::HeaderMap;
use serde_json::Value;

#[derive(Clone)]
pub struct Http {
    client: reqwest::Client,
    pub base: String,
}

#[derive(Debug)]
pub struct Answer {
    /// 0 if none came.
    pub status: u16,
    pub headers: HeaderMap,
    /// A body that is not JSON is a string.
    pub body: Value,
}

impl Answer {
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub fn fails(self, status: u16, error: &str) -> Value {
        assert_eq!((self.status, self.body["error"].as_str()), (status, Some(error)), "{}", self.body);
        self.body
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

impl Http {
    pub fn new(port: u16) -> Self {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(std::time::Duration::from_secs(100))
            .build()
            .unwrap();
        Self { client, base: format!("http://127.0.0.1:{port}") }
    }

    /// `request` is a method and a path, such as `GET /healthz`.
    pub async fn send(&self, request: &str, headers: &[(&str, &str)], body: impl Into<reqwest::Body>) -> Answer {
        let (method, path) = request.split_once(' ').unwrap();
        let request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.base)).body(body);
        let exchange = async {
            let response =
                headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().await?;
            let (status, headers, bytes) =
                (response.status().as_u16(), response.headers().clone(), response.bytes().await?);
            let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            Ok::<_, reqwest::Error>(Answer { status, headers, body })
        };
        exchange.await.unwrap_or_else(|error| Answer {
            status: 0,
            headers: HeaderMap::new(),
            body: error.to_string().into(),
        })
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send(&format!("GET {path}"), &[], "").await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        self.send(&format!("POST {path}"), &[], body.to_string()).await
    }
}
