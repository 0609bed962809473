//! What it takes for a Tiller to do without the gate. Some certificates would open it that the gate refuses.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;

use crate::cluster::{Cluster, Right, kinds, label, wait_for};
use crate::concurrent;
use crate::finding::Command;
use crate::ledger::record::Origin;
use crate::ledger::resource::CertificateStatus;
use crate::ledger::route::LedgerRoute;
use crate::names::{GATE_ROLE, TLS_SECRET};
use crate::plan::objects::Delete;
use crate::plan::{Plan, Run, Step};
use crate::steps::revoke_certificate::RevokeCertificate;
use crate::survey::live_tiller::{Ban, trust_in};
use crate::survey::made::{SETUP_LABEL, left_trial_pod};

/// The steps that delete the gate's RoleBinding and Role, and any trial pod that is left.
pub async fn gate_objects(cluster: &Cluster, namespace: &str) -> Result<Vec<Delete>> {
    let mut steps = Vec::new();
    steps.extend(left_trial_pod(cluster, namespace).await?.map(|object| Delete { kind: kinds::POD, object }));
    for kind in [kinds::ROLE_BINDING, kinds::ROLE] {
        let stored = cluster.get(kind, namespace, GATE_ROLE).await?;
        steps.extend(
            stored.filter(|object| label(object, SETUP_LABEL) == namespace).map(|object| Delete { kind, object }),
        );
    }
    Ok(steps)
}

/// The live certificates for full access whose holder, as their record knows them, has no right to it now.
pub struct CertificatesWithoutRight {
    namespace: String,
    ledger: LedgerRoute,
    certificates: Vec<CertificateStatus>,
    /// Whether an imported CA signed one of them, and still has clients from before its import.
    shares_an_imported_ca: bool,
}

impl CertificatesWithoutRight {
    pub async fn read(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let ledger = LedgerRoute::open(cluster).await?;
        let listed = ledger.list(cluster, namespace, |_| ()).await?.into_iter();
        let live: Vec<CertificateStatus> = listed.map(|found| found.status).filter(|status| !status.revoked).collect();
        let reviewed = live.iter().filter(|status| !status.unreviewed && !status.view_only && !status.is_logged_out());
        let review = async |status: &CertificateStatus| {
            let CertificateStatus { username, groups, .. } = status;
            let may = cluster.may_other(username, groups, "create", kinds::CLIENT_CERTIFICATE, namespace, "").await?;
            Ok((!may).then(|| status.clone()))
        };
        let certificates: Vec<_> = concurrent::all(reviewed, review).await?.into_iter().flatten().collect();
        let mut imported = live.iter().filter(|status| status.door == Origin::Import);
        let shares_an_imported_ca = imported.any(|ca| certificates.iter().any(|status| status.issuer == ca.issuer));
        Ok(Self { namespace: namespace.to_owned(), ledger, certificates, shares_an_imported_ca })
    }

    pub fn contains(&self, serial: &str) -> bool {
        self.certificates.iter().any(|status| status.serial == serial)
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.certificates.iter().map(|CertificateStatus { serial, username, .. }| {
            format!(
                "the gate will refuse changes with certificate {serial} of {username}, whose name and groups have no \
                 right to it. To keep them in: {}",
                Command::ours_in(&self.namespace, "grant").pair("--user", username)
            )
        })
    }

    pub fn revoke_in(self, plan: &mut Plan) {
        let Self { namespace, ledger, certificates, shares_an_imported_ca } = self;
        if !certificates.is_empty() {
            plan.warnings.push("only the gate keeps some certificates from full access, so they are revoked".into());
        }
        if shares_an_imported_ca {
            plan.warnings.push("that also cuts off every client that the imported CA signed before its import".into());
        }
        let revoke =
            |status| RevokeCertificate { ledger, namespace: namespace.clone(), status, names_namespace: false };
        plan.extend(certificates.into_iter().map(revoke));
    }
}

/// Waits until a Tiller that starts now would let no revoked certificate in.
pub struct AwaitTrust {
    pub namespace: String,
    pub timeout: Duration,
}

#[async_trait(?Send)]
impl Step for AwaitTrust {
    fn describe(&self) -> Vec<String> {
        vec![format!("wait until Secret {}/{TLS_SECRET} holds every revocation", self.namespace)]
    }

    fn rights(&self) -> Vec<Right> {
        Right::each(&["get"], kinds::SECRET, &self.namespace, TLS_SECRET)
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let (cluster, namespace) = (&run.cluster, &self.namespace);
        let listed = LedgerRoute::open(cluster).await?.list(cluster, namespace, |_| ()).await?.into_iter();
        let revoked: Vec<_> = listed.map(|found| found.status).filter(|status| status.revoked).collect();
        let ban = Ban::of(&revoked, Timestamp::now());
        let what = format!(
            "the signer to write Secret {namespace}/{TLS_SECRET}; see {}",
            Command::kubectl_in(namespace, "get events")
        );
        wait_for(&what, self.timeout, async || {
            let secret = cluster.get(kinds::SECRET, namespace, TLS_SECRET).await?;
            Ok(secret.is_none_or(|secret| !ban.is_broken_by(&trust_in(&secret))))
        })
        .await
    }

    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        Some("Tiller runs as it did; run this again".into())
    }
}
