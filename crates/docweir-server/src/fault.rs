//! A failed request, as a status and a body.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use docweir::{Error, json};
use serde::Serialize;
use serde_json::Value;

/// Why a request failed.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct Fault {
    #[serde(skip)]
    status: u16,
    /// A stable name, such as `stale` or `unknown`.
    pub error: &'static str,
    /// The cause and the remedy.
    pub message: String,
    /// The document as it is now, for `stale` and `conflict`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub current: Option<Box<Value>>,
    /// That document's ETag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etag: Option<String>,
    /// The fields that both sides changed, for `conflict`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
}

impl Fault {
    pub(crate) fn new(status: StatusCode, error: &'static str, message: impl Into<String>) -> Self {
        Self { status: status.as_u16(), error, message: message.into(), current: None, etag: None, paths: vec![] }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Error::Invalid(message.into()).into()
    }

    pub(crate) fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::NotFound => StatusCode::NOT_FOUND,
            Error::Trimmed(_) => StatusCode::GONE,
            Error::Stale { .. } => StatusCode::PRECONDITION_FAILED,
            Error::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Rejected(_) | Error::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Full | Error::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Unknown(_) => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::CONFLICT,
        };
        let mut fault = Self::new(status, error.code(), error.to_string());
        if let Error::Stale { current } | Error::Conflict { current, .. } = &error {
            fault.current = Some(json::render_document(current).into());
        }
        if let Error::Conflict { paths, .. } = error {
            fault.paths = paths;
        }
        fault
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).expect("it was made from one");
        let header = match (status, &self.etag) {
            (StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE, _) => {
                Some([(header::RETRY_AFTER, "1".to_owned())])
            }
            (StatusCode::UNAUTHORIZED, _) => Some([(header::WWW_AUTHENTICATE, "Bearer".to_owned())]),
            (_, etag) => etag.clone().map(|etag| [(header::ETAG, etag)]),
        };
        (status, header, Json(self)).into_response()
    }
}
