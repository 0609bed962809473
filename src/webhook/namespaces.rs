//! What the webhook remembers of each namespace.

use std::time::Duration;

use clap::ValueEnum;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, ServiceAccount};
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};

use super::gate_image::GateImage;
use crate::names::{SYSTEM_NAMESPACE, TILLER_ACCOUNT, unmoved_releases_selector};
use crate::policy::{Mode, NamespaceSettings};
use crate::server::{METRICS, Mirror, named};

/// A pod can arrive before the watch has delivered its brand-new namespace or account.
const NEW_OBJECT_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub enum Namespaces {
    /// With no cluster, every namespace is alike and holds no release.
    Fixed(Mode),
    Watched {
        default_mode: Mode,
        settings: Mirror<NamespaceSettings>,
        unmoved_releases: Mirror<()>,
        tiller_accounts: Mirror<()>,
        gate_image: GateImage,
    },
}

impl Namespaces {
    pub fn watch(client: &Client, default_mode: Mode, gate_image: Option<String>) -> Self {
        let namespaces = Api::<PartialObjectMeta<Namespace>>::all(client.clone());
        let config_maps = Api::<PartialObjectMeta<ConfigMap>>::all(client.clone());
        let accounts = Api::<PartialObjectMeta<ServiceAccount>>::all(client.clone());
        let settings = Mirror::spawn("namespaces", namespaces, Config::default(), move |namespace| {
            Some(NamespaceSettings::from_labels(namespace.labels(), default_mode))
        });
        let counted = settings.clone();
        METRICS.before_each_scrape(move || {
            for mode in Mode::value_variants() {
                let mut count = 0;
                counted
                    .each(|(_, name), settings| count += i64::from(settings.mode == *mode && name != SYSTEM_NAMESPACE));
                METRICS.namespaces.get_or_create(&[("mode", mode.into())]).set(count);
            }
        });
        let unmoved = Config::default().labels(&unmoved_releases_selector());
        Self::Watched {
            default_mode,
            settings,
            unmoved_releases: Mirror::spawn("releases", config_maps, unmoved, |_| Some(())),
            tiller_accounts: Mirror::spawn("accounts", accounts, named(TILLER_ACCOUNT), |_| Some(())),
            gate_image: GateImage::new(client, gate_image),
        }
    }

    pub async fn synced(&self) {
        if let Self::Watched { settings, unmoved_releases, .. } = self {
            tokio::join!(settings.synced(), unmoved_releases.synced());
        }
    }

    /// A namespace's settings, or `None` before the first sync.
    pub async fn settings(&self, namespace: &str) -> Option<NamespaceSettings> {
        match self {
            Self::Fixed(mode) => Some((*mode).into()),
            Self::Watched { default_mode, settings, .. } => {
                let key = (String::new(), namespace.to_owned());
                if let Some(Some(known)) = settings.read(|all| all.get(&key).copied()) {
                    return Some(known);
                }
                let _ = tokio::time::timeout(NEW_OBJECT_WAIT, settings.wait_until(|all| all.contains_key(&key))).await;
                settings.read(|all| all.get(&key).copied().unwrap_or((*default_mode).into()))
            }
        }
    }

    /// When in doubt it has: an install that lacks the right to watch accounts must go on admitting Tillers.
    pub async fn has_tiller_account(&self, namespace: &str) -> bool {
        let Self::Watched { tiller_accounts, .. } = self else { return true };
        let key = (namespace.to_owned(), TILLER_ACCOUNT.to_owned());
        let appears = tiller_accounts.wait_until(|all| all.contains_key(&key));
        tiller_accounts.read(|_| ()).is_none() || tokio::time::timeout(NEW_OBJECT_WAIT, appears).await.is_ok()
    }

    pub async fn gate_image(&self) -> Option<String> {
        let Self::Watched { gate_image, .. } = self else { return None };
        tokio::time::timeout(NEW_OBJECT_WAIT, gate_image.get()).await.ok()?
    }

    /// In one namespace, or with `None` in any. When in doubt, there are some.
    pub fn has_unmoved_releases(&self, namespace: Option<&str>) -> bool {
        let Self::Watched { unmoved_releases, .. } = self else { return false };
        let first = (namespace.unwrap_or_default().to_owned(), String::new());
        let is_wanted = |found: &str| namespace.is_none_or(|wanted| wanted == found);
        unmoved_releases
            .read(|all| all.range(first..).next().is_some_and(|((found, _), ())| is_wanted(found)))
            .unwrap_or(true)
    }
}
