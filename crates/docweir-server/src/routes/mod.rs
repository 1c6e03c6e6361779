//! The routes, and what all of them take from a request.

mod buffers;
mod documents;
mod operations;
mod sequences;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Request, State};
use axum::http::header::ACCEPT_ENCODING;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use tower_http::decompression::RequestDecompressionLayer;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;

use crate::access::Caller;
use crate::{App, Fault, body};

type Shared = State<Arc<App>>;
type Answer<T = Json<serde_json::Value>> = Result<T, Fault>;

#[derive(OpenApi)]
#[openapi(info(title = "docweir", description = "Bodies are Extended JSON of at most 8 MiB."), security(("token" = [])))]
struct Api;

fn described() -> (Router<Arc<App>>, utoipa::openapi::OpenApi) {
    let parts = [sequences::routes(), documents::routes(), buffers::routes(), operations::routes()];
    let (router, mut api) =
        parts.into_iter().fold(OpenApiRouter::with_openapi(Api::openapi()), OpenApiRouter::merge).split_for_parts();
    api.components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    (router, api)
}

/// The OpenAPI document of the routes.
pub fn openapi() -> serde_json::Value {
    serde_json::to_value(described().1).expect("it is plain data")
}

pub(crate) fn router(app: Arc<App>) -> Router {
    let wrong_method = async || {
        Fault::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "invalid",
            "this route takes other methods; /openapi.json lists them",
        )
    };
    let routes = described().0.merge(operations::undescribed());
    routes
        .fallback(async || Fault::not_found("there is no such route; /openapi.json lists them"))
        .method_not_allowed_fallback(wrong_method)
        .layer(DefaultBodyLimit::max(body::BYTES_MAX))
        .layer(RequestDecompressionLayer::new())
        .layer(middleware::map_response(explain_refused_encoding))
        .layer(middleware::from_fn_with_state(app.clone(), guard))
        .with_state(app)
}

/// The decompression layer refuses with an empty body.
async fn explain_refused_encoding(response: Response) -> Response {
    if response.status() != StatusCode::UNSUPPORTED_MEDIA_TYPE {
        return response;
    }
    let message = "the body's Content-Encoding is not supported; send it with gzip, or uncompressed";
    ([(ACCEPT_ENCODING, "gzip")], Fault::new(response.status(), "invalid", message)).into_response()
}

async fn guard(State(app): Shared, request: Request, next: Next) -> Answer<Response> {
    app.access.check_origin(request.headers())?;
    let (path, is_read) = (request.uri().path(), request.method().is_safe());
    let takes_key = path.starts_with("/v1/buffers/") && (path.ends_with("/documents") || path.ends_with("/ops"));
    if !is_read && !takes_key && request.uri().query().is_some_and(|query| !query.is_empty()) {
        return Err(Fault::invalid("this route takes no query string; send the options in the body, as JSON"));
    }
    let response = next.run(request).await;
    app.watch.count(response.status());
    Ok(response)
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        app.access.caller(&parts.headers)
    }
}

// These three are axum's, with failures in our form.
struct Path<T>(T);
struct Query<T>(T);
struct Body(Bytes);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|cause| Fault::invalid(cause.body_text()))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        axum::extract::Query::try_from_uri(&parts.uri)
            .map(|query| Self(query.0))
            .map_err(|cause| Fault::invalid(cause.body_text()))
    }
}

impl<S: Send + Sync> FromRequest<S> for Body {
    type Rejection = Fault;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        Bytes::from_request(request, state).await.map(Self).map_err(|cause| match cause.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                docweir::Error::TooLarge("the body is over 8 MiB; send it in parts".into()).into()
            }
            _ => Fault::invalid(cause.body_text()),
        })
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Answer<Option<&'a str>> {
    let text = headers.get(name).map(|value| str::from_utf8(value.as_bytes()));
    text.transpose().map_err(|_| Fault::invalid(format!("the header {name} must be UTF-8")))
}

fn idempotency_key(headers: &HeaderMap) -> Answer<Option<&str>> {
    header(headers, "idempotency-key")
}

/// Describes the header, for the OpenAPI document.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Header)]
#[allow(dead_code)]
struct Once {
    /// A repeat under the same key writes nothing, and gets the first answer.
    #[param(rename = "Idempotency-Key")]
    key: Option<String>,
}
