//! What a service's Secret holds, and how that changes as time passes.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use crate::names::PRODUCT;
use crate::pki::{Authority, Certificate, Identity, Profile, Usage, bundle, earlier, later};
use crate::server::secret;

pub struct Material {
    authority: Authority,
    /// `authority` first, then the earlier CAs that have not ended.
    pub trusted: Vec<Certificate>,
    pub identity: Identity,
}

impl Material {
    pub fn read(stored: &Secret) -> Result<Self> {
        let file = |name: &str| secret::file(stored, name);
        Ok(Self {
            authority: Authority::from_pem(file("ca.crt"), file("ca.key"))?,
            trusted: Certificate::all_from_pem(file("ca.crt"))?,
            identity: Identity::from_pem(file("tls.crt"), file("tls.key"))?,
        })
    }

    pub fn files(&self) -> secret::Files {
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
    pub fn next(stored: Option<Self>, names: &[String], profile: &Profile, now: Timestamp) -> Result<Self> {
        let new_authority = || Authority::generate(PRODUCT, profile, now);
        let new_identity =
            |authority: &Authority| authority.new_identity(PRODUCT, Usage::Server { names }, profile, now);
        // A clock that ran ahead leaves a CA that the API server refuses until its time has come.
        let Some(mut material) = stored.filter(|stored| stored.start() <= now) else {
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
            if issuer.certificate.not_after <= later(now, profile.renew_before.saturating_mul(2)) {
                issuer = material.authority.clone();
            }
        }
        if !is_valid || now >= material.identity_due(profile) {
            material.identity = new_identity(&issuer)?;
        }
        Ok(material)
    }

    /// From when every one of its CAs is valid.
    fn start(&self) -> Timestamp {
        self.trusted.iter().map(|authority| authority.not_before).max().unwrap_or_default()
    }

    /// The time in which nothing needs to be renewed.
    pub fn good_time(&self, profile: &Profile) -> Range<Timestamp> {
        let start = self.start().max(self.identity.certificate.not_before);
        start..self.identity_due(profile).min(self.authority_due(profile))
    }

    fn identity_due(&self, profile: &Profile) -> Timestamp {
        earlier(self.identity.certificate.not_after, profile.renew_before)
    }

    fn authority_due(&self, profile: &Profile) -> Timestamp {
        earlier(self.authority.certificate.not_after, profile.server_lifetime)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
    fn recovers_from_a_clock_that_ran_ahead() {
        let (profile, names, now) = (Profile::default(), ["tillerguard.test".to_owned()], Timestamp::now());
        for ahead in [Duration::from_hours(24), profile.ca_lifetime * 2] {
            let early = Material::next(None, &names, &profile, now + ahead).unwrap();
            assert!(!early.good_time(&profile).contains(&now));
            let new = Material::next(Some(early), &names, &profile, now).unwrap();
            assert!(new.good_time(&profile).contains(&now) && new.trusted[0].not_before <= now);
            assert!(new.identity.serves(&names, &new.trusted[..1], now));
        }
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
