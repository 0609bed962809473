//! Releases that hold an API which the server no longer serves.
