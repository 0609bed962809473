//! The file that `releases export` writes.
