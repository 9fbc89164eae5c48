//! The rules for changing client quotas.

use super::command::Command;
use super::refusal::each_once;
use super::{Controller, Draft, Outcomes, Refusal};
use crate::cluster::metadata::Record;
use crate::host::Instant;
use crate::model::Set;
use crate::protocol::wire::message;
use crate::security::quota::{Entity, Flow, NAME_BYTES_MAX, Name, Quota};

/// Every node keeps all of them in memory.
const ENTITIES_MAX: usize = 20_000;
/// Quotas of Kafka's that ringmill lacks. To store one would promise a protection that is not there.
const UNENFORCED: [&str; 3] = ["request_percentage", "controller_mutation_rate", "connection_creation_rate"];

message! {
    /// It is made whole or not at all.
    pub struct QuotaChange {
        entity: Entity,
        edits: Vec<QuotaEdit>,
    }

    pub struct QuotaEdit {
        key: String,
        value: f64,
        removes: bool,
    }

    pub struct AlterQuotas {
        changes: Vec<QuotaChange>,
    }
}

impl Command for AlterQuotas {
    type Reply = Outcomes<()>;

    fn decide(self, _: &mut Controller, _: Instant, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        Ok(each_once(&self.changes, |change| &change.entity, |change| change.make(draft)))
    }
}

impl QuotaChange {
    fn make(&self, draft: &mut Draft) -> Result<(), Refusal> {
        check_entity(&self.entity).map_err(Refusal::InvalidRequest)?;
        let quotas = draft.image().quotas();
        let before = quotas.of(&self.entity);
        let after = self.apply(before).map_err(Refusal::InvalidRequest)?;
        if after == before {
            return Ok(());
        }
        if before == Quota::default() && quotas.iter().len() >= ENTITIES_MAX {
            return Err(Refusal::Policy(format!(
                "{ENTITIES_MAX} entities have quotas, which is the most; use defaults"
            )));
        }
        draft.push(Record::Quota(self.entity.clone(), after));
        Ok(())
    }

    fn apply(&self, mut quota: Quota) -> Result<Quota, String> {
        let mut named = Set::default();
        for QuotaEdit { key, value, removes } in &self.edits {
            if !named.insert(key) {
                return Err(format!("the request names {key:.200} more than once"));
            }
            match Flow::ALL.into_iter().find(|flow| flow.key() == key) {
                Some(flow) if *removes => quota.set(flow, None),
                Some(flow) => quota.set(flow, Some(rate(key, *value)?)),
                None if *removes => {}
                None => {
                    let problem = if UNENFORCED.contains(&key.as_str()) { "is not enforced" } else { "is no quota" };
                    return Err(format!(
                        "{key:.200} {problem}; ringmill has producer_byte_rate and consumer_byte_rate"
                    ));
                }
            }
        }
        Ok(quota)
    }
}

fn check_entity(entity: &Entity) -> Result<(), String> {
    if *entity == Entity::default() {
        return Err("an entity needs a user, a client-id or both".into());
    }
    [&entity.user, &entity.client].into_iter().try_for_each(|name| match name {
        Name::Exact(name) if !(1..=NAME_BYTES_MAX).contains(&name.len()) => {
            Err(format!("a user or client-id needs a name of 1 to {NAME_BYTES_MAX} bytes"))
        }
        _ => Ok(()),
    })
}

/// Kafka's tolerance, for a whole number that travels as a double.
fn rate(key: &str, value: f64) -> Result<u64, String> {
    let whole = value.round();
    let is_valid = (whole - value).abs() <= 1e-6 && (1.0..=i64::MAX as f64).contains(&whole);
    is_valid.then_some(whole as u64).ok_or_else(|| format!("{key} must be a whole number from 1 to {}", i64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::metadata::{self, Image};

    #[test]
    fn a_full_table_takes_no_new_entity_and_comes_back_from_a_snapshot() {
        let change = |user: usize, value: f64| QuotaChange {
            entity: Entity { user: Name::Exact(user.to_string()), client: Name::Default },
            edits: vec![QuotaEdit { key: "consumer_byte_rate".into(), value, removes: value == 0.0 }],
        };
        let mut draft = Draft::on(&Image::default());
        (0..ENTITIES_MAX).for_each(|user| change(user, 5.0).make(&mut draft).unwrap());
        assert!(matches!(change(ENTITIES_MAX, 5.0).make(&mut draft), Err(Refusal::Policy(_))));
        for allowed in [change(0, 6.0), change(1, 0.0), change(ENTITIES_MAX, 5.0)] {
            assert_eq!(allowed.make(&mut draft), Ok(()));
        }
        let (mut restored, snapshot) = (Image::default(), metadata::encode(draft.image().snapshot()));
        metadata::decode(&snapshot).unwrap().into_iter().for_each(|record| restored.replay(record));
        assert!(restored == *draft.image());
    }
}
