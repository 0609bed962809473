//! A Tiller that the addon manager would put back on the storage that its records have left.

use anyhow::{Result, bail};

use super::Options;
use super::snapshot::SetupSnapshot;
use crate::cluster::inventory::storage_of;
use crate::finding::Finding;
use crate::release::record::Medium;
use crate::store::Class;
use crate::tiller::Storage;

/// Fails if a record or the storage of such a Tiller is to change. Otherwise it returns the warnings.
pub fn check(options: &Options, snapshot: &SetupSnapshot) -> Result<Vec<String>> {
    let has = |class: Class| snapshot.records.count(class, Medium::ConfigMap) > 0;
    let leaves = options.from.is_some();
    let moves_records = leaves || has(Class::Live) || (options.prune && has(Class::Moved));
    let mut warnings = Vec::new();
    for tiller in &snapshot.tillers {
        match tiller.addon_reverts() {
            Some(Finding { object, message, fix, .. })
                if moves_records || storage_of(tiller.template()) != Some(Storage::Secret) =>
            {
                bail!("nothing was changed in {object}: {message}. First {fix}")
            }
            Some(Finding { object, message, fix, .. }) => {
                warnings.push(format!("{object}: {message}. To end that, {fix}"))
            }
            None => warnings.extend(tiller.addon_returns().filter(|_| leaves)),
        }
    }
    Ok(warnings)
}
