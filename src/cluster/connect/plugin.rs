//! A user's `exec` plugin.

use std::io::{ErrorKind, IsTerminal};
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::process::Command;

use super::credential::{Credential, bearer};
use super::kubeconfig::{Cluster, Exec};
use super::settings::Settings;
use super::tls::ClientIdentity;
use crate::files::decode;
use crate::yaml::YamlReader;

/// The name of a cluster's extension that is meant for the plugin.
const EXTENSION: &str = "client.authentication.k8s.io/exec";

/// All that the plugin's answer can depend on.
#[derive(Serialize)]
pub struct Plugin {
    exec: Exec,
    cluster: Option<Value>,
    is_unattended: bool,
}

impl Plugin {
    /// `None` also for a user with a stored credential, which kubectl prefers.
    pub fn of(settings: &Settings) -> Result<Option<Self>> {
        let Some(exec) = settings.user.exec.clone() else { return Ok(None) };
        let stored = Credential::stored(&settings.user)?;
        if stored.authorization.is_some() || stored.identity.is_some() {
            return Ok(None);
        }
        let cluster = exec.provide_cluster_info.then(|| describe(&settings.cluster)).transpose()?;
        Ok(Some(Self { exec, cluster, is_unattended: settings.is_unattended }))
    }

    /// Two plugins with the same key give the same credential.
    pub fn key(&self) -> String {
        json!(self).to_string()
    }

    pub async fn run(&self) -> Result<Credential> {
        let name = &self.exec.command;
        ensure!(!name.is_empty(), "the kubeconfig's exec has no command");
        let child = self.command()?.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                let hint = self.exec.install_hint.split_whitespace().collect::<Vec<_>>().join(" ");
                anyhow!("the credential plugin {name} is not installed. {hint}")
            }
            _ => anyhow!("the credential plugin {name} can't be started: {error}"),
        })?;
        let output = child.wait_with_output().await?;
        ensure!(
            output.status.success(),
            "the credential plugin {name} failed ({}); log in to the cluster again. {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        );
        self.read(&output.stdout).with_context(|| format!("the answer of the credential plugin {name} can't be used"))
    }

    fn command(&self) -> Result<Command> {
        let Exec { api_version, command: name, args, env, interactive_mode, .. } = &self.exec;
        let is_interactive = interactive_mode != "Never" && !self.is_unattended && std::io::stdin().is_terminal();
        ensure!(
            is_interactive || interactive_mode != "Always",
            "the credential plugin {name} has interactiveMode Always, and standard input is no terminal"
        );
        let mut request = json!({"kind": "ExecCredential", "apiVersion": api_version});
        request["spec"] = json!({"interactive": is_interactive});
        if let Some(cluster) = &self.cluster {
            request["spec"]["cluster"] = cluster.clone();
        }
        let mut command = Command::new(name);
        command.args(args).envs(env.iter().map(|variable| (&variable.name, &variable.value)));
        command.env("KUBERNETES_EXEC_INFO", request.to_string()).stdout(Stdio::piped()).kill_on_drop(true);
        command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() });
        command.stderr(if self.is_unattended { Stdio::piped() } else { Stdio::inherit() });
        Ok(command)
    }

    /// No error quotes the output, which may hold a token.
    fn read(&self, output: &[u8]) -> Result<Credential> {
        let answer = decode(output).and_then(|text| YamlReader::default().read(&text)).unwrap_or_default();
        let (status, version) = (&answer["status"], self.exec.api_version.as_str());
        ensure!(status.is_object(), "it is no ExecCredential with a status");
        ensure!(answer["apiVersion"] == version, "its apiVersion is not the kubeconfig's, which is {version:?}");
        let field = |name: &str| status[name].as_str().filter(|value| !value.is_empty());
        let identity = match (field("clientCertificateData"), field("clientKeyData")) {
            (Some(certificate), Some(key)) => Some(ClientIdentity { certificate: certificate.into(), key: key.into() }),
            (None, None) if field("token").is_some() => None,
            _ => bail!("it must hold a token, or a certificate and its key"),
        };
        let until = field("expirationTimestamp").map(str::parse).transpose().context("expirationTimestamp")?;
        Ok(Credential { authorization: field("token").map(bearer), identity, until })
    }
}

fn describe(cluster: &Cluster) -> Result<Value> {
    let extension = cluster.extensions.iter().find(|extension| extension["name"] == EXTENSION);
    let fields = [
        ("server", json!(cluster.server)),
        ("tls-server-name", json!(cluster.tls_server_name)),
        ("insecure-skip-tls-verify", json!(cluster.insecure_skip_tls_verify.then_some(true))),
        ("certificate-authority-data", json!(cluster.authorities()?.map(|pem| BASE64_STANDARD.encode(pem)))),
        ("proxy-url", json!(cluster.proxy_url)),
        ("config", json!(extension.map(|extension| &extension["extension"]))),
    ];
    Ok(fields.into_iter().filter(|(name, value)| !value.is_null() || *name == "config").collect())
}
