//! The Services that an upgrade would cut off from their pods, whether or not they are the release's.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use super::fields;
use super::proxy::{Outcome, Write};
use super::report::{Effect, EffectKind};
use crate::cluster::objects::{describe, selects};
use crate::cluster::{Cluster, Query, kinds, label, name_of, namespace_of, refusal_code};
use crate::json::text;
use crate::text::some_of;

/// A workload's pod template before and after the upgrade. Null where there is none.
struct Template<'a> {
    namespace: &'a str,
    before: &'a Value,
    after: &'a Value,
}

pub async fn losing_pods(cluster: &Cluster, writes: &[Write]) -> Result<Vec<Effect>> {
    let templates: Vec<Template<'_>> = writes.iter().filter_map(template_of).collect();
    let mut effects = Vec::new();
    for (service, after) in services_at_risk(cluster, writes, &templates).await? {
        let namespace = namespace_of(&service);
        let templates: Vec<&Template<'_>> = templates.iter().filter(|own| own.namespace == namespace).collect();
        let is_left = |template: &&Template<'_>| selects(&service, template.before) && !selects(&after, template.after);
        let is_reselected = service["spec"]["selector"] != after["spec"]["selector"];
        if !is_reselected && !templates.iter().any(is_left) {
            continue;
        }
        let pods = pods_of(cluster, &service, &templates).await?;
        let stays =
            |pod: &Value| !templates.iter().any(|template| is_left(template) && is_made_from(pod, template.before));
        let gets_new_pods = templates.iter().any(|template| selects(&after, template.after));
        let (message, fix) = match pods.iter().filter(|pod| selects(&after, pod)).collect::<Vec<_>>().as_slice() {
            _ if pods.is_empty() => continue,
            [] if gets_new_pods => (
                "its new selector matches none of its pods, so it has no endpoints until new pods are ready",
                "upgrade twice: first give the pods their new labels beside the old, and then change the selector",
            ),
            [] => ("its new selector matches none of its pods", "make the chart render the live selector"),
            selected if !gets_new_pods && !selected.iter().any(|pod| stays(pod)) => (
                "the upgrade replaces or deletes its pods, and it selects none of the new ones",
                "keep the labels that it selects in the chart's pod template, or first take them out of its selector",
            ),
            _ => continue,
        };
        let mut fields: Vec<String> = fields::changed(&service, &after).iter().map(ToString::to_string).collect();
        fields.retain(|field| field.starts_with("spec.selector"));
        if fields.is_empty() {
            fields.push("spec.selector".into());
        }
        effects.push(Effect {
            kind: EffectKind::LosesPods,
            object: describe(kinds::SERVICE, &service),
            message: format!("{message}: {}", some_of(&fields)),
            fields,
            fix: fix.into(),
        });
    }
    Ok(effects)
}

fn template_of(write: &Write) -> Option<Template<'_>> {
    let (before, after) = match &write.outcome {
        Outcome::Updated { live, result } => (live, result),
        Outcome::Created { object, hook: None } => (&Value::Null, object),
        Outcome::Deleted { live, hook: None } => (live, &Value::Null),
        _ => return None,
    };
    let [before, after] = [before, after].map(|workload| &workload["spec"]["template"]);
    (before.is_object() || after.is_object()).then_some(Template {
        namespace: &write.resource.namespace,
        before,
        after,
    })
}

/// Each as it is and as it would be: those that the upgrade writes, and the neighbours of pods whose labels change.
async fn services_at_risk(
    cluster: &Cluster,
    writes: &[Write],
    templates: &[Template<'_>],
) -> Result<Vec<(Value, Value)>> {
    let own: Vec<&Write> =
        writes.iter().filter(|write| write.resource.api_version == "v1" && write.kind == "Service").collect();
    let mut services = Vec::new();
    for write in &own {
        // With no selector, its endpoints stay as they are.
        if let Outcome::Updated { live, result } = &write.outcome
            && result["spec"]["selector"].is_object()
        {
            services.push((live.clone(), result.clone()));
        }
    }
    let is_relabelled = |own: &&Template<'_>| own.before["metadata"]["labels"] != own.after["metadata"]["labels"];
    let namespaces: BTreeSet<&str> = templates.iter().filter(is_relabelled).map(|own| own.namespace).collect();
    for namespace in namespaces {
        for service in list_if_allowed(cluster, kinds::SERVICE.all_in(namespace)).await?.unwrap_or_default() {
            let is_settled = |write: &&Write| {
                (write.resource.namespace.as_str(), write.resource.name.as_str()) == (namespace, name_of(&service))
                    && matches!(write.outcome, Outcome::Updated { .. } | Outcome::Deleted { .. })
            };
            if !own.iter().any(is_settled) {
                services.push((service.clone(), service));
            }
        }
    }
    Ok(services)
}

/// For a user who may not list pods, the templates stand in for them.
async fn pods_of(cluster: &Cluster, service: &Value, templates: &[&Template<'_>]) -> Result<Vec<Value>> {
    let terms = service["spec"]["selector"].as_object().into_iter().flatten();
    let selector = terms.map(|(key, value)| format!("{key}={}", text(value))).collect::<Vec<_>>().join(",");
    let pods =
        list_if_allowed(cluster, kinds::POD.all_in(namespace_of(service)).labelled(&selector).metadata()).await?;
    let mut pods = pods.unwrap_or_else(|| templates.iter().map(|template| template.before.clone()).collect());
    pods.retain(|pod| selects(service, pod));
    Ok(pods)
}

fn is_made_from(pod: &Value, template: &Value) -> bool {
    template["metadata"]["labels"].as_object().into_iter().flatten().all(|(key, value)| value == label(pod, key))
}

async fn list_if_allowed(cluster: &Cluster, query: Query<'_>) -> Result<Option<Vec<Value>>> {
    match cluster.list(query).await {
        Err(error) if refusal_code(&error) == Some(403) => Ok(None),
        listed => listed.map(Some),
    }
}
