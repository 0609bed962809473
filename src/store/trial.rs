//! Sending writes of records through admission without storing them, so that a dry run finds what would be refused.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use super::{Class, find};
use crate::cluster::kinds::kind_of;
use crate::cluster::{Cluster, refusal_code, unless_untestable};
use crate::concurrent;
use crate::release::record::{Header, ReleaseRecord};
use crate::text::explain;

/// The record may be one whose namespace an earlier step makes, or whose name an earlier write frees.
pub async fn try_create(cluster: &Cluster, record: &ReleaseRecord) -> Result<()> {
    let Header { medium, namespace, name, .. } = &record.header;
    let Err(error) = unless_untestable(cluster.dry().create(kind_of(*medium), &record.to_object()).await) else {
        return Ok(());
    };
    // The server finds that a name is taken only after admission has passed, quotas included.
    let is_excused = matches!(refusal_code(&error), Some(404 | 409))
        || (exceeds_quota(&error) && find(cluster, *medium, namespace, name).await?.is_some());
    if is_excused { Ok(()) } else { Err(error.context(format!("{} would be refused", record.header))) }
}

pub(super) fn exceeds_quota(error: &anyhow::Error) -> bool {
    explain(error).contains("exceeded quota")
}

/// Fails if one of them would stay. Of the objects that differ only in their revision, it tries the last.
pub async fn try_delete<'a>(cluster: &Cluster, headers: impl IntoIterator<Item = &'a Header>) -> Result<()> {
    let mut samples = BTreeMap::new();
    for header in headers {
        if header.has_finalizers {
            let clear = header.kubectl("patch").words("--type merge -p").arg(r#"{"metadata":{"finalizers":null}}"#);
            bail!(
                "{header} has a finalizer, so it would stay when it is deleted. Once you know what set that: {clear}"
            );
        }
        samples.insert((&header.namespace, header.medium, Class::of(header), header.label("name")), header);
    }
    let try_out = async |header: &Header| {
        match unless_untestable(cluster.dry().delete(kind_of(header.medium), &header.reference()).await) {
            // Whether a change since it was read matters is for the step to say.
            Err(error) if refusal_code(&error) == Some(409) => Ok(()),
            tried => tried.with_context(|| format!("the deletion of {header} would be refused")),
        }
    };
    concurrent::all(samples.into_values(), try_out).await.map(drop)
}
