//! Editing a stored chart until Helm 3 renders from it the objects that are live.
//!
//! Only Helm can render a template, so each step here reads one rendering and decides on edits, and its caller renders
//! again. The steps go from the least force to the most:
//!
//! 1. `builtins` and `apis` mend what the text of a template shows to be outdated.
//! 2. `settings` finds the chart's own value behind a field that differs.
//! 3. `draws` takes from the values file what a template drew at random, and `additions` writes missing fields out.
//! 4. `pins` has the chart set each field that still differs, for as long as it renders what it rendered.
//! 5. `force` has a template replaced by its objects.

mod additions;
mod apis;
mod builtins;
mod comparison;
mod differences;
mod draft;
mod draws;
mod edits;
mod force;
mod goal;
mod hooks;
mod live;
mod original;
mod outline;
mod pins;
mod post_rendered;
mod rendering;
mod settings;
mod syntax;
mod template;
#[cfg(test)]
mod tests;

pub use self::comparison::Comparison;
pub use self::draft::Draft;
pub use self::edits::Edits;
pub use self::force::Force;
pub use self::goal::Goal;
pub use self::hooks::Screening;
pub use self::live::content;
pub use self::original::OriginalChart;
pub use self::post_rendered::post_rendered;
pub use self::rendering::{Rendering, identity};
pub use self::settings::Setting;
