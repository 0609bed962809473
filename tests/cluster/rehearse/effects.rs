//! Each effect is foretold, and then a real upgrade shows that it happens.

use serde_json::json;

use super::Scene;
use crate::conversion::stored::{DELETED, PENDING_UPGRADE, Stored};
use crate::lab::{Person, create, exists, minor_version};
use crate::support::{Run, decode, encode, eventually};

const SHOP: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: «1¦{{ .Values.replicaCount }}»
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec: {containers: [{name: app, image: 'shop:1', resources: {requests: {cpu: 0.5}}}]}
---
apiVersion: v1
kind: Service
metadata: {name: worker}
spec: {ports: [{port: 80}], selector: {app: «worker¦other»}}
---
apiVersion: v1
kind: Secret
metadata: {name: shop}
stringData:
  password: «first-password¦{{ .Values.password }}»
  generated: «first-random¦{{ randAlphaNum 12 | quote }}»
  kept: kept-value
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: NAMESPACE}
webhooks:
  - name: shop.example.com
    clientConfig: {url: 'https://127.0.0.1:1', caBundle: ''}
    sideEffects: None
    admissionReviewVersions: [v1]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: gone}
«¦{{ if .Release.IsInstall }}»
---
apiVersion: v1
kind: ConfigMap
metadata: {name: once}
«¦{{ else }}
---
apiVersion: v1
kind: Namespace
metadata: {name: NAMESPACE-new}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: inside, namespace: NAMESPACE-new}
{{ end }}»
";
const WORKER: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  selector: {matchLabels: {app: worker}}
  template:
    metadata: {labels: {app: worker, heritage: «Tiller¦{{ .Release.Service }}»}}
    spec: {containers: [{name: app, image: worker}]}
";
const HOOKED: &str = "«¦
apiVersion: v1
kind: Namespace
metadata: {name: NAMESPACE-data, annotations: {helm.sh/hook: pre-upgrade}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: schema, annotations: {helm.sh/hook: post-upgrade}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: app}]}}}»";
/// The hooks need the schema and the kind that the same upgrade brings.
const DEFINED: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: sizes.NAMESPACE.test}
spec:
  group: NAMESPACE.test
  scope: Namespaced
  names: {kind: Size, plural: sizes}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {size: {type: string, maxLength: «1¦2»}}}}}
«¦---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: colours.NAMESPACE.test}
spec:
  group: NAMESPACE.test
  scope: Namespaced
  names: {kind: Colour, plural: colours}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: NAMESPACE.test/v1
kind: Colour
metadata: {name: blue, annotations: {helm.sh/hook: post-upgrade}}
---
apiVersion: NAMESPACE.test/v1
kind: Size
metadata: {name: large, annotations: {helm.sh/hook: post-upgrade}}
size: xl»";
const FROZEN: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: frozen}
spec:
  selector: {matchLabels: {heritage: «Tiller¦{{ .Release.Service }}»}}
  template:
    metadata: {labels: {heritage: «Tiller¦{{ .Release.Service }}»}}
    spec: {containers: [{name: app, image: app}]}
";
const BROKEN: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: broken}
data: {version: 'is «v1¦{{ .Chart.ApiVersion }}»'}";
/// The server's refusal quotes the whole Secret.
const REFUSED: &str = "
apiVersion: v1
kind: Secret
metadata: {name: refused}
data: {a: «b2xkLXZhbHVl¦'not-base64!'», b: bmVpZ2hib3Vy}";
const QUIET: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: quiet, labels: {heritage: «Tiller¦{{ .Release.Service }}»}}
data: {colour: «blue¦{{ .Values.colour | default \"grey\" }}»}";

#[test]
#[ignore = "needs a cluster"]
fn foretells_each_effect_of_helm_3() {
    foretells_each_effect(3);
}

#[test]
#[ignore = "needs a cluster"]
fn foretells_each_effect_of_helm_4_from_1_22() {
    foretells_each_effect(4);
}

fn foretells_each_effect(major: u32) {
    let scene = releases_with_live_changes(major);
    let (namespace, before) = (&scene.namespace, scene.state());
    let report = scene.rehearse("-o json").run().exits(1).says("[4/4]");
    let effects = scene.effects(&report);
    let expected = [
        // Helm 4 renders a field that it does not know as empty.
        if major == 3 { "broken fails Release broken" } else { "broken changes-data ConfigMap broken data.version" },
        "hooked escalates Namespace NS-data",
        "hooked deletes Namespace NS-data",
        "hooked untried Job schema",
        "refused fails Secret refused",
        "shop escalates ConfigMap NS-new/inside",
        "shop escalates Namespace NS-new",
        "shop escalates ValidatingWebhookConfiguration NS",
        "shop deletes ConfigMap once",
        "shop undoes-live-change ConfigMap gone",
        "shop undoes-live-change Deployment shop spec.replicas spec.template.spec.containers[app].image",
        "shop undoes-live-change Secret shop data.password",
        "shop undoes-live-change ValidatingWebhookConfiguration NS webhooks[shop.example.com].clientConfig.caBundle",
        "shop changes-data Secret shop data.generated data.password",
        "shop loses-pods Service worker spec.selector.app",
        "shop restarts-pods Deployment shop spec.template.spec.containers[app].image",
        "shop restarts-pods Deployment worker spec.template.metadata.labels.heritage",
        "shop untried ConfigMap NS-new/inside",
    ];
    assert_eq!(effects, expected, "{}", report.stdout);
    for value in ["first-password", "rotated-password", "first-random", "old-value", "not-base64!", "neighbour"] {
        assert!(!report.stdout.contains(value) && !report.stdout.contains(&encode(value)), "{}", report.stdout);
    }
    let report = report.says("only because the label that says Tiller").says("from 6 to 1");
    report.says("--set replicaCount=6").says("give the live value in password");
    assert_eq!(scene.state(), before);
    assert!(!exists(&format!("namespace/{namespace}-new")));
    assert_eq!(std::fs::read_dir(scene.temporary()).unwrap().count(), 0);

    let migrated = scene.tillerguard("migrate --yes --allow-escalation shop").run().ok().stdout;
    assert!(
        migrated.ends_with(&format!("  tillerguard prepare -n {namespace} --dir lab-{namespace}-charts\n")),
        "{migrated}"
    );
    assert_eq!(scene.effects(&scene.rehearse("shop -o json").run().exits(1)), expected[5..]);
    let advised = scene.rehearse("shop --set replicaCount=6 --set password=rotated-password").run().exits(1).stdout;
    assert!(!advised.contains("spec.replicas") && !advised.contains("password"), "{advised}");

    upgrades_as_foretold(&scene, major);
    scene.rehearse("shop").run().ok().says("upgraded it already").says("1 skipped");
    scene.kubectl(&format!("delete validatingwebhookconfiguration {namespace}")).run().ok();
}

fn releases_with_live_changes(major: u32) -> Scene {
    let scene = Scene::new("rehearse", major);
    let namespace = &scene.namespace;
    scene.install("shop", "{replicaCount: 1, password: first-password}", &format!("{WORKER}---{SHOP}"));
    scene.install("hooked", "", HOOKED);
    scene.install("broken", "", BROKEN);
    scene.install("refused", "", REFUSED);
    scene.kubectl(&format!("create namespace {namespace}-data")).run().ok();
    scene.kubectl("delete configmap gone").run().ok();
    let hotfix = json!({"spec": {"containers": [{"name": "app", "image": "shop:hotfix"}]}});
    scene.patch("deployment/shop", &json!({"spec": {"replicas": 6, "template": hotfix}}));
    scene.patch("secret/shop", &json!({"stringData": {"password": "rotated-password", "added": "by hand"}}));
    let filled = json!({"name": "shop.example.com", "clientConfig": {"caBundle": encode("filled in")}});
    scene.patch(&format!("validatingwebhookconfiguration/{namespace}"), &json!({"webhooks": [filled]}));
    eventually("the worker has a pod", || scene.get("pods -l app=worker")["items"][0].is_object());
    scene
}

fn upgrades_as_foretold(scene: &Scene, major: u32) {
    let namespace = &scene.namespace;
    if major == 3 {
        scene.upgrade("broken", "").exits(1).says("ApiVersion");
    } else {
        scene.upgrade("broken", "").ok();
        assert_eq!(scene.get("configmap/broken")["data"]["version"], "is ");
    }
    scene.upgrade("refused", "").exits(1).says("base64");
    let data = format!("namespace/{namespace}-data");
    let uid = scene.get(&data)["metadata"]["uid"].take();
    scene.upgrade("hooked", "--timeout=1s");
    let now = scene.kubectl(&format!("get {data} --ignore-not-found -o json")).run().ok().stdout;
    assert!(now.contains("deletionTimestamp") || !now.contains(uid.as_str().unwrap()), "{now}");

    scene.upgrade("shop", "").ok();
    let shop = scene.get("deployment/shop")["spec"].take();
    assert_eq!([&shop["replicas"], &shop["template"]["spec"]["containers"][0]["image"]], [&json!(1), &json!("shop:1")]);
    let secret = scene.get("secret/shop")["data"].take();
    assert_eq!([decode(&secret["password"]), decode(&secret["added"])], ["first-password", "by hand"]);
    assert_ne!(decode(&secret["generated"]), "first-random");
    let webhooks = scene.get(&format!("validatingwebhookconfiguration/{namespace}"));
    assert!(webhooks["webhooks"][0]["clientConfig"]["caBundle"].is_null());
    assert_eq!(scene.get("deployment/worker")["spec"]["template"]["metadata"]["labels"]["heritage"], "Helm");
    assert_eq!(scene.get("service/worker")["spec"]["selector"]["app"], "other");
    assert!(!exists(&format!("-n {namespace} configmap/once")));
    assert!(exists(&format!("-n {namespace} configmap/gone")));
    assert!(exists(&format!("-n {namespace}-new configmap/inside")));
}

#[test]
#[ignore = "needs a cluster"]
fn judges_hooks_as_helm_3_does() {
    judges_hooks(3);
}

#[test]
#[ignore = "needs a cluster"]
fn judges_hooks_as_helm_4_does_from_1_22() {
    judges_hooks(4);
}

fn judges_hooks(major: u32) {
    let scene = Scene::new("rehearse-hooks", major);
    let hook = |name: &str, head: &str, annotation: &str| {
        format!("«¦{head}\nmetadata: {{name: {name}, annotations: {{helm.sh/hook: pre-upgrade, {annotation}}}}}»")
    };
    let config_map = "apiVersion: v1\nkind: ConfigMap";
    scene.install("defined", "", DEFINED);
    scene.install("stray", "", &hook("stray", &format!("{config_map}\nstray: field"), ""));
    let taken = hook("taken", config_map, "helm.sh/hook-delete-policy: hook-succeeded");
    scene.install("taken", "", &format!("{QUIET}\n---\n{taken}"));
    scene.kubectl("create configmap taken").run().ok();
    scene.install("account", "", &hook("account", "apiVersion: v1\nkind: ServiceAccount", ""));
    scene.kubectl("create serviceaccount account").run().ok();
    let metadata = json!({"name": "token", "annotations": {"kubernetes.io/service-account.name": "account"}});
    let kind = "kubernetes.io/service-account-token";
    create(&scene.namespace, &json!({"apiVersion": "v1", "kind": "Secret", "type": kind, "metadata": metadata})).ok();
    let report = scene.rehearse("-o json").run().exits(1);
    let is_stray_refused = minor_version() < 25;
    let mut expected = vec!["account deletes Secret token", "account deletes ServiceAccount account"];
    expected.extend([
        "defined escalates Colour blue",
        "defined escalates CustomResourceDefinition colours.NS.test",
        "defined escalates CustomResourceDefinition sizes.NS.test",
        "defined escalates Size large",
    ]);
    expected.extend(["defined untried Colour blue", "defined untried Size large"]);
    expected.extend(is_stray_refused.then_some("stray fails ConfigMap stray stray"));
    expected.push("taken fails ConfigMap taken");
    // Before Kubernetes 1.24, each account also has a token with a random name.
    let effects = scene.effects(&report).into_iter().filter(|effect| !effect.contains("account-token-"));
    assert_eq!(effects.collect::<Vec<_>>(), expected, "{}", report.stdout);

    scene.tillerguard("migrate --yes").run().ok();
    scene.upgrade("account", "").ok();
    eventually("the token is gone", || !exists(&format!("-n {} secret/token", scene.namespace)));
    scene.upgrade("stray", "").exits(is_stray_refused.into());
    scene.upgrade("taken", "").exits(1).says("already exists");
    assert_eq!(scene.get("configmap/quiet")["data"]["colour"], "blue", "Helm stops before the manifest");
    scene.kubectl(&format!("delete crd sizes.{}.test --wait=false", scene.namespace)).run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn rehearses_after_a_rollback_and_another_selector_with_helm_3() {
    rehearses_after_a_rollback_and_another_selector(3);
}

#[test]
#[ignore = "needs a cluster"]
fn rehearses_after_a_rollback_and_another_selector_with_helm_4_from_1_22() {
    rehearses_after_a_rollback_and_another_selector(4);
}

fn rehearses_after_a_rollback_and_another_selector(major: u32) {
    let scene = Scene::new("rehearse-frozen", major);
    let namespace = &scene.namespace;
    scene.install("frozen", "", FROZEN);
    scene.tillerguard("releases chart frozen --dir next").run().ok();
    scene.tillerguard("migrate --yes").run().ok();
    scene.helm("upgrade frozen ./next").exits(1).says("field is immutable");
    scene.helm("rollback frozen 1").ok();
    scene.rehearse("frozen").run().ok().says("1 of 1 ready").says("0 skipped");

    // Only an autoscaler has set the replicas so far.
    let template = FROZEN.replace("«Tiller¦", "").replace('»', "");
    scene.patch("deployment/frozen", &json!({"spec": {"replicas": 6}}));
    scene.write("next/templates/all.yaml", &format!("{template}  replicas: 1"));
    let report = scene.rehearse("frozen --chart next -o json").run().exits(1).says("from 6 to 1");
    assert_eq!(scene.effects(&report), ["frozen undoes-live-change Deployment frozen spec.replicas"]);

    scene.write("next/templates/all.yaml", &template.replace("heritage: {{ .Release.Service }}", "app: other"));
    let report = scene.rehearse("frozen --chart next -o json").run().exits(1);
    assert_eq!(scene.effects(&report), ["frozen fails Deployment frozen spec.selector"], "{}", report.stdout);
    let report = report.says("selects heritage=Tiller").says("-- 'app=other'`");
    report.says(&format!("`kubectl -n {namespace} delete deployments frozen --cascade=orphan`"));
}

#[test]
#[ignore = "needs a cluster"]
fn rehearses_another_chart_even_after_retire_with_helm_3() {
    rehearses_another_chart_even_after_retire(3);
}

#[test]
#[ignore = "needs a cluster"]
fn rehearses_another_chart_even_after_retire_with_helm_4_from_1_22() {
    rehearses_another_chart_even_after_retire(4);
}

fn rehearses_another_chart_even_after_retire(major: u32) {
    let scene = Scene::new("rehearse-chart", major);
    scene.install("quiet", "colour: blue", QUIET);
    let report = scene.rehearse("-o json").run().ok().json();
    let object = format!("ConfigMap {}/quiet", scene.namespace);
    let changes = json!([{"object": object, "action": "update", "fields": ["metadata.labels.heritage"]}]);
    let release = json!({"name": "quiet", "namespace": scene.namespace, "effects": [], "changes": changes});
    assert_eq!(report, json!({"releases": [release], "skipped": []}));

    scene.tillerguard("releases chart quiet --dir next").run().ok();
    scene.tillerguard("migrate --yes").run().ok();
    scene.tillerguard("retire --yes --backup all.jsonl").run().ok();
    scene.rehearse("quiet --chart next").run().ok().says("1 of 1 ready");
    // As in Helm, other values replace the release's.
    scene.write("other.yaml", "size: 1");
    let report = scene.rehearse("quiet --chart next -f other.yaml -o json").run().exits(1);
    assert_eq!(scene.effects(&report), ["quiet changes-data ConfigMap quiet data.colour"]);

    scene.write("next/templates/fail.yaml", "{{ if .Values.token }}{{ fail .Values.token }}{{ end }}");
    scene.write("next/templates/alias.yaml", "{{ with .Values.password }}a: {{ . }}{{ end }}");
    scene.write("next/templates/url.yaml", "{{ with .Values.dsn }}{{ fail . }}{{ end }}");
    for (setting, words) in [
        ("token=hunter2", "fail.yaml"),
        ("password=*hunter2", "unknown anchor"),
        ("password=abc,hunter2", "has no value"),
        ("dsn=postgres://shop:hunter2@db/shop", "): [hidden]"),
    ] {
        let failed = scene.rehearse(&format!("quiet --chart next --set {setting}")).run().exits(1).says(words);
        assert!(!failed.stdout.contains("hunter2"), "{}", failed.stdout);
    }

    // Helm 4 itself would drop the post-renderer's words.
    scene.write("next/templates/worker.yaml", &WORKER.replace("«Tiller¦", "").replace('»', ""));
    let reader = Person::new("record-reader", "");
    scene.kubectl("create role reader --verb get,list --resource secrets,configmaps").run().ok();
    scene.kubectl("create rolebinding reader --role reader --user record-reader").run().ok();
    let refused = scene.rehearse("quiet --chart next").env("KUBECONFIG", &reader.kubeconfig).run().exits(1);
    refused.says("post-render: could not read Deployment").says("someone who has this right");

    scene.rehearse("quiet --chart missing").run().exits(2).says("--chart missing");
    scene.rehearse("--chart next").run().exits(2).says("one release");
}

#[test]
#[ignore = "needs a cluster"]
fn a_namespaces_admin_rehearses_with_helm_3() {
    an_admin_sees_a_neighbours_service_lose_its_pods_and_what_cannot_be_rehearsed(3);
}

#[test]
#[ignore = "needs a cluster"]
fn a_namespaces_admin_rehearses_with_helm_4_from_1_22() {
    an_admin_sees_a_neighbours_service_lose_its_pods_and_what_cannot_be_rehearsed(4);
}

fn an_admin_sees_a_neighbours_service_lose_its_pods_and_what_cannot_be_rehearsed(major: u32) {
    let scene = Scene::new("rehearse-admin", major);
    let namespace = &scene.namespace;
    scene.install("worker", "", WORKER);
    let spec = json!({"ports": [{"port": 80}], "selector": {"heritage": "Tiller"}});
    create(namespace, &json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "by-hand"}, "spec": spec}))
        .ok();
    for (name, status) in [("pending", PENDING_UPGRADE), ("deleted", DELETED)] {
        create(namespace, &Stored { name, namespace, ..Stored::default() }.config_map(1, status)).ok();
    }
    let admin = Person::new("rehearser", "");
    scene.kubectl("create rolebinding rehearser --clusterrole admin --user rehearser").run().ok();
    let as_admin = |words: &str| scene.kubectl(words).env("KUBECONFIG", &admin.kubeconfig).run();
    eventually("the admin sees a pod", || as_admin("get pods").stdout.contains("worker"));

    let report = scene.rehearse("-o json").env("KUBECONFIG", &admin.kubeconfig).run().exits(2);
    let expected = [
        "worker loses-pods Service by-hand spec.selector",
        "worker restarts-pods Deployment worker spec.template.metadata.labels.heritage",
    ];
    assert_eq!(scene.effects(&report), expected, "{}", report.stdout);
    assert!(report.json()["releases"][0]["error"].as_str().unwrap().contains("Tiller is at work"));
    assert_eq!(report.json()["skipped"], json!([{"name": "deleted", "reason": "it is deleted"}]));
}
