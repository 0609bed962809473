//! The last lines of `setup`: how Tiller runs now, and what to do next.

use serde_json::Value;

use super::restart::Admission;
use super::snapshot::SetupSnapshot;
use crate::cluster::Cluster;
use crate::cluster::inventory::{Inventory, TillerWorkload};
use crate::finding::{Command, Fix};
use crate::plan::Console;
use crate::policy::gate;
use crate::survey::exposure::TillerExposure;
use crate::survey::installation::SignerState;

/// `news` is the first sentence, and `first` what must be done before anything else. It looks at the pods again, so that
/// it says only what is so.
pub async fn report(
    cluster: &Cluster,
    snapshot: &SetupSnapshot,
    news: &str,
    first: Option<Fix>,
    console: &dyn Console,
) {
    let namespace = &snapshot.namespace;
    let found = async { Inventory::take(cluster, namespace).await?.complete(namespace) };
    let found = found.await.ok();
    let mut steps = Vec::from_iter(first);
    let state = match found.as_deref() {
        None => "",
        Some([]) => {
            let again = Fix::noting(Command::setup(namespace), "writes mutual TLS into that Tiller's workload");
            steps.extend([Command::helm2("init").for_tiller_in(namespace).into(), again]);
            " It has no Tiller yet."
        }
        Some(tillers) => {
            steps.extend(restarts(snapshot, tillers));
            describe(namespace, tillers)
        }
    };
    if snapshot.tls_secret.signer == SignerState::Absent {
        steps.push(Fix::noting(Command::setup(namespace), "again once tillerguard is installed, which hardens Tiller"));
    } else {
        let grant = Command::ours_in(namespace, "grant").words("--group GROUP");
        steps.push(Fix::noting(grant, "or --user NAME, for whoever has no grant yet"));
        steps.push(Fix::noting(Command::login(namespace), "for whoever has no certificate yet"));
    }
    steps.push(Command::ours("status").into());
    console.line(&format!("{news}{state} Next:"));
    console.steps(steps);
}

fn describe(namespace: &str, tillers: &[TillerWorkload]) -> &'static str {
    let pods: Vec<&Value> = tillers.iter().flat_map(TillerWorkload::running).collect();
    match () {
        () if pods.is_empty() => " Tiller has no pod.",
        () if TillerExposure::of(namespace, tillers, false).is_open => " Tiller still obeys any client.",
        () if pods.into_iter().all(gate::is_in) => " Tiller runs behind the gate, and Helm needs a certificate.",
        () => " Tiller runs with no gate, and Helm needs a certificate.",
    }
}

/// These are the Tillers that `setup` can't restart.
fn restarts(snapshot: &SetupSnapshot, tillers: &[TillerWorkload]) -> Vec<Fix> {
    let admission = Admission { hardens: snapshot.hardening(), ..Admission::default() };
    let unpatched = tillers.iter().filter(|tiller| tiller.running().any(|pod| !admission.is_hardened(tiller, pod)));
    unpatched.map(|tiller| Fix::noting(tiller.restart(), "so that the webhook patches its pod")).collect()
}
