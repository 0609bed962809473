//! The commands that the model runs.

use std::time::Duration;

use super::world::{NAMESPACES, NEW, RELEASES, World};
use crate::ops::migrate::{self, MigrateOptions};
use crate::ops::releases::export::export;
use crate::ops::releases::import::import;
use crate::ops::retire::Retirement;
use crate::ops::setup;
use crate::plan::Consent;
use crate::testing::{Halt, Session, TEAM};

const CONSENT: Consent = Consent { dry_run: false, yes: true };
const TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug)]
pub enum Command {
    Setup {
        namespace: &'static str,
        undoes: bool,
    },
    Move,
    Migrate {
        namespace: &'static str,
        release: Option<&'static str>,
        undoes: bool,
    },
    Retire {
        namespace: &'static str,
        abandons: bool,
    },
    Export(&'static str),
    /// Into the namespace that the backup is of.
    Import {
        backup: usize,
        release: Option<&'static str>,
    },
}

impl Command {
    /// The one that a refusal names. For a migration it names two.
    pub fn advised(advice: &str, undoes: bool) -> Self {
        let words: Vec<&str> = advice.split_once("tillerguard ").unwrap().1.split(' ').collect();
        let namespace = NAMESPACES.into_iter().find(|name| words.windows(2).any(|pair| pair == ["-n", name])).unwrap();
        match words[..] {
            ["setup", .., "--undo"] => Self::Setup { namespace, undoes: true },
            ["setup", "-n", NEW, "--from", TEAM] => Self::Move,
            ["migrate", _, _, name, ..] => {
                Self::Migrate { namespace, release: RELEASES.into_iter().find(|own| *own == name), undoes }
            }
            ["releases", "import", _, _, "--file", file, ref named @ ..] if file != "FILE" => Self::Import {
                backup: file.rsplit('/').next().unwrap().parse().unwrap(),
                release: RELEASES.into_iter().find(|own| named.contains(own)),
            },
            ["retire" | "releases", ..] => Self::Retire { namespace, abandons: true },
            _ => panic!("{advice}"),
        }
    }

    pub fn start(self, world: &mut World, halt: Halt, seed: u64) -> Session {
        world.log(format!("{self:?} {halt:?}"));
        let (api, names) = (world.api.clone(), |release: Option<&str>| Vec::from_iter(release.map(str::to_owned)));
        let options =
            |namespace: &str| setup::Options { namespace: namespace.into(), timeout: TIMEOUT, ..<_>::default() };
        match self {
            Self::Setup { namespace, undoes } => Session::start(&api, halt, seed, async move |cluster, console| {
                let options = setup::Options { prune: seed.is_multiple_of(2), ..options(namespace) };
                if undoes {
                    setup::undo(&cluster, &options, &console, CONSENT).await
                } else {
                    setup::run(&cluster, &options, &console, CONSENT).await.map(drop)
                }
            }),
            Self::Move => Session::start(&api, halt, seed, async move |cluster, console| {
                setup::run(&cluster, &setup::Options { from: Some(TEAM.into()), ..options(NEW) }, &console, CONSENT)
                    .await
                    .map(drop)
            }),
            Self::Migrate { namespace, release, undoes } => {
                Session::start(&api, halt, seed, async move |cluster, console| {
                    let options = MigrateOptions {
                        tiller_namespace: namespace.into(),
                        releases: names(release),
                        ..<_>::default()
                    };
                    let refused = if undoes {
                        migrate::undo(&cluster, &options, &console, CONSENT).await?
                    } else {
                        migrate::migrate(&cluster, &options, &console, CONSENT).await?
                    };
                    anyhow::ensure!(refused == 0, "{refused} refused");
                    Ok(())
                })
            }
            Self::Retire { namespace, abandons } => {
                let abandoned =
                    RELEASES.into_iter().filter(|name| abandons && world.is_live(namespace, name)).map(str::to_owned);
                let (abandoned, backup) = (abandoned.collect(), world.new_backup(namespace));
                let retirement = Retirement { namespace: namespace.into(), backup, abandoned, timeout: TIMEOUT };
                Session::start(&api, halt, seed, async move |cluster, console| {
                    anyhow::ensure!(retirement.run(&cluster, &console, CONSENT).await?, "refused");
                    Ok(())
                })
            }
            Self::Export(namespace) => {
                let path = world.new_backup(namespace);
                Session::start(&api, halt, seed, async move |cluster, console| {
                    export(&cluster, namespace, &path, &console).await
                })
            }
            Self::Import { backup, release } => {
                let (namespace, path) = world.backups[backup].clone();
                Session::start(&api, halt, seed, async move |cluster, console| {
                    import(&cluster, namespace, &path, &names(release), &console, CONSENT).await
                })
            }
        }
    }
}
