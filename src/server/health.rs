//! A service's life: starting, ready, draining, stopped.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    #[default]
    Starting,
    Ready,
    /// Still answering, while the API server learns that this replica is leaving.
    Draining,
    Stopped,
}

#[derive(Clone, Default)]
pub struct Health {
    phase: watch::Sender<Phase>,
}

impl Health {
    pub fn set_ready(&self) {
        self.advance(Phase::Ready);
    }

    /// Keeps serving for `drain` after SIGTERM. Ctrl-C stops at once.
    pub fn stop_on_signal(&self, drain: Duration) -> std::io::Result<()> {
        let terminated = terminated()?;
        let health = self.clone();
        tokio::spawn(async move {
            let drained = async {
                terminated.await;
                health.advance(Phase::Draining);
                tokio::time::sleep(drain).await;
            };
            tokio::select! { () = drained => {}, _ = tokio::signal::ctrl_c() => {} }
            health.advance(Phase::Stopped);
        });
        Ok(())
    }

    pub(super) fn routes(&self) -> Router {
        let ready = async |State(health): State<Self>| match health.phase() {
            Phase::Ready => (StatusCode::OK, "ok\n"),
            Phase::Starting => (StatusCode::SERVICE_UNAVAILABLE, "waiting for the first sync with the API server\n"),
            Phase::Draining | Phase::Stopped => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
        };
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(super::metrics::scrape))
            .with_state(self.clone())
    }

    pub(super) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub async fn stopped(&self) {
        // `self` holds the sender, so the channel can't close.
        let _ = self.phase.subscribe().wait_for(|phase| *phase == Phase::Stopped).await;
    }

    fn advance(&self, to: Phase) {
        self.phase.send_modify(|phase| *phase = to.max(*phase));
    }
}

fn terminated() -> std::io::Result<impl Future<Output = ()>> {
    let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    Ok(async move { signal.recv().await.unwrap_or_default() })
}
