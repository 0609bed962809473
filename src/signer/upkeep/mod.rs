//! The loop that looks after each namespace with a hardened Tiller or a CA.

mod eviction;
mod hardened_pod;
mod tiller_secret;
mod visit;
mod watches;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;

use self::visit::{Visit, visit};
use self::watches::{Observed, Watches};
use super::LONGEST_START;
use super::in_cluster::InCluster;
use crate::pki::earlier;
use crate::server::{METRICS, within_timeout};
use crate::text::explain;

const TICK: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 8;
/// How long a record is kept after its certificate has ended.
const RECORD_RETENTION: Duration = Duration::from_hours(7 * 24);
const PRUNE_EVERY: Duration = Duration::from_mins(10);

/// Visits each namespace when it has changed or is due. Never returns.
pub async fn maintain(signer: Arc<InCluster>) {
    let mut watches = Watches::spawn(&signer);
    // Else each namespace would be visited again as each list arrives. A watch that fails must not stop the rest.
    let _ = tokio::time::timeout(LONGEST_START, watches.synced()).await;
    let mut namespaces = watches.observe();
    let mut visits: BTreeMap<String, Visit> = BTreeMap::new();
    let (mut running, mut busy) = (FuturesUnordered::new(), BTreeSet::new());
    loop {
        let now = Timestamp::now();
        let idle = namespaces.iter().filter(|(name, _)| !busy.contains(*name));
        let mut due: Vec<_> =
            idle.filter_map(|(name, seen)| Some((turn(seen, visits.get(name), now)?, name, seen))).collect();
        due.sort_by_key(|(turn, ..)| *turn);
        for (_, name, observed) in due.into_iter().take(AT_ONCE.saturating_sub(busy.len())) {
            busy.insert(name.clone());
            running.push(visit(&signer, name.clone(), observed.clone(), visits.get(name).cloned()));
        }
        tokio::select! {
            Some((name, ended)) = running.next() => {
                busy.remove(&name);
                visits.insert(name, ended);
            }
            () = watches.changed() => namespaces = watches.observe(),
            () = tokio::time::sleep(TICK) => {}
        }
        for (gone, _) in visits.extract_if(.., |namespace, _| !namespaces.contains_key(namespace)) {
            METRICS.forget_ends(&gone);
        }
        METRICS.failing_namespaces.set(visits.values().map(|visit| i64::from(!visit.failure.is_empty())).sum());
    }
}

/// Whoever is waiting goes before the round of all namespaces that follows a start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Changed,
    DueSince(Timestamp),
    FirstRound,
}

fn turn(observed: &Observed, last: Option<&Visit>, now: Timestamp) -> Option<Turn> {
    match last {
        None if observed.has_waiting_tiller() => Some(Turn::Changed),
        None => Some(Turn::FirstRound),
        Some(last) if last.observed != *observed => Some(Turn::Changed),
        Some(last) => (last.next <= now).then_some(Turn::DueSince(last.next)),
    }
}

/// Deletes the records of certificates that ended long ago. Never returns.
pub async fn prune_records(signer: Arc<InCluster>) {
    signer.summaries.synced().await;
    loop {
        let cutoff = earlier(Timestamp::now(), RECORD_RETENTION);
        let old = signer.summaries.read(|all| {
            all.iter()
                .filter(|(_, held)| held.not_after < cutoff)
                .map(|((_, name), _)| name.clone())
                .collect::<Vec<_>>()
        });
        for name in old.unwrap_or_default() {
            if let Err(error) = within_timeout(signer.ledger.delete_record(&name)).await {
                tracing::warn!(error = explain(&error), "could not delete an old record");
                break;
            }
        }
        tokio::time::sleep(PRUNE_EVERY).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_and_then_a_due_step_go_before_the_first_round() {
        let (before, mut after, now) = (Observed::default(), Observed::default(), Timestamp::now());
        after.ca_versions.push("2".into());
        let turn_of = |observed: &Observed, next: Timestamp| {
            let mut last = Visit::default();
            last.next = next;
            turn(observed, Some(&last), now)
        };
        assert!(turn_of(&before, now + TICK).is_none());
        let turns = [
            turn_of(&after, now + TICK),
            turn_of(&before, now - TICK),
            turn_of(&before, now),
            turn(&before, None, now),
        ];
        assert!(turns.map(Option::unwrap).is_sorted_by(|earlier, later| earlier < later));
    }
}
