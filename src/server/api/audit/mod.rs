//! Records the requests that change the cluster in the audit log.

mod changes;

use std::any::{Any, type_name};
use std::net::IpAddr;

use super::{Caller, code};
use crate::protocol::wire::{Request, Wire};
use crate::security::Principal;
use crate::security::audit::{AuditLog, ChangeRequest, clip};

/// The limit on the changes of one line.
const CHANGES_BYTES_MAX: usize = 16 << 10;

/// A request in progress. It is recorded when this is dropped, so a client cannot hide a change by disconnecting.
pub(super) struct AuditedChange {
    log: AuditLog,
    principal: Principal,
    address: IpAddr,
    request: ChangeRequest,
}

impl AuditedChange {
    /// `None` if there is no audit log, or the request changes nothing that it records.
    pub fn of<R: Request + Any>(log: &AuditLog, caller: &Caller, request: &R) -> Option<Self> {
        let mut described = log.is_enabled().then(|| changes::describe(request))??;
        let (mut changes, mut bytes) = (Vec::new(), 0);
        while bytes < CHANGES_BYTES_MAX
            && let Some(change) = described.next()
        {
            bytes += size_of::<String>() + clip(&change).len();
            changes.push(clip(&change).into());
        }
        let name = type_name::<R>().rsplit(':').next()?.trim_end_matches("Request");
        let request = ChangeRequest { request: name, changes, truncated: described.next().is_some(), errors: None };
        Some(Self { log: log.clone(), principal: caller.principal().clone(), address: caller.address, request })
    }

    pub fn finish(mut self, response: &impl Wire) {
        let errors = self.request.errors.insert(Vec::new());
        response.for_each_error_code(&mut |code| {
            let name = code::name(code).filter(|name| code != code::NONE && !errors.contains(name));
            errors.extend(name);
        });
    }
}

impl Drop for AuditedChange {
    fn drop(&mut self) {
        self.log.on_change(&self.principal, self.address, std::mem::take(&mut self.request));
    }
}
