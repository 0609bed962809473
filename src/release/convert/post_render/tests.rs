use proptest::prelude::*;
use serde_json::Value;

use super::{fit, keep_recorded_groups};
use crate::release::convert::destination::{Destination, LiveObjects};
use crate::release::convert::selector_change::{self, SelectorChange};
use crate::release::testing::{live, objects, parse, serving, today};
use crate::testing::seeded;

fn fit_to(rendered: &str, live_objects: &str) -> (Vec<Value>, Vec<SelectorChange>) {
    let served = serving(rendered);
    let places = Destination { served: &served, live: &LiveObjects::default(), namespace: "apps" };
    let live = objects(live_objects).into_iter().filter_map(|object| Some((places.place(&object)?, Some(object))));
    let destination = Destination { live: &live.collect(), ..places };
    let fitted = fit(&parse(rendered), destination);
    (objects(&fitted), selector_change::find(&parse(&fitted), destination))
}

fn object(kind: &str, name: &str, spec: &str) -> String {
    format!("---\n{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: {name}}}, spec: {spec}}}\n")
}

fn deployment(name: &str, selector: &str, labels: &str) -> String {
    let spec =
        format!("{{selector: {{matchLabels: {{{selector}}}}}, template: {{metadata: {{labels: {{{labels}}}}}}}}}");
    object("Deployment", name, &spec)
}

fn service(name: &str, selector: &str) -> String {
    object("Service", name, &format!("{{selector: {{{selector}}}}}"))
}

fn frozen(name: &str, by: &str) -> String {
    let labels = format!("app: {name}, by: {by}");
    deployment(name, &labels, &labels)
}

#[test]
fn keeps_tiller_only_where_it_is_frozen() {
    let manifest = |frozen: &str, later: &str, free: &str| {
        format!(
            "
apiVersion: apps/v1
kind: StatefulSet
metadata: {{name: db, labels: {{by: {free}}}}}
spec:
  selector: {{matchLabels: {{by: {frozen}}}}}
  template: {{metadata: {{labels: {{by: {frozen}, other: {free}}}}}}}
  volumeClaimTemplates: [{{metadata: {{name: data, labels: {{claim: {frozen}}}}}}}]
---
{{apiVersion: batch/v1, kind: Job, metadata: {{name: once}}, spec: {{template: {{metadata: {{labels: {{job: {frozen}}}}}}}}}}}
---
{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: newer}}, spec: {{selector: {{matchLabels: {{by: Helm}}}}}}}}
---
{{apiVersion: v1, kind: Service, metadata: {{name: {later}}}, spec: {{selector: {{by: {frozen}}}}}}}"
        )
    };
    let destination =
        Destination { served: &today(), live: &live(&manifest("Tiller", "old", "Tiller")), namespace: "apps" };
    let fitted = fit(&parse(&manifest("Helm", "added", "Helm")), destination);
    assert_eq!(objects(&fitted), objects(&manifest("Tiller", "added", "Helm")));
}

#[test]
fn a_selector_follows_its_pods_after_a_failed_upgrade() {
    let manifest = |old_pods: &str, old_services: &str| {
        [
            frozen("old", old_pods),
            service("old", &format!("app: old, by: {old_services}")),
            service("leader", &format!("app: old, role: set-at-run-time, by: {old_services}")),
            frozen("new", "Helm"),
            service("new", "app: new, by: Helm"),
            deployment("rolled", "app: rolled", "app: rolled, by: Helm"),
            service("rolled", "app: rolled, by: Helm"),
            service("elsewhere", "app: elsewhere, by: Helm"),
        ]
        .concat()
    };
    assert_eq!(
        fit_to(&manifest("Helm", "Helm"), &manifest("Tiller", "Helm")).0,
        objects(&manifest("Tiller", "Tiller"))
    );
}

#[test]
fn pods_and_custom_resources_share_the_label_and_what_selects_other_objects_does_not() {
    let manifest = |by: &str, own: &str| {
        let selector = |app, by| format!("{{selector: {{matchLabels: {{app: {app}, by: {by}}}}}}}");
        [
            frozen("web", by),
            format!("---\n{{apiVersion: v1, kind: Pod, metadata: {{name: bare, labels: {{app: web, by: {by}}}}}}}\n"),
            object("PodMonitor", "pods", &selector("web", by)),
            object("Prometheus", "made", &format!("{{podMetadata: {{labels: {{app: web, by: {by}}}}}}}")),
            object("ServiceMonitor", "services", &selector("web", own)),
            object("Dashboard", "config-maps", &selector("boards", own)),
        ]
        .concat()
    };
    assert_eq!(
        fit_to(&manifest("Helm", "Helm"), &manifest("Tiller", "Tiller")).0,
        objects(&manifest("Tiller", "Helm"))
    );
}

#[test]
fn keeps_a_longer_live_selector_only_while_the_pods_match_it() {
    let live = deployment("web", "app: web, chart: web-1", "app: web, chart: web-1");
    let (fitted, changes) = fit_to(&deployment("web", "app: web", "app: web, chart: web-1"), &live);
    assert_eq!((fitted, changes.len()), (objects(&live), 0));
    assert_eq!(fit_to(&deployment("web", "app: web", "app: web, chart: web-2"), &live).1.len(), 1);
}

#[test]
fn advises_only_labels_that_keep_the_pods_in_their_old_services() {
    let rendered = deployment("web", "app: next, name: web", "app: next, name: web, tier: 'a b', chart: web-2")
        + &service("web", "tier: 'a b'")
        + &service("other", "name: other");
    let old = "{selector: {matchLabels: {app: web}, matchExpressions: [{key: zone, operator: NotIn, values: [a, b]}]}}";
    let expected = [
        "kubectl -n apps label pods --overwrite -l 'app=web,zone notin (a,b)' -- 'name=web' 'tier=a b'",
        "kubectl -n apps delete plural web --cascade=orphan",
    ];
    assert_eq!(
        fit_to(&rendered, &object("Deployment", "web", old)).1[0]
            .commands
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn advises_against_old_and_new_pods_side_by_side_where_they_would_share_a_volume() {
    let (live, next) = (deployment("web", "app: web", "app: web"), deployment("web", "name: web", "name: web"));
    assert_eq!(fit_to(&next, &live).1[0].interruption, None);
    let recreated = |text: &str| text.replace("selector:", "strategy: {type: Recreate}, selector:");
    let with_claim = next.replace("template: {", "template: {spec: {volumes: [{persistentVolumeClaim: {}}]}, ");
    for (next, live) in [(&recreated(&next), &live), (&next, &recreated(&live)), (&with_claim, &live)] {
        let change = fit_to(next, live).1.remove(0);
        assert_eq!(
            change.commands,
            [crate::finding::Command::kubectl_in("apps", "delete plural web --cascade=foreground")]
        );
        assert!(change.interruption.unwrap().contains("is down until"));
    }
}

#[test]
fn lets_a_hook_and_an_empty_field_differ_from_the_live_selector() {
    let live = deployment("web", "app: web", "app: web");
    let hook =
        deployment("web", "app: next", "app: next").replace("name: web", "name: web, annotations: {helm.sh/hook: a}");
    assert!(fit_to(&hook, &live).1.is_empty());
    let spelled_out = object("Deployment", "web", "{selector: {matchLabels: {app: web}, matchExpressions: []}}");
    assert!(fit_to(&spelled_out, &live).1.is_empty());
}

#[test]
fn an_object_stays_in_its_recorded_group_unless_helm_would_keep_it() {
    let ingress = |version: &str, metadata: &str, spec: &str| {
        format!("---\n{{apiVersion: {version}, kind: Ingress, metadata: {{name: web, {metadata}}}, spec: {spec}}}\n")
    };
    let spec = |default: &str, first: &str, second: &str| {
        format!("{{{default}: {first}, rules: [{{http: {{paths: [{{pathType: Prefix, backend: {second}}}]}}}}]}}")
    };
    let old = spec("backend", "{serviceName: a, servicePort: 80}", "{serviceName: b, servicePort: web}");
    let new =
        spec("defaultBackend", "{service: {name: a, port: {number: 80}}}", "{service: {name: b, port: {name: web}}}");
    let (old, kept, new) = (
        ingress("extensions/v1beta1", "", &old),
        ingress("networking.k8s.io/v1", "annotations: {helm.sh/resource-policy: keep}", &new),
        ingress("networking.k8s.io/v1", "", &new),
    );
    let elsewhere = old.replace("name: web,", "name: web, namespace: other,");
    let served = serving(&format!("{old}{new}"));
    let destination = Destination { served: &served, live: &LiveObjects::default(), namespace: "apps" };
    for (rendered, recorded, expected) in
        [(&new, &old, &old), (&old, &new, &new), (&kept, &old, &kept), (&new, &elsewhere, &new)]
    {
        assert_eq!(
            objects(&keep_recorded_groups(&parse(rendered), &objects(recorded), destination)),
            objects(expected)
        );
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn each_service_selects_the_pods_that_are_running(parts in any::<[(bool, bool, bool); 3]>()) {
        let by = |is_old| if is_old { "Tiller" } else { "Helm" };
        let (mut rendered, mut live) = (frozen("base", "Helm"), frozen("base", "Tiller"));
        for (app, (is_frozen, are_pods_old, is_service_old)) in ["a", "b", "c"].into_iter().zip(parts) {
            for (manifest, pods, selected) in [(&mut rendered, "Helm", "Helm"), (&mut live, by(are_pods_old), by(is_service_old))] {
                let unfrozen = deployment(app, &format!("app: {app}"), &format!("app: {app}, by: {pods}"));
                *manifest += &if is_frozen { frozen(app, pods) } else { unfrozen };
                *manifest += &service(app, &format!("app: {app}, by: {selected}"));
            }
        }
        let (fitted, changes) = fit_to(&rendered, &live);
        prop_assert!(changes.is_empty());
        for (fitted, live) in fitted[1..].chunks(2).zip(objects(&live)[1..].chunks(2)) {
            prop_assert_eq!(&fitted[0], &live[0]);
            prop_assert_eq!(&fitted[1]["spec"]["selector"], &live[0]["spec"]["template"]["metadata"]["labels"]);
        }
    }
}
