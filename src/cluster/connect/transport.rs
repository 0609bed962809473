//! Sends each request with a current credential. kube's own transport runs a plugin three times, spends refresh tokens
//! without saving the next, and has other rules than Go for certificates and proxies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow, bail};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use jiff::Timestamp;
use kube::client::{AuthError, Body, ConfigExt};
use kube::{Client, Config};
use serde_json::json;
use tokio::sync::Mutex;
use tower::{BoxError, ServiceBuilder, service_fn};

use super::credential::Credential;
use super::kubeconfig::{AuthProvider, Impersonation};
use super::oidc;
use super::plugin::Plugin;
use super::route::Route;
use super::settings::Settings;
use super::tls::TlsSettings;
use crate::cluster::kinds::escape;

/// Logs in at once, so that no request's time limit runs while a person answers a plugin. `issued` is what the user's
/// plugin has given to another process.
pub async fn client_for(settings: Settings, issued: Option<Credential>) -> Result<Client> {
    let config = kubes_part(&settings)?;
    let credential = match issued {
        Some(credential) => credential,
        None => log_in(&settings).await?,
    };
    let session = Mutex::new(Arc::new(Session::new(&settings, credential, None)?));
    let transport = Arc::new(Transport { settings, session, is_refused: AtomicBool::new(false) });
    let gcp = config.auth_layer().map_err(|error| match error {
        // Its own words would quote the program's output, which may hold a token.
        kube::Error::Auth(AuthError::AuthExecRun { cmd, .. }) => anyhow!("{cmd} failed; log in to the cluster again"),
        error => anyhow!(error).context("the kubeconfig's gcp auth-provider can't be used"),
    })?;
    let layers = ServiceBuilder::new().layer(config.base_uri_layer()).option_layer(gcp);
    let layers = layers.layer(config.extra_headers_layer()?);
    let service = service_fn(move |request: Request<Body>| transport.clone().send(request));
    Ok(Client::new(layers.map_err(BoxError::from).service(service), config.default_namespace))
}

/// kube adds the server's address, fixed headers, and the token of the `gcp` provider that old kubectls have.
fn kubes_part(settings: &Settings) -> Result<Config> {
    let mut config = Config::new(settings.url.clone());
    config.default_namespace.clone_from(&settings.namespace);
    config.headers = impersonation(&settings.user.acts_as).context("a name to act as holds a control character")?;
    if let Some(AuthProvider { name, config: own, .. }) = &settings.user.auth_provider
        && name == "gcp"
    {
        config.auth_info.auth_provider = Some(serde_json::from_value(json!({"name": name, "config": own}))?);
    }
    Ok(config)
}

/// kube would refuse a name that is not ASCII.
fn impersonation(Impersonation { user, uid, groups, extra }: &Impersonation) -> Result<Vec<(HeaderName, HeaderValue)>> {
    let extra = extra.iter().map(|(key, values)| (format!("extra-{}", escape(key)), values.as_slice()));
    let fixed = [("user", user.as_slice()), ("uid", uid.as_slice()), ("group", groups.as_slice())];
    let mut headers = Vec::new();
    for (name, values) in fixed.map(|(name, values)| (name.to_owned(), values)).into_iter().chain(extra) {
        for value in values {
            headers.push((format!("impersonate-{name}").parse()?, HeaderValue::from_bytes(value.as_bytes())?));
        }
    }
    Ok(headers)
}

async fn log_in(settings: &Settings) -> Result<Credential> {
    if let Some(plugin) = Plugin::of(settings)? {
        return plugin.run().await;
    }
    let stored = Credential::stored(&settings.user)?;
    let Some(provider) = &settings.user.auth_provider else { return Ok(stored) };
    match provider.name.as_str() {
        "oidc" if stored.authorization.is_none() => {
            Ok(Credential { identity: stored.identity, ..oidc::credential(provider).await? })
        }
        "oidc" | "gcp" => Ok(stored),
        name => bail!("the auth-provider {name:?} is gone from kubectl too: give the user an exec plugin in its place"),
    }
}

struct Transport {
    settings: Settings,
    session: Mutex<Arc<Session>>,
    /// Whether the last answer was a 401. Only the first of a series leads to a new login, which may prompt.
    is_refused: AtomicBool,
}

/// A credential, and the connections that were made with it.
struct Session {
    route: Route,
    tls: TlsSettings,
    authorization: Option<HeaderValue>,
    until: Option<Timestamp>,
}

impl Transport {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Incoming>> {
        let (head, body) = request.into_parts();
        let again = body.try_clone().map(|body| Request::from_parts(head.clone(), body));
        let session = self.session(None).await?;
        let mut response = session.send(Request::from_parts(head, body)).await?;
        if let Some(again) = again.filter(|_| response.status() == StatusCode::UNAUTHORIZED) {
            let renewed = self.session(Some(&session)).await?;
            if renewed.authorization != session.authorization || renewed.tls != session.tls {
                response = renewed.send(again).await?;
            }
        }
        self.is_refused.store(response.status() == StatusCode::UNAUTHORIZED, Ordering::Relaxed);
        Ok(response)
    }

    /// The requests that wait here share one login.
    async fn session(&self, refused: Option<&Arc<Session>>) -> Result<Arc<Session>> {
        let mut current = self.session.lock().await;
        let is_due = match refused {
            Some(refused) => Arc::ptr_eq(refused, &current) && !self.is_refused.swap(true, Ordering::Relaxed),
            None => current.until.is_some_and(|until| until <= Timestamp::now()),
        };
        if is_due {
            let user = &self.settings.user;
            match log_in(&self.settings).await.and_then(|new| Session::new(&self.settings, new, Some(&current))) {
                Ok(renewed) => *current = Arc::new(renewed),
                // Files can be gone or half written for a moment, and what they held may still be good.
                Err(_) if user.exec.is_none() && user.auth_provider.is_none() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(current.clone())
    }
}

impl Session {
    fn new(settings: &Settings, credential: Credential, earlier: Option<&Self>) -> Result<Self> {
        let (cluster, Credential { authorization, identity, until }) = (&settings.cluster, credential);
        let tls = TlsSettings {
            authorities: cluster.authorities()?,
            is_insecure: cluster.insecure_skip_tls_verify,
            identity,
        };
        let route = match earlier.filter(|earlier| earlier.tls == tls) {
            Some(earlier) => earlier.route.clone(),
            None => Route::new(&settings.url, cluster, &tls)?,
        };
        let authorization = authorization.map(HeaderValue::try_from).transpose().ok();
        let mut authorization = authorization.context("the token holds a line break or a control character")?;
        if let Some(value) = &mut authorization {
            value.set_sensitive(true);
        }
        // One that arrives expired, as with a wrong clock, serves until the server refuses it.
        Ok(Self { route, tls, authorization, until: until.filter(|until| *until > Timestamp::now()) })
    }

    async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>> {
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        self.route.send(request).await
    }
}
