//! The step that has releases change hands, several at once.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

use super::case::Case;
use super::context::Surroundings;
use crate::cluster::{Cluster, Right};
use crate::ops::conversion::Converter;
use crate::plan::{Run, Stale, Step};
use crate::release::record::{Header, Medium};
use crate::store::{self, quota::NewObjects};
use crate::text::{explain, some_of};

/// Within one release.
const AT_ONCE: usize = 3;

/// One release's way to Helm 3, or back.
#[async_trait(?Send)]
pub trait Change: 'static {
    fn case(&self) -> &Case;
    fn describe(&self) -> Vec<String>;
    fn warnings(&self) -> &[String];
    fn rights(&self) -> Vec<Right>;
    fn new_objects(&self) -> Vec<NewObjects>;
    async fn apply(&self, cluster: &Cluster, converter: &Converter) -> Result<()>;
}

pub struct Migration<C> {
    namespace: String,
    converter: Converter,
    verb: &'static str,
    changes: Vec<C>,
}

impl<C> Migration<C> {
    pub fn of(context: &Surroundings, verb: &'static str, changes: Vec<C>) -> Option<Self> {
        let (namespace, converter) = (context.namespace.clone(), context.converter.clone());
        (!changes.is_empty()).then_some(Self { namespace, converter, verb, changes })
    }
}

#[async_trait(?Send)]
impl<C: Change> Step for Migration<C> {
    fn describe(&self) -> Vec<String> {
        self.changes.iter().flat_map(C::describe).collect()
    }

    fn rights(&self) -> Vec<Right> {
        self.changes.iter().flat_map(C::rights).collect()
    }

    fn locks(&self) -> Vec<String> {
        vec![self.namespace.clone()]
    }

    async fn confirm_basis(&self, cluster: &Cluster) -> Result<()> {
        let now = store::histories(cluster, &self.namespace).await?;
        let cases = || self.changes.iter().map(C::case);
        if let Some(case) = cases().find(|case| !now.contains(&case.history)) {
            bail!(Stale(format!("release {}", case.history.name)));
        }
        for namespace in cases().map(|case| &case.namespace).collect::<BTreeSet<_>>() {
            let now = store::headers(cluster, Medium::Secret, namespace, "owner=helm").await?;
            for case in cases().filter(|case| case.namespace == *namespace) {
                let now: Vec<&Header> = now.iter().filter(|header| header.label("name") == case.history.name).collect();
                if now.len() != case.successors.len() || case.successors.iter().any(|seen| !now.contains(&&seen.header))
                {
                    bail!(Stale(format!("the Helm 3 release {namespace}/{}", case.history.name)));
                }
            }
        }
        Ok(())
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let apply = async |change: &C| {
            let failure = change.apply(&run.cluster, &self.converter).await.err();
            Ok(failure.map(|error| format!("{} ({})", change.case().history.name, explain(&error))))
        };
        let failures: Vec<String> = run.each(self.verb, &self.changes, apply).await?.into_iter().flatten().collect();
        ensure!(
            failures.is_empty(),
            "{} of {} releases failed: {}",
            failures.len(),
            self.changes.len(),
            some_of(&failures)
        );
        Ok(())
    }

    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        let state = "no record is lost and no workload was touched, and Helm 3 shows each unfinished release as \
                     pending-install. Run migrate again to finish those, or migrate --undo to give them back to Tiller";
        Some(state.into())
    }
}

/// Stops at the first failure.
pub async fn for_all<I>(items: impl IntoIterator<Item = I>, work: impl AsyncFn(I) -> Result<()>) -> Result<()> {
    stream::iter(items).map(|item| work(item)).buffer_unordered(AT_ONCE).try_collect().await
}

/// The same, with the results in order.
pub async fn collect_all<I, T>(
    items: impl IntoIterator<Item = I>,
    work: impl AsyncFn(I) -> Result<T>,
) -> Result<Vec<T>> {
    stream::iter(items).map(|item| work(item)).buffered(AT_ONCE).try_collect().await
}
