//! Fitting a Helm 2 release to this cluster.
