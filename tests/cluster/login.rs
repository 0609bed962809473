mod connecting;
mod kubeconfigs;
mod mocks;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::lab::*;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn writes_helms_files_and_spares_another_tillers() {
    let _guard = Guard::start();
    let (first, second) = (new_namespace("login-first"), new_namespace("login-second"));
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path().join("it's $(here)");
    let login = |flags: &str| tillerguard(&format!("login {flags}")).env("HELM_HOME", &home).run();
    let read = |name: &str| fs::read_to_string(home.join(name)).unwrap();

    login(&format!("-n {first} --dry-run")).ok();
    assert!(!home.exists());
    login(&format!("-n {first}")).ok().says("helm list");
    assert_eq!(subject(&read("cert.pem")), "CN=admin");
    assert_eq!(fs::metadata(home.join("key.pem")).unwrap().permissions().mode() & 0o777, 0o600);
    let sourced = program("sh", r#"-c '. "$0/env"; echo $TILLER_NAMESPACE $HELM_TLS_VERIFY; cat "$HELM_TLS_KEY"'"#)
        .arg(&home)
        .run();
    assert_eq!(sourced.ok().stdout, format!("{first} true\n{}", read("key.pem")));

    let key = read("key.pem");
    login(&format!("-n {first}")).ok().says("Already logged in");
    login(&format!("-n {second}")).exits(2).says("another Tiller's files").says("--yes");
    assert_eq!(read("key.pem"), key);
    login(&format!("-n {second} --yes")).ok();
    assert!(read("env").contains(second));
}

#[test]
#[ignore = "needs a cluster"]
fn takes_kubectls_flags_and_says_what_is_missing() {
    let _guard = Guard::start();
    let home = tempfile::tempdir().unwrap();
    let login = |flags: &str| tillerguard(&format!("login -n default {flags} --home")).arg(home.path()).run().exits(2);
    login(&format!("--kubeconfig {}", new_user("stranger"))).says("403").says("clientcertificates");
    login("--server https://127.0.0.1:1").says("can't reach the API server at https://127.0.0.1:1");
    login("--context missing").says("missing");
    login("--token wrong").says("does not accept your credentials");

    let config: serde_json::Value =
        serde_json::from_slice(&fs::read(folder().join("tillerguard.conf")).unwrap()).unwrap();
    let (server, token) = (&config["clusters"][0]["cluster"]["server"], &config["users"][0]["user"]["token"]);
    let mut bare = tillerguard(&format!("login -n default --server {server} --token {token} --certificate-authority"));
    bare.arg(folder().join("ca.crt")).env("KUBECONFIG", "/missing").env("HELM_HOME", home.path());
    bare.run().exits(2).says("system:serviceaccount:tillerguard-system:tillerguard");
}

#[test]
#[ignore = "needs a cluster"]
fn renews_only_a_certificate_that_is_ending_revoked_or_someone_elses() {
    let _guard = Guard::start();
    let namespace = new_namespace("login-again");
    let person = Person::logged_in("returning", namespace);
    let login = |flags: &str| person.run(&format!("login -n {namespace} -o json {flags}")).ok().json();
    let first = login("");
    assert_eq!(login(""), first);
    assert!(first.as_object().unwrap().values().all(serde_json::Value::is_string), "Terraform takes only strings");
    assert_eq!(fs::read_to_string(first["client_key_file"].as_str().unwrap()).unwrap(), person.file("key.pem"));

    tillerguard(&format!("revoke -n {namespace} --serial {}", first["serial"])).run().ok();
    assert_ne!(login("")["serial"], first["serial"]);
    let short = login("--renew --lifetime 3s --key-algorithm rsa-2048");
    eventually("it is renewed", || login("")["serial"] != short["serial"]);
    let as_admin = tillerguard(&format!("login -n {namespace} -o json --home")).arg(person.home.path()).run();
    assert_eq!(as_admin.ok().json()["username"], "admin");
}

#[test]
#[ignore = "needs a cluster"]
fn writes_a_tls_secret_for_a_client_in_the_cluster() {
    let _guard = Guard::start();
    let namespace = with_tiller("login-secret");
    let login = |name: &str| tillerguard(&format!("login -n {namespace} --secret {name}")).run();
    login("operator").ok().says("listen=network");
    let secret = get("-n login-secret secret operator");
    assert!(secret["type"] == "kubernetes.io/tls" && is_trusted(namespace, &decode(&secret["data"]["tls.crt"])));
    login("operator").ok();
    assert_eq!(get("-n login-secret secret operator"), secret);
    kubectl("-n login-secret create secret generic taken --from-literal a=b").run().ok();
    login("taken --yes").exits(2).says("left alone");
    tillerguard("logout -n login-secret --secret operator").run().ok().says("Logged out");
    assert_eq!(get("-n login-secret secret operator")["data"]["tls.key"], "");
    login("operator").ok().says("Logged in");
    login("tillerguard-tls").exits(2).says("is Tiller's");
}

#[test]
#[ignore = "needs a cluster"]
fn a_login_that_fails_takes_no_place() {
    let _guard = Guard::start();
    let namespace = new_namespace("login-failing");
    let person = Person::logged_in("unlucky", namespace);
    let places = || {
        let listed = tillerguard("certs -n login-failing -o json").run().ok().json();
        let rows = listed["certificates"].as_array().unwrap();
        (rows.iter().filter(|row| row["loggedOut"] == false).count(), rows.len())
    };
    person.run("login -n login-failing --home /proc/helm").exits(2).says("could not write to /proc/helm");
    kubectl("-n login-failing create role reader --verb get --resource secrets").run().ok();
    kubectl("-n login-failing create rolebinding reader --role reader --user unlucky").run().ok();
    eventually("it may read", || can_i("-n login-failing get secrets --as unlucky"));
    person.run("login -n login-failing --secret client").exits(2).says("cannot create");
    person.run("login -n login-failing --renew --via csr --lifetime 5m").exits(2).says("less than 600 s");
    assert_eq!(places(), (1, 1));

    // This one shows only once the certificate has been issued.
    let (key, env) = (person.file("key.pem"), person.home.path().join("env"));
    fs::remove_file(&env).and_then(|()| fs::create_dir(&env)).unwrap();
    person.run("login -n login-failing --renew").exits(2).says("could not write");
    assert_eq!((places(), person.file("key.pem")), ((1, 2), key));

    let home = tempfile::tempdir().unwrap();
    let mut unset = person.command("login -n login-failing");
    unset.env("HELM_HOME", "").env("TILLER_NAMESPACE", "").env("HOME", home.path()).run().ok();
    assert!(home.path().join(".helm/key.pem").exists());
}

#[test]
#[ignore = "needs a cluster"]
fn a_logout_keeps_the_key_when_a_flag_or_the_kubeconfig_is_at_fault() {
    let _guard = Guard::start();
    let person = Person::logged_in("mistyping", new_namespace("logout-typo"));
    let (key, lab, files) = (person.file("key.pem"), folder(), tempfile::tempdir().unwrap());
    let mut anonymous = kubectl("config view --raw -o json --kubeconfig").arg(&person.kubeconfig).run().ok().json();
    anonymous["users"] = serde_json::json!([]);
    fs::write(files.path().join("anonymous"), anonymous.to_string()).unwrap();
    fs::write(files.path().join("broken"), "clusters: [").unwrap();
    let address = anonymous["clusters"][0]["cluster"]["server"].as_str().unwrap().replace("https://", "");
    let without_tillerguard = connecting::answering_404();

    for (flags, cause) in [
        ("--context typo", "no context"),
        ("--cluster typo", "no cluster"),
        ("--kube-user typo", "no user"),
        ("--kubeconfig typo", "can't be used"),
        ("--kubeconfig broken", "can't be used"),
        ("--kubeconfig anonymous", "system:anonymous"),
        (&format!("--kubeconfig {}", new_user("someone-else")), "someone-else"),
        ("--server ftp://127.0.0.1", "no address"),
        (&format!("--server {address}"), "HTTP request to an HTTPS server"),
        (&without_tillerguard, "not from here"),
        ("--tls-server-name typo.invalid", "certificate"),
        (&format!("--certificate-authority {}", lab.join("front-proxy-ca.crt").display()), "certificate"),
        ("--token typo", "does not accept your credentials"),
        ("--as typo", "cannot impersonate"),
        ("--as-group typo", "needs --as"),
    ] {
        let logout = person.command(&format!("logout -n logout-typo {flags}")).current_dir(&files).run();
        logout.exits(2).says(cause).says("was kept");
        assert_eq!(person.file("key.pem"), key, "{flags}");
    }

    kubectl("-n logout-typo delete rolebindings -l tillerguard.dev/grant").run().ok();
    eventually("the grant is gone", || !can_i("-n logout-typo list pods --as mistyping"));
    person.run("logout -n logout-typo").ok().says("Only destroyed the key");
    assert!(!person.home.path().join("key.pem").exists());
}
