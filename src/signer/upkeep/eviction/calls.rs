//! How many calls a Tiller is in the middle of, from its own metrics.

use std::net::{IpAddr, SocketAddr};

use serde_json::Value;
use tokio::net::TcpStream;

use crate::json::text;
use crate::policy::probe_port;
use crate::server::fetch;
use crate::tiller;

/// `None` when it can't be known: the probe port is off, or a network policy hides it.
pub async fn in_flight(pod: &Value) -> Option<u64> {
    let ip: IpAddr = text(&pod["status"]["podIP"]).parse().ok()?;
    let ports: Vec<u16> =
        tiller::find(&pod.into()).ok()?.iter().map(|tiller| probe_port(tiller.settings()?)).collect::<Option<_>>()?;
    let mut total = 0_u64;
    for port in ports {
        let metrics = fetch(TcpStream::connect(SocketAddr::new(ip, port)), "/metrics").await.ok()?;
        total = total.saturating_add(count(&metrics)?);
    }
    Some(total)
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "counters are whole, and the cast saturates"
)]
fn count(metrics: &str) -> Option<u64> {
    let sum = |name: &str| {
        let samples =
            metrics.lines().filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' '])));
        samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|sum, value| sum + value)
    };
    Some((sum("grpc_server_started_total")? - sum("grpc_server_handled_total").unwrap_or_default()) as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn counts_what_was_started_and_not_handled() {
        let metrics = "# TYPE grpc_server_started_total counter\ngrpc_server_started_total{a=\"b c\"} 1e+06\n\
                       grpc_server_started_total{a=\"d\"} 3\ngrpc_server_handled_total{code=\"OK\"} 1.000001e+06\n";
        assert_eq!(super::count(metrics), Some(2));
        assert_eq!(super::count("go_goroutines 7\n"), None);
    }
}
