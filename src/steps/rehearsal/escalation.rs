//! What Helm 3 would write for a release, and Tiller's account may not.

use anyhow::Result;
use serde_json::Value;

use super::proxy::{RecordedWrites, Upstream};
use super::report::{Effect, EffectKind};
use crate::finding::{Finding, Fix};
use crate::release::convert::revision::Revision;
use crate::release::escalation::Screen;
use crate::release::helm3::Helm3Record;
use crate::survey::escalation::losses;

const MEND_THE_CHART: &str = "take it out of the chart that `releases chart` saves, and rehearse with \
                              --chart. Upgrade to the stored chart only if you trust it";

/// The parts of an upgrade that any Helm 2 client could have written.
pub struct Untrusted {
    pub screen: Screen,
    /// The command that mends the record which the upgrade starts from. `None` if that needs no judging any more.
    pub fix_of_record: Option<Fix>,
    /// A chart that the user gives is the user's own.
    pub is_stored_chart: bool,
}

impl Untrusted {
    /// `current` is the Secret of the record that the upgrade starts from.
    pub async fn effects(
        mut self,
        upstream: &Upstream,
        namespace: &str,
        current: &Value,
        log: &RecordedWrites,
    ) -> Result<Vec<Effect>> {
        let mut judge = async |secret: Option<&Value>| {
            let Some(secret) = secret else { return Ok(Vec::new()) };
            let revision = Revision::read(Helm3Record::of_secret(secret)?.to_screen(namespace));
            losses(&upstream.cluster, upstream.converter.served(), &mut self.screen, &revision).await
        };
        let mut recorded = judge(self.fix_of_record.is_some().then_some(current)).await?;
        let rendered = judge(log.record_secret.as_ref().filter(|_| self.is_stored_chart)).await?;

        let command = self.fix_of_record.unwrap_or_default();
        let effect = |Finding { object, message, .. }: &Finding, fix| Effect {
            kind: EffectKind::Escalates,
            object: object.to_string(),
            fields: Vec::new(),
            message: log.secrets.redact(message),
            fix,
        };
        let mut effects = Vec::new();
        for loss in &rendered {
            let is_recorded = recorded.iter().any(|other| other.object == loss.object);
            let both = || Fix::after(format!("{MEND_THE_CHART}. For its record, run"), command.clone());
            effects.push(effect(loss, if is_recorded { both() } else { MEND_THE_CHART.into() }));
        }
        recorded.retain(|loss| {
            !rendered.iter().any(|other| (&other.object, &other.message) == (&loss.object, &loss.message))
        });
        effects.extend(recorded.iter().map(|loss| effect(loss, command.clone())));
        Ok(effects)
    }
}
