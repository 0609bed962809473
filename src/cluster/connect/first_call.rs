//! A first call to the API server, so that a wrong address or login is named before any work begins.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::Client;

use crate::cluster::{Cluster, within};

/// Shorter than the limit of later requests, since a server that is there tells its version at once.
const FIRST_TIMEOUT: Duration = Duration::from_secs(30);

/// The network did not carry a request to the server, as opposed to a fault in the flags or the kubeconfig.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OutOfReach(String);

/// Returns the cluster once its server has answered. `request_timeout` is the flag's value, where zero is no limit.
pub async fn verified(client: Client, address: &str, request_timeout: Option<Duration>) -> Result<Cluster> {
    let limit = Some(request_timeout.unwrap_or(FIRST_TIMEOUT)).filter(|limit| !limit.is_zero());
    let advice = || format!("can't reach the API server at {address}; check --server, --context and your network");
    match within(limit, "GET /version", client.apiserver_version()).await.with_context(|| OutOfReach(advice()))? {
        Err(kube::Error::Api(status)) if status.code == 401 => {
            bail!("the API server at {address} does not accept your credentials; log in to the cluster again")
        }
        Ok(_) => {}
        // A refusal shows that the address is right, but for the 400 with which a TLS port answers plain HTTP.
        Err(kube::Error::Api(status)) if status.code != 400 => {}
        Err(error) if is_network_fault(&error) => return Err(error).context(OutOfReach(advice())),
        Err(error) => return Err(error).with_context(advice),
    }
    let cluster = Cluster::new(client);
    Ok(if request_timeout.is_some() { cluster.with_request_timeout(limit) } else { cluster })
}

/// A failed TLS handshake is none: it shows a server that is there, and a wrong CA, name or client certificate.
fn is_network_fault(error: &kube::Error) -> bool {
    fn is_tls(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>() || inner.downcast_ref().is_some_and(is_tls))
    }
    matches!(error, kube::Error::Service(_) | kube::Error::HyperError(_))
        && anyhow::Chain::new(error).find_map(|cause| cause.downcast_ref()).is_some_and(|cause| !is_tls(cause))
}
