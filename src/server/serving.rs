//! A service's own certificate: kept in a Secret that all replicas share, renewed by the clock, and announced to the
//! API server in `caBundle`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::{CertificateSlot, METRICS, Mirror, named, secret, within_timeout};
use crate::json::{field_mut, list_mut};
use crate::names::{PRODUCT, SYSTEM_NAMESPACE};
use crate::pki::{Authority, Certificate, Identity, Profile, Usage, bundle};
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

/// What the Secret holds.
struct Material {
    authority: Authority,
    /// `authority` first, then the earlier CAs that have not ended.
    trusted: Vec<Certificate>,
    identity: Identity,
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
            let due = within_timeout(self.reconcile(&on_serving)).await.unwrap_or_else(|error| {
                tracing::warn!(error = explain(&error), "the serving certificate is not in order; trying again");
                Timestamp::now() + RETRY
            });
            // Short sleeps, since a paused machine's timers fall behind the wall clock.
            let wait = async {
                tokio::time::sleep(RETRY).await;
                while Timestamp::now() < due {
                    tokio::time::sleep(RETRY).await;
                }
            };
            let any_change = futures::future::select_all(changes.iter_mut().map(|mirror| Box::pin(mirror.changed())));
            tokio::select! { () = wait => {}, _ = any_change => {} }
        }
    }

    /// Returns when the next renewal is due.
    async fn reconcile(&self, on_serving: impl Fn()) -> Result<Timestamp> {
        let material = self.agree().await.with_context(|| format!("Secret {SYSTEM_NAMESPACE}/{}", self.secret_name))?;
        // Announce first: the API server must trust a CA before it sees a certificate from it.
        let announced = self.announce(&bundle(&material.trusted)).await;
        self.slot.replace(&material.identity)?;
        METRICS.set_end(SYSTEM_NAMESPACE, "serving", material.identity.certificate.not_after);
        on_serving();
        announced.map(|()| material.identity_due(&self.profile).min(material.authority_due(&self.profile)))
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
            let material = Material::next(stored, &self.names, &self.profile, Timestamp::now())?;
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

impl Material {
    fn read(stored: &Secret) -> Result<Self> {
        let file = |name: &str| secret::file(stored, name);
        Ok(Self {
            authority: Authority::from_pem(file("ca.crt"), file("ca.key"))?,
            trusted: Certificate::all_from_pem(file("ca.crt"))?,
            identity: Identity::from_pem(file("tls.crt"), file("tls.key"))?,
        })
    }

    fn files(&self) -> secret::Files {
        [
            ("ca.crt", bundle(&self.trusted)),
            ("ca.key", self.authority.key_pem.clone()),
            ("tls.crt", self.identity.certificate.pem()),
            ("tls.key", self.identity.key_pem.clone()),
        ]
        .map(|(name, text)| (name.to_owned(), text.into_bytes()))
        .into()
    }

    /// What the Secret should hold at `now`.
    fn next(stored: Option<Self>, names: &[String], profile: &Profile, now: Timestamp) -> Result<Self> {
        let new_authority = || Authority::generate(PRODUCT, profile, now);
        let new_identity =
            |authority: &Authority| authority.new_identity(PRODUCT, Usage::Server { names }, profile, now);
        let Some(mut material) = stored else {
            let authority = new_authority()?;
            return Ok(Self {
                identity: new_identity(&authority)?,
                trusted: vec![authority.certificate.clone()],
                authority,
            });
        };
        material.trusted.retain(|certificate| now < certificate.not_after);
        // Replicas outside a pod may each add a name, so only the Service's own is required.
        let is_valid = material.identity.serves(&names[..1], &material.trusted, now);
        let mut issuer = material.authority.clone();
        if now >= material.authority_due(profile) {
            material.authority = new_authority()?;
            material.trusted.insert(0, material.authority.certificate.clone());
            // The old CA signs once more if it can, which gives the API server time to learn of the new one.
            if issuer.certificate.not_after <= now + profile.renew_before * 2 {
                issuer = material.authority.clone();
            }
        }
        if !is_valid || now >= material.identity_due(profile) {
            material.identity = new_identity(&issuer)?;
        }
        Ok(material)
    }

    fn identity_due(&self, profile: &Profile) -> Timestamp {
        self.identity.certificate.not_after - profile.renew_before
    }

    fn authority_due(&self, profile: &Profile) -> Timestamp {
        self.authority.certificate.not_after - profile.server_lifetime
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_renewal_is_trusted_by_the_bundle_announced_before_it() {
        let profile = Profile { ca_lifetime: Duration::from_hours(24 * 365), ..Profile::default() };
        let names = ["tillerguard.test".to_owned()];
        let mut now = Timestamp::now();
        let mut material = Material::next(None, &names, &profile, now).unwrap();
        let first = material.authority.certificate.clone();
        for _ in 0..800 {
            now += Duration::from_hours(24);
            let announced = material.trusted.clone();
            material = Material::next(Some(material), &names, &profile, now).unwrap();
            assert!(material.identity.serves(&names, &announced, now), "{now}");
            assert!(now < material.identity_due(&profile));
        }
        assert!(!material.trusted.contains(&first));
    }

    #[test]
    fn recovers_when_everything_has_expired() {
        let (profile, names) = (Profile::default(), ["tillerguard.test".to_owned()]);
        let old = Material::next(None, &names, &profile, Timestamp::now()).unwrap();
        let later = Timestamp::now() + profile.ca_lifetime * 2;
        let new = Material::next(Some(old), &names, &profile, later).unwrap();
        assert!(new.identity.serves(&names, &new.trusted, later));
        assert_eq!(new.trusted.len(), 1);
    }
}
