//! docweir's HTTP interface: the `/v1` routes, tokens, metrics and the status page.
//!
//! A [`Service`] does the work, in JSON, for the routes and for the command line alike.

#![warn(missing_docs)]

mod access;
pub mod body;
mod fault;
mod metrics;
mod routes;
mod service;
mod watch;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::serve::ListenerExt;
use docweir::CancellationToken;
use docweir_sync::Monitor;
use tokio::net::TcpListener;

pub use access::{Access, Token};
pub use fault::Fault;
pub use routes::openapi;
pub use service::{Change, Names, Precondition, Service, Stored};
use watch::Watch;

/// What every route works with.
struct App {
    service: Arc<Service>,
    access: Access,
    watch: Watch,
}

/// A server that listens and does not answer yet.
pub struct Server {
    listener: TcpListener,
    app: Arc<App>,
}

impl Server {
    /// Listens on `address`, which must be on loopback unless `access` has tokens. `sync` is shown and steered.
    pub async fn bind(
        address: &str,
        access: Access,
        service: Arc<Service>,
        sync: Option<Monitor>,
    ) -> docweir::Result<Self> {
        let unusable =
            |cause| docweir::Error::Invalid(format!("cannot listen on {address}: {cause}; change listen under [http]"));
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host(address).await.map_err(unusable)?.collect();
        if access.is_open() && addresses.iter().any(|address| !address.ip().is_loopback()) {
            return Err(docweir::Error::Invalid(format!(
                "{address} can be reached from other machines, so it needs tokens; add one under [http.tokens.NAME]"
            )));
        }
        let listener = TcpListener::bind(&addresses[..]).await.map_err(unusable)?;
        Ok(Self { listener, app: Arc::new(App { service, access, watch: Watch::new(sync) }) })
    }

    /// Where it listens.
    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Answers until `shutdown`, and then the requests that are under way.
    pub async fn run(self, shutdown: CancellationToken) -> std::io::Result<()> {
        let listener = self.listener.tap_io(|connection| _ = connection.set_nodelay(true));
        let serving = axum::serve(listener, routes::router(self.app.clone()))
            .with_graceful_shutdown(shutdown.clone().cancelled_owned());
        let overdue = async {
            shutdown.cancelled().await;
            // Longer than a call goes on trying, so that only a client that never finishes is cut off.
            tokio::time::sleep(std::time::Duration::from_secs(40)).await;
        };
        tokio::select! {
            outcome = serving => outcome,
            () = overdue => Ok(()),
            never = self.app.watch.run(&self.app.service) => match never {},
        }
    }
}
