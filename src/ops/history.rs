//! `history`: the calls in a Tiller's journal.

pub use crate::survey::history::{CallHistory, read};
