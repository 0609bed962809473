//! Where a login is kept: Helm's folder, or a Secret.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::credentials::Credentials;
use super::helm::helm_variables;
use crate::cluster::{Cluster, annotation, kinds, unless_untestable};
use crate::files::{check_writable, write_private};
use crate::finding::Command;
use crate::names::{LISTEN_LABEL, TLS_SECRET, namespaced};
use crate::server::secret;
use crate::survey::stored_logins::TILLER_ANNOTATION;
use crate::text::shell_word;

pub enum LoginLocation {
    Folder(PathBuf),
    Secret { cluster: Cluster, namespace: String, name: String },
}

impl LoginLocation {
    pub fn choose(
        folder: Option<PathBuf>,
        secret: Option<&str>,
        cluster: &Cluster,
        tiller_namespace: &str,
    ) -> Result<Self> {
        if let Some((namespace, name)) = secret.map(|secret| namespaced(secret, tiller_namespace)) {
            ensure!(
                !name.is_empty() && name != TLS_SECRET,
                "give the client's Secret a name of its own: {TLS_SECRET} is Tiller's"
            );
            return Ok(Self::Secret { cluster: cluster.clone(), namespace: namespace.into(), name: name.into() });
        }
        Self::in_folder(folder)
    }

    pub fn in_folder(folder: Option<PathBuf>) -> Result<Self> {
        let folder = folder
            .or_else(|| std::env::var_os("HELM_HOME").filter(|path| !path.is_empty()).map(PathBuf::from))
            .or_else(|| Some(std::env::home_dir()?.join(".helm")))
            .context("there is no home folder: give --home")?;
        Ok(Self::Folder(std::path::absolute(folder)?))
    }

    pub async fn read(&self) -> Result<Credentials> {
        let [key, certificate, ca] = match self {
            Self::Folder(folder) => {
                let [key, certificate, ca] =
                    ["key.pem", "cert.pem", "ca.pem"].map(|name| read_if_there(&folder.join(name)));
                [key?, certificate?, ca?]
            }
            Self::Secret { .. } => {
                let stored: Secret = serde_json::from_value(self.stored_secret().await?.unwrap_or(json!({})))?;
                let is_usable = stored.type_.as_deref().is_none_or(|kind| kind == "kubernetes.io/tls");
                ensure!(is_usable, "{self} is not of type kubernetes.io/tls, and was left alone: choose another name");
                ["tls.key", "tls.crt", "ca.crt"].map(|name| secret::file(&stored, name).to_vec())
            }
        };
        Ok(Credentials { key, certificate, ca })
    }

    pub async fn was_written_for(&self, namespace: &str) -> bool {
        match self {
            Self::Folder(folder) => {
                std::fs::read_to_string(folder.join("env")).is_ok_and(|env| env == env_file(namespace, folder))
            }
            Self::Secret { .. } => {
                let stored = self.stored_secret().await;
                matches!(stored, Ok(Some(stored)) if annotation(&stored, TILLER_ANNOTATION) == namespace)
            }
        }
    }

    /// Writes only if something would change, such as a CA that has been renewed.
    pub async fn refresh(&self, namespace: &str, held: &Credentials, current: &Credentials) -> Result<()> {
        if held == current && self.was_written_for(namespace).await {
            Ok(())
        } else {
            self.write(namespace, current).await
        }
    }

    /// Finds out, before a certificate is asked for, whether it could be kept.
    pub async fn check_writable(&self, tiller_namespace: &str) -> Result<()> {
        match self {
            Self::Folder(folder) => check_writable(folder),
            Self::Secret { cluster, namespace, name } => {
                let trial = Self::Secret { cluster: cluster.dry(), namespace: namespace.clone(), name: name.clone() };
                let some = || b"trial".to_vec();
                let files = Credentials { key: some(), certificate: some(), ca: some() };
                unless_untestable(trial.write(tiller_namespace, &files).await)
                    .context(format!("could not write {self}"))
            }
        }
    }

    pub async fn destroy_key(&self, tiller_namespace: &str, held: &Credentials) -> Result<()> {
        match self {
            Self::Folder(folder) => remove_if_there(&folder.join("key.pem")),
            Self::Secret { .. } => self.write(tiller_namespace, &Credentials { key: Vec::new(), ..held.clone() }).await,
        }
    }

    /// Helm's other files stay, and so does a Secret: deleting one takes a right that `login` does not.
    pub async fn clear(&self, tiller_namespace: &str) -> Result<()> {
        match self {
            Self::Folder(folder) => {
                ["cert.pem", "ca.pem", "env"].into_iter().try_for_each(|name| remove_if_there(&folder.join(name)))
            }
            Self::Secret { .. } => self.write(tiller_namespace, &Credentials::default()).await,
        }
    }

    pub async fn write(
        &self,
        tiller_namespace: &str,
        Credentials { key, certificate, ca }: &Credentials,
    ) -> Result<()> {
        match self {
            Self::Folder(folder) => {
                let env = env_file(tiller_namespace, folder);
                write_private(
                    folder,
                    &[("env", env.as_bytes()), ("ca.pem", ca), ("cert.pem", certificate), ("key.pem", key)],
                )
            }
            Self::Secret { cluster, namespace, name } => {
                let files = [("tls.key", key), ("tls.crt", certificate), ("ca.crt", ca)]
                    .map(|(name, file)| (name.into(), file.clone()));
                let mut secret = kinds::SECRET.object(
                    namespace,
                    name,
                    json!({"type": "kubernetes.io/tls", "data": secret::data(files.into())}),
                );
                secret["metadata"]["annotations"] = json!({TILLER_ANNOTATION: tiller_namespace});
                match self.stored_secret().await? {
                    Some(_) => cluster.merge(kinds::SECRET, namespace, name, &secret).await,
                    None => cluster.create(kinds::SECRET, &secret).await.map(drop),
                }
            }
        }
    }

    /// Where the files are, for `-o json`. It leaves their contents out, since the output may land in a log.
    pub fn locations(&self) -> Value {
        match self {
            Self::Folder(folder) => {
                let files = [
                    ("ca_certificate", "ca.pem"),
                    ("client_certificate", "cert.pem"),
                    ("client_key", "key.pem"),
                    ("env", "env"),
                ];
                files
                    .into_iter()
                    .map(|(key, name)| (format!("{key}_file"), folder.join(name).to_string_lossy().into_owned()))
                    .collect()
            }
            Self::Secret { namespace, name, .. } => json!({"secret": format!("{namespace}/{name}")}),
        }
    }

    pub fn next_steps(&self, tiller_namespace: &str) -> Vec<String> {
        match self {
            Self::Folder(folder) => vec![
                "Next, run:".into(),
                format!("  . {}", shell_word(&folder.join("env").to_string_lossy())),
                format!("  {}", Command::helm2("list")),
            ],
            Self::Secret { .. } => vec![
                format!("Mount {self} in the client. To let it dial Tiller's Service, run this and restart Tiller:"),
                format!("  {}", Command::label_namespace(tiller_namespace, LISTEN_LABEL, Some("network"))),
            ],
        }
    }

    async fn stored_secret(&self) -> Result<Option<Value>> {
        let Self::Secret { cluster, namespace, name } = self else { return Ok(None) };
        cluster.get(kinds::SECRET, namespace, name).await
    }
}

impl fmt::Display for LoginLocation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(formatter),
            Self::Secret { namespace, name, .. } => write!(formatter, "Secret {namespace}/{name}"),
        }
    }
}

pub fn read_if_there(path: &Path) -> Result<Vec<u8>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read.with_context(|| format!("{} can't be read", path.display())),
    }
}

fn remove_if_there(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("{} can't be removed", path.display())),
    }
}

fn env_file(namespace: &str, folder: &Path) -> String {
    helm_variables(namespace, folder)
        .map(|(name, value)| format!("export {name}={}\n", shell_word(&value.to_string_lossy())))
        .concat()
}
