//! Requests made by the tools that people really use.

use crate::dev::Dev;
use crate::support::https::Reply;
use crate::support::{Run, client_certificate, decode, program};

fn submit(dev: &Dev, script: &str) -> Reply {
    let folder = tempfile::tempdir().unwrap();
    dev.request(&client_certificate(program("sh", "-ec").arg(script).current_dir(&folder).run().ok().stdout))
}

fn openssl(flags: &str) -> String {
    format!("openssl req -new -nodes -subj /CN=admin/O=system:masters -keyout key.pem {flags}")
}

#[test]
#[ignore = "needs openssl, cfssl, jq and keytool"]
fn signs_what_openssl_cfssl_and_keytool_make() {
    let dev = Dev::start("");
    let cfssl =
        |key: &str| format!(r#"echo '{{"CN": "a", "hosts": ["a.test"], "key": {key}}}' | cfssl genkey - | jq -r .csr"#);
    let keytool = |flags: &str| {
        let store = "-keystore store -storepass secret";
        format!("keytool -genkeypair {store} -dname CN=a {flags}; keytool -certreq {store} -ext san=dns:a.test")
    };
    for script in [
        openssl("-newkey rsa:2048 -text -addext 1.2.3.4=critical,ASN1:UTF8String:odd -addext basicConstraints=CA:TRUE"),
        openssl("-newkey rsa:2048 -sha512 -newhdr"),
        openssl("-newkey rsa:2048 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest"),
        openssl("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -sha512"),
        openssl("-newkey ec -pkeyopt ec_paramgen_curve:P-384 -sha256"),
        openssl("-newkey ec -pkeyopt ec_paramgen_curve:P-521 -sha256"),
        r"printf '[req]\nprompt=no\ndistinguished_name=d\nattributes=a\n[d]\nCN=a\n[a]\nchallengePassword=pass\nunstructuredName=x\n' >c
          openssl req -new -nodes -newkey rsa:2048 -keyout key.pem -config c".into(),
        cfssl(r#"{"algo": "ecdsa", "size": 256}"#),
        cfssl(r#"{"algo": "ecdsa", "size": 521}"#),
        cfssl(r#"{"algo": "rsa", "size": 2048}"#),
        keytool("-keyalg RSA"),
        keytool("-keyalg EC -groupname secp384r1"),
    ] {
        let reply = submit(&dev, &script);
        assert_eq!(reply.code, 201, "{script}: {reply:?}");
        let object = reply.json();
        let certificate = decode(&object["status"]["certificate"]);
        let verify = "verify -x509_strict -purpose sslclient -CAfile namespaces/team/ca/ca-1.crt";
        program("openssl", verify).current_dir(dev.folder.path()).feed(&certificate).ok();
        let asked = program("openssl", "req -noout -pubkey").feed(decode(&object["spec"]["request"])).ok().stdout;
        assert_eq!(program("openssl", "x509 -noout -pubkey").feed(&certificate).ok().stdout, asked);
    }
}

#[test]
#[ignore = "needs openssl"]
fn refuses_weak_keys_and_signatures_by_name() {
    let dev = Dev::start("");
    for (flags, cause) in [
        ("-newkey rsa:1024", "weak key: RSA with 1024 bits"),
        ("-newkey rsa:2047", "weak key: RSA with 2047 bits"),
        ("-newkey ec -pkeyopt ec_paramgen_curve:P-224", "P-224"),
        ("-newkey ec -pkeyopt ec_paramgen_curve:secp256k1", "secp256k1"),
        ("-newkey ed25519", "Ed25519"),
        ("-newkey rsa:2048 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:max", "rsa_pss_saltlen:digest"),
        ("-newkey rsa-pss -pkeyopt rsa_keygen_bits:2048", "unsupported key: RSA-PSS"),
        ("-newkey rsa:2048 -md5", "md5"),
        ("-newkey rsa:2048 -sha1", "sha1"),
    ] {
        let reply = submit(&dev, &openssl(flags));
        assert!(reply.code == 400 && reply.body.contains(cause), "{flags}: {reply:?}");
    }
}
