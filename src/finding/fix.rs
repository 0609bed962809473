//! What mends a finding.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Command;

/// With no command, it is work for a person, which `lead` describes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Fix {
    /// What must be done, or be true, before the commands are run.
    pub lead: String,
    /// Each is run only if the one before has succeeded.
    pub commands: Vec<Command>,
    /// What the user must know about the commands. It is printed as a comment.
    pub remark: String,
}

impl Fix {
    pub fn run(commands: impl IntoIterator<Item = Command>) -> Self {
        Self { commands: commands.into_iter().collect(), ..Self::default() }
    }

    pub fn after(lead: impl Into<String>, fix: impl Into<Self>) -> Self {
        Self { lead: lead.into(), ..fix.into() }
    }

    pub fn noting(fix: impl Into<Self>, remark: impl Into<String>) -> Self {
        Self { remark: remark.into(), ..fix.into() }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The first command, if there is nothing to read before running it.
    pub fn unconditional_command(&self) -> Option<&Command> {
        self.commands.first().filter(|_| self.lead.is_empty() && self.remark.is_empty())
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lead, commands, remark } = self;
        let colon = if lead.is_empty() || commands.is_empty() { "" } else { ": " };
        let commands = commands.iter().map(Command::to_string).collect::<Vec<_>>().join(" && ");
        write!(formatter, "{lead}{colon}{commands}{}{remark}", if remark.is_empty() { "" } else { " # " })
    }
}

impl From<Command> for Fix {
    fn from(command: Command) -> Self {
        Self::run([command])
    }
}

impl From<String> for Fix {
    fn from(lead: String) -> Self {
        Self { lead, ..Self::default() }
    }
}

impl From<&str> for Fix {
    fn from(lead: &str) -> Self {
        lead.to_owned().into()
    }
}

impl From<Fix> for String {
    fn from(fix: Fix) -> Self {
        fix.to_string()
    }
}
