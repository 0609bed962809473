//! What keeps Tiller from managing a release, and what will surprise its owner under Helm 3.

use serde_json::{Value, json};

use super::destination::{Destination, LiveObjects};
use super::revision::Revision;
use super::{flux, frozen};
use crate::finding::{Command, Finding, Fix, Rule};
use crate::json::text;
use crate::release::helm2::{Event, Hook, StoredChart};
use crate::release::manifest::{Manifest, api_version_of, kind_of};
use crate::release::removed::{self, WORKLOADS};
use crate::release::served::Served;
use crate::text::shell_word;

/// The objects that the server refuses in the version in which Tiller would send them. Those that `migrate`
/// can't mend come with a fix.
pub fn removed_apis(revision: &Revision, served: &Served) -> Vec<Finding> {
    use Event::{PostDelete, PostRollback, PostUpgrade, PreDelete, PreRollback, PreUpgrade};
    let is_ahead =
        |event| matches!(event, PreUpgrade | PostUpgrade | PreRollback | PostRollback | PreDelete | PostDelete);
    let hooks = revision.hooks().filter(|(hook, _)| hook.events().any(is_ahead)).map(|(_, manifest)| manifest);
    let live = LiveObjects::default();
    let destination = revision.destination(served, &live);
    let objects = [&revision.manifest].into_iter().chain(hooks).flat_map(Manifest::objects);
    let unserved = objects.filter(|object| served.lacks(api_version_of(object), kind_of(object)));
    let finding = |object| {
        let message = format!(
            "the server no longer serves it as {}, so Tiller can't upgrade, roll back or delete the release",
            api_version_of(object)
        );
        let fix = fix_for_unserved(object, served).unwrap_or_default();
        Finding::warning(Rule::RemovedApi, destination.describe(object), message, fix)
    };
    unserved.map(finding).collect()
}

/// What no record can mend. Where `live` lacks an object, its document stands in.
pub fn of(revision: &Revision, served: &Served, live: &LiveObjects) -> Vec<Finding> {
    let destination = revision.destination(served, live);
    let mut findings = Vec::new();
    for object in revision.manifest.objects() {
        let checks = [frozen_label, blank_data, resource_policy, two_groups, unserved_kind];
        findings.extend(checks.iter().filter_map(|check| check(object, destination)));
    }
    for (hook, manifest) in revision.hooks() {
        findings.extend(manifest.objects().filter_map(|object| changed_hook(hook, destination.describe(object))));
    }
    findings.extend(flux::finding(&revision.manifest, destination));
    removed_values(&revision.release.chart, &revision.release.chart.metadata.name, &mut findings);
    findings.sort();
    findings.dedup();
    findings
}

/// Whether `of` consults the live object.
pub fn needs_live_object(object: &Value) -> bool {
    frozen::concerns(object) || blank_keys(object).next().is_some()
}

/// Helm 3 takes these flags, and so does Helm 4 with our plugin.
pub const POST_RENDER_FLAGS: &str = "--post-renderer=tillerguard --post-renderer-args=post-render";
pub const POST_RENDER_NAMESPACE: &str = "--post-renderer-args=--namespace";

fn upgrade_through_post_render(namespace: &str) -> String {
    let namespace = shell_word(namespace);
    format!("once it is migrated, give `helm upgrade` {POST_RENDER_FLAGS} {POST_RENDER_NAMESPACE}={namespace}")
}

fn frozen_label(object: &Value, destination: Destination<'_>) -> Option<Finding> {
    let kind = kind_of(object);
    if !frozen::concerns(object) {
        return None;
    }
    let defaulted = json!({"spec": {"selector": object["spec"]["template"]["metadata"]["labels"]}});
    let current = Some(destination.live_object(object)).filter(|live| !live.is_null()).unwrap_or(object);
    let has_default_selector = WORKLOADS.contains(&kind) && current["spec"]["selector"].is_null();
    let in_selector = frozen::in_selector(if has_default_selector { &defaulted } else { current });
    let in_claims = frozen::in_claim_templates(current);
    let (key, place) = match (in_selector.first(), in_claims.first()) {
        (Some(key), _) => (key, if kind == "Job" { "pod template" } else { "selector" }),
        (None, key) => (key?, "claim template"),
    };
    let outcome = if WORKLOADS.contains(&kind) || ["Job", "PersistentVolumeClaim"].contains(&kind) {
        "so the first upgrade would be refused"
    } else {
        "so after an upgrade it would miss the pods that keep the old label"
    };
    let message = format!("its {place} holds {key}: Tiller, which Helm 3 renders as Helm, {outcome}");
    let fix = upgrade_through_post_render(destination.namespace);
    Some(Finding::warning(Rule::FrozenLabel, destination.describe(object), message, fix))
}

/// Charts leave a key blank for a hook or a person to fill. Tiller never looked at the live object, but Helm 3 does.
fn blank_data(object: &Value, destination: Destination<'_>) -> Option<Finding> {
    let mut blank = blank_keys(object).peekable();
    let live = &blank.peek().map(|_| destination.live_object(object))?["data"];
    let filled: Vec<&str> = blank.filter(|key| !text(&live[key]).is_empty()).collect();
    (!filled.is_empty()).then(|| {
        let message = format!(
            "the chart leaves {} blank, so an upgrade or a rollback by Helm 3 would erase what the live object holds there",
            filled.join(", ")
        );
        let fix = "save the object, and give those keys their values in the chart";
        Finding::warning(Rule::BlankData, destination.describe(object), message, fix)
    })
}

fn blank_keys(object: &Value) -> impl Iterator<Item = &str> {
    let data = object["data"].as_object().filter(|_| ["Secret", "ConfigMap"].contains(&kind_of(object)));
    data.into_iter().flatten().filter(|(_, value)| value.is_null() || *value == "").map(|(key, _)| key.as_str())
}

fn resource_policy(object: &Value, destination: Destination<'_>) -> Option<Finding> {
    let policy = object["metadata"]["annotations"].get("helm.sh/resource-policy").filter(|policy| *policy != "keep")?;
    let (outcome, fix) = if policy == "delete" {
        ("`helm uninstall` will leave it behind", "remove the annotation from the chart".into())
    } else {
        let (kind, name) = (kind_of(object).to_lowercase(), text(&object["metadata"]["name"]));
        let namespace = destination.place(object).map(|place| place.namespace).filter(|own| !own.is_empty());
        let words = [namespace.as_deref().unwrap_or(destination.namespace), &kind, name];
        let annotate = Command::kubectl("annotate --overwrite -n").args(words).words("helm.sh/resource-policy=keep");
        let fix = Fix::after("write keep in the chart, and run", annotate);
        ("Helm 3 will delete it when a chart no longer holds it", fix)
    };
    let message = format!("its helm.sh/resource-policy is {policy}, not \"keep\", so {outcome}");
    Some(Finding::warning(Rule::ResourcePolicy, destination.describe(object), message, fix))
}

fn two_groups(object: &Value, destination: Destination<'_>) -> Option<Finding> {
    let (api_version, kind) = (api_version_of(object), kind_of(object));
    removed::is_in_two_groups(api_version, kind, destination.served).then(|| {
        let rule = if kind == "Ingress" { Rule::TwoIngressGroups } else { Rule::TwoGroups };
        let message = format!(
            "it is recorded as {api_version}, and this server serves it in two groups: if the next chart names the \
             other, Helm deletes it"
        );
        let fix = upgrade_through_post_render(destination.namespace);
        Finding::warning(rule, destination.describe(object), message, fix)
    })
}

fn unserved_kind(object: &Value, destination: Destination<'_>) -> Option<Finding> {
    let fix = fix_for_unserved(object, destination.served)?;
    let message = format!(
        "the server does not serve it as {} and we know no successor, so Helm 3 can't upgrade, roll back or uninstall \
         the release either",
        api_version_of(object)
    );
    Some(Finding::warning(Rule::UnservedKind, destination.describe(object), message, fix))
}

/// `None` if the object is served, or can be converted.
fn fix_for_unserved(object: &Value, served: &Served) -> Option<String> {
    let (api_version, kind) = (api_version_of(object), kind_of(object));
    if !served.lacks(api_version, kind) || removed::is_convertible(api_version, kind, served) {
        return None;
    }
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let Some(resource) = served.resource_in_group(group, kind) else {
        return Some("install its CustomResourceDefinition again, with that version served".to_owned());
    };
    Some(format!(
        "serve {version} again until the release has been upgraded to a chart without it. Run {}, and \
         give {version} served: true; if it is not listed, add it as a copy of another version with storage: false",
        Command::kubectl("edit crd").arg(format!("{}.{group}", resource.plural))
    ))
}

fn changed_hook(hook: &Hook, object: String) -> Option<Finding> {
    let has = |wanted| hook.events().any(|event| event == wanted);
    let holds_data = ["Secret", "PersistentVolumeClaim"].contains(&hook.kind.as_str());
    let (rule, message, fix) = if has(Event::CrdInstall) {
        let message =
            "it is a crd-install hook, which Helm 3 skips: the object stays, but no release owns or updates it";
        (Rule::CrdInstall, message, "move it into the chart's crds/ folder")
    } else if has(Event::TestFailure) {
        (Rule::TestFailure, "it is a test-failure hook, which Helm 3 never runs", "rewrite it as a test that succeeds")
    } else if holds_data && hook.delete_policies.is_empty() && (has(Event::PreUpgrade) || has(Event::PostUpgrade)) {
        let message = "it is a hook with no delete policy, which Helm 3 deletes and makes again at each upgrade";
        (Rule::RecreatedHook, message, "make it an ordinary object of the chart if its content must last")
    } else {
        return None;
    };
    Some(Finding::warning(rule, object, message, fix))
}

fn removed_values(chart: &StoredChart, folder: &str, findings: &mut Vec<Finding>) {
    // Charts pass values through `tpl`, so those can hold actions too.
    let values = String::from_utf8_lossy(&chart.values.raw);
    let values: String = values.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#')).collect();
    let templates = chart.templates.iter().map(|file| (file.name.as_str(), String::from_utf8_lossy(&file.data)));
    for (name, source) in templates.chain([("values.yaml", values.into())]) {
        let actions = source.split("{{").skip(1).filter_map(|rest| rest.split("}}").next());
        let actions = actions.filter(|action| !action.trim_start_matches(['-', ' ']).starts_with("/*"));
        for (value, fix) in [(".Release.Time", "use `now` instead"), (".Capabilities.TillerVersion", "remove it")] {
            if source.contains(value) && actions.clone().any(|action| action.contains(value)) {
                let message = format!("it uses {value}, which Helm 3 does not have");
                let fix = format!("in the chart, {fix}; `releases chart` saves the stored one");
                findings.push(Finding::warning(Rule::RemovedValue, format!("{folder}/{name}"), message, fix));
            }
        }
    }
    for subchart in &chart.subcharts {
        removed_values(subchart, &format!("{folder}/charts/{}", subchart.metadata.name), findings);
    }
}
