//! `manifests`: the install that suits a cluster.

use anyhow::Result;

use crate::cluster::Cluster;
pub use crate::survey::manifests::ManifestOptions;

pub async fn server_version(cluster: &Cluster) -> Result<u32> {
    cluster.minor_version().await
}
