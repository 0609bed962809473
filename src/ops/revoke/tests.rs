use std::time::Duration;

use serde_json::json;

use super::*;
use crate::cluster::kinds;

fn certificate(serial: &str, username: &str, issuer: &str) -> CertificateStatus {
    let door = if username.is_empty() { Origin::Import } else { Origin::Api };
    let [serial, username, issuer] = [serial, username, issuer].map(str::to_owned);
    CertificateStatus {
        serial,
        username,
        issuer,
        door,
        not_after: Some(Timestamp::MAX),
        ..CertificateStatus::default()
    }
}

fn snapshot(namespace: &str, certificates: Vec<CertificateStatus>) -> AccessSnapshot {
    let mut tiller = TillerBeforeRevocation::default();
    tiller.namespace = namespace.into();
    let grant = (kinds::ROLE_BINDING, kinds::ROLE_BINDING.object(namespace, "grant", json!({})));
    AccessSnapshot { tiller, certificates, grants: vec![grant] }
}

fn decide(namespace: Option<&str>, users: &[&str], serials: &[&str], snapshots: Vec<AccessSnapshot>) -> Result<Plan> {
    let owned = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect::<Vec<_>>();
    let revocation = RevokeOrder {
        namespace: namespace.map(str::to_owned),
        whom: Whom::new(&owned(users), &[], &owned(serials), namespace)?,
        restart_options: RestartOptions { timeout: Some(Duration::from_secs(1)), cuts_calls: false },
    };
    Ok(revocation.decide(LedgerRoute::Signer, snapshots, &Failures::default())?.0)
}

#[test]
fn every_tiller_is_told_before_any_is_awaited_and_the_grant_goes_first() {
    let revoked = CertificateStatus { revoked: true, ..certificate("4", "ann", "k") };
    let first = snapshot("a", vec![certificate("1", "ann", "k"), certificate("2", "kept", "k"), revoked]);
    let plan =
        decide(None, &["ann", "bob"], &[], vec![first, snapshot("b", vec![certificate("3", "bob", "l")])]).unwrap();
    let expected = [
        "delete RoleBinding a/grant",
        "revoke 1 of ann in a",
        "delete RoleBinding b/grant",
        "revoke 3 of bob in b",
        "wait for the Tiller of a",
        "wait for the Tiller of b",
    ];
    assert_eq!(plan.lines(), expected);
    assert!(plan.question.is_none() && plan.warnings.is_empty());
    assert_eq!(plan.steps_of::<Isolated>().len(), 4);
}

#[test]
fn unrecorded_clients_go_only_with_consent_and_only_when_they_must() {
    let all =
        || vec![certificate("earlier", "", "old"), certificate("1", "ann", "old"), certificate("2", "bob", "new")];
    for (users, serials, expected) in [
        (&["bob"][..], &[][..], &["earlier", "2"][..]),
        (&[], &["1"], &["earlier", "1"]),
        (&[], &["serial=2\n"], &["2"]),
    ] {
        let plan = decide(Some("a"), users, serials, vec![snapshot("a", all())]).unwrap();
        let revoked: Vec<&str> = plan.steps_of::<RevokeCertificate>().iter().map(|step| &*step.status.serial).collect();
        assert_eq!(revoked, expected);
        assert_eq!(plan.question.is_some(), expected.contains(&"earlier"));
    }
}

#[test]
fn a_name_that_matches_nothing_is_pointed_out() {
    let snapshots = || vec![snapshot("a", vec![certificate("1", "ann", "k")])];
    assert!(decide(Some("a"), &["anne"], &[], snapshots()).unwrap().warnings[0].contains("is the name right"));
    assert!(decide(Some("a"), &[], &["9"], snapshots()).err().unwrap().to_string().contains("no live certificate"));
    assert!(Whom::new(&[], &["ci".into()], &[], None).err().unwrap().to_string().contains("NAMESPACE/NAME"));
}

#[test]
fn revoking_a_user_declares_the_right_to_revoke_a_certificate_that_comes_late() {
    let names = |users: &[&str], serials: &[&str]| {
        let plan = decide(Some("a"), users, serials, vec![snapshot("a", vec![certificate("1", "ann", "k")])]).unwrap();
        let rights = plan.steps.iter().flat_map(|step| step.rights());
        rights.filter(|right| right.resource == "clientcertificates").map(|right| right.name).collect::<Vec<_>>()
    };
    assert_eq!([names(&["ann"], &[]), names(&[], &["1"])], [vec!["1", ""], vec!["1"]]);
}
