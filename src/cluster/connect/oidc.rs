//! The `oidc` auth-provider. An issuer may honour a refresh token only once, so none is spent unless the kubeconfig is
//! open for the next.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{Request, StatusCode};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use kube::client::Body;
use serde_json::Value;

use super::credential::{Credential, bearer};
use super::kubeconfig::{AuthProvider, Cluster, file_or_data};
use super::route::{Route, basic};
use super::tls::TlsSettings;
use crate::files::decode;
use crate::json::text;
use crate::yaml::{self, YamlReader};

/// A token that ends this soon might end on its way.
const MARGIN: Duration = Duration::from_secs(10);
const ISSUER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub async fn credential(provider: &AuthProvider) -> Result<Credential> {
    let stored = credential_of(provider.config.get("id-token").map_or("", String::as_str));
    if is_current(&stored) {
        return Ok(stored);
    }
    // A task of its own goes on to save the tokens when the request that needed them is dropped.
    let refreshed = tokio::spawn(refresh(provider.clone())).await?;
    refreshed.with_context(|| format!("the OIDC token of the kubeconfig's user {:?} was not refreshed", provider.user))
}

fn credential_of(id_token: &str) -> Credential {
    let payload = id_token.split('.').nth(1).and_then(|payload| BASE64_URL_SAFE_NO_PAD.decode(payload).ok());
    let claims: Value = payload.and_then(|payload| serde_json::from_slice(&payload).ok()).unwrap_or_default();
    let life = claims["exp"].as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let until = life.and_then(|life| Timestamp::UNIX_EPOCH.checked_add(life.saturating_sub(MARGIN)).ok());
    Credential { authorization: claims.is_object().then(|| bearer(id_token)), identity: None, until }
}

fn is_current(credential: &Credential) -> bool {
    credential.authorization.is_some() && credential.until.is_none_or(|until| until > Timestamp::now())
}

async fn refresh(provider: AuthProvider) -> Result<Credential> {
    ensure!(provider.config.contains_key("refresh-token"), "it has no refresh-token; log in to the cluster again");
    let path = provider.file.display().to_string();
    let file = open(&provider.file).with_context(|| format!("the new tokens could not be saved in {path}"))?;
    let issuer = Issuer::discover(&provider).await?;

    // Whoever held the lock may have refreshed this user, and so may kubectl have since the file was read.
    let mut file = tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??;
    let mut document = read(&mut file)?.1;
    let own = providers(&mut document).find(|(name, _)| *name == provider.user).map(|(_, config)| config.clone());
    let own = own.with_context(|| format!("the user is no longer in {path}"))?;
    let stored = credential_of(text(&own["id-token"]));
    if is_current(&stored) {
        return Ok(stored);
    }

    let tokens = issuer.exchange(&own).await?;
    save(&provider.file, &own, &tokens).with_context(|| format!("{path} was not written; log in again"))?;
    let fresh = credential_of(text(&tokens["id_token"]));
    ensure!(fresh.authorization.is_some(), "the issuer gave no id_token; log in again, with the scope openid");
    Ok(fresh)
}

fn open(path: &Path) -> Result<File> {
    ensure!(path.is_file(), "it is no ordinary file");
    Ok(File::options().read(true).write(true).open(path)?)
}

/// The file's size, and its document.
fn read(file: &mut File) -> Result<(usize, Value)> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok((bytes.len(), YamlReader::default().read(&decode(&bytes)?)?))
}

/// Each user's name, and the settings of its auth-provider.
fn providers(document: &mut Value) -> impl Iterator<Item = (String, &mut Value)> {
    let users = document.get_mut("users").and_then(Value::as_array_mut).into_iter().flatten();
    users.filter_map(|user| Some((text(&user["name"]).to_owned(), user.pointer_mut("/user/auth-provider/config")?)))
}

/// It reads the file anew, since kubectl does not know our lock. It writes in place, which keeps the file's owner and
/// works where the file is a mount. Every user that held the spent token gets the new one.
fn save(path: &Path, spent: &Value, tokens: &Value) -> Result<()> {
    let mut file = open(path)?;
    let (old_size, mut document) = read(&mut file)?;
    for (_, config) in providers(&mut document) {
        if ["refresh-token", "client-id", "idp-issuer-url"].iter().all(|setting| config[setting] == spent[setting]) {
            for (setting, field) in [("id-token", "id_token"), ("refresh-token", "refresh_token")] {
                if !text(&tokens[field]).is_empty() {
                    config[setting] = tokens[field].clone();
                }
            }
        }
    }
    let mut bytes = yaml::write(&document).into_bytes();
    let size = bytes.len();
    // Blank lines cover the old end, so that a reader never finds the file empty or half old.
    bytes.resize(size.max(old_size), b'\n');
    file.write_all_at(&bytes, 0)?;
    file.set_len(size as u64)?;
    Ok(file.sync_all()?)
}

struct Issuer {
    tls: TlsSettings,
    token_endpoint: String,
}

impl Issuer {
    async fn discover(provider: &AuthProvider) -> Result<Self> {
        let setting = |name: &str| provider.config.get(name).map(String::as_str);
        let data = setting("idp-certificate-authority-data");
        let file = setting("idp-certificate-authority").filter(|_| data.is_none()).map(Path::new);
        let authorities = file_or_data("idp-certificate-authority", file, data)?;
        let tls = TlsSettings { authorities, ..TlsSettings::default() };
        let url = setting("idp-issuer-url").context("it has no idp-issuer-url")?.trim_end_matches('/');
        let request = Request::get(format!("{url}/.well-known/openid-configuration")).body(Body::empty());
        let (code, reply) = ask(&tls, request.context("its idp-issuer-url is no URL")?).await?;
        let endpoint = reply["token_endpoint"].as_str();
        let endpoint =
            endpoint.with_context(|| format!("{url} names no token_endpoint ({code}); check idp-issuer-url"));
        Ok(Self { tls, token_endpoint: endpoint?.to_owned() })
    }

    /// Some issuers want the client's name and secret in a header, and some in the form. Go tries them in this order.
    async fn exchange(&self, config: &Value) -> Result<Value> {
        let [id, secret, token] = ["client-id", "client-secret", "refresh-token"].map(|name| text(&config[name]));
        let escape = |word: &str| form_urlencoded::byte_serialize(word.as_bytes()).collect::<String>();
        let mut refusal = String::new();
        for is_in_header in [true, false] {
            let mut request =
                Request::post(&self.token_endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
            let mut form = vec!["grant_type=refresh_token".to_owned(), format!("refresh_token={}", escape(token))];
            if is_in_header {
                request = request.header(AUTHORIZATION, basic(&escape(id), &escape(secret)));
            } else {
                form.push(format!("client_id={}", escape(id)));
                form.extend((!secret.is_empty()).then(|| format!("client_secret={}", escape(secret))));
            }
            let (code, reply) = ask(&self.tls, request.body(form.join("&").into_bytes().into())?).await?;
            if code.is_success() && reply["error"].is_null() {
                return Ok(reply);
            }
            refusal = format!("{code} {} {}", text(&reply["error"]), text(&reply["error_description"]));
        }
        bail!("the issuer refused ({}); log in to the cluster again", refusal.trim().replace(token, "..."))
    }
}

async fn ask(tls: &TlsSettings, request: Request<Body>) -> Result<(StatusCode, Value)> {
    let url = request.uri().clone();
    let route = Route::new(&url, &Cluster::default(), tls)?;
    let exchange = async {
        let (head, body) = route.send(request).await?.into_parts();
        let bytes = axum::body::to_bytes(axum::body::Body::new(body), MAX_REPLY_BYTES).await?;
        anyhow::Ok((head.status, serde_json::from_slice::<Value>(&bytes).unwrap_or_default()))
    };
    let answer = tokio::time::timeout(ISSUER_TIMEOUT, exchange).await.context("it timed out");
    answer.flatten().with_context(|| format!("the issuer did not answer at {url}"))
}
