//! `setup` and its undo. Every step reads where things stand from the cluster, so a run that was killed is finished
//! by running it again.

mod access;
mod footprint;
mod forward;
mod records;
mod undo;
mod workloads;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::cluster::inventory::{Inventory, TillerWorkload, storage_of};
use crate::cluster::kinds::{self, Kind};
use crate::cluster::{Cluster, annotation, label};
use crate::names::{MODE_LABEL, SYSTEM_NAMESPACE};
use crate::plan::Console;
use crate::policy::Mode;
use crate::tiller::Storage;

type Printer = Box<dyn Fn(&Value) -> Result<()>>;

#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Setup {
    pub resource_namespaces: Vec<String>,
    pub cluster_admin: bool,
    pub labels: Vec<(String, String)>,
    pub annotations: Vec<(String, String)>,
    pub prune: bool,
    pub ignore_pending: bool,
    pub undo: bool,
    pub timeout: Duration,
    pub dry_run: bool,
    pub yes: bool,
    pub output: Option<Printer>,
}

/// A Tiller's namespace, as it stands.
struct TillerNamespace {
    console: &'static dyn Console,
    cluster: Cluster,
    namespace: String,
    /// `None` when it is yet to be made.
    object: Option<Value>,
    tillers: Vec<TillerWorkload>,
    /// The namespace of the release records: nearly always the same.
    store: String,
    /// Names this run, or the unfinished one that it goes on with.
    run: String,
}

/// What will be done, in the user's words, and the rights that it takes.
#[derive(Default)]
struct Plan {
    steps: Vec<String>,
    warnings: Vec<String>,
    rights: Vec<(&'static str, Kind, String, String)>,
}

impl Setup {
    pub async fn run(self, cluster: Cluster, namespace: String, console: &'static dyn Console) -> Result<()> {
        ensure!(
            namespace != SYSTEM_NAMESPACE,
            "{SYSTEM_NAMESPACE} holds every CA and is never guarded: give Tiller another namespace"
        );
        let site = TillerNamespace::read(cluster, namespace, console).await?;
        if self.undo {
            undo::run(&self, &site).await?;
        } else {
            forward::run(&self, &site).await?;
        }
        Ok(())
    }

    /// Shows the plan, and returns whether to carry it out.
    async fn agree(&self, site: &TillerNamespace, plan: &Plan) -> Result<bool> {
        let mut lines: Vec<String> = plan.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
        lines.push(if plan.steps.is_empty() {
            format!("Nothing to do in {}.", site.namespace)
        } else {
            format!("Plan for {}:", site.namespace)
        });
        lines.extend(plan.steps.iter().map(|step| format!("  {step}")));
        for line in lines {
            if self.output.is_some() { site.console.note(&line) } else { site.console.line(&line) }
        }
        if self.dry_run || plan.steps.is_empty() {
            return Ok(false);
        }
        let mut missing = Vec::new();
        for (verb, kind, namespace, name) in &plan.rights {
            if !site.cluster.may(&crate::cluster::Right::new(verb, *kind, namespace, name)).await? {
                missing.push(format!(
                    "{verb} {} {}",
                    kind.plural,
                    if namespace.is_empty() { "cluster-wide".into() } else { format!("in {namespace}") }
                ));
            }
        }
        ensure!(
            missing.is_empty(),
            "nothing was changed, because you may not {}. Ask a cluster administrator",
            missing.join("; ")
        );
        if !self.yes {
            site.console.confirm("Carry out this plan?")?;
        }
        Ok(true)
    }
}

impl TillerNamespace {
    async fn read(cluster: Cluster, namespace: String, console: &'static dyn Console) -> Result<Self> {
        let object = cluster.get(kinds::NAMESPACE, "", &namespace).await?;
        let Inventory { tillers, errors } = Inventory::take(&cluster, &namespace).await?;
        if let Some(error) = errors.into_iter().next() {
            return Err(error.context(format!("can't tell which Tillers run in {namespace}")));
        }
        let mut stores = Vec::new();
        for found in &tillers {
            let hidden = || {
                format!(
                    "{} takes TILLER_NAMESPACE from a source that can't be seen: write it into its env",
                    found.describe()
                )
            };
            stores.push(found.release_namespace().with_context(hidden)?);
        }
        stores.dedup();
        if stores.len() > 1 {
            bail!(
                "the Tillers in {namespace} keep releases in different namespaces ({}): give each a namespace of its \
                 own",
                stores.join(", ")
            );
        }
        let store = stores.pop().unwrap_or_else(|| namespace.clone());
        let unfinished =
            tillers.iter().map(|found| annotation(&found.object, records::RUN_ANNOTATION)).find(|run| !run.is_empty());
        let run = unfinished.map_or_else(|| jiff::Timestamp::now().to_string(), str::to_owned);
        Ok(Self { console, cluster, namespace, object, tillers, store, run })
    }

    /// A Tiller elsewhere that writes these records would go on doing so during the move.
    async fn refuse_outside_writers(&self, storage: Storage, plan: &mut Plan) -> Result<()> {
        let Inventory { tillers, errors } = Inventory::of_kinds(&self.cluster, "", &[kinds::POD]).await;
        if !errors.is_empty() {
            plan.warnings.push(format!(
                "could not check that no Tiller in another namespace keeps its releases in {}",
                self.store
            ));
        }
        let writes_here = |found: &&TillerWorkload| {
            found.namespace() != self.namespace
                && found.release_namespace().as_ref() == Some(&self.store)
                && storage_of(found.template()) == Some(storage)
        };
        match tillers.iter().find(writes_here) {
            Some(found) => bail!(
                "{} also keeps its releases in {}: stop it first, or run setup in its namespace",
                found.describe(),
                self.store
            ),
            None => Ok(()),
        }
    }

    fn is_in(&self, mode: Mode) -> bool {
        self.object.as_ref().is_some_and(|namespace| label(namespace, MODE_LABEL) == mode.to_string())
    }

    fn plan_mode(&self, mode: Mode, plan: &mut Plan) {
        if !self.is_in(mode) {
            plan.steps.push(format!("label namespace {} {MODE_LABEL}={mode}", self.namespace));
            // The API server authorizes a call on a Namespace as if it were inside that namespace.
            plan.need(&["patch"], kinds::NAMESPACE, &self.namespace, &self.namespace);
        }
    }

    async fn set_mode(&self, mode: Mode) -> Result<()> {
        if self.is_in(mode) {
            return Ok(());
        }
        self.cluster
            .merge(kinds::NAMESPACE, "", &self.namespace, &json!({"metadata": {"labels": {MODE_LABEL: mode}}}))
            .await
    }
}

impl Plan {
    fn need(&mut self, verbs: &[&'static str], kind: Kind, namespace: &str, name: &str) {
        for verb in verbs {
            let right = (*verb, kind, namespace.to_owned(), name.to_owned());
            if !self.rights.contains(&right) {
                self.rights.push(right);
            }
        }
    }
}
