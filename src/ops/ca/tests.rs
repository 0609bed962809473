//! Random runs of the `ca` commands against an API in memory, none of which may lose a key.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::import::{self, CaSource};
use super::rotate::Rotation;
use crate::cluster::{Cluster, kinds, label};
use crate::ledger::client::LedgerClient;
use crate::ledger::namespace::KIND_LABEL;
use crate::ledger::record::{self, Origin, Record};
use crate::names::CLUSTER_TRUST;
use crate::pki::{Authority, Lineage, Profile, Usage};
use crate::plan::{Consent, Console};
use crate::server::secret;
use crate::testing::{Api, Halt, Session, TEAM};

const YES: Consent = Consent { dry_run: false, yes: true };

#[derive(Clone, Copy, Debug)]
enum Action {
    Export,
    Restore,
    ImportOwn,
    Rotate,
    RevokeAll,
    LogIn,
}

fn new_api() -> Arc<Mutex<Api>> {
    let mut api = Api::default();
    api.put("namespaces", kinds::NAMESPACE.object("", TEAM, json!({})));
    api.put("configmaps", kinds::CONFIG_MAP.object("kube-system", CLUSTER_TRUST, json!({})));
    Arc::new(Mutex::new(api))
}

/// The keys that will outlast the signer's next visit: those in use, and all that are in a copy.
fn lasting_keys(api: &Mutex<Api>) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for stored in api.lock().unwrap().all("secrets") {
        let is_copy = label(&stored, KIND_LABEL) != "ca";
        let lineage = lineage_in(stored);
        let lasting = lineage.roles().filter(|role| is_copy || role.is_trusted || role.serves_until.is_some());
        keys.extend(lasting.map(|role| role.certificate.key_id()));
    }
    keys
}

fn lineage_in(stored: Value) -> Lineage {
    Lineage::from_files(&secret::files(&serde_json::from_value::<Secret>(stored).unwrap())).unwrap()
}

async fn act(cluster: &Cluster, console: &dyn Console, action: Action, backups: &Mutex<Vec<String>>) -> Result<()> {
    let (profile, now, origin) = (Profile::default(), Timestamp::now(), String::new());
    let source = match action {
        Action::Export => {
            let backup = json!(super::backup(cluster, TEAM).await?).to_string();
            backups.lock().unwrap().push(backup);
            return Ok(());
        }
        Action::Rotate | Action::RevokeAll => {
            let rotation = Rotation { revoke_all: matches!(action, Action::RevokeAll), profile, timeout: None };
            return rotation.run(cluster, TEAM, console, YES).await;
        }
        Action::LogIn => {
            let (ledger, lineage) = (LedgerClient::new(cluster), super::lineage(cluster, TEAM).await?);
            let (namespace, issuer) = (ledger.namespace(TEAM).await?.unwrap(), lineage.client_issuer());
            let issued = issuer.new_identity("ann", Usage::Client, &profile, now)?.certificate;
            let base = Record::for_earlier_clients(&namespace, &issuer.certificate, now);
            let (serial, not_after) = (issued.serial(), record::whole_second(issued.not_after));
            let record = Record { serial, not_after, door: Origin::Api, certificate: issued.pem(), ..base };
            return ledger.add_record(record).await.map(drop);
        }
        Action::Restore => {
            let mut backups = backups.lock().unwrap();
            backups.rotate_left(1);
            CaSource::Backup { origin, text: backups[0].clone() }
        }
        Action::ImportOwn => {
            let own = Authority::generate("own", &profile, now)?;
            CaSource::Pem { origin, text: own.certificate.pem() + &own.key_pem }
        }
    };
    import::run(cluster, TEAM, &source, Vec::new(), console, YES).await
}

#[tokio::test(start_paused = true)]
async fn no_ca_command_loses_a_key_wherever_it_is_killed() {
    use Action::{Export, ImportOwn, LogIn, Restore, RevokeAll, Rotate};
    for seed in 0..40 {
        let (api, backups, mut random) = (new_api(), Arc::default(), fastrand::Rng::with_seed(seed));
        let mut history = vec![(Rotate, Halt::Never), (Export, Halt::Never)];
        for _ in 0..8 {
            let action = random.choice([Export, Restore, Restore, ImportOwn, Rotate, RevokeAll, LogIn]).unwrap();
            history
                .push((action, random.choice([Halt::Never, Halt::Never, Halt::Freeze(1), Halt::Freeze(2)]).unwrap()));
        }
        for (index, (action, halt)) in history.iter().copied().enumerate() {
            let (before, backups) = (lasting_keys(&api), Arc::clone(&backups));
            let work = |cluster, console| async move { act(&cluster, &console, action, &backups).await };
            Session::start(&api, halt, seed, work).go_on().await.transpose().unwrap();
            assert!(lasting_keys(&api).is_superset(&before), "{:?}", &history[..=index]);
        }
    }
}
