//! The rules for adding and removing ACLs.

use std::cell::Cell;

use super::command::Command;
use super::{ChangeResults, Controller, ControllerError, MetadataDelta};
use crate::cluster::metadata::Record;
use crate::host::Instant;
use crate::protocol::wire::message;
use crate::security::acl::{Acl, AclFilter, Acls, BadAcl};

/// The limit on the ACLs or filters of one request, and on the ACLs that it removes. Kafka has the same limit.
const CHANGES_MAX: usize = 10_000;
/// The limit on index entries that one request's filters may visit, because the scan blocks all other controller work.
const VISITS_MAX: usize = 1_000_000;

message! {
    pub struct CreateAcls {
        acls: Vec<Acl>,
    }

    pub struct DeleteAcls {
        filters: Vec<AclFilter>,
    }
}

impl From<BadAcl> for ControllerError {
    fn from(bad: BadAcl) -> Self {
        Self::InvalidRequest(bad.to_string())
    }
}

fn check_count(count: usize, most: usize, what: &str) -> Result<(), ControllerError> {
    if count <= most {
        Ok(())
    } else {
        Err(ControllerError::InvalidRequest(format!("the limit for one request is {most} {what}")))
    }
}

impl Command for CreateAcls {
    type Reply = ChangeResults<()>;

    fn decide(self, _: &mut Controller, _: Instant, delta: &mut MetadataDelta) -> Result<Self::Reply, ControllerError> {
        check_count(self.acls.len(), CHANGES_MAX, "new ACLs")?;
        Ok(self.acls.into_iter().map(|acl| create(delta, acl)).collect())
    }
}

fn create(delta: &mut MetadataDelta, acl: Acl) -> Result<(), ControllerError> {
    acl.check()?;
    if delta.image().acls().contains(&acl) {
        return Ok(());
    }
    if !delta.image().acls().has_room_for(&acl) {
        let (count, mib) = (Acls::COUNT_MAX, Acls::TEXT_BYTES_MAX >> 20);
        return Err(ControllerError::Policy(format!(
            "a cluster holds at most {count} ACLs, with {mib} MiB of text in all"
        )));
    }
    delta.push(Record::AclAdded(acl));
    Ok(())
}

impl Command for DeleteAcls {
    /// An ACL is listed under each filter that selects it.
    type Reply = ChangeResults<Vec<Acl>>;

    fn decide(self, _: &mut Controller, _: Instant, delta: &mut MetadataDelta) -> Result<Self::Reply, ControllerError> {
        check_count(self.filters.len(), CHANGES_MAX, "filters")?;
        let (mut results, mut count, visits) = (ChangeResults::new(), 0, Cell::new(0));
        for filter in &self.filters {
            let select = |()| delta.image().acls().select(filter, &visits).take(CHANGES_MAX + 1).collect::<Vec<_>>();
            let selected = filter.check().map(select).map_err(ControllerError::from);
            count += selected.as_ref().map_or(0, Vec::len);
            check_count(count, CHANGES_MAX, "deleted ACLs")?;
            check_count(visits.get(), VISITS_MAX, "steps of searching; use fewer or narrower filters")?;
            results.push(selected);
        }
        for acl in results.iter().flatten().flatten() {
            if delta.image().acls().contains(acl) {
                delta.push(Record::AclRemoved(acl.clone()));
            }
        }
        Ok(results)
    }
}
