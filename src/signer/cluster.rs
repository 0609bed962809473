//! The signer's backend in a cluster: rights from RBAC, state in our namespace.

use anyhow::{Context, Result};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, Client};

use super::authorities::{Authorities, NamespaceId};
use super::front_proxy::User;
use super::issue::Backend;
use super::record::Record;
use super::resource::{GROUP, PLURAL};
use crate::names::SYSTEM_NAMESPACE;
use crate::pki::{Lineage, Profile};

pub struct Cluster {
    pub client: Client,
    profile: Profile,
    authorities: Authorities,
}

impl Cluster {
    pub fn new(client: Client, profile: Profile) -> Self {
        Self { authorities: Authorities::new(client.clone()), client, profile }
    }
}

impl Backend for Cluster {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    async fn is_allowed(&self, user: &User, verb: &str, namespace: &str) -> Result<bool> {
        let attributes = ResourceAttributes {
            group: Some(GROUP.into()),
            version: Some("v1".into()),
            resource: Some(PLURAL.into()),
            verb: Some(verb.into()),
            namespace: Some(namespace.into()),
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
        NamespaceId::find(&self.client, name).await
    }

    async fn lineage(&self, namespace: &NamespaceId) -> Result<Option<Lineage>> {
        self.authorities.get(namespace).await
    }

    async fn lineage_or_new(&self, namespace: &NamespaceId) -> Result<Lineage> {
        self.authorities.get_or_create(namespace, &self.profile).await
    }

    async fn record(&self, namespace: &NamespaceId, record: &Record) -> Result<()> {
        let api = Api::<ConfigMap>::namespaced(self.client.clone(), SYSTEM_NAMESPACE);
        let created = api.create(&PostParams::default(), &record.to_config_map(namespace)?).await;
        created
            .map(drop)
            .with_context(|| format!("could not record the certificate in {SYSTEM_NAMESPACE}, so none was issued"))
    }
}
