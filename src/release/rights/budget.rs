//! The limits on working out one release's needs. A rule's lists multiply, and so do a role and its bindings.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde_json::json;

use super::needs::MAX_PERMISSIONS;
use super::object::RbacObject;
use super::permission::Permission;
use super::scope::Scope;
use crate::release::served::ObjectAddress;
use crate::yaml::size_in_memory;

const MAX_BYTES: usize = 64 << 20;
/// About what one permission takes in memory, beside its text.
const BYTES_PER_PERMISSION: usize = 300;
/// The most permissions that it takes to manage one object.
const PERMISSIONS_PER_OBJECT: usize = 6;
const MAX_COMPARISONS: usize = 2_000_000;

/// What the revisions of one release have used so far.
#[derive(Default)]
pub struct Budget {
    bytes: usize,
    comparisons: usize,
    by_role_name: HashMap<String, RoleUse>,
}

#[derive(Default)]
struct RoleUse {
    /// The rules and permissions in the role's largest form. Each binding is judged by all of them.
    size: usize,
    bindings: usize,
}

impl Budget {
    pub fn add_object(&mut self, address: &ObjectAddress) {
        self.bytes += PERMISSIONS_PER_OBJECT * (BYTES_PER_PERMISSION + address.name.len());
    }

    /// Counts a new form of a role or a binding, which has been compared with its `earlier_forms`.
    pub fn add_form(&mut self, form: &RbacObject, earlier_forms: usize) {
        self.bytes += size_in_memory(&json!(form));
        self.comparisons += earlier_forms;
        let mut size = form.rules().len();
        for permission in Permission::all_in(form.rules(), &Scope::Cluster).take(MAX_PERMISSIONS) {
            if self.bytes > MAX_BYTES {
                return;
            }
            let Permission { group, resource, name, verb, .. } = permission;
            let words = [group, Some(resource), name, Some(verb)];
            self.bytes += BYTES_PER_PERMISSION + words.iter().flatten().map(String::len).sum::<usize>();
            size += 1;
        }
        let bound = form.role_and_subjects().map(|(role, _)| role.name.as_str());
        let role = self.by_role_name.entry(bound.unwrap_or(form.name()).to_owned()).or_default();
        let before = role.size * role.bindings;
        role.size = role.size.max(size);
        role.bindings += usize::from(bound.is_some());
        self.comparisons += role.size * role.bindings - before;
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.bytes <= MAX_BYTES, "its objects and roles need rights past the limit of {} MiB", MAX_BYTES >> 20);
        ensure!(
            self.comparisons <= MAX_COMPARISONS,
            "its roles and bindings are past the limit of {MAX_COMPARISONS} comparisons"
        );
        Ok(())
    }
}
