//! `--all-contexts`. Each cluster is read by a process of its own, since a credential plugin blocks whoever runs it and
//! may open the terminal. That process has no terminal, and can be ended with all that it has started.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use humantime::format_duration;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;

use super::{Status, unread};
use crate::cli::connection::Connection;
use crate::cli::terminal::{self, Terminal};
use crate::ops::status::ClusterStatus;
use crate::plan::Console;
use crate::process::ProcessGroup;
use crate::text::explain;

const AT_ONCE: usize = 16;
/// For a credential plugin and the server's first answer together, unless `--request-timeout` says otherwise.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);
/// So that a request's own timeout, which names its cause, comes first.
const GRACE: Duration = Duration::from_secs(1);

/// In the order of the contexts' names.
pub async fn read_all(command: &Status) -> Result<Vec<ClusterStatus>> {
    let connections = command.connection.each_context()?;
    let bar = Terminal.progress("Reading clusters", connections.len());
    let read = async |connection: &Connection| {
        let unread = unread(connection);
        let read = timeout(command.timeout, ask_child(command, &unread.context)).await;
        let limit = format_duration(command.timeout);
        let read = read.ok().with_context(|| format!("it was not read within {limit}; --timeout allows more time"));
        bar.inc(1);
        read.flatten().unwrap_or_else(|error| ClusterStatus { error: Some(explain(&error)), ..unread })
    };
    let mut clusters: Vec<ClusterStatus> = tokio::select! {
        signal = Terminal.interruption()? => bail!("stopped by {signal}"),
        clusters = stream::iter(&connections).map(&read).buffer_unordered(AT_ONCE).collect() => clusters,
    };
    bar.finish_and_clear();
    clusters.sort_by(|a, b| a.context.cmp(&b.context));
    Ok(clusters)
}

/// The child's part. It prints an empty line once it has logged in or failed to, and then its result.
pub async fn read_one(command: &Status, context: &str) -> Result<()> {
    rustix::process::setsid().context("could not leave the terminal")?;
    let connection = command.connection.with_context(context);
    let (mut status, cluster) = (unread(&connection), connection.connect().await);
    terminal::raw("\n")?;
    status.read(cluster, &command.request()).await;
    terminal::raw(&(serde_json::to_string(&status)? + "\n"))
}

async fn ask_child(command: &Status, context: &str) -> Result<ClusterStatus> {
    let mut child = Command::new(std::env::current_exe()?);
    child.args(std::env::args_os().skip(1)).arg(format!("--for-fleet={context}"));
    child.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = child.spawn().context("could not start a process to read it")?;
    let _group = ProcessGroup::led_by(&child);
    let mut lines = BufReader::new(child.stdout.take().context("the process has no output")?).lines();

    let limit = command.connection.request_timeout().unwrap_or(LOGIN_TIMEOUT);
    let login_timeout = if limit.is_zero() { command.timeout } else { limit + GRACE };
    if timeout(login_timeout, lines.next_line()).await.is_err() {
        bail!(
            "its credential plugin or its server did not answer within {}. Log in to it with kubectl, or allow more time \
             with --request-timeout",
            format_duration(limit)
        );
    }
    let result = lines.next_line().await?.context("the process that read it has died; try it alone with --context")?;
    Ok(serde_json::from_str(&result)?)
}
