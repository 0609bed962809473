//! What a panic costs. In one round of work it fails that round; anywhere else in a background task it ends the
//! service, whose container is then restarted.

use std::panic::AssertUnwindSafe;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::FutureExt;
use tokio::sync::watch;

/// How long one round of calls to the API server may take before it is given up and tried again.
pub const API_TIMEOUT: Duration = Duration::from_secs(15);

/// The name of a background task that has died.
static DEAD: LazyLock<watch::Sender<Option<&'static str>>> = LazyLock::new(watch::Sender::default);

/// Runs one round of work, and fails if it panics or the API server does not answer in time.
pub async fn within_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    match tokio::time::timeout(API_TIMEOUT, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_)) => bail!("tillerguard panicked, which is a bug: please report it, with its log"),
        Err(_) => bail!("the API server did not answer within {API_TIMEOUT:?}"),
    }
}

/// Starts a task without which the service would only seem to work.
pub fn spawn_vital(name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
        if outcome.is_err() {
            DEAD.send_replace(Some(name));
        }
    }));
}

/// Runs `serving` to its end, or fails as soon as a vital task has died.
pub async fn while_tasks_live(serving: impl Future<Output = ()>) -> Result<()> {
    let mut dead = DEAD.subscribe();
    tokio::select! {
        () = serving => Ok(()),
        Ok(name) = dead.wait_for(Option::is_some) => Err(anyhow!(
            "the background task {} panicked, so the service stops. This is a bug: please report it, with the log",
            name.unwrap_or_default()
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_panic_costs_its_round_but_a_dead_task_ends_the_service() {
        let serve = || while_tasks_live(tokio::time::sleep(Duration::from_secs(1)));
        spawn_vital("careful", async {
            let round = within_timeout::<()>(async { panic!("in a round") }).await;
            assert!(round.unwrap_err().to_string().contains("panicked"));
        });
        serve().await.unwrap();
        spawn_vital("upkeep", async { panic!("between rounds") });
        assert!(serve().await.unwrap_err().to_string().contains("task upkeep panicked"));
    }
}
