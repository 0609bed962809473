//! Clients in the cluster that a hardened Tiller shuts out, and those that stand or fall with a person's login.

use super::report::AuditReport;
use super::snapshot::AuditSnapshot;
use crate::cluster::inventory::TillerWorkload;
use crate::finding::{Finding, ObjectRef, Rule};
use crate::survey::service_clients;
use crate::survey::stored_logins::{self, StoredLogin};

pub async fn check(snapshot: &AuditSnapshot, report: &mut AuditReport) {
    let clients = service_clients::find(&snapshot.cluster, &snapshot.services).await;
    for client in report.known("clients in the cluster", clients).unwrap_or_default() {
        let namespace = &client.tiller_namespace;
        let listens_on_network = snapshot.namespace(namespace).is_some_and(|found| found.settings.listens_on_network);
        report.findings.extend(client.obstacle(listens_on_network));
    }
    let homes = snapshot.tillers.iter().map(TillerWorkload::namespace).collect();
    for login in stored_logins::find(&snapshot.cluster, &homes).await.into_iter().filter(StoredLogin::is_a_persons) {
        let message = format!(
            "Secret {} holds a certificate of {}, so its client stops when that ends or is revoked",
            login.secret, login.username
        );
        let object = ObjectRef::namespace(&login.tiller_namespace);
        report.findings.push(Finding::note(Rule::PersonalLogin, object, message, stored_logins::ADVICE));
    }
}
