//! `/v1/buffers`

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use docweir::buffer::{Buffer, DeadPage, Paused, Receipt, Status};
use serde::Deserialize;
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Answer, Body, Once, Path, Query, Shared, idempotency_key};
use crate::access::{Caller, Right};
use crate::{App, Fault, body};

pub const KIND: &str = "buffers";

type Accepted = (StatusCode, Json<Receipt>);

pub fn routes() -> OpenApiRouter<Arc<App>> {
    let all = [
        routes!(documents),
        routes!(ops),
        routes!(status),
        routes!(pause),
        routes!(resume),
        routes!(replay),
        routes!(dead),
        routes!(retry_dead),
        routes!(drop_dead),
    ];
    all.into_iter().fold(OpenApiRouter::new(), OpenApiRouter::routes)
}

async fn buffer<'a>(app: &'a App, caller: &Caller, right: Right, name: &str) -> Answer<&'a Buffer> {
    caller.need(right, KIND, name)?;
    app.service.buffer(name).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Key {
    /// Requests with the same key keep their order.
    key: Option<String>,
}

async fn enqueue(
    app: &App,
    caller: &Caller,
    name: &str,
    Key { key }: Key,
    headers: &HeaderMap,
    bytes: &[u8],
    are_ops: bool,
) -> Answer<Accepted> {
    caller.need(Right::Write, KIND, name)?;
    let messages = app.service.messages(name, body::items(bytes), are_ops).await?;
    Ok((
        StatusCode::ACCEPTED,
        Json(app.service.enqueue(name, messages, key.as_deref(), idempotency_key(headers)?).await?),
    ))
}

/// Enqueues inserts: a document, an array or NDJSON, perhaps with `Content-Encoding: gzip`.
#[utoipa::path(post, path = "/v1/buffers/{name}/documents", params(("name" = String, Path), Key, Once), request_body = Object,
    responses((status = 202, description = "`{partition, offset, count}`", body = Object),
        (status = 429, description = "`full` or `overloaded`", body = Fault), (status = "default", description = "A failure", body = Fault)))]
async fn documents(
    State(app): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Query(key): Query<Key>,
    headers: HeaderMap,
    Body(bytes): Body,
) -> Answer<Accepted> {
    enqueue(&app, &caller, &name, key, &headers, &bytes, false).await
}

/// Enqueues `{op, id, doc, update, upsert}`s, where `op` is `insert`, `replace`, `update` or `delete`.
#[utoipa::path(post, path = "/v1/buffers/{name}/ops", params(("name" = String, Path), Key, Once), request_body = [Object],
    responses((status = 202, description = "`{partition, offset, count}`", body = Object),
        (status = 429, description = "`full` or `overloaded`", body = Fault), (status = "default", description = "A failure", body = Fault)))]
async fn ops(
    State(app): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Query(key): Query<Key>,
    headers: HeaderMap,
    Body(bytes): Body,
) -> Answer<Accepted> {
    enqueue(&app, &caller, &name, key, &headers, &bytes, true).await
}

/// How a buffer stands.
#[utoipa::path(get, path = "/v1/buffers/{name}", params(("name" = String, Path)),
    responses((status = 200, description = "`{paused, mode, guarantee, backlog_bytes, lag_seconds, dead, partitions}`", body = Object),
        (status = "default", description = "A failure", body = Fault)))]
async fn status(State(app): Shared, caller: Caller, Path(name): Path<String>) -> Answer<Json<Status>> {
    Ok(Json(buffer(&app, &caller, Right::Read, &name).await?.status().await?))
}

/// Stops draining, in every process.
#[utoipa::path(post, path = "/v1/buffers/{name}/pause", params(("name" = String, Path)),
    responses((status = 200, description = "`{paused, fenced}`", body = Object), (status = "default", description = "A failure", body = Fault)))]
async fn pause(State(app): Shared, caller: Caller, Path(name): Path<String>) -> Answer<Json<Paused>> {
    let paused = buffer(&app, &caller, Right::Write, &name).await?.pause().await?;
    app.watch.look_again();
    Ok(Json(paused))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Resume {
    /// Lets a halted partition go on from the oldest message that it has not had.
    accept_gap: Option<bool>,
}

/// Lets draining go on.
#[utoipa::path(post, path = "/v1/buffers/{name}/resume", params(("name" = String, Path)), request_body = Option<Resume>,
    responses((status = 200, description = "`{paused, fenced}`", body = Object), (status = "default", description = "A failure", body = Fault)))]
async fn resume(
    State(app): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Body(bytes): Body,
) -> Answer<Json<Paused>> {
    let (buffer, Resume { accept_gap }) = (buffer(&app, &caller, Right::Write, &name).await?, body::options(&bytes)?);
    let resumed = buffer.resume(accept_gap == Some(true)).await?;
    app.watch.look_again();
    Ok(Json(resumed))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Replay {
    #[serde(default)]
    partition: u32,
    /// The first offset.
    from: i64,
    /// The offset after the last.
    to: i64,
    /// Another buffer to enqueue them in.
    into: Option<String>,
}

/// Enqueues retained messages again.
#[utoipa::path(post, path = "/v1/buffers/{name}/replay", params(("name" = String, Path)), request_body = Replay,
    responses((status = 200, description = "`{count}`", body = Object),
        (status = 410, description = "`trimmed`", body = Fault), (status = "default", description = "A failure", body = Fault)))]
async fn replay(State(app): Shared, caller: Caller, Path(name): Path<String>, Body(bytes): Body) -> Answer {
    let (source, Replay { partition, from, to, into }) =
        (buffer(&app, &caller, Right::Read, &name).await?, body::one(&bytes)?);
    let into = buffer(&app, &caller, Right::Write, into.as_ref().unwrap_or(&name)).await?;
    Ok(Json(json!({"count": source.replay(partition, from..to, into).await?})))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Page {
    /// The `next` of the page before.
    after: Option<String>,
    /// 100 if it is left out, and at most 1,000.
    limit: Option<u32>,
}

/// Lists dead letters.
#[utoipa::path(get, path = "/v1/buffers/{name}/dead", params(("name" = String, Path), Page),
    responses((status = 200, description = "`{items, next}`", body = Object), (status = "default", description = "A failure", body = Fault)))]
async fn dead(
    State(app): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Query(page): Query<Page>,
) -> Answer<Json<DeadPage>> {
    let after = page.after.as_deref().filter(|after| !after.is_empty());
    Ok(Json(buffer(&app, &caller, Right::Read, &name).await?.dead_letters(after, page.limit.unwrap_or(100)).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Letters {
    ids: Option<Vec<String>>,
    all: Option<bool>,
}

fn chosen(bytes: &[u8]) -> Answer<Option<Vec<String>>> {
    let Letters { ids, all } = body::options(bytes)?;
    if ids.is_some() == (all == Some(true)) {
        Err(Fault::invalid(r#"send either {"ids": [...]} or {"all": true}"#))
    } else {
        Ok(ids)
    }
}

/// Enqueues dead letters again.
#[utoipa::path(post, path = "/v1/buffers/{name}/dead/retry", params(("name" = String, Path)), request_body = Letters,
    responses((status = 200, description = "`{count}`", body = Object), (status = "default", description = "A failure", body = Fault)))]
async fn retry_dead(State(app): Shared, caller: Caller, Path(name): Path<String>, Body(bytes): Body) -> Answer {
    Ok(Json(
        json!({"count": buffer(&app, &caller, Right::Write, &name).await?.retry_dead(chosen(&bytes)?.as_deref()).await?}),
    ))
}

/// Deletes dead letters for good.
#[utoipa::path(post, path = "/v1/buffers/{name}/dead/drop", params(("name" = String, Path)), request_body = Letters,
    responses((status = 200, description = "`{count}`", body = Object), (status = "default", description = "A failure", body = Fault)))]
async fn drop_dead(State(app): Shared, caller: Caller, Path(name): Path<String>, Body(bytes): Body) -> Answer {
    Ok(Json(
        json!({"count": buffer(&app, &caller, Right::Write, &name).await?.drop_dead(chosen(&bytes)?.as_deref()).await?}),
    ))
}
