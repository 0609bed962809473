//! Where else a chart writes a value that fills a Secret. Helpers and subcharts hide that from a reader of the
//! templates, so Helm renders the chart once more, with a marker in each such value.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::cluster::name_of;
use crate::release::helm3::content::{HelmRecord, objects_of};
use crate::release::manifest::kind_of;

/// For each value that was tried, the objects other than Secrets that would hold it.
pub type Exposures = BTreeMap<String, Vec<String>>;

/// Each value's name, and its marker.
pub struct Trial(Vec<(String, String)>);

impl Trial {
    /// `None` if there is nothing to try.
    pub fn of(names: BTreeSet<String>) -> Option<Self> {
        let marked = names.into_iter().enumerate().map(|(index, name)| (name, format!("tg{index:04}marker")));
        Some(Self(marked.collect())).filter(|trial| !trial.0.is_empty())
    }

    pub fn settings(&self) -> Vec<String> {
        self.0.iter().map(|(name, marker)| format!("{name}={marker}")).collect()
    }

    pub fn exposures(&self, rendered: &HelmRecord) -> Exposures {
        let hooks = rendered.hooks().iter().flat_map(|hook| objects_of(&hook.manifest));
        let open = rendered.objects().into_iter().chain(hooks).filter(|object| kind_of(object) != "Secret");
        let open: Vec<_> = open
            .map(|object| (format!("{} {}", kind_of(&object), name_of(&object)), object.to_string().to_lowercase()))
            .collect();
        let holders = |marker: &str| {
            // In base64, the marker has another spelling at each of three offsets.
            let encoded = (0..3).map(|offset| BASE64_STANDARD.encode(&marker[offset..offset + 9]).to_lowercase());
            let spellings: Vec<String> = encoded.chain([marker.to_owned()]).collect();
            let holding = open.iter().filter(|(_, text)| spellings.iter().any(|spelling| text.contains(spelling)));
            holding.map(|(object, _)| object.clone()).collect()
        };
        self.0.iter().map(|(name, marker)| (name.clone(), holders(marker))).collect()
    }
}
