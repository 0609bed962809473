//! What an image reference says about the Tiller in it.

use std::fmt;

/// A Helm 2 release. Nothing that we depend on changed in a patch release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    minor: u32,
}

impl Version {
    pub const SECRET_STORAGE: Self = Self { minor: 7 };
    pub const VERSION_FLAG: Self = Self { minor: 8 };
    /// Before this the image has `CMD ["/tiller"]`, which `args` replace.
    pub const ENTRYPOINT: Self = Self { minor: 10 };
    pub const SQL_AND_PROBE_FLAGS: Self = Self { minor: 14 };
    pub const PROBE_SWITCH: Self = Self { minor: 15 };

    /// Tiller exists only in Helm 2, so any other major number is a rebuild's own numbering.
    fn parse(tag: &str) -> Option<Self> {
        let rest = tag.strip_prefix('v').unwrap_or(tag).strip_prefix("2.")?;
        let minor = rest.split(['.', '-', '_', '+']).next()?.parse().ok()?;
        Some(Self { minor })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "v2.{}", self.minor)
    }
}

#[derive(Debug)]
pub struct Image {
    pub is_tiller: bool,
    /// Named after Tiller in a way that proves nothing, as `tiller-proxy` and `tiller-prod` are.
    pub is_companion: bool,
    pub version: Option<Version>,
    /// A digest decides what runs, whatever the tag beside it says.
    pub has_digest: bool,
}

impl Image {
    pub fn parse(reference: &str) -> Self {
        let (named, digest) = reference.split_once('@').unwrap_or((reference, ""));
        // Taking the last segment first keeps a registry's port from being read as a tag.
        let last = basename(named);
        let (name, tag) = last.split_once(':').unwrap_or((last, ""));
        // Some mirrors keep every image in one repository, as `mirror:tiller-v2.16.1`.
        let version_after_name =
            tag.rsplit_once("tiller").and_then(|(_, rest)| Version::parse(rest.strip_prefix(['-', '_', '.'])?));
        let is_tiller = names_tiller(name) || (version_after_name.is_some() && names_tiller(tag));
        Self {
            is_tiller,
            is_companion: !is_tiller && name.contains("tiller"),
            version: Version::parse(tag).or(version_after_name),
            has_digest: !digest.is_empty(),
        }
    }
}

pub fn basename(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether a program's path names Tiller itself: `/usr/bin/tiller` or `tiller-linux-amd64`, but not `init-tiller`.
pub fn is_tiller_program(path: &str) -> bool {
    let name = basename(path);
    name.starts_with("tiller") && names_tiller(name)
}

/// Mirrors put what they like before the word, but after it only a version or a platform.
fn names_tiller(name: &str) -> bool {
    // No file or repository has a longer name.
    if name.len() > 255 {
        return false;
    }
    let words: Vec<&str> = name.split(['-', '_', '.']).collect();
    let Some(position) = words.iter().position(|word| *word == "tiller") else { return false };
    let is_about_tiller = words[..position].last().is_some_and(|word| ["for", "no", "without"].contains(word));
    let is_qualifier =
        |word: &&str| word.contains(|character: char| character.is_ascii_digit()) || QUALIFIERS.contains(word);
    !is_about_tiller && words[position + 1..].iter().all(is_qualifier)
}

#[rustfmt::skip]
const QUALIFIERS: &[&str] = &[
    "", "alpha", "alpine", "arch", "arm", "armhf", "beta", "canary", "centos", "custom", "debian", "deploy",
    "distroless", "docker", "fips", "hardened", "helm", "image", "latest", "linux", "mirror", "multi", "multiarch",
    "patched", "rc", "rhel", "rpi", "server", "slim", "ubi", "ubuntu",
];
