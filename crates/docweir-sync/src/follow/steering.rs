//! Connects the loop to its monitor.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::Loop;
use crate::{Job, Namespace, Phase};

const PROBE_EVERY: Duration = Duration::from_secs(60);

impl Job {
    pub(super) fn enter(&self, phase: Phase) {
        self.monitor.iter().for_each(|monitor| monitor.enter(phase));
    }

    /// Keeps telling the monitor where the log starts, for as long as the result lives.
    pub(super) fn watch_log_start(&self, name: Option<&Namespace>) -> Option<AbortOnDropHandle<()>> {
        let (job, monitor, name) = (self.clone(), self.monitor.clone()?, name?.clone());
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let probe = async {
                    let now = job.source.tip().await?.time;
                    job.log_window(&name, now).await.map(|window| now.seconds.saturating_sub(window))
                };
                let start = probe.await.ok();
                monitor.board.lock().unwrap().log_start = start;
                tokio::time::sleep(PROBE_EVERY).await;
            }
        })))
    }
}

impl Loop {
    pub(super) async fn take_orders(&mut self) {
        let Some(monitor) = &self.job.monitor else { return };
        let orders = std::mem::take(&mut monitor.board.lock().unwrap().orders);
        for (table, order) in orders {
            if let Some((name, slot)) = self.slots.iter_mut().find(|(name, _)| name.to_string() == table) {
                let outcome = slot.obey(name, order).await;
                slot.note(name, outcome, false);
            }
        }
    }

    pub(super) async fn await_order(&self) {
        match &self.job.monitor {
            Some(monitor) => monitor.ordered.notified().await,
            None => std::future::pending().await,
        }
    }

    pub(super) fn report(&self) {
        if let Some(monitor) = &self.job.monitor {
            self.slots.iter().for_each(|(name, slot)| monitor.report(slot.report(name)));
        }
    }
}
