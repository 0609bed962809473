//! One release as `prepare` finds it: what Helm 3 has or will have on record, held to Tiller's rights.

use std::path::Path;
use std::slice::from_ref;

use anyhow::{Context, Result, ensure};

use super::report::Prepared;
use super::saved::{Origin, Saved};
use crate::finding::{Command, Fix};
use crate::release::chart_edits::{OriginalChart, Rendering};
use crate::release::convert::destination::{Destination, LiveObjects};
use crate::release::convert::revision::Revision;
use crate::release::escalation::Screen;
use crate::release::helm2::given_values::GivenStrings;
use crate::release::helm2::{Config, Event, Release};
use crate::release::helm3::Helm3Record;
use crate::release::helm3::content::{HelmRecord, objects_of};
use crate::steps::migration::{Choice, MigrateOptions, MigrationPreview};
use crate::steps::rehearsal::{
    Attempt, Effect, EffectKind, PrivateFolder, Rehearser, SecretValues, Upgrade, UpgradeArguments,
};
use crate::store::{self, History};
use crate::survey::conversion::Converter;
use crate::survey::escalation::{look_up, was_escalation_allowed, was_escalation_decided};
use crate::text::shell_word;
use crate::yaml;

pub struct Subject<'a> {
    pub rehearser: &'a Rehearser<'a>,
    pub name: &'a str,
    pub namespace: String,
    pub origin: Origin,
    /// The record that the upgrade starts from.
    pub current: HelmRecord,
    /// Its objects, without what escalates.
    pub recorded: Rendering,
    /// The live object of each of those.
    pub live: LiveObjects,
    history: &'a History,
    /// Tiller's deployed revision, for its chart.
    stored: Release,
    /// `current` in full, once Helm 3 has upgraded the release.
    upgraded: Option<Helm3Record>,
    overlay: Option<MigrationPreview>,
}

impl<'a> Subject<'a> {
    /// Adds to `prepared` what the record loses, as it would in `migrate`.
    pub async fn read(
        rehearser: &'a Rehearser<'a>,
        chosen: &MigrateOptions,
        history: &'a History,
        Upgrade { namespace, stored, current, is_first, mut overlay }: Upgrade,
        prepared: &mut Prepared,
    ) -> Result<Self> {
        let (cluster, converter) = (&rehearser.upstream.cluster, &rehearser.candidates.converter);
        let stored = stored.context("Tiller's record of its chart is gone")?;
        let (whole, mut current) = (Helm3Record::of_secret(&current)?, HelmRecord::of_secret(&current)?);
        let choice = Choice::of(chosen, &history.name);
        let origin = Origin {
            tiller_namespace: history.tiller_namespace.clone(),
            revision: stored.version.cast_unsigned(),
            deployed_at: stored.info.last_deployed.unwrap_or_default().seconds,
            helm3_revision: whole.revision().try_into().ok().filter(|_| !is_first),
            allows_escalation: choice == Choice::Allow || (choice == Choice::None && was_escalation_allowed(history)),
        };
        let (mut revision, mut upgraded) = (Revision::read(whole.to_screen(&namespace)), None);
        let is_unscreened =
            !origin.allows_escalation && (!was_escalation_decided(history) || was_escalation_allowed(history));
        let mut screen = rehearser.candidates.screen(history);
        if !is_first {
            upgraded = Some(whole);
        } else if is_unscreened && look_up(cluster, converter.served(), &mut screen, &revision).await? {
            let screened = screen.apply_to_current(&revision, converter.served());
            let mut secrets = SecretValues::default();
            secrets.learn_from_record(&current);
            for loss in &screened.losses {
                let (object, message) = (loss.object.to_string(), secrets.redact(&loss.message));
                if choice == Choice::Drop && overlay.is_some() {
                    prepared.notes.push(format!("left out {object}: {message}"));
                } else {
                    prepared.effects.push(Effect {
                        kind: EffectKind::Escalates,
                        object,
                        fields: Vec::new(),
                        message,
                        fix: decide(history),
                    });
                }
            }
            revision = screened.revision;
            if let Some(deployed) = overlay.as_mut().and_then(|overlay| overlay.records.first_mut()) {
                *deployed = whole.screened_to(&revision.release).into_secret(&mut Vec::new())?;
                current = HelmRecord::of_secret(deployed)?;
            }
        }
        let mut live = LiveObjects::default();
        converter.live_objects(&revision, &mut live).await?;
        let recorded = Rendering::read(&revision.release.manifest);
        ensure!(recorded.unreadable.is_empty(), "its manifest can't be read");
        Ok(Self {
            rehearser,
            name: &history.name,
            namespace,
            origin,
            current,
            recorded,
            live,
            history,
            stored,
            upgraded,
            overlay,
        })
    }

    pub fn converter(&self) -> &Converter {
        &self.rehearser.candidates.converter
    }

    pub fn destination<'b>(&'b self, live: &'b LiveObjects) -> Destination<'b> {
        Destination { served: self.converter().served(), live, namespace: &self.namespace }
    }

    /// `None` if the release may hold anything.
    pub fn screen(&self) -> Option<Screen> {
        Some(self.rehearser.candidates.screen(self.history))
            .filter(|screen| !screen.passes_everything() && !self.origin.allows_escalation)
    }

    /// Whether what runs is Tiller's chart still, as it was stored or as it was saved.
    pub fn runs_stored_chart(&self, saved: Option<&Saved>) -> bool {
        let Some(upgraded) = &self.upgraded else { return true };
        let (templates, stored) = (upgraded.templates(), &self.stored.chart.templates);
        let is_stored =
            |(path, content): &(&str, Vec<u8>)| stored.iter().any(|file| file.name == *path && file.data == *content);
        let is_saved = |(path, content): &(&str, Vec<u8>)| saved.is_some_and(|saved| saved.has_file(path, content));
        upgraded.has_chart_of(&self.stored)
            && templates.len() >= stored.len()
            && (templates.iter().all(is_stored) || templates.iter().all(is_saved))
    }

    /// The stored chart, with the values that the release has now.
    pub async fn original_chart(&self) -> Result<OriginalChart> {
        let (mut given, mut release) = (GivenStrings::default(), self.stored.clone());
        for header in self.history.revisions() {
            // A damaged record must not keep the chart from its owner.
            if let Ok(other) = store::fetch(&self.rehearser.upstream.cluster, header).await?.release() {
                given.add(&other.config);
            }
        }
        if let Some(revision) = self.origin.helm3_revision {
            let mut values = self.current.config.clone();
            OriginalChart::remove_own_values(&mut values, &release.chart);
            release.config = Config { raw: yaml::write(&values).into() };
            // The saved chart went on rendering as Tiller's revision did.
            if values == self.current.config {
                release.version = revision.cast_signed();
            }
        }
        let definitions = release.hooks.iter().filter(|hook| hook.events().any(|event| event == Event::CrdInstall));
        let definitions: Vec<_> = definitions.flat_map(|hook| objects_of(&hook.manifest)).collect();
        let mut live = LiveObjects::default();
        // Someone who may not read CRDs gets a chart with no `crds/`, whose upgrade is the same.
        let _ = self.converter().fetch(self.converter().places(definitions.iter(), &self.namespace), &mut live).await;
        OriginalChart::new(&release, given, self.destination(&live))
    }

    pub fn arguments<'b>(
        &'b self,
        chart: &'b Path,
        values: &str,
        folder: &PrivateFolder,
    ) -> Result<UpgradeArguments<'b>> {
        let values = vec![folder.write("values.yaml", values.as_bytes())?];
        Ok(UpgradeArguments {
            name: self.name,
            namespace: &self.namespace,
            chart,
            values,
            settings: &[],
            has_post_renderer: false,
        })
    }

    /// With plain Helm.
    pub async fn rehearse(&self, chart: &Path, values: &String, folder: &PrivateFolder) -> Result<Attempt> {
        let arguments = self.arguments(chart, values, folder)?;
        let mut attempt = self.rehearser.upgrade(&arguments, &self.current, self.overlay.clone(), folder).await?;
        if attempt.failure.is_some() {
            attempt.log.secrets.learn_from_arguments(from_ref(values), &[]);
        }
        Ok(attempt)
    }
}

/// The saved chart is without what escalates, so the record must be too.
fn decide(History { tiller_namespace, name, .. }: &History) -> Fix {
    let drop = Command::migrate(tiller_namespace, name).words("--drop-escalation").arg(name);
    let trust =
        format!("or, if you trust all of it, give both migrate and prepare --allow-escalation {}", shell_word(name));
    Fix::noting(drop, trust)
}
