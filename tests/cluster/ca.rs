//! `ca show`, `import`, `export` and `rotate`.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::certificates::stored;
use crate::lab::*;
use crate::proxy::{Kubelet, Proxy};
use crate::running::Running;
use crate::support::*;

/// A folder in which openssl has made some CAs and clients.
pub struct Workshop(pub TempDir);

impl Workshop {
    pub fn new(script: &str) -> Self {
        let workshop = Self(tempfile::tempdir().unwrap());
        let functions = r#"
            ca() { name=$1; shift; openssl req -x509 -new -key $name.key -days 400 -subj "/CN=$name" -out $name.crt "$@"; }
            ec() { openssl ecparam -genkey -name ${2:-prime256v1} -out $1.key; }
            client() { ec $1; ca $1 -CA $2.crt -CAkey $2.key -addext basicConstraints=CA:FALSE; }
        "#;
        program("sh", "-ec").arg(format!("{functions}{script}")).current_dir(&workshop.0).run().ok();
        workshop
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub fn ca(&self, words: &str) -> Output {
        tillerguard(&format!("ca {words}")).current_dir(&self.0).run()
    }
}

#[test]
#[ignore = "needs a cluster"]
fn an_imported_intermediate_is_trusted_alone_and_its_earlier_clients_go_only_with_consent() {
    let _guard = Guard::start();
    let namespace = with_tiller("imported");
    let workshop = Workshop::new(
        "ec root; ca root; openssl genrsa -traditional -out own.key 2048
         ca own -CA root.crt -CAkey root.key -multivalue-rdn -subj /OU=a/OU=b/O=c+CN=d
         client earlier own; client cousin root
         { printf '\\357\\273\\277Bag Attributes\\n'; cat root.crt own.crt; } | sed 's/$/\\r/' >chain.pem",
    );
    let import = "import -n imported --cert chain.pem --key own.key";
    workshop.ca(import).exits(2).says("has another CA");
    workshop.ca(&format!("{import} --yes")).ok();
    eventually("Tiller trusts it alone", || tiller_file(namespace, "ca.crt") == workshop.read("own.crt"));
    assert!(
        is_trusted(namespace, &workshop.read("earlier.crt")) && !is_trusted(namespace, &workshop.read("cousin.crt"))
    );
    fs::write(workshop.0.path().join("tiller.pem"), tiller_file(namespace, "tls.crt")).unwrap();
    program("openssl", "verify -CAfile root.crt -untrusted tiller.pem tiller.pem").current_dir(&workshop.0).run().ok();
    workshop.ca(import).ok();

    let [leaver, stayer] = ["import-leaver", "import-stayer"].map(|name| Person::logged_in(name, namespace));
    tillerguard("revoke -n imported --user import-leaver").run().exits(2).says("no record of the clients");
    assert!(leaver.is_trusted_in(namespace) && is_trusted(namespace, &workshop.read("earlier.crt")));
    tillerguard("revoke -n imported --user import-leaver --yes").run().ok();
    let newcomer = Person::logged_in("import-newcomer", namespace);
    assert!(stayer.is_trusted_in(namespace) && newcomer.is_trusted_in(namespace));
    assert!(!leaver.is_trusted_in(namespace) && !is_trusted(namespace, &workshop.read("earlier.crt")));
    workshop.ca("show -n imported").ok().says("retired").says("trusted");
    stayer.run("ca show -n imported").exits(2).says("for cluster administrators");
}

#[test]
#[ignore = "needs a cluster"]
fn takes_every_key_format_and_refuses_unfit_cas_by_name() {
    let _guard = Guard::start();
    let workshop = Workshop::new(
        "ec sec1; ca sec1; ec p521 secp521r1; ca p521; openssl genrsa -out pkcs8.key 2048; ca pkcs8; client leaf sec1
         ec below; ca below -CA $LAB_DIR/ca.crt -CAkey $LAB_DIR/ca.key
         ec narrow; ca narrow -addext 'nameConstraints=permitted;DNS:example.com'
         ec old; openssl req -new -key old.key -subj /CN=old -addext basicConstraints=CA:TRUE |
           openssl x509 -req -copy_extensions copy -key old.key -days -1 -out old.crt
         openssl pkey -in sec1.key -aes128 -passout pass:secret -out locked.key
         cp $LAB_DIR/ca.* $LAB_DIR/front-proxy-ca.* .
         kubectl -n kube-system create secret generic grunt --from-file ca.crt=sec1.crt --from-file ca.pem=sec1.key \
           --from-file tls.crt=leaf.crt --from-file tls.key=leaf.key",
    );
    for (name, source) in [
        ("sec1", "--secret kube-system/grunt"),
        ("p521", "--cert p521.crt --key p521.key"),
        ("pkcs8", "--cert pkcs8.crt --key pkcs8.key"),
    ] {
        workshop.ca(&format!("import -n {} {source}", new_namespace(name))).ok();
        fs::write(workshop.0.path().join("new.crt"), Person::logged_in(name, name).file("cert.pem")).unwrap();
        program("openssl", &format!("verify -purpose sslclient -CAfile {name}.crt new.crt"))
            .current_dir(&workshop.0)
            .run()
            .ok();
    }
    new_namespace("unfit");
    for (certificate, key, cause) in [
        ("sec1", "p521", "does not match"),
        ("leaf", "leaf", "not a CA"),
        ("old", "old", "expired"),
        ("sec1", "locked", "encrypted"),
        ("narrow", "narrow", "name constraints"),
        ("sec1", "sec1", "another namespace, sec1"),
        ("ca", "ca", "the cluster CA"),
        ("below", "below", "the cluster CA"),
        ("front-proxy-ca", "front-proxy-ca", "the front-proxy CA"),
    ] {
        workshop.ca(&format!("import -n unfit --cert {certificate}.crt --key {key}.key")).exits(2).says(cause);
    }
    assert!(!exists(&stored("ca", "unfit")));
}

#[test]
#[ignore = "needs a cluster"]
fn a_backup_restores_the_ca_and_records_but_undoes_no_later_revocation() {
    let guard = Guard::start();
    let (namespace, workshop) = (with_tiller("backup"), Workshop::new(""));
    let [leaver, stayer] = ["backup-leaver", "backup-stayer"].map(|name| Person::logged_in(name, namespace));
    workshop.ca("export -n backup --file ca.json").ok();
    workshop.ca("export -n backup --file ca.json").exits(2).says("exists");
    tillerguard("revoke -n backup --user backup-leaver").run().ok();
    drop(guard);
    kubectl(&format!("delete {}", stored("ca", namespace))).run().ok();
    kubectl(&format!("delete {},!tillerguard.dev/revoked", stored("certificate", namespace))).run().ok();

    let _guard = Guard::start();
    let is_restored = || {
        let newcomer = decode(&create(namespace, &certificate_request().1).ok().json()["status"]["certificate"]);
        eventually("a newcomer is trusted", || is_trusted(namespace, &newcomer));
        stayer.run("login -n backup").ok().says("Already logged in");
        stayer.is_trusted_in(namespace) && !leaver.is_trusted_in(namespace)
    };
    workshop.ca("import -n backup --backup ca.json").ok();
    assert!(is_restored());

    let orphan = list(&stored("ca", namespace))[0]["metadata"]["name"].take();
    kubectl("delete namespace backup --timeout 90s").run().ok();
    workshop.ca(&format!("import -n {} --secret {SYSTEM}/{orphan}", new_namespace("backup"))).ok();
    create(namespace, &workload("Deployment", &safe_pod())).ok();
    tillerguard("grant -n backup --user backup-stayer").run().ok();
    assert!(is_restored());
}

#[test]
#[ignore = "needs a cluster"]
fn rotation_keeps_recorded_clients_unless_told_to_revoke_all() {
    let _guard = Guard::start();
    let namespace = with_tiller("rotated");
    let person = Person::logged_in("through-rotation", namespace);
    let (old_ca, server) = (person.file("ca.pem"), tiller_file(namespace, "tls.crt"));
    tillerguard("ca rotate -n rotated").run().exits(2).says("--yes");
    tillerguard("ca rotate -n rotated --yes").run().ok();
    eventually("the old key is not trusted", || !tiller_file(namespace, "ca.crt").contains(&old_ca));
    assert!(person.is_trusted_in(namespace) && tiller_file(namespace, "tls.crt") == server);

    tillerguard("ca rotate -n rotated --yes --revoke-all").run().ok();
    assert!(!person.is_trusted_in(namespace) && tiller_file(namespace, "tls.crt") != server);
    person.run("login -n rotated").ok();
    assert!(person.is_trusted_in(namespace) && !person.file("ca.pem").contains(&old_ca));

    kubectl(&format!("delete {}", stored("ca", namespace))).run().ok();
    tillerguard("ca rotate -n rotated --yes").run().ok().says("everyone must run tillerguard login");
    person.run("login -n rotated").ok();
    eventually("a lost CA is replaced on request", || person.is_trusted_in(namespace));
}

#[test]
#[ignore = "needs a cluster"]
fn revoke_all_succeeds_only_once_the_old_ca_opens_no_tiller() {
    let _guard = Guard::start();
    let namespace = with_tiller("leaked");
    let _kubelet = Kubelet::start(&Proxy::start());
    Person::logged_in("leaked-user", namespace);
    eventually("Tiller is ready", || list("-n leaked pods")[0]["status"]["phase"] == "Running");
    let pod = list("-n leaked pods")[0]["metadata"]["name"].take();

    let rotation = tillerguard("ca rotate -n leaked --revoke-all --yes --timeout 3s").run();
    rotation.exits(2).says("the old one still opens it").says("still runs with the old trust");
    assert_eq!(crate::access::seconds_of_patience(namespace), 60);

    let mut again = Running::start("ca rotate -n leaked --revoke-all --yes");
    eventually("the second key is stored", || tillerguard("certs -n leaked").run().ok().stdout.contains("true"));
    tillerguard("revoke -n leaked --user leaked-user --now").run().ok();
    again.wait().ok().says("has a new CA key");
    assert!(!exists(&format!("-n leaked pod/{pod}")));
}

#[test]
#[ignore = "needs a cluster"]
fn a_ca_that_cannot_be_read_is_kept_before_it_is_replaced() {
    let _guard = Guard::start();
    let (namespace, workshop) = (with_tiller("unusable"), Workshop::new("ec own; ca own"));
    for (index, command, cause) in [
        (r#"{"format": 2}"#, "rotate --revoke-all", "needs a newer tillerguard"),
        ("{", "import --cert own.crt --key own.key", "is damaged"),
    ] {
        let name = list(&stored("ca", namespace))[0]["metadata"]["name"].take();
        let damage = json!({"stringData": {"generations.json": index}}).to_string();
        kubectl(&format!("-n {SYSTEM} patch secret {name} -p")).arg(damage).run().ok();
        let data = list(&stored("ca", namespace))[0]["data"].take();
        let is_kept = || list(&stored("unusable-ca", namespace)).iter().any(|copy| copy["data"] == data);

        workshop.ca(&format!("{command} -n unusable --dry-run")).ok().says("would keep").says(cause);
        assert!(!is_kept());
        workshop.ca(&format!("{command} -n unusable --yes")).ok().says("kept the CA");
        assert!(is_kept());
        workshop.ca("show -n unusable").ok().says("trusted");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_backup_names_a_damaged_record_and_is_not_taken_for_another_namespaces() {
    let _guard = Guard::start();
    let (namespace, workshop) = (new_namespace("exported"), Workshop::new(""));
    (0..2).for_each(|_| drop(create(namespace, &certificate_request().1).ok()));
    let damaged = list(&stored("certificate", namespace))[0]["metadata"]["name"].take();
    kubectl(&format!(r#"-n {SYSTEM} patch configmap {damaged} -p '{{"data": {{"record.json": "cut sho"}}}}'"#))
        .run()
        .ok();

    let audit = tillerguard("audit -n exported -o json").run().exits(2).json();
    assert!(audit["unknown"].to_string().contains(damaged.as_str().unwrap()), "{audit}");
    assert_eq!(tillerguard("audit -n default -o json").run().json()["unknown"], json!([]));
    workshop.ca("export -n exported --file ca.json").exits(1).says(damaged.as_str().unwrap()).says("1 records");
    assert!(workshop.read("ca.json").contains("cut sho"));
    workshop.ca("import -n exported --backup ca.json").ok().says(damaged.as_str().unwrap());

    new_namespace("mistaken");
    workshop.ca("import -n mistaken --backup ca.json --yes").exits(2).says("another namespace, exported");
    kubectl(&format!("delete {}", stored("ca", namespace))).run().ok();
    kubectl(&format!("delete {}", stored("certificate", namespace))).run().ok();
    workshop.ca("import -n mistaken --backup ca.json").exits(2).says("another namespace, exported").says("--yes");
    assert!(!exists(&stored("ca", "mistaken")) && !exists(&stored("certificate", "mistaken")));
    workshop.ca("import -n mistaken --backup ca.json --yes").ok();
    assert_eq!(list("-n mistaken clientcertificates").len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_rotation_that_went_stale_at_its_prompt_changes_nothing() {
    let _guard = Guard::start();
    let namespace = new_namespace("two-rotations");
    create(namespace, &certificate_request().1).ok();
    let first = Running::at_prompt("ca rotate -n two-rotations --revoke-all");
    tillerguard("ca rotate -n two-rotations --yes").run().ok();
    first.agree().exits(2).says("out of date").says("nothing was changed");
    assert_eq!(list("-n two-rotations clientcertificates").len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_key_stays_in_use_or_in_a_copy_that_restores_it() {
    let _guard = Guard::start();
    let (namespace, workshop) = (with_tiller("kept-keys"), Workshop::new("ec moved; ca moved"));
    let data = || list(&stored("ca", namespace))[0]["data"].take();
    let copies = || list(&stored("replaced-ca", namespace));
    let before = Person::logged_in("before-rotation", namespace);
    workshop.ca("export -n kept-keys --file ca.json").ok();
    workshop.ca("rotate -n kept-keys --yes").ok();
    let (after, rotated) = (Person::logged_in("after-rotation", namespace), data());
    workshop.ca("import -n kept-keys --backup ca.json").ok().says("newer CA keys");
    assert!(data() == rotated && copies().is_empty());
    eventually("both get in", || before.is_trusted_in(namespace) && after.is_trusted_in(namespace));

    let import = "import -n kept-keys --cert moved.crt --key moved.key --yes";
    let planned = workshop.ca(&format!("{import} --dry-run")).ok().says("would keep the old CA keys").stdout;
    let copy = planned.split_whitespace().find(|word| word.contains("/replaced-ca.")).unwrap();
    let name = copy.split_once('/').unwrap().1;
    kubectl(&format!("-n {SYSTEM} create secret generic {name} --from-literal a=b")).run().ok();
    workshop.ca(&format!("{import} --dry-run")).exits(2).says("other content");
    workshop.ca(import).exits(2).says("other content");
    assert!(data() == rotated);
    kubectl(&format!("-n {SYSTEM} delete secret {name}")).run().ok();
    workshop.ca(import).ok().says(copy);
    assert!(copies()[0]["data"] == rotated);

    workshop.ca(&format!("import -n kept-keys --secret {copy} --yes")).ok();
    assert!(["ca-1.key", "ca-2.key"].iter().all(|key| data().to_string().contains(rotated[key].as_str().unwrap())));
    workshop.ca(&format!("import -n {} --cert moved.crt --key moved.key", new_namespace("kept-keys-next"))).ok();

    workshop.ca("rotate -n kept-keys --revoke-all --yes").ok().says("kept the old CA keys");
    assert_eq!(copies().len(), 3);
    kubectl(
        "-n tillerguard-system delete secrets -l tillerguard.dev/kind=replaced-ca,tillerguard.dev/namespace=kept-keys",
    )
    .run()
    .ok();
    workshop.ca("show -n kept-keys").ok().says("trusted");
    assert!(copies().is_empty());
}
