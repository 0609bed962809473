//! Who has lately changed a release through the gate. Their pipelines will go on calling Helm 2 after a migration.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::cluster::{Cluster, kinds, label};
use crate::names::GATE_LABEL;
use crate::plan::Console;
use crate::survey::history;
use crate::text::{explain, some_of};

const RECENT: Duration = Duration::from_hours(30 * 24);

/// One warning for each person.
pub async fn warnings(
    cluster: &Cluster,
    namespace: &str,
    releases: BTreeSet<&str>,
    console: &dyn Console,
) -> Vec<String> {
    let calls = match history::read(cluster, namespace, None, Some(RECENT), console).await {
        Ok(history) => history.calls,
        // Migrating takes no right to the journal, and most Tillers have none.
        Err(error) => {
            let object = cluster.get(kinds::NAMESPACE, "", namespace).await.ok().flatten().unwrap_or_default();
            let warning = || format!("could not see who still deploys through Helm 2: {}", explain(&error));
            return Vec::from_iter((label(&object, GATE_LABEL) == "true").then(warning));
        }
    };
    let mut by_user: BTreeMap<&str, (BTreeSet<&str>, _)> = BTreeMap::new();
    for call in calls.iter().filter(|call| call.is_change() && releases.contains(call.release.as_str())) {
        let (changed, last) = by_user.entry(&call.user).or_insert((BTreeSet::new(), call.time));
        changed.insert(&call.release);
        *last = call.time;
    }
    let warning = |(user, (changed, last)): (&str, (BTreeSet<&str>, jiff::Timestamp))| {
        format!(
            "{user} changed {} through Helm 2 in the last 30 days, most recently at {last:.0}. If that is a pipeline, \
             switch it off or over to Helm 3",
            some_of(changed)
        )
    };
    by_user.into_iter().map(warning).collect()
}
