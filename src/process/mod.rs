//! A child process, and all that it has started.

pub mod signals;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::process::Child;

/// Dropping it ends the group that the child leads, and waits for the child.
pub struct ProcessGroup(Option<Pid>);

impl ProcessGroup {
    pub fn led_by(child: &Child) -> Self {
        Self(child.id().and_then(|id| Pid::from_raw(id.cast_signed())))
    }

    /// For a child that has been waited for, whose number may go to another process.
    pub fn release(mut self) {
        self.0 = None;
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0
            && kill_process_group(leader, Signal::KILL).is_ok()
        {
            let _ = waitid(WaitId::Pid(leader), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        }
    }
}
