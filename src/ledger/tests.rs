//! The ledger's writes obey the `Cluster` that it was given.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use axum::http::{Request, Response};
use jiff::Timestamp;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::timeout;

use super::client::LedgerClient;
use super::namespace::NamespaceId;
use super::record::{Origin, Record};
use crate::cluster::{Cluster, WritePermit, refusal_code};
use crate::pki::{Lineage, Profile};
use crate::testing::{Api, TEAM};

const WRITES: [&str; 9] = [
    "make a CA",
    "replace a CA",
    "add a record",
    "revoke a record",
    "revoke a record that is gone",
    "restore a record",
    "log out under a trusted CA",
    "log out under another CA",
    "delete a record",
];

fn cluster_of(answer: impl Fn(&str, &str, &str, Value) -> (u16, Value) + Clone + Send + 'static) -> Cluster {
    let serve = move |request: Request<Body>| {
        let answer = answer.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
            let (code, reply) =
                answer(head.method.as_str(), head.uri.path(), head.uri.query().unwrap_or_default(), body);
            let reply = Body::from(reply.to_string().into_bytes());
            Ok::<_, Infallible>(Response::builder().status(code).body(reply).unwrap())
        }
    };
    Cluster::new(kube::Client::new(tower::service_fn(serve), TEAM))
}

fn namespace(name: &str) -> NamespaceId {
    NamespaceId { name: name.into(), uid: name.into() }
}

/// A namespace with a CA, a certificate from that CA, and one from another.
struct Fixture {
    api: Arc<Mutex<Api>>,
    cluster: Cluster,
    own: Record,
    foreign: Record,
}

fn new_lineage() -> Lineage {
    Lineage::generate(TEAM, &Profile::default(), Timestamp::now()).unwrap()
}

impl Fixture {
    async fn new() -> Self {
        let api = Arc::new(Mutex::new(Api::default()));
        let served = api.clone();
        let cluster =
            cluster_of(move |method, path, query, body| served.lock().unwrap().answer(method, path, query, body));
        let (ledger, lineage) = (LedgerClient::new(&cluster), new_lineage());
        ledger.save_lineage(&namespace(TEAM), &lineage, None).await.unwrap();
        let base =
            Record::for_earlier_clients(&namespace(TEAM), &lineage.client_issuer().certificate, Timestamp::now());
        let own =
            Record { serial: "1".into(), username: "ann".into(), door: Origin::Api, certificate: "pem".into(), ..base };
        let foreign = Record { serial: "2".into(), issuer: "another".into(), ..own.clone() };
        for record in [&own, &foreign] {
            ledger.add_record(record.clone()).await.unwrap();
        }
        Self { api, cluster, own, foreign }
    }

    fn objects(&self) -> [Vec<Value>; 2] {
        ["secrets", "configmaps"].map(|plural| self.api.lock().unwrap().all(plural))
    }

    async fn write(&self, cluster: &Cluster, what: &str) -> Result<()> {
        let (ledger, team) = (LedgerClient::new(cluster), namespace(TEAM));
        let new = Record { serial: "3".into(), ..self.own.clone() };
        match what {
            "make a CA" => ledger.save_lineage(&namespace("other"), &new_lineage(), None).await.map(drop),
            "replace a CA" => {
                ledger.save_lineage(&team, &new_lineage(), ledger.lineage_secret(&team).await?).await.map(drop)
            }
            "add a record" => ledger.add_record(new).await.map(drop),
            "revoke a record" => ledger.revoke(self.own.clone(), "admin").await.map(drop),
            "revoke a record that is gone" => ledger.revoke(new, "admin").await.map(drop),
            "restore a record" => ledger.merge_record(&new).await.map(drop),
            "log out under a trusted CA" => ledger.log_out(&team, &self.own.serial, "ann").await.map(drop),
            "log out under another CA" => ledger.log_out(&team, &self.foreign.serial, "ann").await.map(drop),
            "delete a record" => ledger.delete_record(&team.record_name(&self.own.serial)).await,
            _ => unreachable!("{what}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_in_a_dry_run_or_without_the_lock() {
    for what in WRITES {
        let fixture = Fixture::new().await;
        let before = fixture.objects();
        fixture.write(&fixture.cluster.dry(), what).await.unwrap();
        assert!(fixture.objects() == before, "a dry run did {what}");

        let permit = watch::Sender::new(WritePermit::default());
        let fenced = fixture.cluster.writing_only_with(permit.subscribe());
        assert!(timeout(Duration::from_hours(1), fixture.write(&fenced, what)).await.is_err(), "{what}");
        assert!(fixture.objects() == before, "a run without its lock did {what}");

        permit.send_replace(WritePermit::lasting(Duration::from_hours(1)));
        fixture.write(&fenced, what).await.unwrap();
        assert!(fixture.objects() != before, "{what} changes nothing, and so tests nothing");
    }
}

#[tokio::test(start_paused = true)]
async fn a_revocation_outlasts_conflicts_and_only_a_command_waits_for_a_busy_server() {
    for (code, retries, succeeds) in [(409, false, true), (404, false, true), (429, true, true), (429, false, false)] {
        let fixture = Fixture::new().await;
        let (api, refusals) = (fixture.api.clone(), Arc::new(Mutex::new(vec![code; 2])));
        let cluster = cluster_of(move |method, path, query, body| {
            let refusal = if method == "PUT" { refusals.lock().unwrap().pop() } else { None };
            refusal.map_or_else(|| api.lock().unwrap().answer(method, path, query, body), |code| (code, json!({})))
        });
        let ledger = LedgerClient::new(&if retries { cluster } else { cluster.without_retries() });
        let outcome = ledger.revoke(fixture.own.clone(), "admin").await;
        assert_eq!(outcome.err().map(|error| refusal_code(&error)), (!succeeds).then_some(Some(code)));
        let stored = ledger.records(&namespace(TEAM)).await.unwrap();
        assert_eq!(stored[0].revoked.is_some(), succeeds, "{code}");
    }
}

#[tokio::test]
async fn a_record_that_is_added_twice_keeps_its_first_form() {
    let fixture = Fixture::new().await;
    let again = Record { username: "bob".into(), ..fixture.own.clone() };
    assert_eq!(LedgerClient::new(&fixture.cluster).add_record(again).await.unwrap(), fixture.own);
}
