//! `releases`: every Helm 2 release, and what stands between it and Helm 3.
