//! The files that helmfile reads. It takes more of their text for commands than Helm does.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::yaml::{self, YamlReader};

/// `releases` has the namespace and the name of each.
pub fn helmfile(context: &str, releases: &[(String, String)]) -> Result<String> {
    let release = |(namespace, name): &(String, String)| {
        let folder = format!("./{namespace}/{name}");
        json!({"name": name, "namespace": namespace, "chart": format!("{folder}/chart"), "values": [format!("{folder}/values.yaml")]})
    };
    // Each subchart is in its chart's folder, and most of the repositories that they came from are gone.
    let defaults = json!({"kubeContext": context, "createNamespace": false, "skipDeps": true});
    let content = json!({"helmDefaults": defaults, "releases": releases.iter().map(release).collect::<Value>()});
    // Before version 1, helmfile runs this file as a template.
    spelled_without(&content, "{{", r"\x7b\x7b")
}

/// In a file of values, helmfile puts the content of a file or the output of a command in the place of `ref+...`.
pub fn values(values: &Value) -> Result<String> {
    spelled_without(values, "ref+", r"ref\x2b")
}

fn spelled_without(content: &Value, text: &str, escaped: &str) -> Result<String> {
    let written = yaml::write(content);
    if !written.contains(text) {
        return Ok(written);
    }
    let safe = written.replace(text, escaped);
    let read = |text: &str| YamlReader::default().read(text);
    ensure!(read(&safe)? == read(&written)?, "its values hold {text} in a place where that can't be escaped");
    Ok(safe)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn any_text_reads_back_and_holds_no_command(text in "(ref\\+|file://|\\{|\\}|\\\\|\"|'|\n| |a){0,8}") {
            let given = json!({"a": text, &text: [text]});
            let (values, helmfile) = (values(&given).unwrap(), helmfile(&text, &[]).unwrap());
            prop_assert!(!values.contains("ref+") && !helmfile.contains("{{"));
            prop_assert_eq!(YamlReader::default().read(&values).unwrap(), given);
            prop_assert_eq!(&YamlReader::default().read(&helmfile).unwrap()["helmDefaults"]["kubeContext"], &text);
        }
    }
}
