//! What a person on call uses: the status and its page, metrics, probes, and the steering of tables.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use docweir_sync::Order;
use serde::Deserialize;
use serde_json::json;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Answer, Path, Shared, buffers};
use crate::access::{Caller, Right};
use crate::watch::Overview;
use crate::{App, Fault, metrics};

const KIND: &str = "tables";
/// The page runs only its own script, and no other page can frame it to steal a click.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'";

pub fn routes() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new()
        .routes(routes!(overview))
        .routes(routes!(steer))
        .routes(routes!(prometheus))
        .routes(routes!(health))
        .routes(routes!(readiness))
}

/// They hold no data, so they need no token.
pub fn undescribed() -> Router<Arc<App>> {
    let file = |kind, text| {
        get(async move || {
            ([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff")], text)
        })
    };
    let description = get(async || Json(super::openapi()));
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("../page/index.html")))
        .route("/page.js", file("text/javascript; charset=utf-8", include_str!("../page/page.js")))
        .route("/page.css", file("text/css; charset=utf-8", include_str!("../page/page.css")))
        .route("/openapi.json", description.clone())
        .route("/v1/openapi.json", description)
}

fn visible(app: &App, caller: &Caller) -> Overview {
    let mut overview = app.watch.overview();
    overview.tables.retain(|table| caller.may(Right::Read, KIND, &table.now.table));
    overview.buffers.retain(|buffer| caller.may(Right::Read, buffers::KIND, &buffer.now.name));
    overview
}

/// The tables and buffers that the token may read, each with its recent lag.
#[utoipa::path(get, path = "/v1/status",
    responses((status = 200, description = "`{sync, tables, buffers}`", body = Object), (status = "default", description = "A failure", body = Fault)))]
async fn overview(State(app): Shared, caller: Caller) -> Json<Overview> {
    Json(visible(&app, &caller))
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Pause,
    Resume,
    Recopy,
}

/// Pauses a table, resumes it, or has it compared with its collection and made equal.
#[utoipa::path(post, path = "/v1/tables/{name}/{verb}", params(("name" = String, Path), ("verb" = inline(Verb), Path)),
    responses((status = 202, description = "The sync does it after its current step", body = Object), (status = "default", description = "A failure", body = Fault)))]
async fn steer(
    State(app): Shared,
    caller: Caller,
    Path((name, verb)): Path<(String, Verb)>,
) -> Answer<impl IntoResponse> {
    caller.need(Right::Write, KIND, &name)?;
    let order = match verb {
        Verb::Pause => Order::Pause,
        Verb::Resume => Order::Resume,
        Verb::Recopy => Order::Recopy,
    };
    if !app.watch.sync.as_ref().is_some_and(|sync| sync.order(&name, order)) {
        return Err(Fault::not_found(format!(
            "this process syncs no table {name}; /v1/status lists those that it does"
        )));
    }
    Ok((StatusCode::ACCEPTED, Json(json!({"table": name}))))
}

/// Prometheus metrics of what the token may read.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The text format", body = String)))]
async fn prometheus(State(app): Shared, caller: Caller) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        metrics::render(&visible(&app, &caller), &app.watch.answers()),
    )
}

/// The process is alive.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "Always")))]
async fn health() -> &'static str {
    "ok\n"
}

/// It can take writes, and its sync has started or stands by.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, description = "Ready"), (status = 503, description = "Not ready", body = Fault)))]
async fn readiness(State(app): Shared) -> Answer<&'static str> {
    let unready = |message: &str| Err(docweir::Error::Unavailable(message.into()).into());
    match app.watch.sync.as_ref().map(|sync| sync.phase()) {
        Some(docweir_sync::Phase::Starting) => unready("the sync has not started; the log says why"),
        _ if !app.service.is_ready().await => unready("MongoDB does not answer"),
        _ => Ok("ok\n"),
    }
}
