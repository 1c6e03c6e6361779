//! `/v1/docs`

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header::{ETAG, LOCATION};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Answer, Body, Once, Path, Shared, header, idempotency_key};
use crate::access::{Caller, Right};
use crate::{App, Change, Fault, Precondition, Stored, body};

const KIND: &str = "docs";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub fn routes() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new().routes(routes!(create)).routes(routes!(get, put, patch, delete)).routes(routes!(merge))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct Address {
    collection: String,
    /// Read by the collection's `id_type`.
    id: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[allow(dead_code)]
struct IfMatch {
    /// The ETag that was read, or `*` for the latest.
    #[param(rename = "If-Match")]
    etag: String,
}

fn if_match(headers: &HeaderMap) -> Answer<Precondition> {
    let missing = || {
        Fault::new(
            StatusCode::PRECONDITION_REQUIRED,
            "precondition_required",
            "send If-Match with the ETag that you read, or * for the latest",
        )
    };
    header(headers, "if-match")?.map(|etags| Precondition(etags.to_owned())).ok_or_else(missing)
}

impl IntoResponse for Stored {
    fn into_response(self) -> Response {
        ([(ETAG, self.etag)], Json(self.document)).into_response()
    }
}

/// Stores a new document.
#[utoipa::path(post, path = "/v1/docs/{collection}", params(("collection" = String, Path), Once), request_body = Object,
    responses((status = 201, description = "The document, with `Location` and `ETag`", body = Object),
        (status = 409, description = "`exists`", body = Fault), (status = "default", description = "A failure", body = Fault)))]
async fn create(
    State(app): Shared,
    caller: Caller,
    Path(collection): Path<String>,
    headers: HeaderMap,
    Body(bytes): Body,
) -> Answer<Response> {
    caller.need(Right::Write, KIND, &collection)?;
    let stored = app.service.create(&collection, body::one(&bytes)?, idempotency_key(&headers)?).await?;
    let location =
        format!("/v1/docs/{}/{}", utf8_percent_encode(&collection, ESCAPED), utf8_percent_encode(&stored.id, ESCAPED));
    Ok((StatusCode::CREATED, [(LOCATION, location)], stored).into_response())
}

/// Reads a document.
#[utoipa::path(get, path = "/v1/docs/{collection}/{id}", params(Address),
    responses((status = 200, description = "The document, with `ETag`", body = Object), (status = 304, description = "It matches `If-None-Match`"),
        (status = "default", description = "A failure", body = Fault)))]
async fn get(State(app): Shared, caller: Caller, Path(at): Path<Address>, headers: HeaderMap) -> Answer<Response> {
    caller.need(Right::Read, KIND, &at.collection)?;
    let stored = app.service.get(&at.collection, &at.id).await?;
    Ok(match header(&headers, "if-none-match")? {
        Some(etags) if Precondition(etags.to_owned()).matches(&stored.etag) => {
            (StatusCode::NOT_MODIFIED, [(ETAG, stored.etag)]).into_response()
        }
        _ => stored.into_response(),
    })
}

/// Replaces a document, unless it has changed.
#[utoipa::path(put, path = "/v1/docs/{collection}/{id}", params(Address, IfMatch, Once), request_body = Object,
    responses((status = 200, description = "The document, with `ETag`", body = Object),
        (status = 412, description = "`stale`, with `current`", body = Fault), (status = "default", description = "A failure", body = Fault)))]
async fn put(
    State(app): Shared,
    caller: Caller,
    Path(at): Path<Address>,
    headers: HeaderMap,
    Body(bytes): Body,
) -> Answer<Stored> {
    caller.need(Right::Write, KIND, &at.collection)?;
    app.service
        .change(
            &at.collection,
            &at.id,
            Change::Put(body::one(&bytes)?),
            if_match(&headers)?,
            idempotency_key(&headers)?,
        )
        .await
}

/// Applies a JSON merge patch, unless the document has changed.
#[utoipa::path(patch, path = "/v1/docs/{collection}/{id}", params(Address, IfMatch, Once), request_body = Object,
    responses((status = 200, description = "The document, with `ETag`", body = Object),
        (status = 412, description = "`stale`, with `current`", body = Fault), (status = "default", description = "A failure", body = Fault)))]
async fn patch(
    State(app): Shared,
    caller: Caller,
    Path(at): Path<Address>,
    headers: HeaderMap,
    Body(bytes): Body,
) -> Answer<Stored> {
    caller.need(Right::Write, KIND, &at.collection)?;
    app.service
        .change(
            &at.collection,
            &at.id,
            Change::Patch(body::one(&bytes)?),
            if_match(&headers)?,
            idempotency_key(&headers)?,
        )
        .await
}

/// Deletes a document, unless it has changed.
#[utoipa::path(delete, path = "/v1/docs/{collection}/{id}", params(Address, IfMatch, Once),
    responses((status = 204, description = "It is deleted"),
        (status = 412, description = "`stale`, with `current`", body = Fault), (status = "default", description = "A failure", body = Fault)))]
async fn delete(State(app): Shared, caller: Caller, Path(at): Path<Address>, headers: HeaderMap) -> Answer<StatusCode> {
    caller.need(Right::Write, KIND, &at.collection)?;
    app.service.delete(&at.collection, &at.id, if_match(&headers)?, idempotency_key(&headers)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Sides {
    /// The document as it was read.
    base: Value,
    /// The document as it should be.
    doc: Value,
}

/// Saves beside others' changes to other fields.
#[utoipa::path(post, path = "/v1/docs/{collection}/{id}/merge", params(Address, Once), request_body = Sides,
    responses((status = 200, description = "The document, with `ETag`", body = Object),
        (status = 409, description = "`conflict`, with `paths` and `current`", body = Fault), (status = "default", description = "A failure", body = Fault)))]
async fn merge(
    State(app): Shared,
    caller: Caller,
    Path(at): Path<Address>,
    headers: HeaderMap,
    Body(bytes): Body,
) -> Answer<Stored> {
    caller.need(Right::Write, KIND, &at.collection)?;
    let (Sides { base, doc }, latest) = (body::one(&bytes)?, Precondition("*".into()));
    app.service
        .change(
            &at.collection,
            &at.id,
            Change::Merge(base, doc),
            if_match(&headers).unwrap_or(latest),
            idempotency_key(&headers)?,
        )
        .await
}
