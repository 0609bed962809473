//! What `setup` changes in Tiller's pod template.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::access::ExistingAccess;
use super::tls_secret::TlsSecret;
use crate::cluster::inventory::TillerWorkload;
use crate::cluster::kinds;
use crate::finding::Command;
use crate::json::{field_mut, items};
use crate::names::{SYSTEM_NAMESPACE, TLS_SECRET};
use crate::policy::{self, Action, Mode, reads_our_secret};
use crate::steps::workload::TemplateChange;
use crate::survey::installation::SignerState;
use crate::tiller::{Tiller, service_account};

pub fn mend(
    workload: &TillerWorkload,
    secret: TlsSecret,
    pull_secrets: &[Value],
    existing: &ExistingAccess,
    warnings: &mut Vec<String>,
) -> Result<TemplateChange> {
    let before = workload.template();
    let mut template = before.clone();
    json_patch::patch(&mut template, &policy::account_and_storage(&before.into(), &workload.tillers()))?;
    if service_account(before) == "default"
        && items(&before["spec"]["imagePullSecrets"]).is_empty()
        && !pull_secrets.is_empty()
    {
        *field_mut(&mut template, &["spec", "imagePullSecrets"]) = json!(pull_secrets);
    }
    let account = existing.get(kinds::SERVICE_ACCOUNT, workload.namespace(), service_account(&template));
    let has_token =
        |tiller: &Tiller| items(&tiller.slot.container(before)["volumeMounts"]).iter().any(policy::is_token_mount);
    // The account is not ours to change, and the pod's word counts over the account's.
    if account.is_some_and(|account| account["automountServiceAccountToken"] == false)
        && template["spec"]["automountServiceAccountToken"].is_null()
        && (service_account(before) == "default" || !workload.tillers().iter().all(has_token))
    {
        template["spec"]["automountServiceAccountToken"] = json!(true);
    }
    let verdict =
        policy::judge(&(&template).into(), &policy::Context::new(workload.namespace(), Mode::Enforce.into()))?;
    if let Some(finding) =
        verdict.iter().flat_map(|verdict| &verdict.findings).find(|finding| finding.action == Action::Reject)
    {
        bail!(
            "{} would still be refused, so nothing was changed. {}: {}. First: {}",
            workload.describe(),
            finding.rule,
            finding.message,
            finding.fix
        );
    }
    let cautions =
        verdict.iter().flat_map(|verdict| &verdict.findings).filter(|finding| finding.action == Action::Warn);
    warnings.extend(cautions.map(|finding| format!("{}. To mend it: {}", finding.summary(), finding.fix)));
    with_mutual_tls(workload, template, secret, warnings)
}

/// The change to `template`, with mutual TLS in it wherever Tiller can get our certificates.
pub fn with_mutual_tls(
    workload: &TillerWorkload,
    mut template: Value,
    secret: TlsSecret,
    warnings: &mut Vec<String>,
) -> Result<TemplateChange> {
    let (before, namespace) = (workload.template(), workload.namespace());
    let patch = policy::mutual_tls(&(&template).into())?;
    // A Tiller that was hardened must not come back open, even though tillerguard has gone since.
    let is_wanted =
        secret.signer != SignerState::Absent || (secret.exists && workload.pods.iter().any(reads_our_secret));
    if is_wanted && !patch.is_empty() {
        if workload.ensure_restartable().is_ok() {
            json_patch::patch(&mut template, &patch)?;
        } else {
            warnings.push(format!(
                "{} can't be restarted from here, so it gets mutual TLS only while the webhook works. To keep it shut \
                 without that, run tillerguard harden FILE on its manifest, and apply the result",
                workload.describe()
            ));
        }
    }
    let is_changed = template != *before;
    if (is_changed || workload.is_arriving()) && reads_our_secret(&template) {
        ensure!(
            secret.will_exist(),
            "{} would wait for Secret {namespace}/{TLS_SECRET}, and no signer is there to write it, so nothing was \
             changed. Install tillerguard, or see {}",
            workload.describe(),
            Command::show_pods(SYSTEM_NAMESPACE)
        );
    }
    Ok(TemplateChange::to(workload, template))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::steps::workload::UNDO_ANNOTATION;
    use crate::testing::tiller_deployment;

    const INSTALLED: TlsSecret = TlsSecret { exists: false, signer: SignerState::Installed };

    fn plain() -> TillerWorkload {
        TillerWorkload { kind: kinds::DEPLOYMENT, object: tiller_deployment(), pods: Vec::new() }
    }

    fn set_up(workload: &TillerWorkload, secret: TlsSecret) -> Result<TillerWorkload> {
        let existing = ExistingAccess::none();
        let TemplateChange { mut workload, template, undo } = mend(workload, secret, &[], &existing, &mut Vec::new())?;
        workload.object["spec"]["template"] = template;
        *field_mut(&mut workload.object, &["metadata", "annotations", UNDO_ANNOTATION]) = json!(undo);
        Ok(workload)
    }

    #[test]
    fn an_undo_after_two_changes_restores_the_original() {
        let first = set_up(&plain(), TlsSecret::default()).unwrap();
        let second = set_up(&first, INSTALLED).unwrap();
        assert!(!reads_our_secret(first.template()) && reads_our_secret(second.template()));
        assert!(!second.template().to_string().contains("--listen"));
        assert_eq!(set_up(&second, INSTALLED).unwrap().object, second.object);
        assert_eq!(TemplateChange::revert(&second).unwrap().template, *plain().template());
    }

    #[test]
    fn an_undo_keeps_a_command_that_someone_changed_between_two_runs() {
        let (mut edited, command) = (set_up(&plain(), TlsSecret::default()).unwrap(), "/spec/containers/0/command");
        let theirs = json!(["/tiller", "--storage=secret", "--history-max=5"]);
        *edited.object["spec"]["template"].pointer_mut(command).unwrap() = theirs.clone();
        let undone = TemplateChange::revert(&set_up(&edited, INSTALLED).unwrap()).unwrap().template;
        assert_eq!((undone.pointer(command), service_account(&undone)), (Some(&theirs), "default"));
    }

    #[test]
    fn an_undo_works_after_someone_has_put_the_original_back_between_two_runs() {
        let mut reset = set_up(&plain(), INSTALLED).unwrap();
        reset.object["spec"]["template"] = plain().template().clone();
        assert_eq!(TemplateChange::revert(&set_up(&reset, INSTALLED).unwrap()).unwrap().template, *plain().template());
    }

    #[test]
    fn no_tiller_is_made_to_wait_for_a_secret_that_nobody_writes() {
        let down = TlsSecret { exists: false, signer: SignerState::Down };
        assert!(set_up(&plain(), down).err().unwrap().to_string().contains("no signer is there"));
        assert!(reads_our_secret(set_up(&plain(), TlsSecret { exists: true, ..down }).unwrap().template()));
    }
}
