//! Keeping a failure in one namespace from stopping the revocation in the others.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use async_trait::async_trait;

use crate::cluster::Cluster;
use crate::plan::{self, Run, Step};

/// The first failure in each namespace.
#[derive(Clone, Default)]
pub struct Failures(Rc<RefCell<BTreeMap<String, anyhow::Error>>>);

impl Failures {
    pub fn note<T>(&self, namespace: &str, outcome: Result<T>) -> Option<T> {
        outcome
            .map_err(|error| {
                self.0.borrow_mut().entry(namespace.to_owned()).or_insert(error);
            })
            .ok()
    }

    pub fn has(&self, namespace: &str) -> bool {
        self.0.borrow().contains_key(namespace)
    }

    pub fn take(&self) -> BTreeMap<String, anyhow::Error> {
        self.0.take()
    }
}

/// A step whose failure, or missing right, is held against its namespace and stops nothing else.
pub struct Isolated {
    pub namespace: String,
    pub step: Box<dyn Step>,
    pub failures: Failures,
}

#[async_trait(?Send)]
impl Step for Isolated {
    fn describe(&self) -> Vec<String> {
        self.step.describe()
    }

    fn report(&self) -> Vec<String> {
        Vec::new()
    }

    fn locks(&self) -> Vec<String> {
        plan::with_parts([self.step.as_ref()]).into_iter().flat_map(Step::locks).collect()
    }

    async fn check(&self, cluster: &Cluster) -> Result<()> {
        let checked = async {
            for right in plan::with_parts([self.step.as_ref()]).into_iter().flat_map(Step::rights) {
                ensure!(cluster.may(&right).await?, "you may not {right}. Ask a cluster administrator");
            }
            plan::check(self.step.as_ref(), cluster).await
        };
        self.failures.note(&self.namespace, checked.await);
        Ok(())
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let applied = async {
            for step in plan::with_parts([self.step.as_ref()]) {
                step.confirm_basis(&run.cluster).await?;
            }
            self.step.apply(run).await
        };
        if self.failures.note(&self.namespace, applied.await).is_some() {
            self.step.report().iter().for_each(|line| run.console.line(line));
        }
        Ok(())
    }

    async fn recover(&self, run: &Run<'_>) -> Option<String> {
        self.step.recover(run).await
    }
}
