//! Kubeconfigs as people really have them. kubectl and tillerguard get the same file, and the same mock must see the
//! same caller from both, or nobody from either.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rcgen::{BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose, date_time_ymd};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::mocks::{FAR, Mock, Party, as_ca, jwt};
use crate::support::*;

const EXEC_VERSION: &str = "client.authentication.k8s.io/v1beta1";
const BY_TOKEN: Result<&str, &str> = Ok("Bearer good");

struct Scene {
    /// The kubeconfig is in `kube`, and the programs run in the folder above that.
    folder: TempDir,
    ca: Party,
    server: Arc<Mock>,
    proxy: Arc<Mock>,
}

impl Scene {
    fn new() -> Self {
        let ca = Party::new("ca", None, as_ca);
        let server = Party::new("server", Some(&ca), |_| ());
        Self::serving(&server, ca)
    }

    fn serving(identity: &Party, ca: Party) -> Self {
        let (folder, server) = (tempfile::tempdir().unwrap(), Mock::server(Some(identity)));
        fs::create_dir(folder.path().join("kube")).unwrap();
        Self { folder, ca, proxy: Mock::proxy(server.port), server }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.folder.path().join("kube").join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join("kube").join(name)).unwrap_or_default()
    }

    /// `changes` is merged into a cluster that works.
    fn config(&self, changes: &Value, user: &Value) -> Value {
        let server = format!("https://127.0.0.1:{}", self.server.port);
        let mut cluster = json!({"server": server, "certificate-authority-data": encode(&self.ca.certificate)});
        json_patch::merge(&mut cluster, changes);
        json!({
            "current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}], "users": [{"name": "a", "user": user}],
        })
    }

    fn run(&self, mut command: Command, variables: &[(&str, &str)]) -> Output {
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.folder.path());
        command.env("KUBECONFIG", "kube/config").envs(variables.iter().copied()).current_dir(&self.folder).run()
    }

    fn kubectl(&self, variables: &[(&str, &str)]) -> Output {
        self.run(program(&std::env::var("KUSTOMIZE_KUBECTL").unwrap(), "get --raw /version"), variables)
    }

    fn ours(&self, variables: &[(&str, &str)]) -> Output {
        self.run(tillerguard("certs -n team"), variables)
    }

    /// `expected` is the caller that the proxy and the server see, or else words of our error.
    #[track_caller]
    fn compare_file(&self, file: impl AsRef<[u8]>, variables: &[(&str, &str)], expected: Result<&str, &str>) {
        let case = format!("{variables:?}\n{}", String::from_utf8_lossy(file.as_ref()));
        for is_ours in [false, true] {
            self.write("config", &file);
            let output = if is_ours { self.ours(variables) } else { self.kubectl(variables) };
            let (proxy, server) = (self.proxy.callers(), self.server.callers());
            let whose = if is_ours { "tillerguard" } else { "kubectl" };
            let case = format!("{whose}: {output:?}\n{case}");
            match expected {
                Ok(caller) => assert_eq!((output.code, format!("{proxy} {server}").trim()), (0, caller), "{case}"),
                Err(cause) => {
                    assert!(output.code != 0 && server.is_empty(), "{case}");
                    let is_named = output.stderr.contains(cause) && !output.stderr.contains("hunter2");
                    let blames_network = output.stderr.contains("network") && !cause.contains("network");
                    assert!(!is_ours || (is_named && !blames_network), "{cause}: {case}");
                }
            }
        }
    }

    #[track_caller]
    fn compare(&self, cluster: &Value, user: &Value, expected: Result<&str, &str>) {
        self.compare_file(self.config(cluster, user).to_string(), &[], expected);
    }
}

fn token() -> Value {
    json!({"token": "good"})
}

fn wrapped(text: &str) -> String {
    encode(text).as_bytes().chunks(76).map(|line| String::from_utf8_lossy(line) + "\n").collect()
}

#[test]
#[ignore = "needs kubectl"]
fn a_file_is_read_as_kubectl_reads_it() {
    let scene = Scene::new();
    let good = scene.config(&json!({}), &token());
    let yaml = serde_saphyr::to_string(&good).unwrap();
    let with = |list: &str, entry: Value| {
        let mut config = good.clone();
        config[list].as_array_mut().unwrap().push(entry);
        config.to_string()
    };
    for (file, expected) in [
        (format!("kind: Config\n{yaml}kind: Config\n"), BY_TOKEN),
        (format!("users: []\ncurrent-context: lost\n{yaml}"), BY_TOKEN),
        (format!("{yaml}---\nusers: 3\n"), BY_TOKEN),
        (format!("\u{feff}# A note.\n{yaml}preferences:\nextensions:\n").replace('\n', "\r\n"), BY_TOKEN),
        (format!("x: &x {{token: good}}\n{yaml}users: [{{name: a, user: {{<<: *x}}}}]\n"), BY_TOKEN),
        (serde_json::to_string_pretty(&good).unwrap().replace("  ", "\t"), BY_TOKEN),
        (with("contexts", json!({"name": "unused", "context": {"user": "a"}})), BY_TOKEN),
        (with("contexts", json!({"context": null})), BY_TOKEN),
        (with("users", json!({"name": "b", "user": {"auth-provider": {"name": "gcp", "config": null}}})), BY_TOKEN),
        (with("clusters", json!({"name": "b", "cluster": {"extensions": [{"name": "bare"}]}})), BY_TOKEN),
        (with("users", json!({"name": "a", "user": {"token": "hunter2"}})), Err("user \"a\" twice")),
        (format!("{yaml}users: [{{name: a, user: {{token: [hunter2]}}}}]\n"), Err("`token` of the user \"a\"")),
        (format!("{yaml}kind: Pod\n"), Err("is no kubeconfig")),
    ] {
        scene.compare_file(file, &[], expected);
    }
    let utf_16 = format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    scene.compare_file(utf_16, &[], BY_TOKEN);

    scene.write("first", "{apiVersion: v1, current-context: '', users: [{name: a, user: {token: first}}]}");
    scene.compare_file(&yaml, &[("KUBECONFIG", ":kube/first::missing:kube/config:kube/first")], Ok("Bearer first"));
    let address = good["clusters"][0]["cluster"]["server"].as_str().unwrap();
    let no_server = scene.config(&json!({"server": null}), &token()).to_string();
    scene.compare_file(no_server, &[("KUBERNETES_MASTER", address)], BY_TOKEN);

    scene.write("config", yaml);
    let mut piped = program("bash", r#"-c '"$0" certs -n team --kubeconfig <(cat kube/config)'"#);
    piped.arg(env!("CARGO_BIN_EXE_tillerguard"));
    scene.run(piped, &[]).ok();
}

#[test]
#[ignore = "needs kubectl"]
fn a_cluster_is_found_as_kubectl_finds_it() {
    let scene = Scene::new();
    let (ca, host, data) =
        (&scene.ca.certificate, format!("127.0.0.1:{}", scene.server.port), "certificate-authority-data");
    scene.write("ca.crt", ca.replace('\n', "\r\n"));
    let damaged = format!("A note.\n-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n{ca}");
    for (cluster, expected) in [
        (json!({data: wrapped(ca)}), BY_TOKEN),
        (json!({data: encode(damaged)}), BY_TOKEN),
        (json!({"tls-server-name": "", "proxy-url": "", "certificate-authority": ""}), BY_TOKEN),
        (json!({data: "", "certificate-authority": "ca.crt"}), BY_TOKEN),
        (json!({data: "", "insecure-skip-tls-verify": true}), BY_TOKEN),
        (json!({"tls-server-name": "localhost"}), BY_TOKEN),
        (json!({"server": format!("HTTPS://{host}/")}), BY_TOKEN),
        (json!({"server": format!("https://a:b%40@{host}")}), Ok("Basic YTpiQA==")),
        (json!({"tls-server-name": "other"}), Err("was not verified")),
        (json!({data: null}), Err("was not verified")),
        (json!({data: "!"}), Err("is not base64")),
        (json!({data: encode("text")}), Err("holds no certificate")),
        (json!({data: null, "certificate-authority": "lost.crt"}), Err("lost.crt")),
        (json!({"certificate-authority": "ca.crt"}), Err("both")),
        (json!({"insecure-skip-tls-verify": true}), Err("both")),
        (json!({"server": "https://127.0.0.1:1"}), Err("your network")),
    ] {
        scene.compare(&cluster, &token(), expected);
    }
    let by_system = scene.config(&json!({data: null}), &token()).to_string();
    scene.compare_file(by_system, &[("SSL_CERT_FILE", "kube/ca.crt")], BY_TOKEN);

    // `kubectl get --raw` drops the path, which its other commands keep.
    scene.write("config", scene.config(&json!({"server": format!("https://{host}/prefix/")}), &token()).to_string());
    scene.run(program(&std::env::var("KUSTOMIZE_KUBECTL").unwrap(), "version"), &[]);
    let theirs = scene.server.callers();
    scene.ours(&[]).ok();
    assert_eq!([theirs, scene.server.callers()], ["Bearer good, under /prefix"; 2]);
}

#[test]
#[ignore = "needs kubectl"]
fn a_server_is_trusted_when_go_trusts_it() {
    type Change = fn(&mut CertificateParams);
    let plain: Change = |_| ();
    let expired: Change = |draft| draft.not_after = date_time_ymd(2001, 1, 1);
    let expired_ca: Change = |draft| {
        as_ca(draft);
        draft.not_after = date_time_ymd(2001, 1, 1);
    };
    let last_ca: Change = |draft| draft.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let mute_ca: Change = |draft| {
        as_ca(draft);
        draft.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    };
    let for_clients: Change = |draft| draft.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let for_anything: Change = |draft| draft.extended_key_usages = vec![ExtendedKeyUsagePurpose::Any];
    let nameless: Change = |draft| draft.subject_alt_names.clear();
    let ca: Change = as_ca;
    // Each chain goes from the root to the server. The number says which of its certificates is the authority.
    for (index, (chain, trusted, is_good)) in [
        (vec![ca, plain], 1, true),
        (vec![plain], 0, true),
        (vec![ca], 0, true),
        (vec![ca, ca], 0, true),
        (vec![ca, for_anything], 0, true),
        (vec![ca, ca, plain], 0, true),
        (vec![ca, ca, plain], 1, true),
        (vec![last_ca, plain], 0, true),
        (vec![ca, expired], 0, false),
        (vec![ca, expired], 1, false),
        (vec![ca, expired_ca], 0, false),
        (vec![ca, nameless], 1, false),
        (vec![ca, for_clients], 1, false),
        (vec![ca, plain, plain], 1, false),
        (vec![ca, plain, ca], 1, false),
        (vec![expired_ca, plain], 0, false),
        (vec![last_ca, ca, plain], 0, false),
        (vec![mute_ca, plain], 0, false),
        (vec![ca, mute_ca, plain], 0, false),
    ]
    .into_iter()
    .enumerate()
    {
        let mut parties: Vec<Party> = Vec::new();
        for change in chain {
            parties.push(Party::new(&format!("link {}", parties.len()), parties.last(), change));
        }
        let scene = Scene::serving(parties.last().unwrap(), Party::new("link 0", None, as_ca));
        let cluster = json!({"row": index, "certificate-authority-data": encode(&parties[trusted].certificate)});
        scene.compare(&cluster, &token(), if is_good { BY_TOKEN } else { Err("was not verified") });
        if is_good {
            // This authority has the root's name, and another key.
            scene.compare(&json!({"row": index}), &token(), Err("was not verified"));
        }
    }
}

#[test]
#[ignore = "needs kubectl"]
fn a_stored_credential_is_sent_as_kubectl_sends_it() {
    let scene = Scene::new();
    let Party { certificate, key, .. } = Party::new("me", Some(&scene.ca), |_| ());
    let pair = |certificate: &str, key: &str| json!({"client-certificate-data": wrapped(certificate), "client-key-data": wrapped(key)});
    let parameters = "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n";
    scene.write("token", "filed\r\n");
    scene.write("both.pem", format!("{key}{certificate}"));
    let acting =
        json!({"token": "good", "as": "é", "as-uid": "1", "as-groups": ["a", "b"], "as-user-extra": {"a/b": ["c"]}});
    for (user, expected) in [
        (json!({"tokenFile": "token"}), Ok("Bearer filed")),
        (json!({"tokenFile": "token", "token": "good"}), Ok("Bearer filed")),
        (json!({"tokenFile": "lost", "token": "good"}), BY_TOKEN),
        (json!({"token": "good", "username": "", "password": "", "client-key": "", "as": "", "exec": null}), BY_TOKEN),
        (json!({"token": "good", "client-key-data": encode(&key)}), BY_TOKEN),
        (json!({"username": "a"}), Ok("Basic YTo=")),
        (acting, Ok("Bearer good, extra-a%2fb=c, group=ab, uid=1, user=é")),
        (pair(&certificate, &key), Ok("CN=me")),
        (pair(&certificate, &format!("{parameters}{key}")), Ok("CN=me")),
        (pair(&certificate, &key.replace("PRIVATE", "RSA PRIVATE")), Ok("CN=me")),
        (pair(&as_version_1(&certificate), &key), Ok("CN=me")),
        (
            json!({"client-certificate": "both.pem", "client-key": "both.pem", "token": "good"}),
            Ok("CN=me, Bearer good"),
        ),
        (pair(&certificate, &scene.ca.key), Err("is not that of")),
        (json!({"client-certificate": "both.pem"}), Err("has no client-key")),
        (json!({"tokenFile": "lost"}), Err("tokenFile")),
        (json!({"token": "hunter2\nmore"}), Err("line break")),
        (json!({"token": "hunter2", "username": "a"}), Err("both")),
        (json!({"token": "good", "as-groups": ["a"]}), Err("as-groups")),
        (json!({"token": "stale"}), Err("does not accept your credentials")),
        (json!({"auth-provider": {"name": "azure"}}), Err("azure")),
    ] {
        scene.compare(&json!({}), &user, expected);
    }
}

/// Newer versions of openssl can't make one, so the version and the extensions are cut out.
fn as_version_1(certificate: &str) -> String {
    #[expect(clippy::redundant_closure_for_method_calls, reason = "the method alone is not general enough")]
    let parts =
        |der: &[u8]| yasna::parse_der(der, |reader| reader.collect_sequence_of(|part| part.read_der())).unwrap();
    let join = |parts: &[Vec<u8>]| {
        yasna::construct_der(|writer| {
            writer.write_sequence(|list| parts.iter().for_each(|part| list.next().write_der(part)))
        })
    };
    let mut whole = parts(pem::parse(certificate).unwrap().contents());
    whole[0] = join(&parts(&whole[0])[1..7]);
    pem::encode(&pem::Pem::new("CERTIFICATE", join(&whole)))
}

/// A user whose plugin notes each run in the file `runs`, and prints `status`.
fn plugin_user(scene: &Scene, status: &Value) -> Value {
    let script = r#"echo "$KUBERNETES_EXEC_INFO" | tr -d '\n' >>kube/runs; echo >>kube/runs; printf %s "$ANSWER""#;
    scene.write("plugin", format!("#!/bin/sh\n{script}\n"));
    let answer = json!({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}).to_string();
    let env = json!([{"name": "ANSWER", "value": answer}, {"name": "EMPTY"}]);
    json!({"exec": {"apiVersion": EXEC_VERSION, "command": "./plugin", "args": null, "env": env}})
}

#[test]
#[ignore = "needs kubectl"]
fn a_plugin_runs_once_and_is_told_what_kubectl_tells_it() {
    let scene = Scene::new();
    let Party { certificate, key, .. } = Party::new("me", Some(&scene.ca), |_| ());
    let soon = jiff::Timestamp::now() + std::time::Duration::from_secs(50);
    let extension = json!({"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a", "empty": ""}});
    let cluster = json!({"tls-server-name": "localhost", "extensions": [extension]});
    for (status, expected) in [
        (json!({"token": "good", "expirationTimestamp": soon}), BY_TOKEN),
        (json!({"token": "good", "expirationTimestamp": null, "clientKeyData": ""}), BY_TOKEN),
        (json!({"clientCertificateData": certificate, "clientKeyData": key}), Ok("CN=me")),
        (
            json!({"clientCertificateData": certificate, "clientKeyData": key, "token": "good"}),
            Ok("CN=me, Bearer good"),
        ),
        (json!({"clientKeyData": "hunter2"}), Err("must hold a token")),
        (json!("hunter2"), Err("no ExecCredential")),
    ] {
        let mut user = plugin_user(&scene, &status);
        user["exec"]["provideClusterInfo"] = json!(true);
        scene.write("runs", "");
        scene.compare(&cluster, &user, expected);
        let runs: Vec<Value> = scene.read("runs").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(expected.is_err() || (runs.len() == 2 && runs[0] == runs[1]), "{runs:#?}");
    }
    for (change, expected) in [
        (json!({"token": "stored"}), Ok("Bearer stored")),
        (json!({"client-certificate-data": encode(&certificate), "client-key-data": encode(&key)}), Ok("CN=me")),
        (json!({"exec": {"interactiveMode": "Always"}}), Err("no terminal")),
        (json!({"exec": {"command": "lost", "installHint": "Get it\nfrom us."}}), Err("Get it from us.")),
        (json!({"exec": {"command": "sh", "args": ["-c", "echo hunter2; echo Why. >&2; exit 1"]}}), Err("Why.")),
        (
            json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}}),
            Err("apiVersion"),
        ),
    ] {
        let mut user = plugin_user(&scene, &token());
        json_patch::merge(&mut user, &change);
        scene.compare(&json!({}), &user, expected);
    }
}

#[test]
fn a_plugin_whose_token_is_refused_is_asked_once_more() {
    let scene = Scene::new();
    let mut user = plugin_user(&scene, &json!({"token": "stale"}));
    scene.write("config", scene.config(&json!({}), &user).to_string());
    scene.ours(&[]).exits(2).says("does not accept your credentials");
    assert_eq!(scene.read("runs").lines().count(), 2);

    let script = "test -e once && ANSWER=$(echo $ANSWER | sed s/stale/good/); touch once; kube/plugin";
    json_patch::merge(&mut user, &json!({"exec": {"command": "sh", "args": ["-c", script]}}));
    scene.write("config", scene.config(&json!({}), &user).to_string());
    scene.ours(&[]).ok();
    assert_eq!((scene.read("runs").lines().count(), &*scene.server.callers()), (4, "Bearer good"));
}

fn oidc_user(scene: &Scene, id_token: &str, refresh_token: &str) -> Value {
    json!({"auth-provider": {"name": "oidc", "config": {
        "client-id": "cli", "id-token": id_token, "refresh-token": refresh_token,
        "idp-issuer-url": format!("https://127.0.0.1:{}/", scene.server.port),
        "idp-certificate-authority-data": encode(&scene.ca.certificate),
    }}})
}

#[test]
#[ignore = "needs kubectl"]
fn an_oidc_token_is_refreshed_so_that_kubectl_stays_logged_in() {
    let scene = Scene::new();
    let (fresh, refreshes) = (format!("Bearer {}", jwt(FAR)), || scene.server.refreshes.load(Ordering::SeqCst));
    scene.compare(&json!({}), &oidc_user(&scene, &jwt(FAR), "refresh-0"), Ok(&fresh));
    scene.compare(&json!({}), &oidc_user(&scene, &jwt(1), ""), Err("no refresh-token"));
    scene.compare(&json!({}), &oidc_user(&scene, &jwt(1), "hunter2"), Err("invalid_grant"));
    assert_eq!(refreshes(), 0);

    scene.write("config", scene.config(&json!({}), &oidc_user(&scene, "", "refresh-0")).to_string());
    // Each refreshes with what the other has saved.
    for round in 1..=4 {
        if round % 2 == 1 { scene.ours(&[]) } else { scene.kubectl(&[]) }.ok();
        assert_eq!((refreshes(), scene.server.callers()), (round, fresh.clone()));
        scene.write("config", scene.read("config").replace(&jwt(FAR), &jwt(1)));
    }

    let mut piped = program("bash", r#"-c '"$0" certs -n team --kubeconfig <(cat kube/config)'"#);
    piped.arg(env!("CARGO_BIN_EXE_tillerguard"));
    scene.run(piped, &[]).exits(2).says("could not be saved");
    assert_eq!(refreshes(), 4);
}

#[test]
fn all_contexts_log_each_user_in_once() {
    let scene = Scene::new();
    let mut config = scene.config(&json!({}), &oidc_user(&scene, &jwt(1), "refresh-0"));
    config["users"].as_array_mut().unwrap().push(json!({"name": "b", "user": plugin_user(&scene, &token())}));
    let context =
        |index: usize| json!({"name": index.to_string(), "context": {"cluster": "a", "user": (["a", "b"][index % 2])}});
    config["contexts"] = (0..20).map(context).collect();
    scene.write("config", config.to_string());
    let clusters = scene.run(tillerguard("status --all-contexts -o json"), &[]).json()["clusters"].take();
    // The mock knows no version, which is asked only of a server that has let the user in.
    let is_in = |cluster: &&Value| cluster["error"].as_str().unwrap().contains("server's version");
    assert_eq!(clusters.as_array().unwrap().iter().filter(is_in).count(), 20, "{clusters:#}");
    assert_eq!((scene.server.refreshes.load(Ordering::SeqCst), scene.read("runs").lines().count()), (1, 1));
    assert_eq!(scene.server.callers(), format!("Bearer {} | Bearer good", jwt(FAR)));
}

#[test]
#[ignore = "needs kubectl"]
fn a_proxy_is_used_when_kubectl_uses_it() {
    let scene = Scene::new();
    let (port, proxy) = (scene.server.port, format!("127.0.0.1:{}", scene.proxy.port));
    // This address leads to the mock on loopback too, but Go does not count it as loopback.
    let (near, far) = (format!("https://127.0.0.1:{port}"), format!("https://0.0.0.0:{port}"));
    let (plain, exempt) = (format!("http://0.0.0.0:{}", Mock::server(None).port), format!("a,, 0.0.0.0:{port}"));
    let [http, socks, with_login, socks_login, wrong] =
        ["http://", "socks5://", "http://a:b%40@", "socks5://a:b@", "http://wrong:wrong@"]
            .map(|start| format!("{start}{proxy}"));
    let tunnelled = Ok("CONNECT Bearer good");
    for (server, proxy_url, variables, expected) in [
        (&near, "", vec![("HTTPS_PROXY", &*http)], BY_TOKEN),
        (&far, "", vec![("HTTPS_PROXY", &http)], tunnelled),
        (&far, "", vec![("https_proxy", &proxy), ("HTTPS_PROXY", "")], tunnelled),
        (&far, "", vec![("HTTP_PROXY", &http), ("ALL_PROXY", &http)], BY_TOKEN),
        (&far, "", vec![("HTTPS_PROXY", &http), ("NO_PROXY", &exempt)], BY_TOKEN),
        (&far, "", vec![("HTTPS_PROXY", &http), ("no_proxy", "0.0.0.0/8,")], BY_TOKEN),
        (&far, "", vec![("HTTPS_PROXY", &http), ("NO_PROXY", "0.0.0.0:1")], tunnelled),
        (&near, &http, vec![("NO_PROXY", "*")], tunnelled),
        (&near, &with_login, vec![], Ok("CONNECT Basic YTpiQA== Bearer good")),
        (&near, &socks, vec![], Ok("socks Bearer good")),
        (&near, &socks_login, vec![], Ok("socks a:b Bearer good")),
        (&plain, "", vec![("HTTP_PROXY", &with_login)], Ok("GET Basic YTpiQA==")),
        (&plain, "", vec![("HTTPS_PROXY", &http)], Ok("")),
        (&near, &wrong, vec![], Err("proxy authorization required")),
        (&near, "ftp://a:hunter2@127.0.0.1:1", vec![], Err("proxy-url")),
    ] {
        let config = scene.config(&json!({"server": server, "proxy-url": proxy_url}), &token());
        scene.compare_file(config.to_string(), &variables, expected);
    }
}
