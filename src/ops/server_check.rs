//! A first call to the API server, so that a wrong address or login is named before any work begins.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::Client;

/// Returns the client once its server has answered.
pub async fn verified(client: Client, address: &str) -> Result<Client> {
    let advice = || format!("can't reach the API server at {address}; check --server, --context and your network");
    match tokio::time::timeout(Duration::from_secs(30), client.apiserver_version()).await.with_context(advice)? {
        Err(kube::Error::Api(status)) if status.code == 401 => {
            bail!("the API server at {address} does not accept your credentials; log in to the cluster again")
        }
        Ok(_) | Err(kube::Error::Api(_)) => Ok(client),
        Err(error) => Err(error).with_context(advice),
    }
}
