//! The label selectors that would gain or lose an object if its `managed-by` label became `Helm`.

use std::rc::Rc;

use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};

use crate::cluster::inventory::{label_selector, labels_of};
use crate::cluster::kinds::{self, Kind};
use crate::cluster::{Cluster, Namespaces, name_of, namespace_of, parse};
use crate::concurrent::Memo;
use crate::json::items;
use crate::names::MANAGED_BY;
use crate::release::manifest::{Manifest, kind_of};
use crate::release::served::{ObjectAddress, Served};

/// The kind that is selected, the kind that selects it, and the name of the field that holds the selector.
const SELECTIONS: [(&str, Kind, &str); 13] = [
    ("Pod", kinds::SERVICE, "selector"),
    ("Pod", kinds::POD_DISRUPTION_BUDGET, "selector"),
    ("Pod", kinds::POD_DISRUPTION_BUDGET_BEFORE_1_21, "selector"),
    ("Pod", kinds::NETWORK_POLICY, "podSelector"),
    ("Pod", kinds::POD_MONITOR, "selector"),
    ("Service", kinds::SERVICE_MONITOR, "selector"),
    ("ServiceMonitor", kinds::PROMETHEUS, "serviceMonitorSelector"),
    ("PodMonitor", kinds::PROMETHEUS, "podMonitorSelector"),
    ("PrometheusRule", kinds::PROMETHEUS, "ruleSelector"),
    ("Namespace", kinds::NETWORK_POLICY, "namespaceSelector"),
    ("Namespace", kinds::VALIDATING_WEBHOOKS, "namespaceSelector"),
    ("Namespace", kinds::MUTATING_WEBHOOKS, "namespaceSelector"),
    ("ClusterRole", kinds::CLUSTER_ROLE, "clusterRoleSelectors"),
];

/// The live objects that select by `app.kubernetes.io/managed-by`. Each kind is listed once, when it is first needed.
#[derive(Default)]
pub struct ManagedBySelectors(Memo<Option<Rc<Vec<Value>>>>);

impl ManagedBySelectors {
    /// The first object that relabelling `target` would affect. `manifest` stands in for what the user may not list.
    pub async fn affected_by(
        &self,
        cluster: &Cluster,
        served: &Served,
        manifest: &Manifest,
        address: &ObjectAddress,
        target: &Value,
    ) -> Option<String> {
        if target["metadata"]["labels"][MANAGED_BY] == "Helm" {
            return None;
        }
        for (_, kind, field) in SELECTIONS.into_iter().filter(|(selected, ..)| *selected == address.kind) {
            if served.resource(kind.api_version, kind.name).is_none() {
                continue;
            }
            let mut live = self.list(cluster, kind, Namespaces::All, field).await;
            if live.is_none() && !address.namespace.is_empty() {
                live = self.list(cluster, kind, Namespaces::One(&address.namespace), field).await;
            }
            let documents = manifest.objects().filter(|document| live.is_none() && kind_of(document) == kind.name);
            let mut selecting = live.iter().flat_map(|live| live.iter()).chain(documents);
            if let Some(object) = selecting.find(|object| is_affected(object, field, target)) {
                return Some(format!("{} {}", kind.name, name_of(object)));
            }
        }
        None
    }

    /// `None` if they can't be listed.
    async fn list(
        &self,
        cluster: &Cluster,
        kind: Kind,
        namespaces: Namespaces<'_>,
        field: &str,
    ) -> Option<Rc<Vec<Value>>> {
        let key = format!("{} {field}", kind.all_in(namespaces).path().ok()?);
        let read = async {
            let mut objects = Vec::new();
            let keep = |json: &str| {
                let object = parse(json)?;
                if selectors_in(&object, field).iter().any(|selector| selector.to_string().contains(MANAGED_BY)) {
                    objects.push(object);
                }
                Ok(())
            };
            let listed = cluster.for_each(kind.all_in(namespaces), keep).await;
            Ok(listed.ok().map(|()| Rc::new(objects)))
        };
        self.0.get(&key, read).await.ok()?
    }
}

fn is_affected(selecting: &Value, field: &str, target: &Value) -> bool {
    let before = labels_of(target);
    let mut after = before.clone();
    after.insert(MANAGED_BY.into(), "Helm".into());
    let changes = |selector: &Selector| selector.matches(&before) != selector.matches(&after);
    looks_into(selecting, namespace_of(target)) && selectors_in(selecting, field).iter().any(changes)
}

/// Whether the object's selectors apply in a namespace. Where a second selector decides that, they are taken to.
fn looks_into(selecting: &Value, namespace: &str) -> bool {
    let (spec, own) = (&selecting["spec"], namespace_of(selecting));
    match &spec["namespaceSelector"] {
        _ if own.is_empty() || namespace.is_empty() => true,
        others if others["any"] == true => true,
        others if !items(&others["matchNames"]).is_empty() => items(&others["matchNames"]).contains(&json!(namespace)),
        Value::Null => own == namespace || spec.to_string().contains("amespaceSelector\""),
        _ => own == namespace,
    }
}

/// The selectors in each field of this name, at any depth.
fn selectors_in(part: &Value, field: &str) -> Vec<Selector> {
    let mut found: Vec<Selector> = items(part).iter().flat_map(|item| selectors_in(item, field)).collect();
    for (key, value) in part.as_object().into_iter().flatten() {
        match value {
            _ if key != field => found.extend(selectors_in(value, field)),
            Value::Array(list) => found.extend(list.iter().filter_map(label_selector)),
            one => found.extend(label_selector(one)),
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_selector_whose_answer_changes_is_affected() {
        let target = json!({"metadata": {"namespace": "apps", "labels": {MANAGED_BY: "Tiller", "app": "shop"}}});
        let tiller = json!({"matchLabels": {MANAGED_BY: "Tiller"}});
        let either = json!({"matchExpressions": [{"key": MANAGED_BY, "operator": "In", "values": ["Tiller", "Helm"]}]});
        for (namespace, spec, expected) in [
            ("apps", json!({"selector": {MANAGED_BY: "Tiller"}}), true),
            ("apps", json!({"selector": {MANAGED_BY: "Helm"}}), true),
            ("apps", json!({"selector": {MANAGED_BY: "Tiller", "app": "blog"}}), false),
            ("apps", json!({"selector": {"app": "shop"}}), false),
            ("apps", json!({"selector": either}), false),
            ("apps", json!({"selector": tiller}), true),
            ("other", json!({"selector": tiller}), false),
            ("other", json!({"selector": tiller, "namespaceSelector": {}}), false),
            ("other", json!({"selector": tiller, "namespaceSelector": {"any": true}}), true),
            ("other", json!({"selector": tiller, "namespaceSelector": {"matchNames": ["apps"]}}), true),
            ("apps", json!({"selector": tiller, "namespaceSelector": {"matchNames": ["other"]}}), false),
            ("other", json!({"ingress": [{"from": [{"selector": tiller, "namespaceSelector": {}}]}]}), true),
        ] {
            let selecting = json!({"metadata": {"namespace": namespace}, "spec": spec});
            assert_eq!(is_affected(&selecting, "selector", &target), expected, "{selecting}");
        }
    }
}
