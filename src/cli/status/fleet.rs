//! `--all-contexts`. Each cluster is read by a process of its own, since a credential plugin may open the terminal.
//! That process has no terminal, and can be ended with all that it has started.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::{StreamExt, stream};
use humantime::format_duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::{Status, unread};
use crate::cli::connection::{Connection, Credential};
use crate::cli::terminal::{self, Terminal};
use crate::ops::status::ClusterStatus;
use crate::plan::Console;
use crate::process::ProcessGroup;
use crate::text::explain;

const PROCESSES: usize = 16;
/// For a credential plugin and the server's first answer together, unless `--request-timeout` says otherwise.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);
/// So that a request's own timeout, which names its cause, comes first.
const GRACE: Duration = Duration::from_secs(1);

/// What a context's credential plugin has given, if it has one, or why it failed.
type Issued = Result<Option<Credential>, String>;

/// In the order of the contexts' names.
pub async fn read_all(command: &Status) -> Result<Vec<ClusterStatus>> {
    let connections = command.connection.each_context()?;
    let bar = Terminal.progress("Reading clusters", connections.len());
    // Contexts with the same plugin share one run of it.
    let key = |connection: &Connection| connection.plugin().map(|plugin| plugin.key());
    let logins: BTreeMap<_, _> = connections.iter().map(|connection| (key(connection), OnceCell::new())).collect();
    let read = async |connection: &Connection| {
        let alone = OnceCell::new();
        let login = key(connection).and_then(|key| logins.get(&Some(key))).unwrap_or(&alone);
        let unread = unread(connection);
        let read = timeout(command.timeout, ask_child(command, &unread.context, login)).await;
        let limit = format_duration(command.timeout);
        let read = read.ok().with_context(|| format!("it was not read within {limit}; --timeout allows more time"));
        bar.inc(1);
        read.flatten().unwrap_or_else(|error| ClusterStatus { error: Some(explain(&error)), ..unread })
    };
    let mut clusters: Vec<ClusterStatus> = tokio::select! {
        signal = Terminal.interruption()? => bail!("stopped by {signal}"),
        clusters = stream::iter(&connections).map(&read).buffer_unordered(PROCESSES).collect() => clusters,
    };
    bar.finish_and_clear();
    clusters.sort_by(|a, b| a.context.cmp(&b.context));
    Ok(clusters)
}

/// The child's part. It reads a line with what another child was issued, or an empty one if it is the first. It prints
/// what it was issued, an empty line once it has logged in or failed to, and then its result.
pub async fn read_one(command: &Status, context: &str) -> Result<()> {
    rustix::process::setsid().context("could not leave the terminal")?;
    let connection = command.connection.with_context(context);
    let given = std::io::stdin().lines().next().context("--for-fleet is only for --all-contexts")??;
    let issued: Issued = match connection.plugin() {
        _ if !given.is_empty() => serde_json::from_str(&given)?,
        Some(plugin) => plugin.run().await.map(Some).map_err(|error| explain(&error)),
        None => Ok(None),
    };
    terminal::raw(&(serde_json::to_string(&issued)? + "\n"))?;
    let mut status = unread(&connection);
    let cluster = match issued {
        Ok(credential) => connection.with_credential(credential).connect().await,
        Err(fault) => Err(anyhow!(fault)),
    };
    terminal::raw("\n")?;
    status.read(cluster, &command.request()).await;
    terminal::raw(&(serde_json::to_string(&status)? + "\n"))
}

async fn ask_child(command: &Status, context: &str, login: &OnceCell<String>) -> Result<ClusterStatus> {
    let mut child = Command::new(std::env::current_exe()?);
    child.args(std::env::args_os().skip(1)).arg(format!("--for-fleet={context}"));
    child.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = child.spawn().context("could not start a process to read it")?;
    let _group = ProcessGroup::led_by(&child);
    let mut lines = BufReader::new(child.stdout.take().context("the process has no output")?).lines();
    let mut input = child.stdin.take().context("the process has no input")?;
    let mut next_line =
        async || lines.next_line().await?.context("the process that read it has died; try it alone with --context");
    let log_in = async {
        let mut is_first = false;
        let run_plugin = async {
            is_first = true;
            input.write_all(b"\n").await?;
            next_line().await
        };
        let issued = login.get_or_try_init(|| run_plugin).await?;
        if !is_first {
            input.write_all(format!("{issued}\n").as_bytes()).await?;
            next_line().await?;
        }
        next_line().await
    };

    let limit = command.connection.request_timeout().unwrap_or(LOGIN_TIMEOUT);
    let login_timeout = if limit.is_zero() { command.timeout } else { limit + GRACE };
    timeout(login_timeout, log_in).await.ok().with_context(|| {
        format!(
            "its credential plugin or its server did not answer within {}. Log in to it with kubectl, or allow more time \
             with --request-timeout",
            format_duration(limit)
        )
    })??;
    Ok(serde_json::from_str(&next_line().await?)?)
}
