//! YAML as Helm and Kubernetes mean it. Both use Go's `yaml.v2`, which reads YAML 1.1, and turn the result into JSON.

mod read;
mod scalar;
#[cfg(test)]
mod tests;
mod tree;
mod write;

pub use self::read::{YamlReader, documents};
pub use self::tree::size_in_memory;
pub use self::write::write;
