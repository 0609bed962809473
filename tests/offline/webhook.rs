use serde_json::{Value, json};

use crate::dev::Dev;
use crate::support::{IMAGE, Run, WORKLOAD_KINDS, decode, review, safe_pod, tillerguard, unsafe_pod, workload};

fn ask(dev: &Dev, path: &str, review: &Value) -> Value {
    let reply = dev.webhook.post(path, "", review.to_string());
    assert_eq!(reply.code, 200, "{reply:?}");
    reply.json()["response"].take()
}

fn is_allowed(dev: &Dev, object: &Value, old: Option<&Value>) -> bool {
    ask(dev, "/validate", &review(object, old))["allowed"] == true
}

fn mutate(dev: &Dev, pod: &Value) -> Value {
    let response = ask(dev, "/mutate", &review(pod, None));
    assert_eq!(response["patchType"], "JSONPatch");
    let mut patched = pod.clone();
    json_patch::patch(&mut patched, &serde_json::from_str::<json_patch::Patch>(&decode(&response["patch"])).unwrap())
        .unwrap();
    patched
}

#[test]
fn answers_in_the_version_it_was_asked_in() {
    let dev = Dev::start("");
    for version in ["admission.k8s.io/v1", "admission.k8s.io/v1beta1"] {
        let mut review = review(&unsafe_pod(), None);
        review["apiVersion"] = json!(version);
        let reply = dev.webhook.post("/validate", "", review.to_string()).json();
        assert_eq!(
            [&reply["apiVersion"], &reply["kind"], &reply["response"]["uid"]],
            [version, "AdmissionReview", "the-uid"]
        );
        assert_eq!(reply["response"]["status"]["code"], 403);
    }
}

#[test]
fn refuses_every_kind_of_unsafe_workload_and_mutates_none() {
    let dev = Dev::start("");
    for kind in WORKLOAD_KINDS {
        let message =
            ask(&dev, "/validate", &review(&workload(kind, &unsafe_pod()), None))["status"]["message"].to_string();
        for expected in [kind, "default-service-account", "configmap-storage", "tillerguard setup -n team"] {
            assert!(message.contains(expected), "{message}");
        }
        let safe = workload(kind, &safe_pod());
        assert!(is_allowed(&dev, &safe, None));
        assert_eq!(ask(&dev, "/mutate", &review(&safe, None)), json!({"uid": "the-uid", "allowed": true}));
    }
}

#[test]
fn a_pod_passes_only_once_it_is_patched_and_is_patched_only_once() {
    let dev = Dev::start("");
    assert!(!is_allowed(&dev, &safe_pod(), None));
    let patched = mutate(&dev, &safe_pod());
    assert!(is_allowed(&dev, &patched, None));
    assert!(ask(&dev, "/mutate", &review(&patched, None))["patch"].is_null());
    let warnings = ask(&dev, "/mutate", &review(&safe_pod(), None))["warnings"].take();
    assert!(warnings.to_string().contains("tillerguard login -n team"));
    assert!(warnings.as_array().unwrap().iter().all(|warning| warning.as_str().unwrap().len() <= 120));
}

#[test]
fn a_neighbour_that_will_be_shut_out_is_named_once_with_its_remedy() {
    let (dev, mut pod) = (Dev::start(""), safe_pod());
    let operator = json!({"name": "operator", "image": "a", "args": ["--host=localhost:44134"]});
    pod["spec"]["containers"].as_array_mut().unwrap().push(operator);
    for (path, object) in [("/mutate", &pod), ("/validate", &workload("Deployment", &pod))] {
        let warnings = ask(&dev, path, &review(object, None))["warnings"].to_string();
        assert_eq!(warnings.matches("plaintext-neighbour").count(), 1, "{warnings}");
        assert!(warnings.contains("operator") && warnings.contains("--secret team/tiller-client"), "{warnings}");
    }
}

#[test]
fn reading_less_of_a_pod_changes_nothing_about_its_patch() {
    let mut pod = safe_pod();
    let token = json!({"name": "t", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"});
    pod["spec"]["volumes"] = json!([{"name": "t", "secret": {"secretName": "default-token-a"}}, {"name": "b", "emptyDir": {"medium": "Memory"}}]);
    let container = json!({
        "volumeMounts": [token], "resources": {}, "ports": [{"name": "a", "containerPort": 44134, "protocol": "TCP"}],
        "livenessProbe": {"grpc": {"port": 44134}, "periodSeconds": 3}, "startupProbe": {"tcpSocket": {"port": "a"}},
    });
    json_patch::merge(&mut pod["spec"]["containers"][0], &container);
    for (mode, account) in [("enforce", "tiller"), ("repair", "default")] {
        pod["spec"]["serviceAccountName"] = json!(account);
        let from_file = tillerguard(&format!("harden --mode {mode} -o json -")).feed(pod.to_string()).ok().json();
        assert_eq!(mutate(&Dev::start(&format!("--default-mode {mode}")), &pod), from_file);
    }
}

#[test]
fn an_update_passes_unless_it_touches_tiller() {
    let dev = Dev::start("");
    let old = workload("Deployment", &unsafe_pod());
    let mut new = old.clone();
    new["spec"]["replicas"] = json!(0);
    assert!(is_allowed(&dev, &new, Some(&old)));
    new["spec"]["template"]["spec"]["containers"][0]["image"] = json!("tiller:v2.16.0");
    assert!(!is_allowed(&dev, &new, Some(&old)));

    let mut debugged = unsafe_pod();
    debugged["spec"]["ephemeralContainers"] = json!([{"name": "debug", "image": "busybox"}]);
    assert!(is_allowed(&dev, &debugged, Some(&unsafe_pod())));
    assert!(ask(&dev, "/mutate", &review(&debugged, Some(&unsafe_pod())))["patch"].is_null());
    debugged["spec"]["ephemeralContainers"][0]["image"] = json!(IMAGE);
    assert!(!is_allowed(&dev, &debugged, Some(&unsafe_pod())));

    let before_1_22 = |containers: Value| json!({"kind": "EphemeralContainers", "ephemeralContainers": containers});
    assert!(!is_allowed(&dev, &before_1_22(json!([{"name": "a", "image": IMAGE}])), Some(&before_1_22(json!([])))));
}

#[test]
fn nothing_on_a_pod_exempts_it() {
    let dev = Dev::start("");
    let mut pod = unsafe_pod();
    pod["metadata"]["namespace"] = json!("tillerguard-system");
    pod["metadata"]["labels"] = json!({"tillerguard.dev/mode": "off", "tillerguard.dev/hardened": "true"});
    pod["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "x"});
    assert!(!is_allowed(&dev, &pod, None));

    let mut from_kubelet = review(&pod, None);
    from_kubelet["request"]["userInfo"]["username"] = json!("system:node:a");
    assert_eq!(ask(&dev, "/validate", &from_kubelet)["allowed"], true);
    assert!(ask(&dev, "/mutate", &from_kubelet)["patch"].is_null());
}

#[test]
fn an_escaped_letter_or_a_repeated_key_hides_no_tiller() {
    let dev = Dev::start("");
    let plain = review(&unsafe_pod(), None).to_string();
    for body in [
        plain.replace("tiller", "\\u0074iller"),
        plain.replace("\"containers\"", "\"c\\u006fntainers\""),
        plain.replace("\"containers\"", "\"containers\":[],\"containers\""),
    ] {
        assert_eq!(dev.webhook.post("/validate", "", &body).json()["response"]["status"]["code"], 403, "{body}");
    }
}

#[test]
fn warn_and_off_admit_an_unsafe_tiller_unchanged() {
    for (mode, warnings) in [("warn", 4), ("off", 0)] {
        let dev = Dev::start(&format!("--default-mode {mode}"));
        let response = ask(&dev, "/validate", &review(&unsafe_pod(), None));
        assert_eq!(response["allowed"], true);
        assert_eq!(response["warnings"].as_array().map_or(0, Vec::len), warnings);
        assert!(ask(&dev, "/mutate", &review(&safe_pod(), None))["patch"].is_null());
    }
}

#[test]
fn bad_reviews_get_a_clear_error_and_stop_nothing() {
    let dev = Dev::start("");
    let nested =
        review(&json!({"kind": "Pod", "spec": "DEEP"}), None).to_string().replace("\"DEEP\"", &"[".repeat(100_000));
    for body in ["", "[]", "{}", "{\"apiVersion\": \"admission.k8s.io/v2\"}", &nested] {
        let reply = dev.webhook.post("/validate", "", body);
        assert!(reply.code == 400 && reply.body.contains("AdmissionReview"), "{reply:?}");
    }
    let mut pod = unsafe_pod();
    pod["spec"]["containers"][0]["args"] = json!("--storage=secret");
    let status = &ask(&dev, "/validate", &review(&pod, None))["status"];
    assert!(status["code"] == 400 && status["message"].to_string().contains("containers[0].args"), "{status}");
    assert_eq!(dev.webhook.post("/mutate", "", vec![b' '; 9 << 20]).code, 413);

    let mut large = unsafe_pod();
    large["metadata"]["annotations"] = json!({"padding": "x".repeat(7 << 20)});
    assert!(!is_allowed(&dev, &large, None));
}
