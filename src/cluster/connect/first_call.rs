//! A first call to the API server, so that a wrong address or login is named before any work begins.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::http::Request;
use kube::Client;
use kube::client::Body;
use serde_json::Value;

use crate::cluster::{Cluster, within};
use crate::text::cut;

/// Shorter than the limit of later requests, since a server that is there tells its version at once.
const FIRST_TIMEOUT: Duration = Duration::from_secs(30);

/// The network did not carry a request to the server, as opposed to a fault in the flags or the kubeconfig.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OutOfReach(String);

/// Returns the cluster once its server has answered. `request_timeout` is the flag's value, where zero is no limit.
pub async fn verified(client: Client, address: &str, request_timeout: Option<Duration>) -> Result<Cluster> {
    let limit = Some(request_timeout.unwrap_or(FIRST_TIMEOUT)).filter(|limit| !limit.is_zero());
    let exchange = async {
        let (head, reply) = client.send(Request::get("/version").body(Body::empty())?).await?.into_parts();
        anyhow::Ok((head.status, reply.collect_bytes().await?))
    };
    let answer = within(limit, "GET /version", exchange).await.with_context(|| out_of_reach(address))?;
    let (code, reply) = answer.map_err(|error| diagnose(error, address))?;
    let version: Value = serde_json::from_slice(&reply).unwrap_or_default();
    match code.as_u16() {
        401 => bail!("the API server at {address} does not accept your credentials; log in to the cluster again"),
        407 => bail!("the proxy on the way to {address} wants a login; put one into the proxy's address"),
        300..400 => {
            bail!("{address} redirects ({code}), which tillerguard does not follow; give the server's own address")
        }
        // Any other refusal shows that the address is right. With this one a TLS port answers plain HTTP.
        400 => bail!("{address} refused a first call: {}", cut(&String::from_utf8_lossy(&reply), 200).trim()),
        200 if !version.is_object() => {
            bail!("what answers at {address} is no API server; check --server and --context")
        }
        _ => {}
    }
    let cluster = Cluster::new(client).with_version(&version);
    Ok(if request_timeout.is_some() { cluster.with_request_timeout(limit) } else { cluster })
}

/// A failed TLS handshake is no fault of the network: it shows a server that is there.
fn diagnose(error: anyhow::Error, address: &str) -> anyhow::Error {
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>());
    let advice = match cause.map(tls_fault) {
        Some(None) => return error.context(out_of_reach(address)),
        Some(Some(rustls::Error::InvalidCertificate(_))) => {
            "was not verified; check certificate-authority and tls-server-name, and the certificates' dates"
        }
        Some(Some(rustls::Error::AlertReceived(_))) => {
            "refused TLS; check your client certificate, and that it offers TLS 1.2 or later"
        }
        Some(Some(_)) => "does not speak TLS; check its address and port",
        None => "was not reached",
    };
    error.context(format!("the API server at {address} {advice}"))
}

fn tls_fault(error: &io::Error) -> Option<&rustls::Error> {
    let inner = error.get_ref()?;
    inner.downcast_ref().or_else(|| tls_fault(inner.downcast_ref()?))
}

fn out_of_reach(address: &str) -> OutOfReach {
    OutOfReach(format!("can't reach the API server at {address}; check --server, --context and your network"))
}
