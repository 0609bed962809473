//! How much of one pod we read. Anyone who may create a pod chooses its size, and others wait while it is judged.

/// A Tiller past this many in one pod counts as unreadable, and the rest are not looked for.
pub const MAX_TILLERS: usize = 100;
/// Linux starts no program with a longer argument.
const SCRIPT_BYTES: usize = 128 * 1024;
/// Variables may refer to each other, and so double in size at each step.
const EXPANSION_BYTES: usize = 64 * 1024;
/// Up to this many containers get the above in full. More must share what these would get.
const FULL_SHARES: usize = 2;

/// For one container.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// A longer shell script is not parsed.
    pub script_bytes: usize,
    /// What `$(NAME)` may add. The rest counts as hidden.
    pub expansion_bytes: usize,
}

impl Allowance {
    pub fn among(containers: usize) -> Self {
        let share = |bytes: usize| bytes * FULL_SHARES / containers.max(FULL_SHARES);
        Self { script_bytes: share(SCRIPT_BYTES), expansion_bytes: share(EXPANSION_BYTES) }
    }
}
