//! The signals that a command outlives, so that it can pass them on and clean up.

use std::io::IsTerminal;

use anyhow::Result;
use futures::FutureExt;
use futures::future::select_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;
use tokio::signal::unix::{self, SignalKind};

const CAUGHT: [Signal; 6] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch() -> Result<Self> {
        let catch = |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        CAUGHT.into_iter().map(catch).collect::<Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        let arrivals = self.0.iter_mut().map(|(signal, stream)| Box::pin(stream.recv().map(|_| *signal)));
        select_all(arrivals).await.0
    }
}

pub fn pass_on(signal: Signal, child: &Child) {
    // A terminal has sent these to the child as well, and some programs take a second one as an order to abort.
    let is_typed = [Signal::INT, Signal::QUIT].contains(&signal) && std::io::stdin().is_terminal();
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).filter(|_| !is_typed) {
        // It may have just ended.
        let _ = kill_process(pid, signal);
    }
}

/// As a shell reports a program that a signal has ended.
pub fn exit_code(signal: i32) -> u8 {
    u8::try_from(signal).map_or(u8::MAX, |signal| signal.saturating_add(128))
}
