use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use super::convert_all;
use crate::release::convert::destination::Destination;
use crate::release::served::Served;
use crate::release::testing::{NEW_OBJECTS, OLD_OBJECTS, live, objects, parse, serving, today};
use crate::testing::seeded;
use crate::yaml;

fn convert_on(served: &Served, manifest: &str, live_objects: &str) -> String {
    convert_all(&parse(manifest), Destination { served, live: &live(live_objects), namespace: "apps" }, &mut Vec::new())
}

fn convert(manifest: &str, live_objects: &str) -> Value {
    objects(&convert_on(&today(), manifest, live_objects)).remove(0)
}

fn deployment(api_version: &str, spec: &str) -> String {
    format!("{{apiVersion: {api_version}, kind: Deployment, metadata: {{name: web}}, spec: {{{spec}}}}}\n")
}

#[test]
fn converts_each_removed_api() {
    let (converted, expected) = (objects(&convert_on(&today(), OLD_OBJECTS, "")), objects(NEW_OBJECTS));
    assert_eq!(converted.len(), expected.len());
    converted.iter().zip(&expected).for_each(|(converted, expected)| assert_eq!(converted, expected));
}

#[test]
fn leaves_what_the_server_still_serves() {
    assert_eq!(convert_on(&today(), NEW_OBJECTS, ""), NEW_OBJECTS);
    assert_eq!(convert_on(&serving(&format!("{OLD_OBJECTS}---\n{NEW_OBJECTS}")), OLD_OBJECTS, ""), OLD_OBJECTS);
}

#[test]
fn keeps_a_pod_security_policy_while_any_version_is_served() {
    let policy = |version| format!("apiVersion: {version}\nkind: PodSecurityPolicy\n");
    let served = serving(&policy("policy/v1beta1"));
    assert_eq!(convert_on(&served, &policy("extensions/v1beta1"), ""), policy("policy/v1beta1"));
    let mut unsure = today();
    unsure.add_silent("policy/v1beta1");
    assert_eq!(convert_on(&unsure, &policy("policy/v1beta1"), ""), policy("policy/v1beta1"));
}

#[test]
fn takes_the_live_selector_and_labels_the_pods_for_it() {
    let old = deployment("apps/v1beta1", "template: {metadata: {labels: {app: web, chart: web-2, added: later}}}");
    let live = deployment("apps/v1", "selector: {matchLabels: {app: web, chart: web-1}}");
    let spec = &convert(&old, &live)["spec"];
    assert_eq!(spec["selector"], json!({"matchLabels": {"app": "web", "chart": "web-1"}}));
    assert_eq!(spec["template"]["metadata"]["labels"], json!({"app": "web", "chart": "web-1", "added": "later"}));
}

#[test]
fn takes_no_pods_from_a_service() {
    let old = deployment("apps/v1beta1", "template: {metadata: {labels: {app: old}}}")
        + "---\n{apiVersion: v1, kind: Service, spec: {selector: {app: old}}}";
    let spec = &convert(&old, &deployment("apps/v1", "selector: {matchLabels: {app: new}}"))["spec"];
    assert_eq!(spec["template"]["metadata"]["labels"], json!({"app": "old"}));
    assert_eq!(spec["selector"], json!({"matchLabels": {"app": "old"}}));
}

#[test]
fn keeps_what_was_set_by_hand_over_an_old_default() {
    let live = deployment("apps/v1", "strategy: {type: Recreate}, revisionHistoryLimit: 3");
    let spec = &convert(&deployment("extensions/v1beta1", ""), &live)["spec"];
    assert_eq!(*spec, json!({"revisionHistoryLimit": 3, "progressDeadlineSeconds": i32::MAX}));
}

#[test]
fn takes_the_live_schema_and_prunes_only_if_that_does() {
    let definition = |version, spec| {
        format!(
            "{{apiVersion: apiextensions.k8s.io/{version}, kind: CustomResourceDefinition, metadata: {{name: a}}, spec: {{{spec}}}}}"
        )
    };
    let old = definition("v1beta1", "version: v1, validation: {openAPIV3Schema: {required: [old]}}".to_owned());
    let schema = |keeps_unknown: bool| {
        let versions = "versions: [{name: v1, schema: {openAPIV3Schema: {type: object, required: [live]}}}]";
        let live = definition("v1", format!("preserveUnknownFields: {keeps_unknown}, {versions}"));
        convert(&old, &live)["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
    };
    assert_eq!(schema(false), json!({"type": "object", "required": ["live"]}));
    assert_eq!(
        schema(true),
        json!({"type": "object", "required": ["live"], "x-kubernetes-preserve-unknown-fields": true})
    );
}

fn pointers(value: &Value, path: &str, all: &mut Vec<String>) {
    let fields = value.as_object().into_iter().flatten().map(|(key, field)| (key.replace('/', "~1"), field));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
    for (key, child) in fields.chain(items) {
        all.push(format!("{path}/{key}"));
        pointers(child, &format!("{path}/{key}"), all);
    }
}

#[test]
fn converts_once_and_for_all_whatever_one_field_holds() {
    let served = today();
    for object in objects(OLD_OBJECTS) {
        let mut all = Vec::new();
        pointers(&object, "", &mut all);
        for (pointer, odd) in
            all.iter().flat_map(|at| [json!(null), json!("a"), json!([1]), json!({})].map(|odd| (at, odd)))
        {
            let mut damaged = object.clone();
            *damaged.pointer_mut(pointer).unwrap() = odd;
            let destination = Destination { served: &served, live: &<_>::default(), namespace: "apps" };
            let once = convert_all(&parse(&yaml::write(&damaged)), destination, &mut Vec::new());
            assert_eq!(convert_all(&parse(&once), destination, &mut Vec::new()), once, "{pointer}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn converts_a_document_alike_whatever_stands_beside_it(picks in any::<[Index; 4]>(), is_crlf: bool) {
        let documents: Vec<&str> = OLD_OBJECTS.split("---\n").collect();
        let picked = picks.map(|pick| *pick.get(&documents));
        let together = picked.join("--- # next\n\n---\n").replace('\n', if is_crlf { "\r\n" } else { "\n" });
        let served = today();
        let alone: Vec<Value> = picked.iter().flat_map(|document| objects(&convert_on(&served, document, ""))).collect();
        prop_assert_eq!(objects(&convert_on(&served, &together, "")), alone);
    }
}
