//! From kubectl's flags and the kubeconfig to a cluster and a user, by kubectl's rules.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use axum::http::Uri;
use clap::Args;
use kube::Config;
use kube::config::{AuthInfo, Cluster, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext};

use crate::files::read_text;
use crate::finding::ClusterFlags;
use crate::pki::Certificate;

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
}

pub struct ConnectionNames {
    pub context: String,
    pub server: String,
    pub user: String,
}

impl KubectlFlags {
    pub fn config(&self) -> Result<Config> {
        let (context, cluster, user) = self.choose(self.read_files()?)?;
        let mut config = match self.server.clone().or(cluster.server.clone()).filter(|server| !server.is_empty()) {
            Some(server) => self.for_server(&server, context.unwrap_or_default(), cluster, user)?,
            // A kubeconfig that was meant for another cluster must never end in the pod's own account.
            None if context.is_some() || self.kube_cluster.is_some() || self.kube_user.is_some() => {
                bail!("the kubeconfig names no server for this context: mend it, or give --server")
            }
            None => {
                let advice = match &self.kubeconfig {
                    Some(path) => format!("the kubeconfig {} has no current context. Give --context", path.display()),
                    None => "give --kubeconfig".to_owned(),
                };
                Config::incluster()
                    .ok()
                    .with_context(|| format!("no cluster to talk to: {advice}, or --server and --token"))?
            }
        };
        self.override_trust(&mut config)?;
        self.override_user(&mut config.auth_info)?;
        // kube would also retry a 503 from an absent signer, and a disruption budget's 429, for minutes.
        config.default_retry = false;
        config.read_timeout = self.request_timeout.filter(|timeout| !timeout.is_zero());
        config.connect_timeout = Some(config.read_timeout.unwrap_or(Duration::MAX).min(Duration::from_secs(10)));
        Ok(config)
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
        }
    }

    /// Whether only the kubeconfig's current context chooses the cluster, and it has others. Fails if none can be used.
    pub fn is_one_of_several_contexts(&self) -> Result<bool> {
        self.config()?;
        let is_named =
            [&self.context, &self.kube_cluster, &self.server].into_iter().flatten().any(|name| !name.is_empty());
        Ok(!is_named && self.read_files()?.contexts.len() > 1)
    }

    /// The name of each context, once.
    pub fn contexts(&self) -> Result<Vec<String>> {
        let names: BTreeSet<String> = self.read_files()?.contexts.into_iter().map(|named| named.name).collect();
        ensure!(!names.is_empty(), "the kubeconfig has no context: give --kubeconfig, or leave --all-contexts out");
        Ok(names.into_iter().collect())
    }

    /// What the flags and the kubeconfig choose. A name is empty where they give none.
    pub fn names(&self) -> ConnectionNames {
        let file = self.read_files().unwrap_or_default();
        let context = self.context.clone().filter(|name| !name.is_empty()).or(file.current_context.clone());
        let (chosen, cluster, _) = self.choose(file).unwrap_or_default();
        let is_elsewhere = self.server.is_some() || self.kube_cluster.is_some();
        let own_server =
            || Config::incluster().ok().filter(|_| chosen.is_none()).map(|own| own.cluster_url.to_string());
        let server = self.server.clone().or(cluster.server).or_else(own_server).unwrap_or_default();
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

    /// A file that is missing is passed over, unless --kubeconfig names it. One that is broken never is.
    fn read_files(&self) -> Result<Kubeconfig> {
        let paths: Vec<PathBuf> =
            match (&self.kubeconfig, std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
                (Some(path), _) => vec![path.clone()],
                (None, Some(list)) => std::env::split_paths(&list).collect(),
                (None, None) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
            };
        let mut merged = Kubeconfig::default();
        for path in paths.iter().filter(|path| self.kubeconfig.is_some() || path.try_exists().unwrap_or(true)) {
            let fault = || format!("the kubeconfig {} can't be used", path.display());
            let mut file = Kubeconfig::read_from(path).with_context(fault)?;
            file.current_context.take_if(|name| name.is_empty());
            merged = merged.merge(file).with_context(fault)?;
        }
        Ok(merged)
    }

    fn choose(&self, file: Kubeconfig) -> Result<(Option<Context>, Cluster, AuthInfo)> {
        let absent = |what: &str, name: &str| format!("the kubeconfig has no {what} {name:?}: see kubectl config view");
        let context = match self.context.clone().filter(|name| !name.is_empty()).or(file.current_context) {
            Some(name) => {
                let found = file.contexts.into_iter().find(|named| named.name == name);
                Some(found.with_context(|| absent("context", &name))?.context.unwrap_or_default())
            }
            None => None,
        };
        let cluster_name = self.kube_cluster.as_ref().or(context.as_ref().map(|context| &context.cluster));
        let cluster = file.clusters.into_iter().find(|named| Some(&named.name) == cluster_name);
        let user_name = self.kube_user.as_ref().or(context.as_ref().and_then(|context| context.user.as_ref()));
        let user = file.auth_infos.into_iter().find(|named| Some(&named.name) == user_name);
        match (&self.kube_cluster, &self.kube_user) {
            (Some(name), _) if cluster.is_none() => bail!(absent("cluster", name)),
            (_, Some(name)) if user.is_none() => bail!(absent("user", name)),
            _ => {}
        }
        let cluster = cluster.and_then(|named| named.cluster).unwrap_or_default();
        Ok((context, cluster, user.and_then(|named| named.auth_info).unwrap_or_default()))
    }

    fn for_server(&self, server: &str, context: Context, mut cluster: Cluster, mut user: AuthInfo) -> Result<Config> {
        let url = if server.contains("://") { server.to_owned() } else { format!("http://{server}") };
        let shown = without_password(server);
        ensure!(url == server || self.token.is_none(), "--token would travel in the clear: write https://{shown}");
        let is_url = url.parse::<Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
        ensure!(is_url, "{shown:?} is no address of an API server: write it as https://HOST:PORT");
        if url.starts_with("http://") {
            // A stored credential never crosses the network in the clear.
            user = impersonation_of(user);
        }
        if self.server.is_some() {
            cluster.tls_server_name = None;
        }
        if self.certificate_authority.is_some() || self.insecure_skip_tls_verify == Some(true) {
            (cluster.certificate_authority, cluster.certificate_authority_data) = (None, None);
        }
        cluster.server = Some(url);
        let name = String::new;
        let context = Context { cluster: name(), user: Some(name()), ..context };
        Config::try_from(Kubeconfig {
            current_context: Some(name()),
            contexts: vec![NamedContext { context: Some(context), ..NamedContext::default() }],
            clusters: vec![NamedCluster { cluster: Some(cluster), ..NamedCluster::default() }],
            auth_infos: vec![NamedAuthInfo { auth_info: Some(user), ..NamedAuthInfo::default() }],
            ..Kubeconfig::default()
        })
        .context("the kubeconfig's settings for this cluster can't be used")
    }

    fn override_trust(&self, config: &mut Config) -> Result<()> {
        config.tls_server_name = self.tls_server_name.clone().or(config.tls_server_name.take());
        let is_insecure = self.insecure_skip_tls_verify == Some(true);
        config.accept_invalid_certs |= is_insecure;
        let Some(path) = &self.certificate_authority else { return Ok(()) };
        ensure!(!is_insecure, "give either --certificate-authority or --insecure-skip-tls-verify");
        let read = || Certificate::all_from_pem(read_text(path)?);
        let authorities = read().with_context(|| format!("--certificate-authority {}", path.display()))?;
        ensure!(!authorities.is_empty(), "--certificate-authority {} holds no certificate", path.display());
        config.root_cert = Some(authorities.iter().map(|authority| authority.der().to_vec()).collect());
        config.root_cert_file = None;
        config.accept_invalid_certs = false;
        Ok(())
    }

    fn override_user(&self, user: &mut AuthInfo) -> Result<()> {
        if let Some(token) = &self.token {
            // A client certificate from the kubeconfig would outrank the token, and we would act as someone else.
            *user = AuthInfo { token: Some(token.clone().into()), ..impersonation_of(std::mem::take(user)) };
        }
        user.impersonate = self.as_user.clone().filter(|name| !name.is_empty()).or(user.impersonate.take());
        if !self.as_groups.is_empty() {
            ensure!(user.impersonate.is_some(), "--as-group needs --as");
            user.impersonate_groups = Some(self.as_groups.clone());
        }
        Ok(())
    }
}

/// A server's address for people to read. It need not be a valid URL, since errors quote it.
fn without_password(server: &str) -> String {
    let Some((login, host)) = server.rsplit_once('@') else { return server.to_owned() };
    login.split_once("://").map_or(host.to_owned(), |(scheme, _)| format!("{scheme}://{host}"))
}

/// Whom `user` acts as, with none of its credentials.
fn impersonation_of(user: AuthInfo) -> AuthInfo {
    let AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, .. } = user;
    AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, ..AuthInfo::default() }
}

/// kubectl takes a bare number as seconds.
fn request_timeout(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse::<u32>()
        .map_or_else(|_| humantime::parse_duration(text), |seconds| Ok(Duration::from_secs(seconds.into())))
}
