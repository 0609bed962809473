//! A command that a test deals with while it runs: at its prompt, or with a signal.

use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};

use tempfile::NamedTempFile;

use crate::support::*;

pub struct Running {
    process: Process,
    transcript: NamedTempFile,
}

impl Running {
    pub fn start(words: &str) -> Self {
        Self::spawn(tillerguard(words))
    }

    /// On a terminal, once it has asked its question.
    pub fn at_prompt(words: &str) -> Self {
        let mut script = program("script", "--quiet --return --flush /dev/null --command");
        script.arg(format!("{} {words}", env!("CARGO_BIN_EXE_tillerguard")));
        let running = Self::spawn(script);
        eventually("it asks", || running.text().contains("[y/N]"));
        running
    }

    fn spawn(mut command: Command) -> Self {
        let transcript = NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(&transcript).unwrap();
        let child = command.stdin(Stdio::piped()).stdout(file()).stderr(file()).spawn().unwrap();
        Self { process: Process(child), transcript }
    }

    pub fn id(&self) -> u32 {
        self.process.0.id()
    }

    pub fn signal(&self, signal: &str) {
        program("sh", "-c").arg(format!("kill -{signal} {}", self.id())).run().ok();
    }

    pub fn agree(mut self) -> Output {
        self.process.0.stdin.as_ref().unwrap().write_all(b"y\n").unwrap();
        self.wait()
    }

    pub fn wait(&mut self) -> Output {
        let stdin = self.process.0.stdin.take();
        let code = self.process.0.wait().unwrap().code().unwrap_or(-1);
        drop(stdin);
        Output { code, stdout: self.text(), stderr: String::new() }
    }

    fn text(&self) -> String {
        std::fs::read_to_string(&self.transcript).unwrap()
    }
}

/// Runs the advice that starts with `kubectl` after `lead`, up to a semicolon or the end of its line.
#[track_caller]
pub fn follow(output: &Output, lead: &str) {
    let text = format!("{}{}", output.stdout, output.stderr);
    let advice = text.split_once(&format!("{lead}kubectl ")).unwrap_or_else(|| panic!("no {lead:?} in {text}")).1;
    program("kubectl", advice.split([';', '\n']).next().unwrap()).run().ok();
}
