//! The user's Helm, run with a command line and an environment that lead only to the proxy.

use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tokio::process::Command;
use tokio::time::timeout;

use super::folder::PrivateFolder;
use super::proxy::Endpoint;
use crate::process::ProcessGroup;
use crate::release::convert::selector_change::RenderFailure;

/// `helm` is often Helm 2 on a machine that has both.
const USUAL_NAMES: [&str; 3] = ["helm", "helm3", "helm4"];
/// The first with `--post-renderer-args`.
const OLDEST: (u32, u32) = (3, 9);
const PATIENCE: Duration = Duration::from_mins(10);
const CONTEXT: &str = "rehearsal";
const POST_RENDER_SCRIPT: &str =
    r#"exec "$REHEARSAL_PROGRAM" post-render --namespace="$REHEARSAL_NAMESPACE" --failure-file="$REHEARSAL_ERRORS""#;

pub struct Helm {
    program: PathBuf,
    major: u32,
    pub version: String,
}

pub struct UpgradeArguments<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub chart: &'a Path,
    pub values: Vec<PathBuf>,
    pub settings: &'a [String],
    /// Whether Helm passes what it renders through `post-render`.
    pub has_post_renderer: bool,
}

/// What a template can learn of the server.
pub struct Capabilities {
    pub kube_version: String,
    pub api_versions: Vec<String>,
}

impl Helm {
    pub async fn find(given: Option<&Path>) -> Result<Self> {
        let mut faults = Vec::new();
        for program in given.map_or(USUAL_NAMES.map(Path::new).to_vec(), |given| vec![given]) {
            match Self::at(program).await {
                Ok(helm) => return Ok(helm),
                Err(error) => faults.push(format!("{}: {error}", program.display())),
            }
        }
        bail!(
            "this needs Helm 3 or 4, and found none ({}). Install Helm {}.{} or later, as https://helm.sh/docs/intro/install \
             describes. Beside Helm 2 you can name it helm3, or give --helm PATH",
            faults.join("; "),
            OLDEST.0,
            OLDEST.1
        )
    }

    async fn at(program: &Path) -> Result<Self> {
        let home = PrivateFolder::new()?;
        // Without --client, Helm 2 would look for Tiller. Helm 4 no longer has that flag.
        let mut output = run(isolated(program, &home).args(["version", "--short", "--client"])).await?;
        if !output.status.success() {
            output = run(isolated(program, &home).args(["version", "--short"])).await?;
        }
        let said = String::from_utf8_lossy(&output.stdout);
        let version = said.trim().trim_start_matches("Client: ").split('+').next().unwrap_or_default().to_owned();
        let mut numbers = version.trim_start_matches('v').split('.').map(str::parse::<u32>);
        let (Some(Ok(major)), Some(Ok(minor))) = (numbers.next(), numbers.next()) else {
            bail!("it does not tell a version of Helm, which a version manager's shim can't without your HOME");
        };
        ensure!((major, minor) >= OLDEST && major <= 4, "it is {version}");
        Ok(Self { program: program.to_owned(), major, version })
    }

    pub(super) async fn upgrade(
        &self,
        upgrade: &UpgradeArguments<'_>,
        proxy: &Endpoint,
        folder: &PrivateFolder,
    ) -> Result<Option<RenderFailure>> {
        let kubeconfig = folder.write("kubeconfig", kubeconfig(proxy).as_bytes())?;
        let mut command = isolated(&self.program, folder);
        // Helm would wait for a hook's Job, which never exists. The proxy tries the hooks instead.
        command.args(["upgrade", "--no-hooks", "--history-max=0", "--namespace", upgrade.namespace]);
        // Flags outrank any variable that a wrapper around Helm may set.
        command.args(["--kube-context", CONTEXT, "--kube-apiserver", &proxy.url, "--kubeconfig"]).arg(&kubeconfig);
        for file in &upgrade.values {
            command.arg("--values").arg(file);
        }
        command.args(upgrade.settings.iter().map(|setting| format!("--set={setting}")));
        let add_post_renderer = || self.add_post_renderer(&mut command, upgrade.namespace, folder);
        let errors = upgrade.has_post_renderer.then(add_post_renderer).transpose()?;
        command.args(["--", upgrade.name]).arg(upgrade.chart);
        command.env("KUBECONFIG", kubeconfig).envs([("HELM_DRIVER", "secret"), ("HELM_QPS", "100")]);
        let Err(error) = self.finish(&mut command, folder).await? else { return Ok(None) };
        let ours = errors.and_then(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok());
        Ok(ours.or(Some(RenderFailure::Error(error))))
    }

    /// Renders a chart as for an upgrade, with no cluster. The inner error is Helm's, and may quote a Secret.
    pub async fn template(
        &self,
        upgrade: &UpgradeArguments<'_>,
        capabilities: &Capabilities,
        folder: &PrivateFolder,
    ) -> Result<Result<String, String>> {
        let mut command = isolated(&self.program, folder);
        command.args(["template", "--is-upgrade", "--namespace", upgrade.namespace]);
        command.arg(format!("--kube-version={}", capabilities.kube_version));
        command.args(capabilities.api_versions.iter().map(|version| format!("--api-versions={version}")));
        for file in &upgrade.values {
            command.arg("--values").arg(file);
        }
        command.args(["--", upgrade.name]).arg(upgrade.chart);
        self.finish(&mut command, folder).await
    }

    /// Returns Helm's output, or the error that it names.
    async fn finish(&self, command: &mut Command, folder: &PrivateFolder) -> Result<Result<String, String>> {
        for name in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR", "TMPDIR"] {
            command.env(name, folder.path());
        }
        // Helm spends much of its short life collecting garbage.
        command.env("GOGC", "400");
        let output = run(command).await.with_context(|| format!("could not run {}", self.program.display()))?;
        let said = String::from_utf8_lossy(&output.stderr);
        // Warnings come before it.
        let error = said.strip_prefix("Error: ").or_else(|| Some(said.split_once("\nError: ")?.1));
        match (output.status.code(), error) {
            (Some(0), _) => Ok(Ok(String::from_utf8_lossy(&output.stdout).into_owned())),
            (Some(_), Some(error)) => Ok(Err(error
                .trim_start_matches("UPGRADE FAILED: ")
                .replace(&format!("{}/", folder.path().display()), ""))),
            _ => bail!("{} ended with {}, and named no error; run it again", self.program.display(), output.status),
        }
    }

    /// Returns the file for the post-renderer's errors.
    fn add_post_renderer(&self, command: &mut Command, namespace: &str, folder: &PrivateFolder) -> Result<PathBuf> {
        let script = folder.write("post-render.sh", POST_RENDER_SCRIPT.as_bytes())?;
        let errors = folder.write("post-render.errors", b"")?;
        command.env("REHEARSAL_PROGRAM", std::env::current_exe().context("tillerguard can't find its own program")?);
        command.env("REHEARSAL_NAMESPACE", namespace).env("REHEARSAL_ERRORS", &errors);
        command.env("HELM_PLUGINS", folder.path().join("plugins"));
        if self.major == 3 {
            command.arg("--post-renderer=/bin/sh");
        } else {
            let plugin = json!({
                "apiVersion": "v1", "type": "postrenderer/v1", "name": "rehearsal", "version": "1.0.0",
                "runtime": "subprocess", "runtimeConfig": {"platformCommand": [{"command": "/bin/sh"}]},
            });
            folder.write("plugins/rehearsal/plugin.yaml", plugin.to_string().as_bytes())?;
            command.arg("--post-renderer=rehearsal");
        }
        command.arg("--post-renderer-args").arg(script);
        Ok(errors)
    }
}

/// Many variables could lead Helm past the proxy, so it gets only `PATH`. Some versions keep a cache in `HOME`.
fn isolated(program: &Path, home: &PrivateFolder) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("KUBECONFIG", "/dev/null").env("HOME", home.path());
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

fn kubeconfig(Endpoint { url, authority, token }: &Endpoint) -> String {
    let cluster = json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(authority)});
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": CONTEXT,
        "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
        "clusters": [{"name": CONTEXT, "cluster": cluster}], "users": [{"name": CONTEXT, "user": {"token": token}}],
    });
    config.to_string()
}

async fn run(command: &mut Command) -> Result<Output> {
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()?;
    // Helm and its post-renderer must not write on to a folder that is being removed.
    let group = ProcessGroup::led_by(&child);
    let output = timeout(PATIENCE, child.wait_with_output()).await;
    let output = output.ok().with_context(|| format!("it did not end in {}", humantime::format_duration(PATIENCE)))?;
    group.release();
    Ok(output?)
}
