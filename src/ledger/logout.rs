//! What is remembered of a certificate that was logged out. Someone may have kept its key, so until it ends
//! `revoke --user` must still find the CA that signed it.
//!
//! Both forms are records of format 1 with no certificate in them. Every released signer therefore lists and
//! revokes them like any other, and puts none into Tiller's trust.

use anyhow::{Context, Result};
use axum::http::StatusCode;
use jiff::Timestamp;
use serde_json::json;

use super::client::{LedgerClient, is_conflict};
use super::namespace::NamespaceId;
use super::record::{Origin, Record};
use crate::cluster::kinds;
use crate::pki::{Certificate, fingerprint};
use crate::server::Refusal;

const PREFIX: &str = "logged-out-";
/// Records are deleted a week after they end. With one for each week, none that old is ever extended.
const WEEK_IN_SECONDS: i64 = 7 * 24 * 3600;

impl Record {
    pub fn is_logged_out(&self) -> bool {
        self.door != Origin::Import && self.certificate.is_empty()
    }

    /// The one record for all of this user's logged-out certificates from this issuer that end in this week.
    pub fn as_logouts(&self) -> Self {
        let serial = logouts_serial(&self.issuer, &self.username, self.not_after);
        Self { name: serial.clone(), serial, certificate: String::new(), ..self.clone() }
    }

    /// Whether this is where `other` would be remembered if it had been logged out.
    pub fn stands_for(&self, other: &Self) -> bool {
        self.serial == other.as_logouts().serial && other.not_after <= self.not_after
    }

    /// Logs out a certificate that stands in Tiller's `ca.crt` by itself. The fingerprint lets it stay there until the
    /// next rewrite, so that Tiller need not restart.
    pub fn logged_out_in_place(self) -> Self {
        let fingerprint = Certificate::from_pem(&self.certificate).ok().as_ref().map(Certificate::fingerprint);
        Self { certificate: String::new(), fingerprint, ..self }
    }

    /// Whether logging out has anything to do. It fails for anyone but the holder.
    pub fn awaits_logout_by(&self, username: &str) -> Result<bool, Refusal> {
        if self.username != username {
            let message =
                format!("certificate {} is not that of {username:?}, and only its holder can log out", self.serial);
            return Err(Refusal::new(StatusCode::FORBIDDEN, message));
        }
        Ok(self.revoked.is_none() && !self.is_logged_out())
    }
}

/// The serial of the record that would remember the logout of a certificate with this issuer, holder and end.
pub fn logouts_serial(issuer: &str, username: &str, not_after: Timestamp) -> String {
    let week = not_after.as_second().div_euclid(WEEK_IN_SECONDS);
    format!("{PREFIX}{}", hex::encode(fingerprint(format!("{issuer} {week} {username}").as_bytes())))
}

/// The live records that a revoked record of logouts stands for. A restore by an older release brings those back.
pub fn revived(records: &[Record]) -> Vec<Record> {
    let revoked: Vec<&Record> =
        records.iter().filter(|record| record.revoked.is_some() && record.serial.starts_with(PREFIX)).collect();
    let live = records.iter().filter(|record| record.revoked.is_none() && record.door != Origin::Import);
    let with_revocation = |record: &Record| {
        let logouts =
            revoked.iter().find(|logouts| logouts.username == record.username && logouts.stands_for(record))?;
        Some(Record { revoked: logouts.revoked.clone(), ..record.clone() })
    };
    live.filter_map(with_revocation).collect()
}

impl LedgerClient {
    /// Returns whether a place was freed. Each write is conditional, so a revocation that crosses it is never lost.
    pub async fn log_out(&self, namespace: &NamespaceId, serial: &str, username: &str) -> Result<bool> {
        loop {
            match self.try_log_out(namespace, serial, username).await {
                Err(error) if is_conflict(&error) => {}
                outcome => return outcome.with_context(|| format!("could not record the logout of {serial}")),
            }
        }
    }

    async fn try_log_out(&self, namespace: &NamespaceId, serial: &str, username: &str) -> Result<bool> {
        let Some(stored) = self.get(kinds::CONFIG_MAP, &namespace.record_name(serial)).await? else { return Ok(false) };
        let record = Record::from_config_map(&stored)?;
        if !record.awaits_logout_by(username)? {
            return Ok(false);
        }
        let is_covered = self.lineage(namespace).await?.is_some_and(|stored| {
            stored.lineage.client_authorities().iter().any(|authority| authority.key_id() == record.issuer)
        });
        if is_covered {
            // In this order, so that at every moment some record names the issuer.
            self.merge_record(&record.as_logouts()).await?;
            self.cluster.delete(kinds::CONFIG_MAP, &json!(stored)).await?;
        } else {
            self.cluster.replace(kinds::CONFIG_MAP, &json!(record.logged_out_in_place().in_place_of(stored)?)).await?;
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::Value;

    use super::*;

    /// As the first release wrote it.
    fn released(not_after: Timestamp) -> Value {
        json!({
            "format": 1, "name": "4f", "namespace": {"name": "team", "uid": "1"}, "username": "ci", "groups": ["a"],
            "serial": "4f", "issuer": "key", "issued": Timestamp::UNIX_EPOCH, "notAfter": not_after, "door": "api",
            "certificate": "PEM", "revoked": null,
        })
    }

    fn ending_after(seconds: u64) -> Record {
        serde_json::from_value(released(Timestamp::UNIX_EPOCH + Duration::from_secs(seconds))).unwrap()
    }

    #[test]
    fn the_first_release_finds_every_field_that_it_needs_and_no_certificate_to_trust() {
        let (record, old) = (ending_after(0), released(Timestamp::UNIX_EPOCH));
        assert!(json!(record) == old && !record.is_logged_out());
        for logged_out in [record.as_logouts(), record.logged_out_in_place()] {
            let mut expected = old.clone();
            json_patch::merge(
                &mut expected,
                &json!({"certificate": "", "name": logged_out.name, "serial": logged_out.serial}),
            );
            assert!(json!(logged_out) == expected && logged_out.is_logged_out());
        }
    }

    #[test]
    fn a_record_that_comes_back_after_its_logout_was_revoked_is_revoked_too() {
        let [restored, later] = [1, 2].map(ending_after);
        let other = Record { username: "other".into(), ..restored.clone() };
        let logouts = restored.as_logouts();
        assert!(revived(&[restored.clone(), logouts.clone()]).is_empty());
        let logouts = logouts.revoked_by("admin");
        let expected = Record { revoked: logouts.revoked.clone(), ..restored.clone() };
        assert_eq!(revived(&[restored, later, other, logouts]), [expected]);
    }

    #[test]
    fn a_weeks_logouts_share_a_record_that_keeps_the_last_end_and_any_revocation() {
        let [early, late, next_week] = [1, 2, WEEK_IN_SECONDS.unsigned_abs()].map(ending_after);
        for (mut stored, news) in [
            (early.as_logouts().revoked_by("admin"), late.as_logouts()),
            (late.as_logouts(), early.as_logouts().revoked_by("admin")),
        ] {
            assert!(stored.lacks_news_of(&news));
            stored.absorb(&news);
            assert!(stored.revoked.is_some() && !stored.lacks_news_of(&news));
            assert_eq!([&early, &late, &next_week].map(|record| stored.stands_for(record)), [true, true, false]);
        }
    }
}
