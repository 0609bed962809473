//! Helm 2's records in a cluster: reading them, and the few safe ways to write them.

mod history;
mod lookup;
mod outline;
pub mod placeholder;
pub mod quota;
mod read;
mod stock;
mod storage_in_use;
mod tillers;
mod write;

pub use self::history::{History, State, histories};
pub use self::lookup::{back_up_and_delete, named};
pub use self::outline::outlines;
pub use self::read::{EVERY_RECORD, every_header, fetch, find, for_each, headers, kind_of};
pub use self::stock::{Pair, Stock, Summary};
pub use self::storage_in_use::StorageInUse;
pub use self::tillers::{medium_in_use, outside_writers, store_of};
pub use self::write::{create_verified, delete, replace_verified, set_aside};
