//! A service's own certificate: kept in a Secret that all replicas share, renewed by the clock, and announced to the
//! API server in `caBundle`.

mod material;

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use self::material::Material;
use super::{CertificateSlot, METRICS, Mirror, named, secret, within_timeout};
use crate::json::{field_mut, list_mut};
use crate::names::{PRODUCT, SYSTEM_NAMESPACE};
use crate::pki::{Profile, bundle, later};
use crate::text::explain;

const RETRY: Duration = Duration::from_secs(1);

/// An object through which the API server learns whom to trust.
pub struct CaBundleTarget {
    pub resource: ApiResource,
    pub name: &'static str,
}

pub struct ServingCertificate {
    client: Client,
    secret_name: &'static str,
    targets: Vec<CaBundleTarget>,
    names: Vec<String>,
    profile: Profile,
    pub slot: Arc<CertificateSlot>,
}

impl ServingCertificate {
    pub fn new(
        client: Client,
        secret_name: &'static str,
        targets: Vec<CaBundleTarget>,
        address: SocketAddr,
        profile: Profile,
    ) -> Result<Self> {
        let service = ["", ".cluster.local"].map(|suffix| format!("{PRODUCT}.{SYSTEM_NAMESPACE}.svc{suffix}"));
        let mut names: Vec<String> =
            service.into_iter().chain(["localhost", "127.0.0.1", "::1"].map(String::from)).collect();
        if !address.ip().is_unspecified() && !names.contains(&address.ip().to_string()) {
            names.push(address.ip().to_string());
        }
        // Probes need a certificate before the API server has answered.
        let slot = CertificateSlot::new(&Material::next(None, &names, &profile, Timestamp::now())?.identity)?;
        Ok(Self { client, secret_name, targets, names, profile, slot })
    }

    /// Never returns. `on_serving` is called each time the shared certificate is in use.
    pub async fn maintain(self, on_serving: impl Fn()) {
        let mut changes = vec![Mirror::spawn(
            "serving-secret",
            self.secrets(),
            named(self.secret_name),
            ResourceExt::resource_version,
        )];
        for target in &self.targets {
            changes.push(Mirror::spawn(
                "ca-bundle",
                self.api(target),
                named(target.name),
                ResourceExt::resource_version,
            ));
        }
        loop {
            let good_time = within_timeout(self.reconcile(&on_serving)).await.unwrap_or_else(|error| {
                tracing::warn!(error = explain(&error), "the serving certificate is not in order; trying again");
                Timestamp::now()..later(Timestamp::now(), RETRY)
            });
            // Short sleeps, since the wall clock may jump either way.
            let wait = async {
                tokio::time::sleep(RETRY).await;
                while good_time.contains(&Timestamp::now()) {
                    tokio::time::sleep(RETRY).await;
                }
            };
            let any_change = futures::future::select_all(changes.iter_mut().map(|mirror| Box::pin(mirror.changed())));
            tokio::select! { () = wait => {}, _ = any_change => {} }
        }
    }

    /// Returns the time in which nothing needs to be renewed.
    async fn reconcile(&self, on_serving: impl Fn()) -> Result<Range<Timestamp>> {
        let material = self.agree().await.with_context(|| format!("Secret {SYSTEM_NAMESPACE}/{}", self.secret_name))?;
        // Announce first: the API server must trust a CA before it sees a certificate from it.
        let announced = self.announce(&bundle(&material.trusted)).await;
        self.slot.replace(&material.identity)?;
        METRICS.set_end(SYSTEM_NAMESPACE, "serving", material.identity.certificate.not_after);
        on_serving();
        announced.map(|()| material.good_time(&self.profile))
    }

    /// Every write is conditional, so of two replicas one wins and the other reads what it wrote.
    async fn agree(&self) -> Result<Material> {
        let secrets = self.secrets();
        loop {
            let existing = secrets.get_opt(self.secret_name).await?;
            let stored = existing.as_ref().and_then(|secret| {
                let report = |error: &_| {
                    tracing::warn!(
                        secret = self.secret_name,
                        error = explain(error),
                        "replacing a damaged serving certificate"
                    );
                };
                Material::read(secret).inspect_err(report).ok()
            });
            // An RSA key can take seconds, which the calls in flight must not wait for.
            let material =
                tokio::task::block_in_place(|| Material::next(stored, &self.names, &self.profile, Timestamp::now()))?;
            let data = Some(secret::data(material.files()));
            let written = match existing {
                Some(existing) if existing.data == data => return Ok(material),
                Some(existing) => {
                    secrets.replace(self.secret_name, &PostParams::default(), &Secret { data, ..existing }).await
                }
                None => {
                    let secret = Secret { metadata: secret::stored(self.secret_name, &[]), data, ..Secret::default() };
                    secrets.create(&PostParams::default(), &secret).await
                }
            };
            match written {
                Ok(_) => {
                    let not_after = material.identity.certificate.not_after;
                    tracing::info!(secret = self.secret_name, %not_after, "wrote the serving certificate");
                    return Ok(material);
                }
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn announce(&self, trusted: &str) -> Result<()> {
        let encoded = json!(BASE64_STANDARD.encode(trusted));
        for target in &self.targets {
            let api = self.api(target);
            let describe = || format!("caBundle of {} {}", target.resource.kind, target.name);
            let Some(mut object) = api.get_opt(target.name).await.with_context(describe)? else { continue };
            let before = object.data.clone();
            set_ca_bundle(&mut object.data, &encoded);
            if object.data != before {
                match api.replace(target.name, &PostParams::default(), &object).await {
                    // The other replica wrote first, and the watch will bring us back here.
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    written => drop(written.with_context(describe)?),
                }
            }
        }
        Ok(())
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), SYSTEM_NAMESPACE)
    }

    fn api(&self, target: &CaBundleTarget) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &target.resource)
    }
}

fn set_ca_bundle(object: &mut Value, encoded: &Value) {
    if object["spec"].is_object() {
        field_mut(object, &["spec", "caBundle"]).clone_from(encoded);
    } else if object["webhooks"].is_array() {
        for webhook in list_mut(object, &["webhooks"]) {
            field_mut(webhook, &["clientConfig", "caBundle"]).clone_from(encoded);
        }
    }
}
