//! `/v1/sequences`

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Answer, Body, Once, Path, Query, Shared, idempotency_key};
use crate::access::{Caller, Right};
use crate::{App, Fault, body};

const KIND: &str = "sequences";

pub fn routes() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new().routes(routes!(last)).routes(routes!(next)).routes(routes!(advance)).routes(routes!(insert))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Scope {
    scope: Option<String>,
}

/// The highest number taken.
#[utoipa::path(get, path = "/v1/sequences/{name}", params(("name" = String, Path), Scope),
    responses((status = 200, description = "`{mode, last}`", body = Object), (status = "default", description = "A failure", body = Fault)))]
async fn last(State(app): Shared, caller: Caller, Path(name): Path<String>, Query(query): Query<Scope>) -> Answer {
    caller.need(Right::Read, KIND, &name)?;
    app.service.last(&name, query.scope.map(Value::from)).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Take {
    /// 1 if it is left out.
    count: Option<i64>,
    scope: Option<Value>,
}

/// Takes the next numbers.
#[utoipa::path(post, path = "/v1/sequences/{name}/next", params(("name" = String, Path)), request_body = Option<Take>,
    responses((status = 200, description = "`{first, last}`", body = Object),
        (status = 409, description = "`exhausted`, `rewound` or `wrong_mode`", body = Fault), (status = "default", description = "A failure", body = Fault)))]
async fn next(State(app): Shared, caller: Caller, Path(name): Path<String>, Body(bytes): Body) -> Answer {
    caller.need(Right::Write, KIND, &name)?;
    let Take { count, scope } = body::options(&bytes)?;
    app.service.next(&name, scope, count.unwrap_or(1)).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Advance {
    to: i64,
    scope: Option<Value>,
}

/// Raises the counter, and never lowers it.
#[utoipa::path(post, path = "/v1/sequences/{name}/advance", params(("name" = String, Path)), request_body = Advance,
    responses((status = 200, description = "`{last}`", body = Object), (status = "default", description = "A failure", body = Fault)))]
async fn advance(State(app): Shared, caller: Caller, Path(name): Path<String>, Body(bytes): Body) -> Answer {
    caller.need(Right::Write, KIND, &name)?;
    let Advance { to, scope } = body::one(&bytes)?;
    app.service.advance(&name, scope, to).await.map(Json)
}

/// Stores a document with the next number.
#[utoipa::path(post, path = "/v1/sequences/{name}/documents", params(("name" = String, Path), Once), request_body = Object,
    responses((status = 201, description = "`{id, number}`", body = Object), (status = 200, description = "The same, for a repeat", body = Object),
        (status = 409, description = "`exists` or `exhausted`", body = Fault), (status = "default", description = "A failure", body = Fault)))]
async fn insert(
    State(app): Shared,
    caller: Caller,
    Path(name): Path<String>,
    headers: HeaderMap,
    Body(bytes): Body,
) -> Answer<(StatusCode, Json<Value>)> {
    caller.need(Right::Write, KIND, &name)?;
    let (answer, is_repeat) =
        app.service.insert_numbered(&name, body::one(&bytes)?, idempotency_key(&headers)?).await?;
    Ok((if is_repeat { StatusCode::OK } else { StatusCode::CREATED }, Json(answer)))
}
