//! Everything that a namespace holds of Helm 2's releases, read once into a `StoreSnapshot`, and the few safe ways to
//! write it. No command lists release records but through this module.

mod both_helms;
mod deployed;
pub mod helm3;
mod history;
pub mod import_mark;
mod lookup;
mod other_storage;
mod outline;
mod pair;
pub mod placeholder;
mod protect_releases;
mod protection;
mod read;
mod snapshot;
mod state;
mod storage_in_use;
mod trial;
mod unfinished;
mod write;

pub use self::both_helms::{Helm2Revision, ReleaseInBothHelms};
pub use self::deployed::DeployedRecords;
pub use self::history::{Class, History};
pub use self::lookup::{back_up_and_delete, explain_absence};
pub use self::outline::{Outlines, changing_releases};
pub use self::pair::{RecordPair, Summary};
pub use self::protect_releases::ProtectReleases;
pub use self::protection::{Protection, delete_tombstone, lift_tombstones, rights_to_lift};
pub use self::read::{PAGE_OF_RECORDS, fetch, fetch_revision, find, rights_on};
pub use self::snapshot::StoreSnapshot;
pub use self::state::ReleaseState;
pub use self::storage_in_use::{StorageInUse, medium_in_use};
pub use self::trial::{try_create, try_delete};
pub use self::unfinished::{ResumableWork, UnfinishedMove, UnfinishedMoves};
pub use self::write::{create_verified, delete, delete_live, delete_spare, replace_verified, set_aside};
