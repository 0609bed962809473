//! What holds the place of a release's records while `releases import` restores them.
//!
//! It is written before the first record, and deleted after the last. Tiller does not see it, so Helm 2 works on. It has
//! the placeholders' label, so that finding it takes no further list.

use std::collections::BTreeSet;

use serde_json::json;

use super::placeholder::LABEL;
use crate::finding::Command;
use crate::names::FORMAT_ANNOTATION;
use crate::release::record::{Header, Medium, ReleaseRecord};

const KIND: &str = "import";
const FILE_ANNOTATION: &str = "tillerguard.dev/import-file";
const RELEASES_ANNOTATION: &str = "tillerguard.dev/import-releases";
const REVISIONS_ANNOTATION: &str = "tillerguard.dev/import-revisions";

#[derive(Debug, PartialEq)]
pub struct ImportMark {
    /// The backup's path, on the machine that the import ran on.
    pub file: String,
    /// The releases that the command named.
    pub named: Vec<String>,
    /// The revisions of this release that will be there.
    pub revisions: BTreeSet<u32>,
}

pub(super) fn release_of(header: &Header) -> Option<&str> {
    header.name.strip_suffix(".importing").filter(|_| header.label(LABEL) == KIND)
}

impl ImportMark {
    pub fn of(header: &Header) -> Self {
        let words = |key: &str| header.annotation(key).split_whitespace();
        Self {
            file: header.annotation(FILE_ANNOTATION).to_owned(),
            named: words(RELEASES_ANNOTATION).map(str::to_owned).collect(),
            revisions: words(REVISIONS_ANNOTATION).filter_map(|word| word.parse().ok()).collect(),
        }
    }

    pub fn record(&self, medium: Medium, namespace: &str, release: &str) -> ReleaseRecord {
        let revisions = self.revisions.iter().map(u32::to_string).collect::<Vec<_>>().join(" ");
        let metadata = json!({
            "namespace": namespace, "name": format!("{release}.importing"), "labels": {LABEL: KIND},
            "annotations": {
                FORMAT_ANNOTATION: "1", FILE_ANNOTATION: self.file, RELEASES_ANNOTATION: self.named.join(" "),
                REVISIONS_ANNOTATION: revisions,
            },
        });
        let header = Header::of(medium, &json!({"metadata": metadata}));
        ReleaseRecord { header, content: <_>::default(), is_immutable: false }
    }

    /// The command that finishes the import.
    pub fn command(&self, namespace: &str) -> Command {
        // An annotation is anyone's word, and must not add a flag.
        let named = self.named.iter().filter(|name| !name.starts_with('-'));
        Command::ours_in(namespace, "releases import").words("--file").arg(&self.file).args(named)
    }
}

/// The advice for someone whose import can't be finished.
pub fn give_up(mark: &Header) -> String {
    format!("To keep the release as it is now: {}", mark.kubectl("delete"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Class;

    #[test]
    fn format_1_reads_back_and_its_words_stay_words() {
        let named = vec!["shop".into(), "--server=elsewhere".into()];
        let mark = ImportMark { file: "/my files/$all".into(), named, revisions: [1, 20].into() };
        let header = mark.record(Medium::Secret, "team", "shop").header;
        assert_eq!((Class::of(&header), &*header.name), (Some((Class::ImportMark, "shop")), "shop.importing"));
        assert_eq!(header.annotation("tillerguard.dev/import-revisions"), "1 20");
        assert_eq!(ImportMark::of(&header), mark);
        assert_eq!(
            mark.command("team").to_string(),
            "tillerguard releases import -n team --file '/my files/$all' shop"
        );
    }
}
