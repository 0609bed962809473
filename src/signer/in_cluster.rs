//! The signer's backend in a cluster: rights from RBAC, state in our namespace.

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::PostParams;
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};

use super::front_proxy::User;
use super::issue::{AccessQuery, Backend};
use super::{SignerSettings, events};
use crate::cluster::Cluster;
use crate::ledger::client::LedgerClient;
use crate::ledger::journal::{Entry, Journal, JournalWriter};
use crate::ledger::namespace::{KIND_LABEL, NamespaceId};
use crate::ledger::pending_restart::{PendingRestart, RESTART_ANNOTATION};
use crate::ledger::record::Record;
use crate::ledger::resource::GROUP;
use crate::ledger::trust::{self, Size};
use crate::names::{SYSTEM_NAMESPACE, TLS_SECRET};
use crate::pki::{Certificate, Lineage, Profile};
use crate::server::Mirror;

pub struct InCluster {
    pub client: Client,
    pub ledger: LedgerClient,
    pub settings: SignerSettings,
    /// For limits, and to see when something has changed. Trust is never computed from it.
    pub summaries: Mirror<RecordSummary>,
    journals: JournalWriter,
}

/// What is kept in memory of each record.
#[derive(Clone, PartialEq)]
pub struct RecordSummary {
    pub namespace: NamespaceId,
    pub issuer: String,
    pub not_after: Timestamp,
    pub is_revoked: bool,
    is_logged_out: bool,
    username: String,
    size: Size,
}

impl InCluster {
    pub fn new(client: Client, settings: SignerSettings) -> Self {
        let ledger = LedgerClient::new(&Cluster::new(client.clone()).without_retries());
        let records = Config::default().labels(&format!("{KIND_LABEL}=certificate"));
        let config_maps = Api::namespaced(client.clone(), SYSTEM_NAMESPACE);
        let summaries = Mirror::spawn("records", config_maps, records, |stored: &ConfigMap| {
            Record::from_config_map(stored).ok().map(RecordSummary::of)
        });
        Self { client, journals: JournalWriter::new(ledger.clone()), ledger, settings, summaries }
    }

    async fn check_room(&self, record: &Record) -> Result<()> {
        self.summaries.synced().await;
        let (new, now) = (RecordSummary::of(record.clone()), Timestamp::now());
        let prefix = record.namespace.record_name("");
        let own_name = record.namespace.record_name(&record.serial);
        let checked = self.summaries.read(|all| {
            let held = all
                .range((SYSTEM_NAMESPACE.to_owned(), prefix.clone())..)
                .take_while(|((_, name), _)| name.starts_with(&prefix));
            let live = held
                .filter(|((_, name), held)| {
                    *name != own_name && !held.is_revoked && !held.is_logged_out && now <= held.not_after
                })
                .map(|(_, held)| held);
            let live: Vec<(&str, Size)> = live.chain([&new]).map(|held| (held.username.as_str(), held.size)).collect();
            trust::check_room(&live, &record.username)
        });
        Ok(checked.context("the records have not been read yet")??)
    }
}

impl RecordSummary {
    fn of(record: Record) -> Self {
        let size =
            Certificate::from_pem(&record.certificate).map(|certificate| Size::of(&certificate)).unwrap_or_default();
        let is_logged_out = record.is_logged_out();
        let Record { namespace, issuer, not_after, username, revoked, .. } = record;
        Self { namespace, issuer, not_after, is_revoked: revoked.is_some(), is_logged_out, username, size }
    }
}

impl Backend for InCluster {
    fn profile(&self) -> &Profile {
        &self.settings.profile
    }

    async fn is_allowed(&self, user: &User, access: AccessQuery<'_>) -> Result<bool> {
        let attributes = ResourceAttributes {
            group: Some(GROUP.into()),
            version: Some("v1".into()),
            resource: Some(access.kind.plural.into()),
            verb: Some(access.verb.into()),
            namespace: Some(access.namespace.into()),
            name: Some(access.name.into()),
            ..ResourceAttributes::default()
        };
        let spec = SubjectAccessReviewSpec {
            user: Some(user.name.clone()),
            uid: user.uid.clone(),
            groups: Some(user.groups.clone()),
            extra: Some(user.extra.clone()),
            resource_attributes: Some(attributes),
            ..SubjectAccessReviewSpec::default()
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let answer = Api::all(self.client.clone()).create(&PostParams::default(), &review).await;
        Ok(answer
            .context("could not ask the API server about your rights")?
            .status
            .is_some_and(|status| status.allowed))
    }

    async fn namespace(&self, name: &str) -> Result<Option<NamespaceId>> {
        self.ledger.namespace(name).await
    }

    async fn lineage(&self, namespace: &NamespaceId) -> Result<Option<Lineage>> {
        Ok(self.ledger.lineage(namespace).await?.map(|stored| stored.lineage))
    }

    async fn lineage_or_new(&self, namespace: &NamespaceId) -> Result<Lineage> {
        Ok(self.ledger.lineage_or_new(namespace, self.profile()).await?.lineage)
    }

    async fn records(&self, namespace: Option<&NamespaceId>) -> Result<Vec<Record>> {
        match namespace {
            Some(namespace) => self.ledger.records(namespace).await,
            None => self.ledger.records_where("").await,
        }
    }

    async fn record(&self, namespace: &NamespaceId, serial: &str) -> Result<Option<Record>> {
        self.ledger.record(namespace, serial).await
    }

    async fn add_record(&self, record: Record) -> Result<Record> {
        self.check_room(&record).await?;
        let record = self.ledger.add_record(record).await?;
        let (client, issued) = (self.client.clone(), record.clone());
        tokio::spawn(async move { events::about_certificate(&client, &issued).await });
        Ok(record)
    }

    async fn revoke(&self, record: Record, by: &str) -> Result<Record> {
        self.ledger.revoke(record, by).await
    }

    async fn log_out(&self, namespace: &NamespaceId, serial: &str, username: &str) -> Result<bool> {
        self.ledger.log_out(namespace, serial, username).await
    }

    async fn pending_restart(&self, namespace: &NamespaceId) -> Option<PendingRestart> {
        let stored = Api::<Secret>::namespaced(self.client.clone(), &namespace.name).get_metadata_opt(TLS_SECRET).await;
        let note = stored
            .ok()
            .flatten()
            .and_then(|stored| PendingRestart::read(stored.annotations().get(RESTART_ANNOTATION)?));
        note.filter(|restart| restart.changes_trust)
    }

    async fn journal(&self, namespace: &NamespaceId) -> Result<Journal> {
        self.ledger.journal(namespace).await
    }

    async fn journal_entry(&self, namespace: &NamespaceId, id: &str) -> Result<Option<Entry>> {
        self.journals.find(namespace, id).await
    }

    async fn append_to_journal(&self, namespace: &NamespaceId, entry: Entry) -> Result<()> {
        self.journals.append(namespace, entry).await
    }
}
