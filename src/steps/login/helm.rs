//! What Helm 2 needs in order to use our files.

use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

const FIRST_TO_READ_VARIABLES: u32 = 11;

pub fn helm_variables(namespace: &str, folder: &Path) -> [(&'static str, OsString); 6] {
    [
        ("TILLER_NAMESPACE", namespace.into()),
        ("HELM_TLS_ENABLE", "true".into()),
        ("HELM_TLS_VERIFY", "true".into()),
        ("HELM_TLS_CA_CERT", folder.join("ca.pem").into()),
        ("HELM_TLS_CERT", folder.join("cert.pem").into()),
        ("HELM_TLS_KEY", folder.join("key.pem").into()),
    ]
}

/// Go's PEM reader is stricter than ours: it finds nothing behind a byte-order mark, or in lines that end in CR alone.
pub fn finds_a_certificate(pem: &[u8]) -> bool {
    pem.split(|byte| *byte == b'\n').any(|line| line.trim_ascii_end() == b"-----BEGIN CERTIFICATE-----")
}

/// The version of the `helm` on the PATH, if it is one that ignores the `HELM_TLS_*` variables.
pub async fn version_that_needs_flags() -> Option<String> {
    let mut helm = Command::new("helm");
    let asked = helm.args(["version", "--client", "--short"]).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(Duration::from_secs(10), asked).await.ok()?.ok()?;
    let minor = minor_of_helm_2(&String::from_utf8_lossy(&output.stdout))?;
    (minor < FIRST_TO_READ_VARIABLES).then(|| format!("2.{minor}"))
}

fn minor_of_helm_2(output: &str) -> Option<u32> {
    output.split_once("v2.")?.1.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_the_version_as_each_helm_prints_it() {
        let printed = ["Client: v2.9.1+g20adb27\n", "Client: v2.10+unreleased\n", "v3.2.4+g0ad800e\n", ""];
        assert_eq!(printed.map(super::minor_of_helm_2), [Some(9), Some(10), None, None]);
    }
}
