//! From a container's `command`, `args` and image to the words that Tiller gets, and back again to add flags.

use serde_json::{Value, json};

use super::environment::{Environment, is_hidden};
use super::flags::{self, Flags, Settings};
use super::image::{Image, Version, basename, is_tiller_program};
use super::{Unreadable, shell};
use crate::json::{Edits, Node, Place, items, text};

const PROGRAM: &str = "/tiller";

/// A command line that we understand, and can add flags to.
#[derive(Debug)]
pub struct CommandLine {
    flags: Flags,
    form: Form,
    /// Whether words follow the place where Tiller stops reading flags.
    pub has_ignored_words: bool,
}

/// Where the flags are written. Indexes count through `command` and then `args`.
#[derive(Debug)]
enum Form {
    /// The first word is the program.
    Explicit,
    /// The image starts Tiller. `needs_command` when, as in old images, `args` would replace it.
    Implicit { needs_command: bool },
    /// Inside the script at `word`, ending `tail` bytes before its end.
    Script { word: usize, tail: usize },
}

/// `None` when the container starts no Tiller.
pub fn read(
    container: &Node<'_>,
    image: &Image,
    environment: &mut Environment,
    max_script_bytes: usize,
) -> Option<Result<CommandLine, Unreadable>> {
    let command = items(&container["command"]);
    let written: Vec<_> = command.iter().chain(items(&container["args"])).map(Node::scalar).collect();
    let words: Vec<String> = written.iter().map(|word| environment.expand(word)).collect();
    let first = words.first().map_or("", String::as_str);

    if command.is_empty() {
        let has_entrypoint = image.version.map(|version| version >= Version::ENTRYPOINT);
        // To some other image's entrypoint, a bare "tiller" is more likely a name than a program.
        let is_program = is_tiller_program(first)
            && (image.is_tiller || first.contains('/') || words.get(1).is_some_and(|word| flags::is_flag(word)));
        if is_program && (has_entrypoint.is_none() || image.has_digest) {
            let reason = "args name the program with no command, which means different things in different images";
            return Some(Err(Unreadable(reason.into())));
        }
        let needs_command = has_entrypoint == Some(false);
        let args_name_a_program = needs_command && !words.is_empty() && !first.starts_with('-');
        if image.is_tiller && !args_name_a_program {
            return Some(CommandLine::new(&words, environment, image, Form::Implicit { needs_command }));
        }
        if !image.is_tiller && is_tiller_program(first) {
            return None;
        }
    }

    if is_tiller_program(first) {
        return Some(CommandLine::new(&words[1..], environment, image, Form::Explicit));
    }
    if !may_start_tiller(&words, image, max_script_bytes, 0) {
        return None;
    }
    let plain = match shell::call(&words) {
        Some(shell::Call::Inline { script, .. }) if words[script].len() > max_script_bytes => {
            let reason = format!("Tiller may be started by a script past the limit of {max_script_bytes} bytes");
            Some(Err(Unreadable(reason)))
        }
        Some(shell::Call::Inline { script, reads_profile: false }) if !command.is_empty() || !image.has_digest => {
            read_script(&written[script], &words[script], script, environment, image)
        }
        _ => None,
    };
    let reason = "Tiller may be started by a script or wrapper that is more than one plain command";
    Some(plain.unwrap_or_else(|| Err(Unreadable(reason.into()))))
}

/// `None` unless the script is one plain call of Tiller.
fn read_script(
    written: &str,
    expanded: &str,
    word: usize,
    environment: &mut Environment,
    image: &Image,
) -> Option<Result<CommandLine, Unreadable>> {
    let mut script = shell::parse(expanded);
    let command = script.commands.pop().filter(|_| script.is_plain)?;
    let (_, arguments) = command.words.split_first().filter(|(program, _)| is_tiller_program(program))?;
    for (name, value) in command.assignments {
        environment.set(&name, value);
    }
    let mut line = match CommandLine::new(arguments, environment, image, Form::Explicit) {
        Ok(line) => line,
        unreadable => return Some(unreadable),
    };
    let tail = &expanded[command.spans[line.flags.end].end..];
    line.form = Form::Script { word, tail: tail.len() };
    // The place for new flags must be in the script as written, not inside a variable.
    (written.ends_with(tail) && !tail.contains(['$', ')'])).then_some(Ok(line))
}

/// Whether the words start Tiller through a shell or wrapper, or run something unknown from Tiller's image.
fn may_start_tiller(words: &[String], image: &Image, max_script_bytes: usize, depth: usize) -> bool {
    let Some((program, arguments)) = words.split_first() else { return false };
    if is_tiller_program(program) {
        return true;
    }
    let call = shell::call(words);
    let is_too_long =
        matches!(call, Some(shell::Call::Inline { script, .. }) if words[script].len() > max_script_bytes);
    if depth == MAX_DEPTH || is_too_long {
        return image.is_tiller || words.iter().any(|word| word.contains("tiller"));
    }
    let starts_it = |words: &[String]| may_start_tiller(words, image, max_script_bytes, depth + 1);
    match call {
        Some(shell::Call::Inline { script, .. }) => {
            shell::parse(&words[script]).commands.iter().any(|inner| starts_it(&inner.words))
        }
        Some(shell::Call::File) => image.is_tiller,
        Some(shell::Call::Interactive) => false,
        None if WRAPPERS.contains(&basename(program)) => {
            let is_option = |word: &&String| {
                word.contains('=') || word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
            };
            let wrapped = &arguments[arguments.iter().take_while(is_option).count()..];
            starts_it(wrapped) || wrapped.iter().any(|word| word.starts_with('/') && is_tiller_program(word))
        }
        // Any other program that is handed Tiller's path, and then one of its flags, may well start it.
        None if arguments
            .windows(2)
            .any(|pair| pair[0].starts_with('/') && is_tiller_program(&pair[0]) && flags::is_flag(&pair[1])) =>
        {
            basename(program) != "helm"
        }
        None => {
            let is_handed_tiller = !FILE_TOOLS.contains(&basename(program))
                && arguments.iter().any(|word| word.starts_with('/') && is_tiller_program(word));
            image.is_tiller && (is_handed_tiller || !is_stock_tool(program))
        }
    }
}

/// Beside Tiller, its image holds only Helm and the base system's utilities.
fn is_stock_tool(program: &str) -> bool {
    let name = basename(program);
    let is_on_path =
        ["", "/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"].contains(&&program[..program.len() - name.len()]);
    name == "helm" || (is_on_path && !is_hidden(name) && !name.contains(['.', '$']) && !name.contains("tiller"))
}

impl CommandLine {
    fn new(arguments: &[String], environment: &Environment, image: &Image, form: Form) -> Result<Self, Unreadable> {
        let flags = flags::parse(arguments, environment, image.version)?;
        Ok(Self { has_ignored_words: flags.end < arguments.len(), flags, form })
    }

    pub fn settings(&self) -> &Settings {
        &self.flags.settings
    }

    /// Leaves `--storage=secret` as the only storage flag, in `command`, which is where helm-2to3 looks for it.
    pub fn use_secret_storage(&self, container: &Place<'_>, edits: &mut Edits) {
        const FLAG: &str = "--storage=secret";
        let (old_command, old_args) = (&container.node["command"], &container.node["args"]);
        let mut words: Vec<Value> = items(old_command).iter().chain(items(old_args)).map(Value::from).collect();
        match self.form {
            Form::Script { .. } => return self.add_flags(container, vec![FLAG.to_owned()], edits),
            Form::Implicit { .. } => words.insert(0, json!(PROGRAM)),
            Form::Explicit => {}
        }
        let (mut command, mut args) = (vec![words[0].take(), json!(FLAG)], Vec::new());
        for (index, word) in words.into_iter().enumerate().skip(1) {
            if self.flags.storage_words.binary_search(&(index - 1)).is_err() {
                if index < items(old_command).len() { &mut command } else { &mut args }.push(word);
            }
        }
        edits.set(container, &["command"], command.into());
        if !old_args.is_null() {
            edits.set(container, &["args"], args.into());
        }
    }

    /// Writes `flags` where Tiller will read them last. They must need no quoting in a shell.
    pub fn add_flags(&self, container: &Place<'_>, flags: Vec<String>, edits: &mut Edits) {
        let command_length = items(&container.node["command"]).len();
        let (list, index) = match self.form {
            Form::Explicit if self.flags.end < command_length => ("command", 1 + self.flags.end),
            Form::Explicit => ("args", 1 + self.flags.end - command_length),
            Form::Implicit { needs_command } => {
                if needs_command {
                    edits.set(container, &["command"], json!([PROGRAM]));
                }
                ("args", self.flags.end)
            }
            Form::Script { word, tail } => {
                let (list, index) = word.checked_sub(command_length).map_or(("command", word), |index| ("args", index));
                let place = container.field(list).item(index);
                let script = text(place.node);
                let (call, rest) = script.split_at(script.len() - tail);
                return edits.replace(place, format!("{call} {}{rest}", flags.join(" ")).into());
            }
        };
        edits.insert(container.field(list), index, flags.into_iter().map(Value::String));
    }
}

const MAX_DEPTH: usize = 4;
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "busybox", "catatonit", "chroot", "dumb-init", "env", "eval", "gosu", "nice", "nohup", "setsid", "source", "stdbuf",
    "su-exec", "sudo", "timeout", "tini", "tini-static", "xargs",
];
/// These take a path without running it.
#[rustfmt::skip]
const FILE_TOOLS: &[&str] = &[
    "[", "cat", "chmod", "chown", "cp", "echo", "helm", "install", "ln", "ls", "mkdir", "mv", "rm", "sha256sum",
    "stat", "test",
];
