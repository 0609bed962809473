//! Secret `tillerguard-tls` as tillerguard leaves it: with every revocation in it, and a last day.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Right, created, kinds, wait_for};
use crate::finding::Command;
use crate::json::text;
use crate::ledger::client::{LedgerClient, StoredLineage, is_conflict};
use crate::ledger::pending_restart::PendingRestart;
use crate::ledger::resource::CertificateStatus;
use crate::ledger::route::LedgerRoute;
use crate::ledger::{logout, record, trust};
use crate::names::{SYSTEM_NAMESPACE, TLS_SECRET};
use crate::pki::{Certificate, Profile, bundle};
use crate::plan::{Plan, Run, Step};
use crate::server::secret;
use crate::steps::without_gate::{AwaitTrust, CertificatesWithoutRight};
use crate::survey::live_tiller::{Ban, LiveTiller};

pub struct TillerTrust {
    namespace: String,
    route: LedgerRoute,
    /// Whether the Secret lacks a revocation, or will once the plan has recorded its own.
    is_behind: bool,
    pending: Option<PendingRestart>,
    /// When Tiller's own certificate ends. `None` without the Secret.
    tillers_end: Option<Timestamp>,
    /// When the last certificate ends that will open it.
    clients_end: Option<Timestamp>,
}

impl TillerTrust {
    pub async fn read(
        cluster: &Cluster,
        route: LedgerRoute,
        live: &LiveTiller,
        doomed: Option<&CertificatesWithoutRight>,
    ) -> Result<Self> {
        let namespace = live.namespace.clone();
        let listed = if live.secret.is_some() { route.list(cluster, &namespace, |_| ()).await? } else { Vec::new() };
        let is_doomed = |status: &CertificateStatus| doomed.is_some_and(|doomed| doomed.contains(&status.serial));
        let (revoked, valid): (Vec<_>, Vec<_>) =
            listed.into_iter().map(|found| found.status).partition(|status| status.revoked || is_doomed(status));
        let secret: Secret = serde_json::from_value(live.secret.clone().unwrap_or_default()).unwrap_or_default();
        let usable = valid.iter().filter(|status| !status.view_only && !status.is_logged_out());
        Ok(Self {
            namespace,
            route,
            is_behind: Ban::of(&revoked, Timestamp::now()).is_broken_by(&live.trust()),
            pending: live.pending_restart(),
            tillers_end: Certificate::from_pem(secret::file(&secret, "tls.crt")).ok().map(|own| own.not_after),
            clients_end: usable.filter_map(|status| status.not_after).max(),
        })
    }

    /// Whether the pod has read older files than the Secret will hold. No signer will be there to restart it.
    pub fn is_news_to(&self, pod: &Value) -> bool {
        let awaits =
            |restart: &PendingRestart| restart.awaits(text(&pod["metadata"]["uid"])) && created(pod) <= restart.since;
        self.is_behind || self.pending.as_ref().is_some_and(awaits)
    }

    pub fn lockout(&self) -> Option<String> {
        let (namespace, tillers_end) = (&self.namespace, self.tillers_end?);
        let (date, leave) = (|end: Timestamp| end.strftime("%F"), Command::ours_in(namespace, "status"));
        Some(match self.clients_end {
            Some(end) => format!(
                "the last client of the Tiller in {namespace} will be locked out on {}, since nobody can log in again. \
                 Tiller's own certificate ends on {}. For the way to Helm 3: {leave}",
                date(end.min(tillers_end)),
                date(tillers_end)
            ),
            None => format!(
                "nobody has a certificate for the Tiller in {namespace}, so all are locked out from {}. Tiller's own \
                 certificate ends on {}. For the way to Helm 3: {leave}",
                date(Timestamp::now()),
                date(tillers_end)
            ),
        })
    }

    pub fn add_to(self, plan: &mut Plan, timeout: Duration) {
        let Self { namespace, route, is_behind, .. } = self;
        match route {
            _ if !is_behind => {}
            LedgerRoute::Signer => plan.push(AwaitTrust { namespace, timeout }),
            LedgerRoute::Direct => plan.push(WriteTrust { namespace, timeout }),
        }
    }
}

/// Does what the signer would, for one that does not answer.
struct WriteTrust {
    namespace: String,
    timeout: Duration,
}

impl WriteTrust {
    /// Each write is conditional, and the Secret is read first, so that a signer which is alive after all loses nothing.
    async fn write(&self, cluster: &Cluster) -> Result<()> {
        let (name, ledger, now) = (&self.namespace, LedgerClient::new(cluster), Timestamp::now());
        let Some(stored) = cluster.get(kinds::SECRET, name, TLS_SECRET).await? else { return Ok(()) };
        let namespace = ledger.namespace(name).await?.with_context(|| format!("namespace {name} is gone"))?;
        let StoredLineage { mut lineage, secret } = ledger.lineage(&namespace).await?.with_context(|| {
            format!("the CA of {name} is gone; restore it with {}", Command::ours_in(name, "ca import"))
        })?;
        for revived in logout::revived(&ledger.records(&namespace).await?) {
            ledger.merge_record(&revived).await?;
        }
        let (records, before) = (ledger.records(&namespace).await?, lineage.to_files());
        lineage.settle(&record::clients(&records, now), &Profile::default(), now)?;
        if lineage.to_files() != before {
            ledger.save_lineage(&namespace, &lineage, Some(secret)).await?;
        }
        let mut tillers: Secret = serde_json::from_value(stored)?;
        // By this note, a run that follows a killed one knows that Tiller must still restart.
        PendingRestart::after_change(&tillers, Duration::ZERO, true).write_to(&mut tillers);
        let trust = bundle(&trust::compute(&lineage, &records, now)?);
        tillers.data.get_or_insert_default().insert("ca.crt".into(), ByteString(trust.into()));
        cluster.replace(kinds::SECRET, &json!(tillers)).await.map(drop)
    }
}

#[async_trait(?Send)]
impl Step for WriteTrust {
    fn describe(&self) -> Vec<String> {
        vec![format!("write every revocation into Secret {}/{TLS_SECRET}", self.namespace)]
    }

    fn rights(&self) -> Vec<Right> {
        let on_ca = Right::each(&["get", "update"], kinds::SECRET, SYSTEM_NAMESPACE, "");
        [on_ca, Right::each(&["get", "update"], kinds::SECRET, &self.namespace, TLS_SECRET)].concat()
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        let (name, stored) = (&self.namespace, cluster.get(kinds::SECRET, &self.namespace, TLS_SECRET).await?);
        ensure!(
            stored.is_none_or(|stored| stored["immutable"] != true),
            "Secret {name}/{TLS_SECRET} is immutable, and lacks a revocation. Make it again without that field"
        );
        self.write(&cluster.dry()).await.or_else(|error| if is_conflict(&error) { Ok(()) } else { Err(error) })
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let what = format!("a quiet moment to write Secret {}/{TLS_SECRET}", self.namespace);
        wait_for(&what, self.timeout, async || match self.write(&run.cluster).await {
            Err(error) if is_conflict(&error) => Ok(false),
            written => written.map(|()| true),
        })
        .await
    }
}
