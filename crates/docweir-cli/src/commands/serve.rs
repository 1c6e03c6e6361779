//! `docweir serve`

use std::sync::Arc;
use std::time::Duration;

use docweir::CancellationToken;
use docweir_server::Server;
use docweir_sync::{Error, Monitor};
use futures::future::join_all;

use super::ConfigArg;
use super::job::{JobArgs, ReadArgs, TakeoverArgs};
use crate::config::Config;
use crate::console;

const USUAL_ADDRESS: &str = "127.0.0.1:7700";
const RESTART_AFTER: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    takeover: TakeoverArgs,
}

pub async fn run(args: Args) -> anyhow::Result<u8> {
    let (config, shutdown) = (args.config.load()?, CancellationToken::new());
    let (service, monitor) = (Arc::new(config.service().await?), config.sync.as_ref().map(|_| Monitor::default()));
    let address = config.http.listen.as_deref().unwrap_or(USUAL_ADDRESS);
    let server = Server::bind(address, config.access()?, service.clone(), monitor.clone()).await?;
    let work = async {
        service.open_all().await?;
        tracing::info!("listening on http://{}", server.address()?);
        let serving = tokio::spawn(server.run(shutdown.clone()));
        let draining = join_all(service.buffer_names().map(|name| service.drain(name, shutdown.clone())));
        let syncing = async {
            let Some(monitor) = monitor else { return Ok(()) };
            keep_syncing(&config, args, monitor, &shutdown).await.inspect_err(|_| shutdown.cancel())
        };
        let (served, _, synced) = tokio::join!(serving, draining, syncing);
        synced.and(Ok(served??))
    };
    console::until_stopped(|| shutdown.cancel(), work).await??;
    Ok(0)
}

/// Outlasts outages and takeovers, so that they never take the write path down. Only a wrong setting at
/// its own start ends it.
async fn keep_syncing(
    config: &Config,
    mut args: Args,
    monitor: Monitor,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let mut was_fenced = false;
    while !shutdown.is_cancelled() {
        let attempt = async {
            let connect = JobArgs { read: args.read.clone(), ..JobArgs::default() }.connect_with(config.clone());
            let Some(mut connected) = shutdown.run_until_cancelled(connect).await.transpose()? else { return Ok(()) };
            args.takeover.apply(&mut connected.settings);
            let job = connected.job()?.monitored_by(monitor.clone());
            let stop = async {
                shutdown.cancelled().await;
                job.stop();
                std::future::pending().await
            };
            tokio::select! {
            outcome = job.sync() => outcome.map_err(anyhow::Error::from),
            never = stop => never,
            }
        };
        let Err(error) = attempt.await else { break };
        match error.downcast_ref() {
            _ if shutdown.is_cancelled() => tracing::warn!("{error}"),
            Some(Error::Fenced) => {
                tracing::warn!("a newer process has taken the tables");
                // What it was told to accept at its start does not go for the newer process's tables.
                (args.takeover, was_fenced) = (TakeoverArgs::standing_by(), true);
            }
            // The newer process may have left the tables with settings that this one refuses.
            cause if was_fenced || matches!(cause, Some(Error::Unavailable(_) | Error::Conflict(_))) => {
                tracing::warn!("the sync cannot start: {error}; trying again in {RESTART_AFTER:?}");
                shutdown.run_until_cancelled(tokio::time::sleep(RESTART_AFTER)).await;
            }
            _ => return Err(error),
        }
    }
    Ok(())
}
