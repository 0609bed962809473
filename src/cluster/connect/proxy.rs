//! Which proxy, if any, leads to a server. These are Go's rules, which differ from curl's.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use axum::http::Uri;
use ipnet::IpNet;

use super::settings::{host_of, is_https, parse_url, port_of, without_password};

/// The kubeconfig's `proxy_url` is used for every server, whatever `NO_PROXY` says.
pub fn for_server(server: &Uri, proxy_url: Option<&str>) -> Result<Option<Uri>> {
    let variable = |name: &str| {
        [name, &name.to_lowercase()].into_iter().find_map(|name| std::env::var(name).ok().filter(|set| !set.is_empty()))
    };
    let name = if is_https(server) { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let (setting, address) = match (proxy_url, variable(name)) {
        (Some(address), _) => ("the kubeconfig's proxy-url", address.to_owned()),
        (None, Some(address)) if !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) => (name, address),
        _ => return Ok(None),
    };
    parse_url(&address, &["http", "https", "socks5", "socks5h"]).map(Some).with_context(|| {
        format!("{setting}, {:?}, is no address of an http, https or socks5 proxy", without_password(&address))
    })
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let (host, port) = (host_of(server).to_lowercase(), port_of(server));
    let address = host.parse::<IpAddr>().ok().map(|address| address.to_canonical());
    let covers = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }
        if let Some(address) = address {
            return entry.parse() == Ok(address) || entry.parse() == Ok(SocketAddr::new(address, port));
        }
        let (name, only_port) = entry.rsplit_once(':').unwrap_or((entry, ""));
        let is_covered = match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            Some(domain) => host.ends_with(&format!(".{domain}")),
            None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
        };
        is_covered && (only_port.is_empty() || only_port.parse() == Ok(port))
    };
    host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || no_proxy.to_lowercase().split(',').map(str::trim).any(|entry| entry == "*" || covers(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_means_what_it_means_to_go() {
        for (server, no_proxy, expected) in [
            ("localhost:6443", "", true),
            ("127.0.0.2", "", true),
            ("[::1]:6443", "", true),
            ("api.example.com", "", false),
            ("api.example.com", "other, *", true),
            ("API.example.com", ",,Example.COM ,", true),
            ("badexample.com", "example.com", false),
            ("example.com", "example.com", true),
            ("example.com", ".example.com,*.example.com", false),
            ("api.example.com", "*.example.com", true),
            ("api.example.com", "example.com:443", true),
            ("api.example.com:6443", "example.com:443", false),
            ("10.1.2.3", "<local>,10.0.0.0/8", true),
            ("10.1.2.3", "2.3,10.1.*,10.1.2.3:6443", false),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("[fd00::1]", "fd00::/8", true),
            ("[fd00::1]", "fd00:0::1", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
        ] {
            let url = format!("https://{server}").parse().unwrap();
            assert_eq!(is_exempt(&url, no_proxy), expected, "{server} with {no_proxy:?}");
        }
    }
}
