//! A command that we advise, and the one place where it becomes a line for a shell.

use std::fmt;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::text::shell_word;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Command {
    program: Program,
    /// Each is one word for a shell, with any quotes that it needs.
    words: Vec<String>,
    /// Whether it acts as the user whom the cluster flags name.
    keeps_identity: bool,
    /// The command that reads this one's output.
    reader: Option<Box<Self>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Program {
    Ours,
    Kubectl,
    Helm2,
    Helm3,
}

/// The flags by which the user chose the cluster, each under our name for it. A token is never among them.
#[derive(Default)]
pub struct ClusterFlags(pub Vec<(&'static str, String)>);

/// A process talks to one cluster. Its flags are kept here so that no message, however deep its source, can leave them
/// out and send the user to the current context. The services adopt none, since their advice is for other people.
static ADOPTED: OnceLock<ClusterFlags> = OnceLock::new();
static CLUSTER_NAME: OnceLock<String> = OnceLock::new();
const MAX_CLUSTER_NAME: usize = 120;
const IDENTITY_FLAGS: [&str; 3] = ["kube-user", "as", "as-group"];

impl ClusterFlags {
    pub fn adopt(self) {
        ADOPTED.get_or_init(|| self);
    }
}

/// `name` is the context's, or else the server's address.
pub fn adopt_cluster_name(name: &str) {
    let words = name.trim_start_matches("https://").split(|character: char| !character.is_ascii_alphanumeric());
    let joined = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    // What tells one long name from the next is at its end.
    CLUSTER_NAME
        .get_or_init(|| joined[joined.len().saturating_sub(MAX_CLUSTER_NAME)..].trim_start_matches('-').to_owned());
}

/// Two clusters often have a namespace of one name, and their folders must not meet.
fn folder_for(namespace: &str, purpose: &str) -> String {
    let cluster = CLUSTER_NAME.get().map(String::as_str).filter(|name| !name.is_empty());
    format!("{}-{namespace}-{purpose}", cluster.unwrap_or("cluster"))
}

impl Command {
    pub fn ours(words: &'static str) -> Self {
        Self { program: Program::Ours, words: Vec::new(), keeps_identity: true, reader: None }.words(words)
    }

    pub fn ours_in(namespace: &str, words: &'static str) -> Self {
        Self::ours(words).words("-n").arg(namespace)
    }

    pub fn kubectl(words: &'static str) -> Self {
        Self { program: Program::Kubectl, ..Self::ours(words) }
    }

    pub fn kubectl_in(namespace: &str, words: &'static str) -> Self {
        Self::kubectl("-n").arg(namespace).words(words)
    }

    pub fn helm2(words: &'static str) -> Self {
        Self { program: Program::Helm2, ..Self::ours(words) }
    }

    /// Helm 4 takes the same commands.
    pub fn helm3(words: &'static str) -> Self {
        Self { program: Program::Helm3, ..Self::ours(words) }
    }

    pub fn setup(namespace: &str) -> Self {
        Self::ours_in(namespace, "setup")
    }

    pub fn login(namespace: &str) -> Self {
        Self::ours_in(namespace, "login")
    }

    pub fn grant_to_you(namespace: &str) -> Self {
        Self::ours_in(namespace, "grant").words("--user YOUR_NAME").without_identity()
    }

    pub fn migrate(store: &str, release: &str) -> Self {
        Self::ours_in(store, "migrate").arg(release)
    }

    pub fn prepare(store: &str) -> Self {
        Self::ours_in(store, "prepare").words("--dir").arg(Self::folder_of_prepare(store))
    }

    pub fn folder_of_prepare(store: &str) -> String {
        folder_for(store, "charts")
    }

    /// With no namespace, it covers the releases of all.
    pub fn for_releases_in(self, namespace: Option<&str>) -> Self {
        namespace.into_iter().fold(self, |command, namespace| command.words("--release-namespace").arg(namespace))
    }

    pub fn retire(namespace: &str) -> Self {
        Self::ours_in(namespace, "retire").words("--backup").arg(Self::backup_of_retire(namespace))
    }

    pub fn backup_of_retire(namespace: &str) -> String {
        folder_for(namespace, "backup") + "/releases.jsonl"
    }

    pub fn helm3_history(namespace: &str, release: &str) -> Self {
        Self::helm3("history").args([release, "--namespace", namespace])
    }

    /// It shows why a pod is not ready.
    pub fn show_pods(namespace: &str) -> Self {
        Self::kubectl_in(namespace, "get pods,events")
    }

    /// With no value, it removes the label.
    pub fn label_namespace(namespace: &str, key: &'static str, value: Option<&str>) -> Self {
        match value {
            Some(value) => Self::kubectl("label --overwrite namespace").arg(namespace).pair(key, value),
            None => Self::kubectl("label namespace").arg(namespace).arg(format!("{key}-")),
        }
    }

    /// Adds words of our own, as they are. Text from anywhere else is not `'static`, and so must go through `arg`.
    pub fn words(mut self, words: &'static str) -> Self {
        self.words.extend(words.split_whitespace().map(str::to_owned));
        self
    }

    /// Adds one word, whatever is in it.
    pub fn arg(self, word: impl fmt::Display) -> Self {
        self.args([word])
    }

    pub fn args(mut self, words: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        self.words.extend(words.into_iter().map(|word| shell_word(&word.to_string())));
        self
    }

    /// Adds a last word that must not become a flag, even if it starts with a dash, as an RBAC name may.
    pub fn operand(self, name: &str) -> Self {
        self.words(if name.starts_with('-') { "--" } else { "" }).arg(name)
    }

    /// Adds `KEY=VALUE`, which is a flag or a label.
    pub fn pair(mut self, key: &'static str, value: &str) -> Self {
        self.words.push(format!("{key}={}", shell_word(value)));
        self
    }

    pub fn for_tiller_in(self, namespace: &str) -> Self {
        self.words("--tiller-namespace").arg(namespace)
    }

    pub fn piped_to(self, reader: Self) -> Self {
        Self { reader: Some(Box::new(reader)), ..self }
    }

    /// For a command that someone else is to run.
    pub fn without_identity(self) -> Self {
        Self { keeps_identity: false, ..self }
    }

    /// The command for all releases, if this is a `migrate` or a `prepare` that ends by naming this one.
    pub fn without_release(&self, release: &str) -> Option<Self> {
        let [.., before, last] = self.words.as_slice() else { return None };
        let takes_many = ["migrate", "prepare"].into_iter().any(|name| self.starts_with(&Self::ours(name)));
        (takes_many && *last == shell_word(release) && !before.starts_with('-'))
            .then(|| Self { words: self.words[..self.words.len() - 1].to_vec(), ..self.clone() })
    }

    pub fn starts_with(&self, start: &Self) -> bool {
        self.program == start.program && self.words.starts_with(&start.words)
    }

    pub fn has(&self, word: &str) -> bool {
        self.words.contains(&shell_word(word))
    }

    pub fn render(&self, cluster: &ClusterFlags) -> String {
        let given = cluster.0.iter().filter(|(flag, _)| self.keeps_identity || !IDENTITY_FLAGS.contains(flag));
        let flags: Vec<String> = given.filter_map(|(flag, value)| self.program.spell(flag, value)).collect();
        // After `--`, nothing counts as a flag.
        let (words, operands) = self.words.split_at(self.words.iter().take_while(|word| *word != "--").count());
        let reader = self.reader.as_ref().map(|reader| format!(" | {}", reader.render(cluster))).unwrap_or_default();
        format!("{} {}{reader}", self.program.name(), [words, &flags, operands].concat().join(" "))
    }
}

impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.render(ADOPTED.get().unwrap_or(&ClusterFlags::default())))
    }
}

impl Program {
    fn name(self) -> &'static str {
        match self {
            Self::Ours => "tillerguard",
            Self::Kubectl => "kubectl",
            Self::Helm2 | Self::Helm3 => "helm",
        }
    }

    /// One of our cluster flags, as this program takes it.
    fn spell(self, flag: &str, value: &str) -> Option<String> {
        let flag = match (self, flag) {
            (Self::Kubectl, "kube-user") => "user",
            (Self::Ours | Self::Kubectl, _) | (_, "kubeconfig") => flag,
            (_, "context") => "kube-context",
            (Self::Helm3, "server") => "kube-apiserver",
            (Self::Helm3, "certificate-authority") => "kube-ca-file",
            (Self::Helm3, "tls-server-name") => "kube-tls-server-name",
            (Self::Helm3, "insecure-skip-tls-verify") => "kube-insecure-skip-tls-verify",
            (Self::Helm3, "as") => "kube-as-user",
            (Self::Helm3, "as-group") => "kube-as-group",
            // Helm has no such flag. With a placeholder it fails, where with nothing it would act on another cluster.
            (_, "cluster" | "server") => return Some("--kube-context=CONTEXT".into()),
            _ => return None,
        };
        Some(format!("--{flag}={}", shell_word(value)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn each_program_is_sent_to_the_cluster_in_its_own_words() {
        let flags = ClusterFlags(vec![("context", "a b".into()), ("server", "s".into()), ("kube-user", "u".into())]);
        let piped = Command::ours("manifests").without_identity().piped_to(Command::kubectl("delete -- -a"));
        assert_eq!(
            [piped, Command::helm3("list"), Command::helm2("list").for_tiller_in("team")]
                .map(|command| command.render(&flags)),
            [
                "tillerguard manifests --context='a b' --server=s | kubectl delete --context='a b' --server=s --user=u -- -a",
                "helm list --kube-context='a b' --kube-apiserver=s",
                "helm list --tiller-namespace team --kube-context='a b' --kube-context=CONTEXT",
            ]
        );
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn any_text_stays_one_word(text in "[ -,.-~é]{0,12}") {
            let flags = ClusterFlags(vec![("context", text.clone())]);
            let line = Command::kubectl("").arg(&text).pair("key", &text).render(&flags);
            let words = ["kubectl", &text, &format!("key={text}"), &format!("--context={text}")];
            prop_assert_eq!(shlex::split(&line).unwrap(), words);
        }
    }
}
