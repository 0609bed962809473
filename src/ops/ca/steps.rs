//! The steps that change a namespace's stored CAs and records.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Right, kinds, name_of, refusal_code, unless_untestable};
use crate::ledger::client::{LedgerClient, lineage_to_secret};
use crate::ledger::namespace::NamespaceId;
use crate::ledger::record::Record;
use crate::names::SYSTEM_NAMESPACE;
use crate::pki::{Lineage, fingerprint};
use crate::plan::objects::stale_on_conflict;
use crate::plan::{Run, Stale, Step};
use crate::server::secret;
use crate::text::explain;

/// What is stored where a namespace's CAs belong.
pub enum CaSecret {
    Absent,
    Usable(Box<Secret>, Lineage),
    /// A Secret that is damaged or in a newer format, and why it can't be read.
    Unusable(Box<Secret>, String),
}

impl CaSecret {
    pub fn of(stored: Option<Secret>) -> Self {
        let Some(stored) = stored else { return Self::Absent };
        match Lineage::from_files(&secret::files(&stored)) {
            Ok(lineage) => Self::Usable(stored.into(), lineage),
            Err(error) => Self::Unusable(stored.into(), explain(&error)),
        }
    }

    pub fn lineage(&self) -> Option<&Lineage> {
        if let Self::Usable(_, lineage) = self { Some(lineage) } else { None }
    }
}

/// The `KIND_LABEL` of a copy of CAs that could be read, and that a command has replaced.
pub const REPLACED_KIND: &str = "replaced-ca";

/// Writes the CAs over those that were read. If that would drop a key, it first copies them and reads the copy back.
pub struct SaveAuthorities {
    secret: Value,
    /// The Secret that keeps the present CAs, and the words for what it holds.
    pub copy: Option<(Value, String)>,
}

impl SaveAuthorities {
    pub fn new(namespace: &NamespaceId, lineage: &Lineage, over: &CaSecret) -> Self {
        let (stored, copy) = match over {
            CaSecret::Absent => (None, None),
            CaSecret::Usable(stored, present) => {
                // A file that someone added by hand may be a key too.
                let has_only_our_files = secret::files(stored).keys().eq(present.to_files().keys());
                let loses_a_key = !(lineage.uses_every_key_of(present) && has_only_our_files);
                let copy = || (copy_of(namespace, stored, REPLACED_KIND), "the old CA keys".to_owned());
                (Some(stored), loses_a_key.then(copy))
            }
            CaSecret::Unusable(stored, cause) => {
                let what = format!("the CA that can't be used ({cause})");
                (Some(stored), Some((copy_of(namespace, stored, "unusable-ca"), what)))
            }
        };
        let secret = json!(lineage_to_secret(namespace, lineage, stored.map(|stored| Secret::clone(stored))));
        Self { secret, copy }
    }

    fn is_stored(&self) -> bool {
        self.secret["metadata"]["resourceVersion"].is_string()
    }

    fn lines(&self, keep: &str) -> Vec<String> {
        let line =
            |(copy, what): &(Value, String)| format!("{keep} {what} as Secret {SYSTEM_NAMESPACE}/{}", name_of(copy));
        self.copy.iter().map(line).collect()
    }
}

/// A copy of a CA's Secret. It is named after its content, so that a second run finds the first one's.
fn copy_of(namespace: &NamespaceId, stored: &Secret, kind: &str) -> Value {
    let hash = hex::encode(&fingerprint(json!(stored.data).to_string().as_bytes())[..4]);
    let mut metadata = namespace.metadata(kind, &format!("{kind}.{}.{}.{hash}", namespace.name, namespace.uid));
    metadata.annotations.clone_from(&stored.metadata.annotations);
    json!(Secret { metadata, data: stored.data.clone(), ..Secret::default() })
}

/// Makes the copy, unless a Secret has its name already.
async fn create_copy(cluster: &Cluster, copy: &Value) -> Result<()> {
    match cluster.create(kinds::SECRET, copy).await {
        Err(error) if refusal_code(&error) != Some(409) => Err(error.context(not_kept(copy))),
        _ => Ok(()),
    }
}

/// Fails if the Secret of the copy's name holds something else, or is being deleted.
fn confirm_copy(copy: &Value, stored: &Value) -> Result<()> {
    ensure!(
        stored["data"] == copy["data"] && stored["metadata"]["deletionTimestamp"].is_null(),
        "{}: it has other content or is being deleted. Move it out of the way",
        not_kept(copy)
    );
    Ok(())
}

fn not_kept(copy: &Value) -> String {
    format!("could not keep the present CA as Secret {SYSTEM_NAMESPACE}/{}", name_of(copy))
}

#[async_trait(?Send)]
impl Step for SaveAuthorities {
    fn describe(&self) -> Vec<String> {
        [self.lines("keep"), vec![format!("write the CA to Secret {SYSTEM_NAMESPACE}/{}", name_of(&self.secret))]]
            .concat()
    }

    fn report(&self) -> Vec<String> {
        self.lines("kept")
    }

    fn rights(&self) -> Vec<Right> {
        let verbs =
            [self.is_stored().then_some("update"), (self.copy.is_some() || !self.is_stored()).then_some("create")];
        verbs.into_iter().flatten().map(|verb| Right::new(verb, kinds::SECRET, SYSTEM_NAMESPACE, "")).collect()
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        if let Some((copy, _)) = &self.copy {
            match cluster.get(kinds::SECRET, SYSTEM_NAMESPACE, name_of(copy)).await? {
                Some(stored) => confirm_copy(copy, &stored)?,
                None => unless_untestable(create_copy(&cluster.dry(), copy).await)?,
            }
        }
        stale_on_conflict(
            unless_untestable(cluster.try_out(kinds::SECRET, &self.secret).await),
            kinds::SECRET,
            &self.secret,
        )
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        let name = name_of(&self.secret);
        let now = cluster.get(kinds::SECRET, SYSTEM_NAMESPACE, name).await?.unwrap_or_default();
        let is_same = ["uid", "resourceVersion"].iter().all(|key| now["metadata"][key] == self.secret["metadata"][key]);
        ensure!(is_same, Stale(format!("Secret {SYSTEM_NAMESPACE}/{name}")));
        Ok(())
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let cluster = &run.cluster;
        if let Some((copy, _)) = &self.copy {
            create_copy(cluster, copy).await?;
            let stored = cluster.get(kinds::SECRET, SYSTEM_NAMESPACE, name_of(copy)).await?;
            confirm_copy(copy, &stored.with_context(|| not_kept(copy))?)?;
        }
        let written = if self.is_stored() {
            cluster.replace(kinds::SECRET, &self.secret).await
        } else {
            cluster.create(kinds::SECRET, &self.secret).await
        };
        stale_on_conflict(written, kinds::SECRET, &self.secret).map(drop)
    }
}

/// Stores records, or adds what they say to those that are stored. That never undoes a revocation.
pub struct MergeRecords {
    /// What this amounts to, in the imperative.
    pub purpose: String,
    pub records: Vec<Record>,
}

#[async_trait(?Send)]
impl Step for MergeRecords {
    fn describe(&self) -> Vec<String> {
        vec![self.purpose.clone()]
    }

    fn report(&self) -> Vec<String> {
        Vec::new()
    }

    fn rights(&self) -> Vec<Right> {
        LedgerClient::rights_to_merge()
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let ledger = LedgerClient::new(&run.cluster);
        run.each("Recording", &self.records, async |record| ledger.merge_record(record).await).await.map(drop)
    }
}
