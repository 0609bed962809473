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

    login(&format!("-n {first}")).ok();
    let key = read("key.pem");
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
