//! Handing a release from Tiller to Helm 3, and back.
//!
//! A release's tombstones are written before anything else, and lifted only once Tiller has its records back.
//!
//! While a release changes hands, its newest Helm 3 record is a stand-in whose status is `pending-install`. That is
//! written first and replaced or deleted last, so Helm 3 never takes half a history for current, and a later run can
//! tell unfinished work from a release that Helm 3 has been using.

mod batch;
mod converted;
pub mod decide;
mod escalation;
mod handback;
mod handover;
mod marks;
mod mend;
mod objects;
mod ownership;
mod preview;
mod refusals;
mod selectors;
mod snapshot;

pub use self::batch::Batch;
pub use self::escalation::Choice;
pub use self::marks::outlives_its_records;
pub use self::ownership::Ownership;
pub use self::preview::{MigrationPreview, MigrationPreviewer};
pub use self::refusals::refusals_of_all;
pub use self::snapshot::{MigrateSnapshot, ReleaseToGiveBack, ReleaseToMigrate};

#[derive(Clone, Default)]
pub struct MigrateOptions {
    pub tiller_namespace: String,
    /// Empty for all.
    pub releases: Vec<String>,
    /// Only the releases that are deployed there.
    pub release_namespace: Option<String>,
    /// How many revisions Helm 3 gets.
    pub history: Option<usize>,
    /// The releases that Helm 3 gets whole, though they hold what Tiller may not write.
    pub allow_escalation: Vec<String>,
    /// The releases that it gets without that.
    pub drop_escalation: Vec<String>,
}
