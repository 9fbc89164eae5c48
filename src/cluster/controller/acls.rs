//! The rules for adding and removing ACLs.

use std::cell::Cell;

use super::command::Command;
use super::{Controller, Draft, Outcomes, Refusal};
use crate::cluster::metadata::Record;
use crate::host::Instant;
use crate::protocol::wire::message;
use crate::security::acl::{Acl, AclFilter, Acls, BadAcl};

/// The ACLs or filters of one request, and the ACLs that it removes. Kafka has the same limit.
const CHANGES_MAX: usize = 10_000;
/// The entries of the index that the filters of one request look at, which keeps the controller from all other work.
const VISITS_MAX: usize = 1_000_000;

message! {
    pub struct CreateAcls {
        acls: Vec<Acl>,
    }

    pub struct DeleteAcls {
        filters: Vec<AclFilter>,
    }
}

impl From<BadAcl> for Refusal {
    fn from(bad: BadAcl) -> Self {
        Self::InvalidRequest(bad.to_string())
    }
}

fn check_count(count: usize, most: usize, what: &str) -> Result<(), Refusal> {
    if count <= most {
        Ok(())
    } else {
        Err(Refusal::InvalidRequest(format!("the limit for one request is {most} {what}")))
    }
}

impl Command for CreateAcls {
    type Reply = Outcomes<()>;

    fn decide(self, _: &mut Controller, _: Instant, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        check_count(self.acls.len(), CHANGES_MAX, "new ACLs")?;
        Ok(self.acls.into_iter().map(|acl| create(draft, acl)).collect())
    }
}

fn create(draft: &mut Draft, acl: Acl) -> Result<(), Refusal> {
    acl.check()?;
    if draft.image().acls().contains(&acl) {
        return Ok(());
    }
    if !draft.image().acls().has_room_for(&acl) {
        let (count, mib) = (Acls::COUNT_MAX, Acls::TEXT_BYTES_MAX >> 20);
        return Err(Refusal::Policy(format!("a cluster holds at most {count} ACLs, with {mib} MiB of text in all")));
    }
    draft.push(Record::AclAdded(acl));
    Ok(())
}

impl Command for DeleteAcls {
    /// An ACL is listed under each filter that selects it.
    type Reply = Outcomes<Vec<Acl>>;

    fn decide(self, _: &mut Controller, _: Instant, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        check_count(self.filters.len(), CHANGES_MAX, "filters")?;
        let (mut outcomes, mut count, visits) = (Outcomes::new(), 0, Cell::new(0));
        for filter in &self.filters {
            let select = |()| draft.image().acls().select(filter, &visits).take(CHANGES_MAX + 1).collect::<Vec<_>>();
            let selected = filter.check().map(select).map_err(Refusal::from);
            count += selected.as_ref().map_or(0, Vec::len);
            check_count(count, CHANGES_MAX, "deleted ACLs")?;
            check_count(visits.get(), VISITS_MAX, "steps of searching; use fewer or narrower filters")?;
            outcomes.push(selected);
        }
        for acl in outcomes.iter().flatten().flatten() {
            if draft.image().acls().contains(acl) {
                draft.push(Record::AclRemoved(acl.clone()));
            }
        }
        Ok(outcomes)
    }
}
