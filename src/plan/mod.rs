//! Changing a cluster. A command decides on a `Plan` of typed steps, and this module alone shows and carries it out, so
//! what a dry run shows is what runs.

mod console;
mod lock;
pub mod objects;
mod rights;
mod run;
mod show;
#[cfg(test)]
mod stale_tests;
#[cfg(test)]
mod timeout_tests;

use std::any::Any;

use anyhow::Result;
use async_trait::async_trait;

pub use self::console::Console;
pub use self::rights::MissingRights;
pub use self::run::{Consent, Run};
use crate::cluster::{Cluster, Right};

/// One change. It holds what was read of its objects, and writes only if they are still so.
#[async_trait(?Send)]
pub trait Step: Any {
    /// What it will do, in the imperative. Most steps take one line.
    fn describe(&self) -> Vec<String>;

    /// The steps that this one applies itself. The plan asks each of them for its rights, locks and checks, and to
    /// recover, so a step that wraps another can't drop any of those.
    fn parts(&self) -> Vec<&dyn Step> {
        Vec::new()
    }

    /// What it did, for a plan that is narrated.
    fn report(&self) -> Vec<String> {
        self.describe()
    }

    /// Every right that its own writes need.
    fn rights(&self) -> Vec<Right> {
        Vec::new()
    }

    /// The namespaces whose release records must have no other writer while the plan runs.
    fn locks(&self) -> Vec<String> {
        Vec::new()
    }

    /// Finds, before any step has been applied, what would make this one fail. A dry run ends with this.
    async fn check(&self, _: &Cluster) -> Result<()> {
        Ok(())
    }

    /// Fails with `Stale` if what it was decided on has changed. It is asked once the user has agreed.
    async fn confirm_basis(&self, _: &Cluster) -> Result<()> {
        Ok(())
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()>;

    /// After a signal or an error, puts right what it can and says where things stand. The steps that were begun are
    /// asked from last to first, each before its parts, until one answers.
    async fn recover(&self, _: &Run<'_>) -> Option<String> {
        None
    }
}

pub struct Plan {
    pub steps: Vec<Box<dyn Step>>,
    pub warnings: Vec<String>,
    /// What the user must agree to, unless they gave `--yes`.
    pub question: Option<String>,
    /// Whether each step has passed `check` already, as in a plan that leaves out the steps that fail it.
    pub is_checked: bool,
    /// The namespace that a plan is listed under. With `None` each step is told as it is done.
    heading: Option<String>,
}

/// Someone else changed an object between our reading it and our write.
#[derive(Debug, thiserror::Error)]
#[error("the plan is out of date: {0} changed after it was read")]
pub struct Stale(pub String);

impl Plan {
    /// Listed whole, and then asked about.
    pub fn listed(namespace: &str) -> Self {
        let question = Some("Carry out this plan?".to_owned());
        Self { heading: Some(namespace.to_owned()), question, ..Self::narrated() }
    }

    /// For a small change: each step is told as it is done, and nothing is asked unless `question` is set.
    pub fn narrated() -> Self {
        Self { steps: Vec::new(), warnings: Vec::new(), question: None, is_checked: false, heading: None }
    }

    pub fn push(&mut self, step: impl Step) {
        self.steps.push(Box::new(step));
    }

    fn every_step(&self) -> Vec<&dyn Step> {
        with_parts(self.steps.iter().map(Box::as_ref))
    }

    pub fn lines(&self) -> Vec<String> {
        self.steps.iter().flat_map(|step| step.describe()).collect()
    }

    #[cfg(test)]
    pub fn steps_of<S: Step>(&self) -> Vec<&S> {
        self.every_step().into_iter().filter_map(|step| (step as &dyn Any).downcast_ref()).collect()
    }
}

/// Finds what would make a step or one of its parts fail.
pub async fn check(step: &dyn Step, cluster: &Cluster) -> Result<()> {
    for step in with_parts([step]) {
        step.check(cluster).await?;
    }
    Ok(())
}

/// Each step, and after it its parts.
pub fn with_parts<'a>(steps: impl IntoIterator<Item = &'a dyn Step>) -> Vec<&'a dyn Step> {
    steps.into_iter().flat_map(|step| [vec![step], with_parts(step.parts())].concat()).collect()
}

impl<S: Step> Extend<S> for Plan {
    fn extend<I: IntoIterator<Item = S>>(&mut self, steps: I) {
        steps.into_iter().for_each(|step| self.push(step));
    }
}
