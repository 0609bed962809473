//! A report shows nothing that the release was given, and no fix leads a password out of its Secret.

use serde_json::json;

use super::Scene;
use crate::support::{Run, decode};

const REFUSED: &str = "
apiVersion: v1
kind: Pod
metadata: {name: bare}
spec: {containers: [{name: app, image: app, args: [«first-words¦{{ .Values.motto }}»]}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: labelled, labels: {owner: '«nobody¦{{ .Values.owner }}»'}}";
const SHARED: &str = r#"«¦{{ define "address" }}db://shop:{{ .Values.word }}@db{{ end }}»
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData:
  word: «drawn-once¦{{ .Values.word | default (randAlphaNum 9) | quote }}»
---
apiVersion: v1
kind: ConfigMap
metadata: {name: client}
data: {address: '«db://shop:@db¦{{ include "address" . }}»'}"#;

#[test]
#[ignore = "needs a cluster"]
fn the_servers_refusals_show_no_given_value() {
    let scene = Scene::new("rehearse-refusals", 3);
    scene.install("shop", "{motto: first-words, owner: nobody}", REFUSED);
    let report = scene.rehearse("shop --set motto=second-words --set 'owner=third words!' -o json").run().exits(1);
    assert_eq!(scene.effects(&report), ["shop fails ConfigMap labelled metadata.labels", "shop fails Pod bare spec"]);
    let report = report.says("a valid label").says("pod updates may not change");
    assert!(!report.stdout.contains("words"), "{}", report.stdout);
}

#[test]
#[ignore = "needs a cluster"]
fn no_fix_leads_a_password_into_a_config_map() {
    let scene = Scene::new("rehearse-exposure", 3);
    scene.install("shop", "word: ''", SHARED);
    let report = scene.rehearse("shop").run().exits(1).says("make the Secret's template read it from a new value");
    let report = report.says("Do not set word to it: the chart also writes that into ConfigMap client");
    assert!(!report.stdout.contains("give the live value in"), "{}", report.stdout);

    scene.tillerguard("releases chart shop --dir next").run().ok();
    let template = std::fs::read_to_string(scene.home.path().join("next/templates/all.yaml")).unwrap();
    scene.write("next/templates/all.yaml", &template.replace(".Values.word | default", ".Values.own | default"));
    scene.rehearse("shop --chart next").run().exits(1).says("give the live value in own");
    scene.tillerguard("migrate --yes").run().ok();
    scene.helm("upgrade shop ./next -f next/release-values.yaml --set own=drawn-once").ok();
    assert_eq!(decode(&scene.get("secret/db")["data"]["word"]), "drawn-once");
    assert_eq!(scene.get("configmap/client")["data"], json!({"address": "db://shop:@db"}));
}
