//! A listen address, as Go's `net.Listen` takes it.

use std::net::IpAddr;

use super::is_hidden;

#[derive(Debug, PartialEq, Eq)]
pub struct Address<'a> {
    pub is_loopback: bool,
    /// A number or a service name. `None` when it is left to chance or we can't see it.
    pub port: Option<&'a str>,
}

impl<'a> Address<'a> {
    /// `None` for an address on which Tiller would exit.
    pub fn parse(address: &'a str) -> Option<Self> {
        let Some((host, port)) = address.rsplit_once(':') else {
            return (address.is_empty() || is_hidden(address)).then_some(Self { is_loopback: false, port: None });
        };
        let port = Some(port).filter(|port| !port.is_empty() && !is_hidden(port));
        let is_service = |port: &str| port.bytes().all(|byte| byte.is_ascii_lowercase());
        let is_port = |port: &str| port.len() <= 32 && (port.parse::<u16>().is_ok() || is_service(port));
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(bracketed) => bracketed,
            None if host.contains([':', '[', ']']) => return None,
            None => host,
        };
        let is_loopback = host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback());
        port.is_none_or(is_port).then_some(Self { is_loopback, port })
    }
}
