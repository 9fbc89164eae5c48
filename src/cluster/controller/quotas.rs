//! The rules for changing client quotas.

use super::command::Command;
use super::error::decide_unique;
use super::{ChangeResults, Controller, ControllerError, MetadataDelta};
use crate::cluster::metadata::Record;
use crate::host::Instant;
use crate::model::Set;
use crate::protocol::wire::message;
use crate::security::quota::{EntityName, NAME_BYTES_MAX, Quota, QuotaEntity, QuotaType};

/// The limit on entities with quotas. Every node keeps all of them in memory.
const ENTITIES_MAX: usize = 20_000;
/// Kafka quotas that ringmill does not enforce. They are rejected, because storing one would imply that it is enforced.
const UNENFORCED: [&str; 3] = ["request_percentage", "controller_mutation_rate", "connection_creation_rate"];

message! {
    /// Applied atomically.
    pub struct QuotaChange {
        entity: QuotaEntity,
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
    type Reply = ChangeResults<()>;

    fn decide(self, _: &mut Controller, _: Instant, delta: &mut MetadataDelta) -> Result<Self::Reply, ControllerError> {
        Ok(decide_unique(&self.changes, |change| &change.entity, |change| change.decide(delta)))
    }
}

impl QuotaChange {
    fn decide(&self, delta: &mut MetadataDelta) -> Result<(), ControllerError> {
        check_entity(&self.entity).map_err(ControllerError::InvalidRequest)?;
        let quotas = delta.image().quotas();
        let before = quotas.of(&self.entity);
        let after = self.apply(before).map_err(ControllerError::InvalidRequest)?;
        if after == before {
            return Ok(());
        }
        if before == Quota::default() && quotas.iter().len() >= ENTITIES_MAX {
            return Err(ControllerError::Policy(format!(
                "{ENTITIES_MAX} entities have quotas, which is the most; use defaults"
            )));
        }
        delta.push(Record::Quota(self.entity.clone(), after));
        Ok(())
    }

    fn apply(&self, mut quota: Quota) -> Result<Quota, String> {
        let mut named = Set::default();
        for QuotaEdit { key, value, removes } in &self.edits {
            if !named.insert(key) {
                return Err(format!("the request names {key:.200} more than once"));
            }
            match QuotaType::ALL.into_iter().find(|flow| flow.key() == key) {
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

fn check_entity(entity: &QuotaEntity) -> Result<(), String> {
    if *entity == QuotaEntity::default() {
        return Err("an entity needs a user, a client-id or both".into());
    }
    [&entity.user, &entity.client].into_iter().try_for_each(|name| match name {
        EntityName::Exact(name) if !(1..=NAME_BYTES_MAX).contains(&name.len()) => {
            Err(format!("a user or client-id needs a name of 1 to {NAME_BYTES_MAX} bytes"))
        }
        _ => Ok(()),
    })
}

/// Parses a whole number that is sent as a double, with Kafka's tolerance.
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
    fn a_full_table_rejects_new_entities_and_survives_a_snapshot() {
        let change = |user: usize, value: f64| QuotaChange {
            entity: QuotaEntity { user: EntityName::Exact(user.to_string()), client: EntityName::Default },
            edits: vec![QuotaEdit { key: "consumer_byte_rate".into(), value, removes: value == 0.0 }],
        };
        let mut delta = MetadataDelta::on(&Image::default());
        (0..ENTITIES_MAX).for_each(|user| change(user, 5.0).decide(&mut delta).unwrap());
        assert!(matches!(change(ENTITIES_MAX, 5.0).decide(&mut delta), Err(ControllerError::Policy(_))));
        for allowed in [change(0, 6.0), change(1, 0.0), change(ENTITIES_MAX, 5.0)] {
            assert_eq!(allowed.decide(&mut delta), Ok(()));
        }
        let (mut restored, snapshot) = (Image::default(), metadata::encode(delta.image().snapshot()));
        metadata::decode(&snapshot).unwrap().into_iter().for_each(|record| restored.replay(record));
        assert!(restored == *delta.image());
    }
}
