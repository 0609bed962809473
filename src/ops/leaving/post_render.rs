//! `post-render`: fitting what an old chart renders to this cluster.
