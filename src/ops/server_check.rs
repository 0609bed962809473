//! A first call to the API server, so that a wrong address or login is named before any work begins.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::Client;

use crate::cluster::{Cluster, within};

/// Shorter than the limit of later requests, since a server that is there tells its version at once.
const FIRST_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the cluster once its server has answered. `request_timeout` is the flag's value, where zero is no limit.
pub async fn verified(client: Client, address: &str, request_timeout: Option<Duration>) -> Result<Cluster> {
    let limit = Some(request_timeout.unwrap_or(FIRST_TIMEOUT)).filter(|limit| !limit.is_zero());
    let advice = || format!("can't reach the API server at {address}; check --server, --context and your network");
    match within(limit, "GET /version", client.apiserver_version()).await.with_context(advice)? {
        Err(kube::Error::Api(status)) if status.code == 401 => {
            bail!("the API server at {address} does not accept your credentials; log in to the cluster again")
        }
        Ok(_) | Err(kube::Error::Api(_)) => {}
        Err(error) => return Err(error).with_context(advice),
    }
    let cluster = Cluster::new(client);
    Ok(if request_timeout.is_some() { cluster.with_request_timeout(limit) } else { cluster })
}
