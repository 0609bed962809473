//! The kubeconfig's files, read and merged as kubectl does it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files::{read, read_text};
use crate::json::items;
use crate::yaml::YamlReader;

/// An entry is parsed only when it is chosen, so a fault in one costs no other.
#[derive(Clone, Default)]
pub struct Kubeconfig {
    pub current_context: Option<String>,
    /// By kind and name, each with the file that it came from.
    entries: BTreeMap<(&'static str, String), (Value, PathBuf)>,
}

#[derive(Default, Deserialize)]
pub struct Context {
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    pub server: Option<String>,
    pub tls_server_name: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub certificate_authority: Option<PathBuf>,
    pub certificate_authority_data: Option<String>,
    pub proxy_url: Option<String>,
    pub extensions: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    pub token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub token_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub client_certificate: Option<PathBuf>,
    pub client_certificate_data: Option<String>,
    pub client_key: Option<PathBuf>,
    pub client_key_data: Option<String>,
    pub exec: Option<Exec>,
    pub auth_provider: Option<AuthProvider>,
    #[serde(flatten)]
    pub acts_as: Impersonation,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Impersonation {
    #[serde(rename = "as")]
    pub user: Option<String>,
    #[serde(rename = "as-uid")]
    pub uid: Option<String>,
    #[serde(rename = "as-groups")]
    pub groups: Vec<String>,
    #[serde(rename = "as-user-extra")]
    pub extra: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exec {
    pub api_version: String,
    pub command: String,
    pub args: Vec<String>,
    pub env: Vec<Variable>,
    pub install_hint: String,
    pub provide_cluster_info: bool,
    pub interactive_mode: String,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AuthProvider {
    pub name: String,
    pub config: BTreeMap<String, String>,
    /// Where its new tokens are saved.
    #[serde(skip)]
    pub file: PathBuf,
    #[serde(skip)]
    pub user: String,
}

impl Kubeconfig {
    /// A file that is missing is passed over, unless it is `named`. One that is broken never is.
    pub fn read(named: Option<&Path>) -> Result<Self> {
        let paths: Vec<PathBuf> = match (named, std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
            (Some(path), _) => vec![path.to_owned()],
            (None, Some(list)) => std::env::split_paths(&list).collect(),
            (None, None) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        let mut merged = Self::default();
        for path in paths.iter().filter(|path| named.is_some() || path.try_exists().unwrap_or(true)) {
            let file = Self::read_one(path).with_context(|| unusable(path))?;
            merged.current_context = merged.current_context.or(file.current_context);
            // The first file that has a name wins.
            merged.entries = file.entries.into_iter().chain(merged.entries).collect();
        }
        Ok(merged)
    }

    fn read_one(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let mut document = YamlReader::default().read(&read_text(&path)?)?;
        drop_unset(&mut document);
        let is_config = document.is_object() && document.get("kind").is_none_or(|kind| kind == "Config");
        ensure!(is_config || document.is_null(), "it is no kubeconfig, which has `kind: Config`");
        let name_in = |value: &Value| {
            let name = serde_json::from_value::<Option<String>>(value.clone());
            name.map_err(|_| anyhow!("a name reads as {value}, and not as text: put it in quotes"))
        };
        let mut entries = BTreeMap::new();
        for kind in ["cluster", "context", "user"] {
            for entry in items(&document[format!("{kind}s")]) {
                let name = name_in(&entry["name"])?.unwrap_or_default();
                let earlier = entries.insert((kind, name.clone()), (entry[kind].clone(), path.clone()));
                ensure!(earlier.is_none(), "it has the {kind} {name:?} twice: remove one");
            }
        }
        Ok(Self { current_context: name_in(&document["current-context"])?, entries })
    }

    pub fn context_names(&self) -> Vec<String> {
        self.entries.keys().filter(|(kind, _)| *kind == "context").map(|(_, name)| name.clone()).collect()
    }

    pub fn context(&self, name: &str) -> Result<Option<Context>> {
        Ok(self.entry("context", name)?.map(|(context, _)| context))
    }

    pub fn cluster(&self, name: &str) -> Result<Option<Cluster>> {
        let Some((mut cluster, file)) = self.entry::<Cluster>("cluster", name)? else { return Ok(None) };
        cluster.certificate_authority = cluster.certificate_authority.map(|path| beside(file, &path));
        Ok(Some(cluster))
    }

    pub fn user(&self, name: &str) -> Result<Option<User>> {
        let Some((mut user, file)) = self.entry::<User>("user", name)? else { return Ok(None) };
        for path in [&mut user.token_file, &mut user.client_certificate, &mut user.client_key].into_iter().flatten() {
            *path = beside(file, path);
        }
        // A bare name is looked up in PATH.
        if let Some(plugin) = user.exec.as_mut().filter(|plugin| plugin.command.contains('/')) {
            plugin.command = beside(file, plugin.command.as_ref()).display().to_string();
        }
        if let Some(provider) = &mut user.auth_provider {
            (provider.file, provider.user) = (file.to_owned(), name.to_owned());
        }
        Ok(Some(user))
    }

    fn entry<T: DeserializeOwned + Default>(&self, kind: &'static str, name: &str) -> Result<Option<(T, &Path)>> {
        let Some((value, file)) = self.entries.get(&(kind, name.to_owned())) else { return Ok(None) };
        // The parser's own words would quote the value, which may be a token.
        let parsed = serde_path_to_error::deserialize::<_, Option<T>>(value)
            .map_err(|error| anyhow!("`{}` of the {kind} {name:?} has the wrong type", error.path()));
        Ok(Some((parsed.with_context(|| unusable(file))?.unwrap_or_default(), file)))
    }
}

impl Cluster {
    /// In PEM. `None` stands for the system's.
    pub fn authorities(&self) -> Result<Option<Vec<u8>>> {
        let (file, data) = (self.certificate_authority.as_deref(), self.certificate_authority_data.as_deref());
        file_or_data("certificate-authority", file, data)
    }
}

/// The content of a setting that is either a file, or base64 under the same name with `-data`.
pub fn file_or_data(setting: &str, file: Option<&Path>, data: Option<&str>) -> Result<Option<Vec<u8>>> {
    match (file, data) {
        (Some(_), Some(_)) => bail!("the kubeconfig has both {setting} and {setting}-data: remove one"),
        (Some(file), None) => read(file).map(Some).with_context(|| format!("{setting} {}", file.display())),
        (None, Some(data)) => {
            let bytes = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>()).ok();
            bytes.map(Some).with_context(|| format!("the kubeconfig's {setting}-data is not base64: copy it again"))
        }
        (None, None) => Ok(None),
    }
}

/// To Go, a field that is null or empty is one that was left out. An extension belongs to another program.
fn drop_unset(value: &mut Value) {
    match value {
        Value::Array(values) => values.iter_mut().for_each(drop_unset),
        Value::Object(fields) => {
            fields.retain(|_, field| !(field.is_null() || field.as_str() == Some("")));
            fields.iter_mut().filter(|(name, _)| *name != "extension").for_each(|(_, field)| drop_unset(field));
        }
        _ => {}
    }
}

fn beside(file: &Path, path: &Path) -> PathBuf {
    file.with_file_name("").join(path)
}

fn unusable(file: &Path) -> String {
    format!("the kubeconfig {} can't be used", file.display())
}
