//! Carrying a plan out: rights, the question, the lock, the steps, and what follows a signal or an error.

use std::cell::Cell;
use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};

use super::lock::{Locks, held_by_another, usable_kinds};
use super::{Console, MissingRights, Plan, Stale, with_parts};
use crate::cluster::Cluster;
use crate::concurrent;

/// Each release record in flight takes several times its size, which may be 1 MiB.
const AT_ONCE: usize = 6;

#[derive(Clone, Copy)]
pub struct Consent {
    pub dry_run: bool,
    pub yes: bool,
}

/// What a step works with.
pub struct Run<'a> {
    /// Writes only while the plan's locks are held.
    pub cluster: Cluster,
    pub console: &'a dyn Console,
}

impl Plan {
    /// Returns whether it was carried out: a dry run is not, nor a plan with no step.
    pub async fn carry_out(&self, cluster: &Cluster, console: &dyn Console, consent: Consent) -> Result<bool> {
        self.show(cluster, console, consent);
        if self.steps.is_empty() {
            return Ok(false);
        }
        MissingRights::of(self.steps.iter().map(Box::as_ref), cluster).await?.ensure_none()?;
        let namespaces: BTreeSet<String> = self.every_step().iter().flat_map(|step| step.locks()).collect();
        for namespace in &namespaces {
            usable_kinds(cluster, namespace).await.context("nothing was changed")?;
        }
        for step in self.steps.iter().filter(|_| !self.is_checked) {
            match super::check(step.as_ref(), cluster).await {
                Err(error) if error.is::<Stale>() => {
                    let next = held_by_another(cluster, &namespaces).await.unwrap_or_else(|| "run this again".into());
                    return Err(error.context(format!("nothing was changed; {next}")));
                }
                checked => checked.context("nothing was changed")?,
            }
        }
        if consent.dry_run {
            return Ok(false);
        }
        if let Some(question) = self.question.as_ref().filter(|_| !consent.yes) {
            console.confirm(question)?;
        }

        let interruption = console.interruption()?;
        let mut locks = Locks::default();
        let taken = tokio::select! {
            taken = locks.take(cluster, console, namespaces) => taken,
            signal = interruption => Err(anyhow!("stopped by {signal}")),
        };
        let outcome = async {
            taken.context("nothing was changed")?;
            let run = Run { cluster: locks.fence(cluster), console };
            tokio::select! {
                // A run that was paused learns here that it has lost a lock, before it can write.
                biased;
                lost = locks.keep(cluster) => Err(lost),
                applied = self.apply(&run) => applied,
            }
        };
        let outcome = outcome.await;
        locks.release(cluster).await;
        outcome.map(|()| true)
    }

    async fn apply(&self, run: &Run<'_>) -> Result<()> {
        let begun = Cell::new(0);
        let steps = async {
            for step in self.every_step() {
                step.confirm_basis(&run.cluster).await?;
            }
            for step in &self.steps {
                begun.set(begun.get() + 1);
                step.apply(run).await?;
                step.report().iter().filter(|_| self.heading.is_none()).for_each(|line| run.console.line(line));
            }
            Ok(())
        };
        let error = tokio::select! {
            biased;
            signal = run.console.interruption()? => anyhow!("stopped by {signal}"),
            applied = steps => match applied {
                Ok(()) => return Ok(()),
                Err(error) => error,
            },
        };
        if begun.get() == 0 {
            return Err(error.context("nothing was changed; run this again"));
        }
        let recovery = async {
            for step in with_parts(self.steps[..begun.get()].iter().rev().map(Box::as_ref)) {
                if let Some(state) = step.recover(run).await {
                    return state;
                }
            }
            "the plan is not finished; run this again to go on".to_owned()
        };
        Err(error.context(tokio::select! {
            state = recovery => state,
            _ = run.console.interruption()? => "stopped again while putting things right; run this again".to_owned(),
        }))
    }
}

impl Run<'_> {
    /// Works through `items`, several at once, behind a progress bar. The results keep their order.
    pub async fn each<I, T>(
        &self,
        verb: &'static str,
        items: impl IntoIterator<Item = I>,
        work: impl AsyncFn(I) -> Result<T>,
    ) -> Result<Vec<T>> {
        let items: Vec<I> = items.into_iter().collect();
        let bar = self.console.progress(verb, items.len());
        concurrent::each(AT_ONCE, items, async |item| work(item).await.inspect(|_| bar.inc(1))).await
    }
}
