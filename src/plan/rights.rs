//! Asking the API server which of the rights that some steps declare the user lacks.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::{Step, with_parts};
use crate::cluster::{Cluster, Right};
use crate::concurrent;

pub struct MissingRights(pub BTreeSet<Right>);

impl MissingRights {
    pub async fn of<'a>(steps: impl IntoIterator<Item = &'a dyn Step>, cluster: &Cluster) -> Result<Self> {
        let lacking = async |right: Right| Ok((!cluster.may(&right).await?).then_some(right));
        Ok(Self(concurrent::all(declared(steps), lacking).await?.into_iter().flatten().collect()))
    }

    /// Those that one of the steps needs.
    pub fn needed_by(&self, step: &dyn Step) -> Self {
        Self(&self.0 & &declared([step]))
    }

    pub fn ensure_none(&self) -> Result<()> {
        let missing: BTreeSet<String> = self.0.iter().map(Right::to_string).collect();
        ensure!(
            missing.is_empty(),
            "nothing was changed, because you may not {}. Ask a cluster administrator",
            Vec::from_iter(missing).join("; ")
        );
        Ok(())
    }
}

fn declared<'a>(steps: impl IntoIterator<Item = &'a dyn Step>) -> BTreeSet<Right> {
    with_parts(steps).into_iter().flat_map(Step::rights).collect()
}
