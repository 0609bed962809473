//! From kubectl's flags and the kubeconfig to a cluster and a user, by kubectl's rules.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use clap::Args;

use super::kubeconfig::{Cluster, Context, Kubeconfig, User};
use super::settings::{Settings, is_https, login_of, server_url, without_password};
use super::tls::certificates;
use crate::finding::ClusterFlags;
use crate::pki::Certificate;
use crate::text::explain;

const POD_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Args, Clone)]
#[command(next_help_heading = "Cluster")]
pub struct KubectlFlags {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's own account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The kubeconfig cluster, in place of the context's
    #[arg(long = "cluster", value_name = "NAME")]
    pub kube_cluster: Option<String>,
    /// The kubeconfig user, in place of the context's. kubectl calls this --user
    #[arg(long, value_name = "NAME")]
    kube_user: Option<String>,
    /// The API server's address
    #[arg(long, short, value_name = "URL")]
    pub server: Option<String>,
    /// The name to expect in the API server's certificate
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// The CA that verifies the API server
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// Do not verify the API server, so that anyone on the way can pose as it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    /// A bearer token to log in with
    #[arg(long)]
    token: Option<String>,
    /// Act as this user
    #[arg(long = "as", value_name = "NAME")]
    as_user: Option<String>,
    /// Act as a member of this group; repeat for more
    #[arg(long = "as-group", value_name = "NAME")]
    as_groups: Vec<String>,
    /// How long the API server may take to answer one request; 0 for no limit [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = request_timeout)]
    pub request_timeout: Option<Duration>,
    /// The files are read once, since one may be a pipe.
    #[arg(skip)]
    files: OnceLock<Result<Kubeconfig, String>>,
}

pub struct ConnectionNames {
    pub context: String,
    pub server: String,
    pub user: String,
}

impl KubectlFlags {
    pub fn settings(&self) -> Result<Settings> {
        let context = self.chosen_context()?;
        let (mut cluster, mut user) = (self.chosen_cluster(context.as_ref())?, self.chosen_user(context.as_ref())?);
        if cluster.server.is_none() {
            // A kubeconfig that was meant for another cluster must never end in the pod's own account.
            ensure!(
                context.is_none() && self.kube_cluster.is_none() && self.kube_user.is_none(),
                "the kubeconfig names no server for this context: mend it, or give --server"
            );
            let advice = match &self.kubeconfig {
                Some(path) => format!("the kubeconfig {} has no current context. Give --context", path.display()),
                None => "give --kubeconfig".to_owned(),
            };
            let server =
                pod_server().with_context(|| format!("no cluster to talk to: {advice}, or --server and --token"));
            let account = Path::new(POD_ACCOUNT);
            (cluster.server, cluster.certificate_authority) = (Some(server?), Some(account.join("ca.crt")));
            user.token_file = Some(account.join("token"));
        }
        let server = cluster.server.clone().unwrap_or_default();
        let url = server_url(&server)?;
        ensure!(
            server.contains("://") || self.token.is_none(),
            "--token would travel in the clear: write https://{}",
            without_password(&server)
        );
        if is_https(&url) {
            self.override_trust(&mut cluster)?;
        } else {
            // A stored credential never crosses the network in the clear.
            user = User { acts_as: user.acts_as, ..User::default() };
            cluster = Cluster { server: cluster.server, proxy_url: cluster.proxy_url, ..Cluster::default() };
        }
        if let Some((name, password)) = login_of(&url) {
            user = User { username: Some(name), password: Some(password), token: None, token_file: None, ..user };
        }
        let namespace = context.and_then(|context| context.namespace).or_else(pod_namespace);
        let namespace = namespace.unwrap_or_else(|| "default".to_owned());
        let settings = Settings { url, cluster, user: self.override_user(user)?, namespace, is_unattended: false };
        settings.ensure_unambiguous().map(|()| settings)
    }

    /// The CAs by which the API server is verified, unless they are the system's.
    pub fn server_authorities(&self) -> Result<Vec<Certificate>> {
        Ok(certificates(&self.settings()?.cluster.authorities()?.unwrap_or_default()))
    }

    /// These flags, with those of `other` where one is not given.
    pub fn or(self, other: Self) -> Self {
        Self {
            kubeconfig: self.kubeconfig.or(other.kubeconfig),
            context: self.context.or(other.context),
            kube_cluster: self.kube_cluster.or(other.kube_cluster),
            kube_user: self.kube_user.or(other.kube_user),
            server: self.server.or(other.server),
            tls_server_name: self.tls_server_name.or(other.tls_server_name),
            certificate_authority: self.certificate_authority.or(other.certificate_authority),
            insecure_skip_tls_verify: self.insecure_skip_tls_verify.or(other.insecure_skip_tls_verify),
            token: self.token.or(other.token),
            as_user: self.as_user.or(other.as_user),
            as_groups: if self.as_groups.is_empty() { other.as_groups } else { self.as_groups },
            request_timeout: self.request_timeout.or(other.request_timeout),
            files: OnceLock::new(),
        }
    }

    /// Whether only the kubeconfig's current context chooses the cluster, and it has others. Fails if none can be used.
    pub fn is_one_of_several_contexts(&self) -> Result<bool> {
        self.settings()?;
        let is_named =
            [&self.context, &self.kube_cluster, &self.server].into_iter().flatten().any(|name| !name.is_empty());
        Ok(!is_named && self.files()?.context_names().len() > 1)
    }

    pub fn contexts(&self) -> Result<Vec<String>> {
        let names = self.files()?.context_names();
        ensure!(!names.is_empty(), "the kubeconfig has no context: give --kubeconfig, or leave --all-contexts out");
        Ok(names)
    }

    /// What the flags and the kubeconfig choose. A name is empty where they give none.
    pub fn names(&self) -> ConnectionNames {
        let (context, chosen) = (self.context_name().unwrap_or_default(), self.chosen_context().unwrap_or_default());
        let is_elsewhere = self.server.is_some() || self.kube_cluster.is_some();
        let server = self.chosen_cluster(chosen.as_ref()).unwrap_or_default().server.or(self.server.clone());
        let server = server.or_else(|| pod_server().filter(|_| chosen.is_none())).unwrap_or_default();
        let user = self.kube_user.clone().or(chosen.and_then(|context| context.user)).filter(|_| self.token.is_none());
        ConnectionNames {
            context: context.filter(|_| !is_elsewhere).unwrap_or_default(),
            server: without_password(&server),
            user: self.as_user.clone().or(user.map(|name| format!("kubeconfig user {name}"))).unwrap_or_default(),
        }
    }

    pub fn for_advice(&self) -> ClusterFlags {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let flags = [
            ("kubeconfig", path(&self.kubeconfig)),
            ("context", self.context.clone()),
            ("cluster", self.kube_cluster.clone()),
            ("server", self.server.as_deref().map(without_password)),
            ("certificate-authority", path(&self.certificate_authority)),
            ("tls-server-name", self.tls_server_name.clone()),
            ("insecure-skip-tls-verify", self.insecure_skip_tls_verify.map(|is_on| is_on.to_string())),
            ("kube-user", self.kube_user.clone()),
            ("as", self.as_user.clone()),
        ];
        let groups = self.as_groups.iter().map(|group| ("as-group", group.clone()));
        ClusterFlags(flags.into_iter().filter_map(|(flag, value)| Some((flag, value?))).chain(groups).collect())
    }

    /// Whether they choose another cluster or user than the context does.
    pub fn depart_from_context(&self) -> bool {
        [&self.kube_cluster, &self.kube_user, &self.server, &self.token, &self.as_user]
            .iter()
            .any(|flag| flag.is_some())
    }

    fn files(&self) -> Result<&Kubeconfig> {
        let read = || Kubeconfig::read(self.kubeconfig.as_deref()).map_err(|error| explain(&error));
        self.files.get_or_init(read).as_ref().map_err(|fault| anyhow!("{fault}"))
    }

    fn context_name(&self) -> Result<Option<String>> {
        match self.context.clone().filter(|name| !name.is_empty()) {
            None => Ok(self.files()?.current_context.clone()),
            named => Ok(named),
        }
    }

    fn chosen_context(&self) -> Result<Option<Context>> {
        let Some(name) = self.context_name()? else { return Ok(None) };
        self.files()?.context(&name)?.with_context(|| absent("context", &name)).map(Some)
    }

    fn chosen_cluster(&self, context: Option<&Context>) -> Result<Cluster> {
        let mut cluster = match (&self.kube_cluster, context) {
            (Some(name), _) => self.files()?.cluster(name)?.with_context(|| absent("cluster", name))?,
            (None, Some(context)) => {
                self.files()?.cluster(context.cluster.as_deref().unwrap_or_default())?.unwrap_or_default()
            }
            (None, None) => Cluster::default(),
        };
        if self.server.is_some() {
            (cluster.server, cluster.tls_server_name) = (self.server.clone(), None);
        }
        cluster.server = cluster.server.or_else(|| variable("KUBERNETES_MASTER").filter(|_| pod_server().is_none()));
        Ok(cluster)
    }

    fn chosen_user(&self, context: Option<&Context>) -> Result<User> {
        match (&self.kube_user, context) {
            (Some(name), _) => self.files()?.user(name)?.with_context(|| absent("user", name)),
            (None, Some(context)) => {
                Ok(self.files()?.user(context.user.as_deref().unwrap_or_default())?.unwrap_or_default())
            }
            (None, None) => Ok(User::default()),
        }
    }

    fn override_trust(&self, cluster: &mut Cluster) -> Result<()> {
        let name = self.tls_server_name.clone().filter(|name| !name.is_empty());
        cluster.tls_server_name = name.or(cluster.tls_server_name.take());
        match (&self.certificate_authority, self.insecure_skip_tls_verify == Some(true)) {
            (Some(_), true) => bail!("give either --certificate-authority or --insecure-skip-tls-verify"),
            (None, false) => {}
            (file, is_insecure) => {
                (cluster.certificate_authority, cluster.certificate_authority_data) = (file.clone(), None);
                cluster.insecure_skip_tls_verify = is_insecure;
            }
        }
        Ok(())
    }

    fn override_user(&self, mut user: User) -> Result<User> {
        if let Some(token) = &self.token {
            ensure!(!token.trim().is_empty(), "--token is empty");
            // A client certificate from the kubeconfig would outrank the token, and we would act as someone else.
            user = User { token: Some(token.clone()), acts_as: user.acts_as, ..User::default() };
        }
        user.acts_as.user = self.as_user.clone().filter(|name| !name.is_empty()).or(user.acts_as.user);
        if !self.as_groups.is_empty() {
            user.acts_as.groups.clone_from(&self.as_groups);
        }
        Ok(user)
    }
}

fn absent(kind: &str, name: &str) -> String {
    format!("the kubeconfig has no {kind} {name:?}: see kubectl config view")
}

/// The API server of the pod that this runs in, if that has an account.
fn pod_server() -> Option<String> {
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    Path::new(POD_ACCOUNT).join("token").is_file().then(|| format!("https://{host}:{port}"))
}

fn pod_namespace() -> Option<String> {
    pod_server()?;
    let name =
        variable("POD_NAMESPACE").or_else(|| std::fs::read_to_string(format!("{POD_ACCOUNT}/namespace")).ok())?;
    Some(name.trim().to_owned()).filter(|name| !name.is_empty())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// kubectl takes a bare number as seconds.
fn request_timeout(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse::<u32>()
        .map_or_else(|_| humantime::parse_duration(text), |seconds| Ok(Duration::from_secs(seconds.into())))
}
