//! What the flags and the kubeconfig have chosen: one server, and one user.

use anyhow::{Context as _, Result, ensure};
use axum::http::Uri;
use percent_encoding::percent_decode_str;

use super::kubeconfig::{Cluster, User};

pub struct Settings {
    pub url: Uri,
    pub cluster: Cluster,
    pub user: User,
    pub namespace: String,
    /// Whether a credential plugin is told that nobody can answer it.
    pub is_unattended: bool,
}

impl Settings {
    /// Refuses what kubectl refuses because it could be meant in two ways.
    pub fn ensure_unambiguous(&self) -> Result<()> {
        let (cluster, user, acts_as) = (&self.cluster, &self.user, &self.user.acts_as);
        let has_authority = cluster.certificate_authority.is_some() || cluster.certificate_authority_data.is_some();
        let has_token = user.token.is_some() || user.token_file.is_some();
        for (has_both, settings) in [
            (has_authority && cluster.insecure_skip_tls_verify, "a certificate-authority and insecure-skip-tls-verify"),
            (has_token && user.username.is_some(), "a token and a username"),
            (user.exec.is_some() && user.auth_provider.is_some(), "exec and an auth-provider"),
        ] {
            ensure!(!has_both, "the kubeconfig has both {settings} for this context: remove one");
        }
        ensure!(
            acts_as.user.is_some() || (acts_as.uid.is_none() && acts_as.groups.is_empty() && acts_as.extra.is_empty()),
            "--as-group needs --as, and so do the kubeconfig's as-groups, as-uid and as-user-extra"
        );
        Ok(())
    }
}

/// An address with no scheme means plain HTTP, to Go as to us.
pub fn parse_url(address: &str, schemes: &[&str]) -> Option<Uri> {
    let (scheme, rest) = address.split_once("://").unwrap_or(("http", address));
    let url: Uri = format!("{}://{rest}", scheme.to_ascii_lowercase()).parse().ok()?;
    url.scheme_str().is_some_and(|scheme| schemes.contains(&scheme)).then_some(url)
}

pub fn server_url(address: &str) -> Result<Uri> {
    parse_url(address, &["http", "https"]).with_context(|| {
        format!("{:?} is no address of an API server: write it as https://HOST:PORT", without_password(address))
    })
}

pub fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

/// Without the brackets of an IPv6 address.
pub fn host_of(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub fn port_of(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(match url.scheme_str() {
        Some("https") => 443,
        Some("http") => 80,
        _ => 1080,
    })
}

/// The name and the password that stand before the host.
pub fn login_of(url: &Uri) -> Option<(String, String)> {
    let (login, _) = url.authority()?.as_str().rsplit_once('@')?;
    let (name, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(name), decode(password)))
}

/// An address for people to read. It need not be a valid URL, since errors quote it.
pub fn without_password(address: &str) -> String {
    let Some((login, host)) = address.rsplit_once('@') else { return address.to_owned() };
    login.split_once("://").map_or(host.to_owned(), |(scheme, _)| format!("{scheme}://{host}"))
}
