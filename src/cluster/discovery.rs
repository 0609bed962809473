//! Which APIs the server serves.
