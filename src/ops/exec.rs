//! `exec`: one command, with a certificate that lasts no longer than it does.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::inventory::is_serving;
use crate::cluster::{Cluster, kinds};
use crate::files::write_private;
use crate::finding;
use crate::names::HELM_SELECTOR;
use crate::plan::Console;
use crate::process::signals::{Signals, exit_code, pass_on};
use crate::steps::login::{Credentials, LoginLocation, LoginRequest, helm_variables, signer_api};

/// How long a request that is under way gets to end after a signal, so that its certificate can be given back.
const GRACE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_secs(2);

pub struct Execution {
    pub application: LoginRequest,
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// Our own `--kubeconfig` and `--context`, which the command must use too.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

impl Execution {
    /// Returns the command's exit code.
    pub async fn run(&self, cluster: &Cluster, namespace: &str, console: &dyn Console) -> Result<u8> {
        let mut signals = Signals::catch()?;
        let private = std::fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("tillerguard-").permissions(private).tempdir();
        let folder = folder.context("could not make a temporary folder: set TMPDIR to one that you can write to")?;
        let mut obtaining = pin!(self.application.obtain(cluster, namespace, console));
        let (credentials, outcome) = tokio::select! {
            obtained = &mut obtaining => {
                let credentials = obtained?;
                let outcome = self.run_with(cluster, namespace, &credentials, folder.path(), &mut signals, console).await;
                (Some(credentials), outcome)
            }
            signal = signals.next() => {
                (timeout(GRACE, obtaining).await.ok().and_then(Result::ok), Ok(exit_code(signal.as_raw())))
            }
        };
        let path = folder.path().to_owned();
        if let Some(error) = folder.close().err().filter(|_| path.exists()) {
            console.note(&format!("warning: could not remove {}, which holds the key: {error}", path.display()));
        }
        if let Some(credentials) = credentials {
            credentials.give_up(cluster, namespace, console).await;
        }
        outcome
    }

    async fn run_with(
        &self,
        cluster: &Cluster,
        namespace: &str,
        credentials: &Credentials,
        folder: &Path,
        signals: &mut Signals,
        console: &dyn Console,
    ) -> Result<u8> {
        let folder = std::path::absolute(folder)?;
        LoginLocation::Folder(folder.clone()).write(namespace, credentials).await?;
        tokio::select! {
            biased;
            signal = signals.next() => return Ok(exit_code(signal.as_raw())),
            waited = self.await_tiller(cluster, namespace, console) => waited?,
        }
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).envs(helm_variables(namespace, &folder));
        command.envs(self.kubeconfig_for(&folder)?.map(|paths| ("KUBECONFIG", paths)));
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => {
                console.note(&format!("error: could not run {}: {error}", self.program.display()));
                return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
            }
        };
        let status = loop {
            tokio::select! {
                status = child.wait() => break status?,
                signal = signals.next() => pass_on(signal, &child),
            }
        };
        Ok(status.signal().map_or(status.code().and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX), exit_code))
    }

    /// Until its restart, a Tiller whose trust has changed refuses new certificates. Waiting also lets it fall idle.
    async fn await_tiller(&self, cluster: &Cluster, namespace: &str, console: &dyn Console) -> Result<()> {
        let is_restarting = async || {
            let Ok(now) = signer_api::preview(cluster, namespace, None).await else { return false };
            if let Some(reason) = &now.restart_blocked {
                console.note(&format!("warning: Tiller may refuse this certificate, since {reason}"));
            }
            now.restart_pending && now.restart_blocked.is_none()
        };
        let pods = async || cluster.list(kinds::POD.all_in(namespace).labelled(HELM_SELECTOR)).await;
        let is_down = async || pods().await.is_ok_and(|pods| !pods.iter().any(is_serving));
        if !is_restarting().await {
            return Ok(());
        }
        console.note(&format!("Waiting for the Tiller of {namespace} to restart, since whom it trusts has changed"));
        let start = Instant::now();
        let was_running = pods().await.is_ok_and(|pods| pods.iter().any(|pod| pod["status"]["phase"] != "Pending"));
        while is_restarting().await || (was_running && is_down().await) {
            ensure!(
                start.elapsed() < self.application.timeout,
                "the Tiller of {namespace} has not restarted, so nothing was run: see {}",
                finding::Command::show_pods(namespace)
            );
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Helm 2 has no variable for the context, but of several kubeconfigs the first chooses it.
    fn kubeconfig_for(&self, folder: &Path) -> Result<Option<OsString>> {
        let named = self.kubeconfig.as_ref().map(std::path::absolute).transpose()?.map(OsString::from);
        let Some(context) = &self.context else { return Ok(named) };
        let choice = json!({"apiVersion": "v1", "kind": "Config", "current-context": context}).to_string();
        write_private(folder, &[("context", choice.as_bytes())])?;
        let usual = || std::env::home_dir().unwrap_or_default().join(".kube/config").into();
        let rest = named.or(std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty())).unwrap_or_else(usual);
        Ok(Some(std::env::join_paths([folder.join("context")].into_iter().chain(std::env::split_paths(&rest)))?))
    }
}
