//! Changing a cluster: steps, and carrying them out.

mod console;

pub use self::console::Console;
