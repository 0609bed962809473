//! Release records that are hidden, exposed or ownerless.

use super::report::{Report, Risk};
use super::survey::Survey;
use crate::tiller::Storage;

pub fn check(survey: &Survey, report: &mut Report) {
    let stores: Vec<String> = survey
        .tillers
        .iter()
        .map(|found| found.release_namespace().unwrap_or_else(|| found.namespace().to_owned()))
        .collect();
    for ((found, row), store) in survey.tillers.iter().zip(&mut report.tillers).zip(&stores) {
        let stranded = survey.records_in(store).unmoved_config_maps;
        if row.storage == Some(Storage::Secret) && stranded > 0 {
            let message = format!(
                "it reads Secrets, so it can't see the {stranded} release records in the ConfigMaps of {store}"
            );
            let fix = format!("tillerguard setup -n {}", found.namespace());
            row.findings.push(Risk::error("stranded-releases", found.describe(), message, fix));
        }
    }
    for (namespace, records) in &survey.records {
        let object = || format!("Namespace {namespace}");
        let tiller = stores.iter().position(|store| store == namespace).map(|index| survey.tillers[index].namespace());
        if records.moved_config_maps > 0 {
            let message = format!(
                "{} release ConfigMaps have been moved to Secrets, but still expose their values",
                records.moved_config_maps
            );
            let fix = format!("tillerguard setup -n {} --prune", tiller.unwrap_or(namespace));
            report.findings.push(Risk::warning("exposed-releases", object(), message, fix));
        }
        let live = records.unmoved_config_maps + records.secrets;
        if live > 0 && tiller.is_none() && survey.has_every_tiller {
            let message = format!(
                "{live} release records belong to no Tiller that we recognise: it is renamed, runs elsewhere, or is \
                 gone"
            );
            let fix = format!(
                "see who writes them: kubectl -n {namespace} get configmaps,secrets -l OWNER=TILLER --show-labels"
            );
            report.findings.push(Risk::warning("unknown-tiller", object(), message, fix));
        }
    }
}
