//! What the first upgrade to a prepared chart does, and the later ones.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use super::Installed;
use crate::lab::{exists, kubectl};
use crate::rehearse::Scene;
use crate::support::{Run, decode, encode};

const PRE_UPGRADE: i32 = 5;
const CRD_INSTALL: i32 = 11;
const DEFAULTS: &str = "replicas: 1\nimage: {repository: shop, tag: v1}\ncolour: blue\npassword: ''\nsizes: {a: 1}\nhosts: [shop.test]\nworker: false";
const VALUES: &str = "team: given-team-label\ntoken: given-token-text";

const HELPERS: &str = r#"«¦
{{- define "labels" }}app: web, heritage: {{ .Release.Service }}, team: {{ .Values.team }}{{ end }}
{{- define "salt" }}{{ randAlphaNum 12 }}{{ end }}»"#;

const WEB: &str = r#"
«¦{{- define "port" }}8080{{ end -}}
»apiVersion: extensions/v1beta1
kind: Deployment
metadata:
  name: web
spec:
  replicas: «1¦{{ .Values.replicas }}»
  template:
    metadata:
      labels: { «app: web, heritage: Tiller, team: given-team-label¦{{ include "labels" . }}» }
      annotations:
        checksum/secret: «0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef¦{{ include (print $.Template.BasePath "/secret.yaml") . | sha256sum }}»
        checksum/extra: «abcdef9876543210fedcba9876543210fedcba9876543210fedcba9876543210¦{{ include (print $.Template.BasePath "/extra.yaml") . | sha256sum }}»
        checksum/settings: «fedcba9876543210fedcba9876543210fedcba9876543210fedcba9876543210¦{{ include (print $.Template.BasePath "/settings.yaml") . | sha256sum }}»
    spec:
      containers:
        - name: app
          image: «shop:v1¦{{ .Values.image.repository }}:{{ .Values.image.tag }}»
          livenessProbe: {tcpSocket: {port: 8080}}
          env: [{name: MODE, value: normal«¦{{ .Values.unset }}»}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: { «app: web, heritage: Tiller, team: given-team-label¦{{ include "labels" . }}» }
  ports: [{port: 80, targetPort: «8080¦{{ template "port" }}»}]
"#;

const SECRET: &str = r#"
«¦{{- $ca := genCA "shop" 365 }}
»apiVersion: v1
kind: Secret
metadata: {name: web}
data:
«¦  {{- if .Values.password }}
  password: {{ .Values.password | b64enc }}
  {{- else }}
»  password: «ZHJhd24tcGFzc3dvcmQ=¦{{ randAlphaNum 14 | b64enc }}
  {{- end }}»
  ca.crt: «ZHJhd24tY2VydGlmaWNhdGU=¦{{ $ca.Cert | b64enc }}»
  id: «ZHJhd24taWRlbnRpdHk=¦{{ uuidv4 | upper | b64enc }}»
stringData:
  config: "salt=«drawn-salt-text¦{{ include "salt" . }}» token=«given-token-text¦{{ .Values.token }}»"
"#;

const SETTINGS: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  colour: «blue¦{{ .Values.colour }}»
  sizes: |
«    a: 1
    ¦{{ toYaml .Values.sizes | indent 4 }}»
    end: true
«  tiller: recent¦{{- if semverCompare ">=2.10" .Capabilities.TillerVersion.SemVer }}
  tiller: recent
{{- end }}»
"#;

const INGRESS: &str = r"
apiVersion: extensions/v1beta1
kind: Ingress
metadata: {name: web}
spec:
  rules:
«¦  {{- range .Values.hosts }}
»  - host: «shop.test¦{{ . }}»
    http:
      paths:
      - backend:
          serviceName: web
          servicePort: «80¦{{ 80 }}
  {{- end }}»
";

const DATABASE: &str = r#"
apiVersion: apps/v1beta1
kind: StatefulSet
metadata:
  name: db
spec:
  serviceName: db
  replicas: 0
  template:
    metadata:
      labels: {app: db, heritage: «Tiller¦{{ .Release.Service }}»}
      annotations:
        values: «"0123456789abcdef"¦{{ toJson .Values | sha256sum | trunc 16 | quote }}»
        deployed: «"1499999999"¦{{ .Release.Time.Seconds | quote }}»
    spec:
      containers: [{name: db, image: db, args: ["--key=«drawn-key-text¦{{ randAlpha 14 }}»", "--size=«¦{{ .Values.size }}»"]}]
  volumeClaimTemplates:
    - metadata: {name: data, labels: {heritage: «Tiller¦{{ .Release.Service | quote }}»}}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
"#;

const WORKER: &str = "«¦{{- if .Values.worker }}
apiVersion: apps/v1beta1
kind: Deployment
metadata:
  name: worker
spec:
  template:
    metadata:
      labels:
        app: worker
    spec:
      containers: [{name: app, image: worker}]
{{- end }}»";

const POLICY: &str = "
apiVersion: extensions/v1beta1
kind: PodSecurityPolicy
metadata: {name: NAMESPACE}
";

const EXTRA: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: extra}
";

const HOOK_SECRET: &str = "
apiVersion: v1
kind: Secret
metadata: {name: hooked, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}}
stringData: {key: «drawn-hook-key¦{{ randAlphaNum 14 }}»}
";

const HOOK_CLAIM: &str = "
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: hooked, annotations: {helm.sh/hook: pre-upgrade}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";

/// Everything that is known to go wrong, with live changes on top.
fn install_shop(scene: &Scene) {
    let files = [
        ("templates/_helpers.tpl", HELPERS),
        ("templates/web.yaml", WEB),
        ("templates/secret.yaml", SECRET),
        ("templates/settings.yaml", SETTINGS),
        ("templates/ingress.yaml", INGRESS),
        (
            "templates/lines.yaml",
            "\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: lines}\ndata:\n  a: |+\n    a«¦\n\n\n»",
        ),
        ("templates/worker.yaml", WORKER),
        ("templates/policy.yaml", POLICY),
        ("templates/extra.yaml", EXTRA),
        ("templates/hook-secret.yaml", HOOK_SECRET),
        ("templates/hook-claim.yaml", HOOK_CLAIM),
        ("templates/NOTES.txt", "«¦At {{ .Release.Time.Seconds }}»"),
        ("charts/db/templates/db.yaml", DATABASE),
    ];
    let hooks = [(PRE_UPGRADE, "templates/hook-secret.yaml"), (PRE_UPGRADE, "templates/hook-claim.yaml")];
    Installed { name: "shop", defaults: DEFAULTS, values: VALUES, files: &files, hooks: &hooks }.install(scene);
    scene.kubectl("create secret generic hooked --from-literal key=drawn-hook-key").run().ok();
    scene.kubectl("create -f -").feed(HOOK_CLAIM).ok();

    let container = json!({"name": "app", "image": "shop:live-hotfix", "livenessProbe": null, "env": [{"name": "MODE", "value": "live-{{ mode }}"}]});
    scene.patch("deployment/web", &json!({"spec": {"replicas": 3, "template": {"spec": {"containers": [container]}}}}));
    scene.patch("secret/web", &json!({"data": {"password": encode("live-password")}}));
    scene.kubectl("autoscale deployment web --max 9").run().ok();
    scene.kubectl("delete configmap extra").run().ok();
}

fn pods_of(scene: &Scene, workload: &str) -> Value {
    scene.get(workload)["spec"]["template"].take()
}

#[test]
#[ignore = "needs a cluster"]
fn helm_3_changes_nothing_from_1_25() {
    changes_nothing(3, 4);
}

#[test]
#[ignore = "needs a cluster"]
fn helm_4_changes_nothing_from_1_25() {
    changes_nothing(4, 3);
}

fn changes_nothing(major: u32, other_major: u32) {
    let mut scene = Scene::new("prepare-shop", major);
    install_shop(&scene);
    let before = scene.contents();
    let report = scene.prepare("-o json").run().ok().json();
    assert_eq!(scene.contents(), before);
    let release = &report["releases"][0];
    assert_eq!((&release["effects"], &release["templates"]["replaced"]), (&json!([]), &json!([])), "{report}");
    assert_eq!(release["templates"]["count"], 8);
    let container = "spec.template.spec.containers[app]";
    let fields = [
        "spec.replicas".into(),
        format!("{container}.env[MODE].value"),
        format!("{container}.image"),
        format!("{container}.livenessProbe"),
    ];
    let object = |name: &str| name.replace(' ', &format!(" {}/", scene.namespace));
    let kept = json!([
        {"object": object("Deployment web"), "fields": fields},
        {"object": object("Secret web"), "fields": ["data.password"]},
        {"object": object("ConfigMap extra"), "fields": []},
    ]);
    assert_eq!(release["kept"], kept);

    let values: Value = serde_saphyr::from_str(&scene.read_saved("shop/values.yaml")).unwrap();
    assert_eq!([&values["password"], &values["image"]["tag"]], ["live-password", "live-hotfix"]);
    assert!(scene.read_saved("shop/values.yaml").contains("from: normal\n"));
    assert_eq!(scene.saved("shop/values.yaml").metadata().unwrap().mode() & 0o777, 0o600);
    let in_git = scene.in_git();
    assert!(in_git.contains("+apiVersion: apps/v1") && in_git.contains("The server no longer serves that API."));
    for secret in ["given-t", "drawn-", "live-", "ZHJhd24t", "bGl2ZS1w", "0123456789abcdef"] {
        assert!(!in_git.contains(secret), "git takes {secret}");
    }

    // The printed commands, and then the other Helm.
    let printed = scene.prepare("").run().ok().says("as it was saved; no effect").stdout;
    let advice = |start: &str| printed.lines().find_map(|line| line.trim().strip_prefix(start)).unwrap().to_owned();
    crate::support::tillerguard(&advice("tillerguard ")).arg("--yes").run().ok();
    scene
        .helm(&format!("upgrade shop ./saved/{}/shop/chart", scene.namespace))
        .exits(1)
        .says("give this chart the values.yaml");
    scene.helm(&advice("helm ")).ok();
    assert_eq!(scene.contents(), before);
    scene.helm = crate::support::program("tests/lab/helm", &other_major.to_string()).run().ok().stdout.trim().into();
    scene.upgrade_to_saved("shop", "").ok();
    assert_eq!(scene.contents(), before);
    scene.helm("rollback shop").ok();
    assert_eq!(scene.contents(), before);

    still_works_as_a_chart(&scene);
    scene.helm("uninstall shop").ok();
    assert!(!exists(&format!("-n {} deployment/web", scene.namespace)));
}

fn still_works_as_a_chart(scene: &Scene) {
    let (web, database, secret) =
        (pods_of(scene, "deployment/web"), pods_of(scene, "statefulset/db"), scene.get("secret/web"));
    scene.kubectl("scale deployment/web --replicas 5").run().ok();
    let changes = "--set colour=red,worker=true,hosts={shop.test,www.test}";
    scene.upgrade_to_saved("shop", changes).ok();
    assert_eq!(scene.get("configmap/settings")["data"]["colour"], "red");
    assert_eq!(scene.get("deployment/web")["spec"]["replicas"], 5);
    assert_eq!(
        scene.get("ingress/web")["spec"]["rules"][1]["http"]["paths"][0]["backend"]["service"]["port"]["number"],
        80
    );
    assert_eq!(scene.get("deployment/worker")["spec"]["selector"], json!({"matchLabels": {"app": "worker"}}));
    assert_eq!((&scene.get("secret/web")["data"], &pods_of(scene, "statefulset/db")), (&secret["data"], &database));
    let restarted = pods_of(scene, "deployment/web");
    let is_new = |key: &str| restarted["metadata"]["annotations"][key] != web["metadata"]["annotations"][key];
    // The Secret has a draw that can't be read back, so its checksum changed at each of Tiller's upgrades.
    assert_eq!(["checksum/settings", "checksum/secret", "checksum/extra"].map(is_new), [true, true, false]);
    assert_eq!(restarted["spec"], web["spec"]);

    let changes = format!("{changes} --set token=another,db.size=2");
    scene.upgrade_to_saved("shop", &changes).ok();
    assert_eq!(decode(&scene.get("secret/web")["data"]["config"]), "salt=drawn-salt-text token=another");
    let renewed = pods_of(scene, "statefulset/db");
    for key in ["deployed", "values"] {
        assert_ne!(renewed["metadata"]["annotations"][key], database["metadata"]["annotations"][key]);
    }
    assert_eq!(renewed["spec"]["containers"][0]["args"], json!(["--key=drawn-key-text", "--size=2"]));
    let changed = scene.contents();
    scene.upgrade_to_saved("shop", &changes).ok();
    assert_eq!(scene.contents(), changed);
}

#[test]
#[ignore = "needs a cluster"]
fn a_template_is_replaced_only_when_no_edit_helps_from_1_22() {
    let scene = Scene::new("prepare-force", 3);
    let definition = "
apiVersion: apiextensions.k8s.io/v1beta1
kind: CustomResourceDefinition
metadata: {name: sizes.prepare.test, annotations: {helm.sh/hook: crd-install}}
spec: {group: prepare.test, version: v1, names: {kind: Size, plural: sizes}}
";
    let files = [
        (
            "templates/broken.yaml",
            "«¦{{ define \"word\" }}fine{{ end }}{{ .Chart.Nothing }}»\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: broken}\ndata: {a: '{{ \"{{\" }}'}",
        ),
        (
            "templates/user.yaml",
            "\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: user}\ndata: {a: «fine¦{{ include \"word\" . }}»}",
        ),
        (
            "templates/gone.yaml",
            "«¦{{ if .Capabilities.APIVersions.Has \"apps/v1beta2\" }}»\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: gone}\n«¦{{ end }}»",
        ),
        ("templates/crd.yaml", definition),
        ("values.schema.json", r#"{"additionalProperties": false}"#),
    ];
    Installed { name: "odd", files: &files, hooks: &[(CRD_INSTALL, "templates/crd.yaml")], ..<_>::default() }
        .install(&scene);
    kubectl("create -f -").feed(scene.tillerguard("post-render").feed(definition).ok().stdout).ok();
    let before = scene.contents();
    scene.migrate("");
    let report = scene.prepare("-o json").run().ok().json();
    let templates = json!({"count": 3, "edited": [], "replaced": ["templates/broken.yaml", "templates/gone.yaml"]});
    assert_eq!(report["releases"][0]["templates"], templates);
    assert!(scene.read_saved("odd/chart/crds/sizes.prepare.test.yaml").contains("apiextensions.k8s.io/v1\n"));
    scene.upgrade_to_saved("odd", "").ok();
    assert_eq!(scene.contents(), before);
    kubectl("delete crd sizes.prepare.test").run().ok();
}

#[test]
#[ignore = "needs a cluster"]
fn a_field_that_the_server_drops_or_fills_changes_nothing() {
    let scene = Scene::new("prepare-fields", 3);
    let template = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  strategy: {rollingUpdate: {maxSurge: 1}}
  template:
    metadata: {labels: {app: web}, annotations: null}
    spec: {containers: [{name: app, image: app, stray: true, resources: {limits: {cpu: 0.5}}}]}
---
apiVersion: v1
kind: Secret
metadata: {name: filled}
data: {key: ''}
";
    Installed { name: "web", files: &[("templates/web.yaml", template)], ..<_>::default() }.install(&scene);
    let pods = json!({"metadata": {"annotations": {"restarted": "once"}}});
    scene.patch(
        "deployment/web",
        &json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}, "template": pods}}),
    );
    scene.patch("secret/filled", &json!({"data": {"key": encode([0xff, 0])}}));
    let before = scene.contents();
    scene.prepare("").run().ok().says("0 replaced; no effect");
    scene.migrate("");
    scene.upgrade_to_saved("web", "").ok();
    assert_eq!(scene.contents(), before);
}
