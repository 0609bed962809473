//! Polling until something is so.

use std::time::Duration;

use anyhow::{Result, bail};

const POLL: Duration = Duration::from_millis(250);

/// Asks until `check` says yes. `what` completes "gave up waiting for".
pub async fn wait_for(what: &str, timeout: Duration, mut check: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let start = tokio::time::Instant::now();
    while !check().await? {
        if start.elapsed() >= timeout {
            bail!("after {}, gave up waiting for {what}", humantime::format_duration(timeout));
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
