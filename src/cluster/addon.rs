//! A Tiller that the cluster's addon manager applies from a file on the control-plane nodes.

use super::inventory::TillerWorkload;
use super::label;
use crate::finding::{Command, Finding, Fix, Rule};

const MODE_LABEL: &str = "addonmanager.kubernetes.io/mode";
const SWITCH_OFF: &str = "switch the add-on off: take Tiller's file out of /etc/kubernetes/addons on each control-plane \
                          node, and disable it where the cluster is defined (for aks-engine, the add-on tiller in the \
                          API model; for minikube, minikube addons disable helm-tiller). That may delete Tiller, and \
                          deletes no release";

impl TillerWorkload {
    /// Whether the addon manager takes back each change to it.
    pub fn is_reconciled_addon(&self) -> bool {
        label(&self.object, MODE_LABEL) == "Reconcile"
    }

    /// Whether the addon manager makes it again once it has been deleted.
    pub fn is_addon(&self) -> bool {
        self.is_reconciled_addon() || label(&self.object, MODE_LABEL) == "EnsureExists"
    }

    /// The warning for a command that deletes an add-on's Tiller.
    pub fn addon_returns(&self) -> Option<String> {
        self.is_addon().then(|| {
            format!(
                "the cluster's addon manager will make {} again, on its old storage, until you {SWITCH_OFF}",
                self.describe()
            )
        })
    }

    /// What the addon manager does to it, and how to end that. `None` if it leaves changes alone.
    pub fn addon_reverts(&self) -> Option<Finding> {
        self.is_reconciled_addon().then(|| {
            let what = format!(
                "it is labelled {MODE_LABEL}=Reconcile, so the cluster's addon manager puts it back as it was, on its old \
                 storage"
            );
            let unlabel = Command::kubectl_in(self.namespace(), "label").args([self.kind_and_name(), format!("{MODE_LABEL}-")]);
            Finding::error(Rule::ManagedByAddon, self, what, Fix::after(format!("{SWITCH_OFF}. If Tiller stays"), unlabel))
        })
    }
}
