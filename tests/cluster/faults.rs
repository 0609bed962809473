//! Never lock a cluster, never lose a CA.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::certificates::stored;
use crate::lab::*;
use crate::proxy::{Proxy, Tap};
use crate::releases::audited;
use crate::support::*;

fn restart_api(flags: &str) {
    program("tests/lab/cluster", &format!("restart-api {flags}")).run().ok();
}

fn certificate(namespace: &str) -> Output {
    create(namespace, &certificate_request().1)
}

fn both_work_in(namespace: &str) {
    label(new_namespace(namespace), "listen=network");
    eventually("a new label takes effect", || {
        let pod = try_out(namespace, &safe_pod()).stdout;
        pod.contains("--tls-verify") && !pod.contains("--listen")
    });
    create(namespace, &safe_pod()).ok();
    tiller_file(namespace, "ca.crt");
    wait_for_the_api();
    eventually("a certificate is issued", || certificate(namespace).code == 0);
}

#[test]
#[ignore = "needs a cluster"]
fn down_hung_or_untrusted_it_stops_only_new_tillers_with_helms_labels() {
    for fault in ["down", "hung", "untrusted"] {
        let Guard { webhook, signer: _signer } = Guard::start();
        let name = format!("fault-{fault}");
        let namespace = with_tiller(&name);
        let folder = tempfile::tempdir().unwrap();
        webhook.signal(if fault == "hung" { "STOP" } else { "KILL" });
        let _impostor = (fault == "untrusted").then(|| {
            eventually("the port is free", || TcpListener::bind(("127.0.0.1", WEBHOOK_PORT)).is_ok());
            let mut command =
                tillerguard(&format!("dev --webhook-addr 127.0.0.1:{WEBHOOK_PORT} --signer-addr 127.0.0.1:0 --dir"));
            let impostor = Process(command.arg(folder.path()).stdout(Stdio::null()).spawn().unwrap());
            eventually("it is called", || try_out(namespace, &safe_pod()).stderr.contains("x509"));
            impostor
        });

        let mut ordinary = unlabelled(unsafe_pod());
        ordinary["metadata"]["name"] = json!("ordinary");
        ordinary["spec"]["containers"][0]["image"] = json!("nginx");
        let ours = list(&format!("-n {SYSTEM} pods"))[0]["spec"].take();
        std::thread::scope(|scope| {
            scope.spawn(|| try_out(namespace, &ordinary).ok());
            scope.spawn(|| {
                try_out(SYSTEM, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": ours}))
                    .ok()
            });
            scope.spawn(|| {
                try_out(namespace, &workload("StatefulSet", &safe_pod())).exits(1).says("helm-labels.tillerguard.dev")
            });
            scope.spawn(|| create(namespace, &unlabelled(safe_pod())).ok());
            scope.spawn(|| kubectl(&format!("-n {namespace} scale deployment tiller-deploy --replicas 0")).run().ok());
        });
        kubectl(&format!("-n {namespace} delete deployment tiller-deploy")).run().ok();
        assert!(audited(namespace).contains(&"slipped-past".to_owned()));
        label(namespace, "mode=off");
        eventually("off never fails closed", || try_out(namespace, &workload("Deployment", &unsafe_pod())).code == 0);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn after_sigterm_it_turns_unready_and_answers_every_call_until_it_ends() {
    let Guard { mut webhook, signer: _signer } = Guard::start_with("--drain 4s", "");
    let (proxy, namespace) = (Proxy::start(), new_namespace("draining"));
    let path = format!("/api/v1/namespaces/{namespace}/pods?dryRun=All");
    let client = webhook.client(None);
    std::thread::scope(|scope| {
        scope.spawn(|| proxy.create_many(&path, 40, |_| safe_pod()));
        webhook.signal("TERM");
        eventually("it is unready", || client.get("/readyz").code == 503);
    });
    // A call that is half sent when the drain ends is still answered.
    let body = review(&unsafe_pod(), None).to_string();
    let mut slow = client.connect().unwrap();
    write!(slow, "POST /validate HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
    eventually("it stops listening", || client.connect().is_err());
    slow.write_all(body.as_bytes()).unwrap();
    let mut reply = String::new();
    let _ = slow.read_to_string(&mut reply);
    assert!(reply.contains("unsafe Tiller"), "{reply}");
    assert!(webhook.process.0.wait().unwrap().success());
}

#[test]
#[ignore = "needs a cluster"]
fn a_signer_that_cannot_work_reports_stays_ready_and_recovers() {
    let Guard { webhook: _webhook, signer } = Guard::start();
    let (broken, sound) = (with_tiller("corrupt"), with_tiller("sound"));
    let ca = list(&stored("ca", broken)).remove(0);
    let patch = |data: &Value| {
        kubectl(&format!("-n {SYSTEM} patch secret {} -p", ca["metadata"]["name"]))
            .arg(json!({"data": data}).to_string())
            .run()
            .ok()
    };
    patch(&json!({"ca-1.key": encode("junk")}));
    eventually("it is reported by name", || {
        event_messages(broken, "CertificatesUnavailable").iter().any(|text| text.contains("ca.corrupt."))
    });
    certificate(broken).exits(1).says("can't be used");
    certificate(sound).ok();
    assert!(signer.is_ready() && audited(broken).contains(&"ca-gone".to_owned()));
    assert_eq!(list(&stored("ca", broken))[0]["data"]["ca-1.crt"], ca["data"]["ca-1.crt"]);
    patch(&ca["data"]);
    certificate(broken).ok();

    drop(signer);
    kubectl("delete clusterrolebinding tillerguard").run().ok();
    let signer = Service::spawn("signer", SIGNER_PORT, "");
    eventually("it is ready without its rights", || signer.is_ready() && signer.log().contains("forbidden"));
    install();
    both_work_in("rights-back");
}

#[test]
#[ignore = "needs a cluster"]
fn both_recover_from_429s_and_dropped_watches_and_are_not_ready_before_the_first_sync() {
    drop(Guard::start());
    let proxy = Proxy::as_tillerguard();
    let tap = Tap::new(&proxy, usize::MAX);
    tap.set_busy(true);
    let (webhook, _signer) =
        (Service::spawn("webhook", WEBHOOK_PORT, &tap.flag), Service::spawn("signer", SIGNER_PORT, &tap.flag));
    // Until it has read its Secret, it serves a certificate that only a probe accepts.
    let probe = || program("curl", &format!("-sk https://127.0.0.1:{WEBHOOK_PORT}/readyz")).run().stdout;
    eventually("it has been turned away", || webhook.log().contains("429"));
    assert!(probe().contains("waiting for the first sync"));
    tap.set_busy(false);
    both_work_in("after-429");

    let errors = webhook.metric(&["watch_errors_total"]);
    tap.set_busy(true);
    eventually("the watches fail", || webhook.metric(&["watch_errors_total"]) > errors + 2);
    assert!(webhook.is_ready());
    try_out("after-429", &unsafe_pod()).exits(1).says("unsafe Tiller");
    tap.set_busy(false);
    both_work_in("after-drop");

    // The Events and the last pods' Secrets of earlier tests come first.
    eventually("nothing is written when idle", || {
        let before = tap.writes();
        std::thread::sleep(Duration::from_secs(3));
        tap.writes() == before
    });
}

#[test]
#[ignore = "needs a cluster"]
fn both_follow_a_restarted_api_server_and_its_front_proxy_ca() {
    let guard = Guard::start();
    let renew = r#"cd "$LAB_DIR"; new() { openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=$2 -keyout $1.key -out $1.crt $3; }
        new front-proxy-ca front-proxy-ca-2
        new front-proxy front-proxy-client '-CA front-proxy-ca.crt -CAkey front-proxy-ca.key -addext basicConstraints=CA:FALSE'"#;
    program("sh", "-ec").arg(renew).run().ok();
    restart_api("");
    both_work_in("restarted");

    // The API server puts the CA back within moments, so try until we have seen it missing.
    let remove = r#"-n kube-system patch configmap extension-apiserver-authentication -p '{"data": {"requestheader-client-ca-file": null}}'"#;
    eventually("its absence is reported", || {
        kubectl(remove).run().code == 0 && guard.signer.log().contains("is of no use")
    });
    assert!(guard.signer.is_ready());
    both_work_in("front-proxy-back");
}

#[test]
#[ignore = "needs a cluster"]
fn killed_at_any_write_or_racing_a_twin_the_signer_makes_one_ca_and_records_what_it_returns() {
    let Guard { webhook: _webhook, signer } = Guard::start();
    drop(signer);
    let proxy = Proxy::as_tillerguard();
    let front_proxy =
        ["crt", "key"].map(|suffix| std::fs::read_to_string(folder().join(format!("front-proxy.{suffix}"))).unwrap());
    let ask = |signer: &Service, namespace: &str| {
        let path = format!("/apis/tillerguard.dev/v1/namespaces/{namespace}/clientcertificates");
        let headers = "X-Remote-User: a\r\nX-Remote-Group: system:masters\r\n";
        let reply = signer.client(Some((&front_proxy[0], &front_proxy[1]))).try_send(
            "POST",
            &path,
            headers,
            certificate_request().1.to_string().as_bytes(),
        );
        reply.ok().filter(|reply| reply.code == 201).map(|reply| reply.json()["status"].take())
    };
    // A CA, a record, Tiller's Secret and two Events.
    for nth in 1..=5 {
        let name = format!("sigkill-{nth}");
        let namespace = new_namespace(&name);
        let tap = Tap::new(&proxy, nth).counting_only(namespace);
        let doomed = Service::spawn("signer", SIGNER_PORT, &tap.flag);
        eventually("it is ready", || doomed.is_ready());
        let mut returned: Vec<Value> = std::thread::scope(|scope| {
            let asking = scope.spawn(|| ask(&doomed, namespace));
            create(namespace, &safe_pod()).ok();
            eventually("the write is stored", || tap.has_cut());
            doomed.signal("KILL");
            asking.join().unwrap().into_iter().collect()
        });
        drop(doomed);

        let twins = [0, 1].map(|index| Service::spawn("signer", SIGNER_PORT + index, ""));
        eventually("both are ready", || twins.iter().all(Service::is_ready));
        let raced = format!("{namespace}-raced");
        for (namespace, returned) in [(namespace, &mut returned), (new_namespace(&raced), &mut Vec::new())] {
            std::thread::scope(|scope| {
                let calls = twins.each_ref().map(|twin| scope.spawn(|| ask(twin, namespace).unwrap()));
                returned.extend(calls.map(|call| call.join().unwrap()));
            });
            let ([ca], records) = (
                <[Value; 1]>::try_from(list(&stored("ca", namespace))).unwrap(),
                get(&stored("certificate", namespace)).to_string(),
            );
            assert!(
                returned.iter().all(|status| status["ca"] == ca["data"]["ca-1.crt"]
                    && records.contains(status["serial"].as_str().unwrap()))
            );
        }
        assert_eq!(tiller_file(namespace, "ca.crt"), decode(&returned[0]["ca"]));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_signers_certificate_and_every_ca_bundle_heal() {
    let guard = Guard::start();
    let mut overwritten = render(kustomization());
    for object in overwritten["items"].as_array_mut().unwrap() {
        if object["kind"] == "APIService" {
            object["spec"]["caBundle"] = json!(encode("junk"));
        }
        for webhook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
            webhook["clientConfig"]["caBundle"] = json!(encode("junk"));
        }
    }
    apply(&overwritten);
    kubectl(&format!("-n {SYSTEM} delete secret tillerguard-signer-tls")).run().ok();
    eventually("both are trusted again", || guard.webhook.is_ready() && guard.signer.is_ready());
    both_work_in("healed");
}

/// A mutating webhook that puts a Tiller's command back as it was. Returns its `clientConfig`.
fn start_rival() -> Value {
    let rcgen::CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(
        builder.with_single_cert(vec![cert.der().clone()], signing_key.serialize_der().try_into().unwrap()).unwrap(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream = BufReader::new(rustls::StreamOwned::new(
                rustls::ServerConnection::new(config.clone()).unwrap(),
                socket,
            ));
            stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
            let Some(Ok(mut review)) = serde_json::Deserializer::from_reader(&mut stream).into_iter::<Value>().next()
            else {
                continue;
            };
            let patch = json!([{"op": "replace", "path": "/spec/containers/0/command", "value": ["/tiller", "--storage=secret"]}]);
            review["response"] = json!({"uid": review["request"].take()["uid"], "allowed": true, "patchType": "JSONPatch", "patch": encode(patch.to_string())});
            let body = review.to_string();
            let head = format!(
                "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: {}",
                body.len()
            );
            let _ = write!(stream.get_mut(), "{head}\r\n\r\n{body}");
        }
    });
    json!({"url": url, "caBundle": encode(cert.pem())})
}

#[test]
#[ignore = "needs a cluster"]
fn the_validator_has_the_last_word_after_another_mutator() {
    let _guard = Guard::start();
    let namespace = new_namespace("rival");
    let webhook = json!({
        "name": "rival.example.com", "clientConfig": start_rival(), "reinvocationPolicy": "IfNeeded", "sideEffects": "None",
        "admissionReviewVersions": ["v1"], "objectSelector": {"matchLabels": {"rival": "yes"}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
    });
    let metadata = json!({"name": "zz-after-ours"});
    apply(
        &json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": metadata, "webhooks": [webhook]}),
    );
    let mut pod = safe_pod();
    pod["metadata"]["labels"]["rival"] = json!("yes");
    eventually("it is refused", || try_out(namespace, &pod).stderr.contains("no-client-auth"));
}

#[test]
#[ignore = "needs a cluster"]
fn an_uninstall_however_careless_keeps_the_cas_and_blocks_nothing() {
    let guard = Guard::start();
    let namespace = with_tiller("uninstalled");
    let ca = tiller_file(namespace, "ca.crt");
    eventually("the guard answers", || {
        kubectl(&format!("delete --raw /api/v1/namespaces/{SYSTEM}?dryRun=All")).run().stderr.contains("holds every CA")
    });
    let uninstall = || kubectl("delete --ignore-not-found -f -").feed(render(kustomization()).to_string()).exits(1);
    uninstall().says("holds every CA");
    drop(guard);
    uninstall().says("remove-the-keep-label");

    eventually("Tillers are admitted", || try_out(namespace, &unsafe_pod()).code == 0);
    kubectl(&format!("delete namespace {} --timeout 90s", new_namespace("deleted-meanwhile"))).run().ok();
    let _guard = Guard::start();
    eventually("the same CA signs", || certificate(namespace).stdout.contains(&encode(&ca)));
}

#[test]
#[ignore = "needs a cluster"]
fn our_pods_start_where_pod_security_policies_are_enforced_before_1_25() {
    install();
    restart_api("--enable-admission-plugins=PodSecurityPolicy");
    kubectl(&format!("-n {SYSTEM} delete pods --all")).run().ok();
    let is_admitted = |pod: &Value| pod["metadata"]["annotations"]["kubernetes.io/psp"] == "tillerguard";
    let outcome = std::panic::catch_unwind(|| {
        eventually("our policy admits them", || list(&format!("-n {SYSTEM} pods")).iter().any(is_admitted))
    });
    restart_api("");
    outcome.unwrap();
}
