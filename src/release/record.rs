//! A Helm 2 record as a stored object: its name, labels and bytes, and our marks on it.
