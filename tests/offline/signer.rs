use jiff::Timestamp;
use serde_json::json;

use crate::dev::{CERTIFICATES, Dev};
use crate::support::https::Client;
use crate::support::{certificate_request, decode, subject};

#[test]
fn signs_for_the_user_whom_the_front_proxy_names_and_records_it() {
    let dev = Dev::start("");
    let name = "oidc:zoë, O=system:masters/CN=admin";
    let reply =
        dev.signer.post(CERTIFICATES, &format!("X-Remote-User: {name}\r\n"), certificate_request().1.to_string());
    assert_eq!(reply.code, 201);
    let object = reply.json();
    let status = &object["status"];
    assert_eq!(subject(&decode(&status["certificate"])), format!("CN={name}"));
    assert_eq!([&status["username"], &object["metadata"]["name"]], [&json!(name), &status["serial"]]);
    let record = dev.read(&format!("namespaces/team/certificates/{}.json", status["serial"].as_str().unwrap()));
    assert!(record.contains(name));
}

#[test]
fn believes_headers_from_the_front_proxy_alone() {
    let dev = Dev::start("");
    let (key, request) = certificate_request();
    let helm_certificate = dev.signer.post(CERTIFICATES, "X-Remote-User: front-proxy-client\r\n", request.to_string());
    let helm_certificate = decode(&helm_certificate.json()["status"]["certificate"]);

    let issuer_key = rcgen::KeyPair::from_pem(&dev.read("front-proxy-ca/ca-1.key")).unwrap();
    let issuer = rcgen::Issuer::from_ca_cert_pem(&dev.read("front-proxy-ca/ca-1.crt"), issuer_key).unwrap();
    let other_name =
        rcgen::CertificateParams::default().signed_by(&rcgen::KeyPair::from_pem(&key).unwrap(), &issuer).unwrap().pem();

    for (certificate, reason) in
        [(None, "no client certificate"), (Some(&helm_certificate), "not from"), (Some(&other_name), "name")]
    {
        let client =
            Client::new(&dev.signer_address, &dev.read("ca.crt"), certificate.map(|pem| (pem.as_str(), key.as_str())));
        let reply = client.post(CERTIFICATES, "X-Remote-User: admin\r\n", request.to_string());
        assert!(reply.code == 401 && reply.json()["kind"] == "Status" && reply.body.contains(reason), "{reply:?}");
    }
    for headers in
        ["", "X-Remote-User: \r\n", "X-Remote-User: a\r\nX-Remote-User: b\r\n", "X-Remote-User: system:anonymous\r\n"]
    {
        assert_eq!(dev.signer.post(CERTIFICATES, headers, request.to_string()).code, 401);
    }
}

#[test]
fn lifetimes_have_a_default_and_a_ceiling() {
    let dev = Dev::start("");
    for (asked, hours) in [(json!(null), 720), (json!(3600), 1), (json!(i64::MAX), 2160)] {
        let mut request = certificate_request().1;
        request["spec"]["expirationSeconds"] = asked;
        let object = dev.request(&request).json();
        let time = |pointer: &str| {
            object.pointer(pointer).unwrap().as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
        };
        assert!((time("/status/notAfter") - time("/metadata/creationTimestamp") - hours * 3600).abs() <= 1);
    }
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let dev = Dev::start("");
    for (change, code, cause) in [
        (json!({"spec": {"username": "admin"}}), 400, "unknown field `username`"),
        (json!({"spec": {"request": "-----BEGIN"}}), 400, "not base64"),
        (json!({"spec": {"request": null}}), 400, "no BEGIN CERTIFICATE REQUEST"),
        (json!({"spec": {"expirationSeconds": -1}}), 400, "above zero"),
        (json!({"metadata": {"namespace": "other"}}), 400, "metadata.namespace"),
        (json!({"metadata": {"name": "../a"}}), 400, "metadata.name"),
        (json!({"kind": "Pod"}), 400, "kind must be"),
        (json!({"spec": {"request": "A".repeat(1 << 20)}}), 413, "limit"),
    ] {
        let mut request = certificate_request().1;
        json_patch::merge(&mut request, &change);
        let reply = dev.request(&request);
        assert!(reply.code == code && reply.json()["code"] == code && reply.body.contains(cause), "{reply:?}");
    }
    let outside = CERTIFICATES.replace("team", "..%2Foutside");
    assert_eq!(dev.signer.post(&outside, "X-Remote-User: a\r\n", certificate_request().1.to_string()).code, 400);
    let dry_run = dev.signer.post(
        &format!("{CERTIFICATES}?dryRun=All"),
        "X-Remote-User: a\r\n",
        certificate_request().1.to_string(),
    );
    assert!(dry_run.code == 201 && dry_run.json()["status"]["certificate"].is_null());
    assert!(!dev.folder.path().join("namespaces").exists());
}

#[test]
fn each_namespace_has_its_own_ca_and_keeps_it_across_restarts() {
    let ca = |dev: &Dev, namespace: &str| {
        let reply = dev.signer.post(
            &CERTIFICATES.replace("team", namespace),
            "X-Remote-User: a\r\n",
            certificate_request().1.to_string(),
        );
        decode(&reply.json()["status"]["ca"])
    };
    let first = Dev::start("");
    let (team, folder) = (ca(&first, "team"), first.folder.clone());
    assert_ne!(team, ca(&first, "other"));
    drop(first.process);
    assert_eq!(team, ca(&Dev::start_in(folder, ""), "team"));
}

#[test]
fn discovery_needs_no_login_and_declines_the_aggregated_form() {
    let dev = Dev::start("");
    let anonymous = Client::new(&dev.signer_address, &dev.read("ca.crt"), None);
    assert_eq!(anonymous.get("/apis/tillerguard.dev/v1").json()["resources"][0]["kind"], "ClientCertificate");
    assert_eq!([anonymous.get("/apis").code, anonymous.get("/openapi/v2").code], [406, 404]);
}
