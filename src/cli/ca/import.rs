use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};

use crate::cli::connection::Target;
use crate::cli::options::{ConsentOptions, help};
use crate::cli::terminal::Terminal;
use crate::files::read_text;
use crate::ops::ca::import::{self, CaSource};

/// Make your own CA a namespace's CA, or restore a backup
#[derive(Args)]
#[command(after_help = "Examples:\n  tillerguard ca import -n team --cert ca.crt --key ca.key\n  \
                        tillerguard ca import -n team --secret kube-system/team-namespace-tiller-ca-certs")]
#[command(group(ArgGroup::new("source").required(true)))]
#[command(mut_arg("dry_run", help("Check the CA, and change nothing")))]
#[command(mut_arg("yes", help("Do not ask before replacing the namespace's present CA")))]
pub struct Import {
    /// The CA's certificate in PEM, with the chain above it if it is an intermediate
    #[arg(long, value_name = "FILE", group = "source")]
    cert: Option<PathBuf>,
    /// Its private key in PEM, or - for standard input [default: the one in --cert]
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// A Secret that holds both, under any key names
    #[arg(long, value_name = "[NS/]NAME", group = "source")]
    secret: Option<String>,
    /// A file from ca export, or - for standard input
    #[arg(long, value_name = "FILE", group = "source")]
    backup: Option<PathBuf>,
    #[command(flatten)]
    consent: ConsentOptions,
    #[command(flatten)]
    target: Target,
}

impl Import {
    pub async fn run(self) -> Result<()> {
        let (cluster, namespace) = self.target.connect().await?;
        let (source, of_server) = (self.source()?, self.target.server_authorities()?);
        let consent = self.consent.into();
        import::run(&cluster, &namespace, &source, of_server, &Terminal, consent).await
    }

    fn source(&self) -> Result<CaSource> {
        let read = |path: &Path| read_text(path).with_context(|| path.display().to_string());
        if let Some(path) = &self.backup {
            return Ok(CaSource::Backup { origin: path.display().to_string(), text: read(path)? });
        }
        if let Some(reference) = &self.secret {
            return Ok(CaSource::Secret(reference.clone()));
        }
        let paths = || self.cert.iter().chain(&self.key);
        Ok(CaSource::Pem {
            origin: paths().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" and "),
            text: paths().map(|path| read(path)).collect::<Result<Vec<_>>>()?.join("\n"),
        })
    }
}
