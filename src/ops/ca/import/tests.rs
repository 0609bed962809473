use super::*;
use crate::ledger::client::lineage_to_secret;
use crate::pki::Profile;

fn team() -> NamespaceId {
    NamespaceId { name: "team".into(), uid: "1".into() }
}

fn new_lineage() -> Lineage {
    Lineage::generate("team", &Profile::default(), Timestamp::now()).unwrap()
}

fn issued(lineage: &Lineage, username: &str) -> Record {
    let base = Record::for_earlier_clients(&team(), &lineage.client_issuer().certificate, Timestamp::now());
    Record { serial: username.into(), username: username.into(), door: Origin::Api, certificate: "pem".into(), ..base }
}

fn restore(
    present: Option<&Lineage>,
    known: Vec<Record>,
    lineage: &Lineage,
    records: Vec<Record>,
    served: &str,
) -> Plan {
    let listing = |records| Listing { records, unreadable: Vec::new() };
    let present = CaSecret::of(present.map(|present| lineage_to_secret(&team(), present, None)));
    let incoming = CaToImport { lineage: lineage.clone(), listing: listing(records), served: Some(served.into()) };
    StoredCas { namespace: team(), present, ours: Vec::new(), known: listing(known) }.decide(incoming, Timestamp::now())
}

#[test]
fn asks_before_it_replaces_a_ca_or_takes_another_namespaces() {
    let (lineage, other) = (new_lineage(), new_lineage());
    let question = |present, served| restore(present, Vec::new(), &lineage, Vec::new(), served).question;
    assert_eq!([question(None, "team"), question(Some(&lineage), "team")], [None, None]);
    assert!(question(Some(&other), "team").unwrap().starts_with("team has another CA"));
    assert!(question(None, "prod").unwrap().contains("another namespace, prod"));
    assert!(question(Some(&other), "prod").is_some_and(|both| both.contains("prod") && both.contains("Replace it?")));
}

#[test]
fn a_backup_that_adds_nothing_writes_nothing() {
    let lineage = new_lineage();
    let record = issued(&lineage, "ann");
    let known = vec![record.clone().revoked_by("admin")];
    assert!(restore(Some(&lineage), known, &lineage, vec![record], "team").steps.is_empty());
}

#[test]
fn a_certificate_that_was_logged_out_comes_back_logged_out_and_with_its_revocation() {
    let lineage = new_lineage();
    let records = vec![issued(&lineage, "ann"), issued(&lineage, "bob")];
    let known = vec![records[0].as_logouts().revoked_by("admin"), records[1].as_logouts()];
    let plan = restore(Some(&lineage), known, &lineage, records, "team");
    let restored = &plan.steps_of::<MergeRecords>()[0].records;
    assert!(restored.iter().all(Record::is_logged_out));
    let states: Vec<_> = restored.iter().map(|record| (&*record.username, record.revoked.is_some())).collect();
    assert_eq!(states, [("ann", true), ("bob", false)]);
}

#[test]
fn a_backup_from_before_a_rotation_leaves_the_new_key_in_use() {
    let (backup, now) = (new_lineage(), Timestamp::now());
    let mut rotated = backup.clone();
    let clients = Clients { last_end: Some(Timestamp::MAX), ..Clients::default() };
    rotated.rotate(&clients, &Profile::default(), now).unwrap();
    let plan = restore(Some(&rotated), Vec::new(), &backup, Vec::new(), "team");
    assert!(plan.steps.is_empty() && plan.question.is_none() && plan.warnings[0].contains("newer CA keys"));

    // The other way round, the backup brings the new key and drops none.
    let plan = restore(Some(&backup), Vec::new(), &rotated, Vec::new(), "team");
    assert!(plan.steps_of::<SaveAuthorities>()[0].copy.is_none() && plan.warnings.is_empty());
}

#[test]
fn a_file_that_was_added_to_the_secret_by_hand_is_copied() {
    let lineage = new_lineage();
    let mut stored = lineage_to_secret(&team(), &lineage, None);
    stored.data.as_mut().unwrap().insert("spare.key".into(), k8s_openapi::ByteString(b"key".into()));
    let (copy, _) = SaveAuthorities::new(&team(), &lineage, &CaSecret::of(Some(stored.clone()))).copy.unwrap();
    assert_eq!(copy["data"], serde_json::json!(stored.data));
}
