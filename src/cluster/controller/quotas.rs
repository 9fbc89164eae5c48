//! The rules for changing client quotas.

use std::net::IpAddr;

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

    fn decide(
        self,
        controller: &mut Controller,
        _: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<Self::Reply, ControllerError> {
        Ok(decide_unique(&self.changes, |change| &change.entity, |change| change.decide(controller, delta)))
    }
}

impl QuotaChange {
    fn decide(&self, controller: &Controller, delta: &mut MetadataDelta) -> Result<(), ControllerError> {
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
        if !after.has_only_byte_rates() {
            controller.require_peer_version(delta, 1)?;
        }
        delta.push(Record::Quota(self.entity.clone(), after));
        Ok(())
    }

    fn apply(&self, mut quota: Quota) -> Result<Quota, String> {
        let mut named = Set::default();
        let types: &[_] =
            if self.entity.ip == EntityName::Absent { &QuotaType::OF_CLIENTS } else { &[QuotaType::Connection] };
        for QuotaEdit { key, value, removes } in &self.edits {
            if !named.insert(key) {
                return Err(format!("the request names {key:.200} more than once"));
            }
            match types.iter().copied().find(|flow| flow.key() == key) {
                Some(flow) if *removes => quota.set(flow, None),
                Some(flow) => quota.set(flow, Some(rate(flow, *value)?)),
                None if *removes => {}
                None => {
                    let keys = Vec::from_iter(types.iter().map(|flow| flow.key())).join(", ");
                    return Err(format!("{key:.200} is no quota of this entity, which may have {keys}"));
                }
            }
        }
        Ok(quota)
    }
}

fn check_entity(entity: &QuotaEntity) -> Result<(), String> {
    if *entity == QuotaEntity::default() {
        return Err("an entity needs a user, a client-id or both, or else an ip".into());
    }
    if entity.ip != EntityName::Absent && (&entity.user, &entity.client) != (&EntityName::Absent, &EntityName::Absent) {
        return Err("an entity cannot have ip beside user or client-id".into());
    }
    if let EntityName::Exact(address) = &entity.ip
        && address.parse::<IpAddr>().is_err()
    {
        return Err(format!("{address:.200} is not an IP address, or a host that could be looked up"));
    }
    [&entity.user, &entity.client].into_iter().try_for_each(|name| match name {
        EntityName::Exact(name) if !(1..=NAME_BYTES_MAX).contains(&name.len()) => {
            Err(format!("a user or client-id needs a name of 1 to {NAME_BYTES_MAX} bytes"))
        }
        _ => Ok(()),
    })
}

/// Every rate is sent as a double. Those that are whole numbers are checked with Kafka's tolerance.
fn rate(quota_type: QuotaType, value: f64) -> Result<f64, String> {
    let (key, whole) = (quota_type.key(), value.round());
    let most = match quota_type {
        QuotaType::Produce | QuotaType::Fetch => i64::MAX,
        QuotaType::Connection => i32::MAX.into(),
        QuotaType::Request | QuotaType::Mutation if value > 0.0 && value.is_finite() => return Ok(value),
        QuotaType::Request | QuotaType::Mutation => return Err(format!("{key} must be greater than 0")),
    };
    let is_valid = (whole - value).abs() <= 1e-6 && (1.0..=most as f64).contains(&whole);
    is_valid.then_some(whole).ok_or_else(|| format!("{key} must be a whole number from 1 to {most}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::metadata::{self, Image};
    use crate::config::Config;

    #[test]
    fn a_full_table_rejects_new_entities_and_survives_a_snapshot() {
        let change = |user: usize, value: f64| QuotaChange {
            entity: QuotaEntity {
                user: EntityName::Exact(user.to_string()),
                client: EntityName::Default,
                ip: EntityName::Absent,
            },
            edits: vec![QuotaEdit { key: "consumer_byte_rate".into(), value, removes: value == 0.0 }],
        };
        let mut delta = MetadataDelta::on(&Image::default());
        let controller = Controller::new(&Config::load(None, &[]).unwrap().0, delta.image(), Instant::default(), 0);
        (0..ENTITIES_MAX).for_each(|user| change(user, 5.0).decide(&controller, &mut delta).unwrap());
        assert!(matches!(change(ENTITIES_MAX, 5.0).decide(&controller, &mut delta), Err(ControllerError::Policy(_))));
        for allowed in [change(0, 6.0), change(1, 0.0), change(ENTITIES_MAX, 5.0)] {
            assert_eq!(allowed.decide(&controller, &mut delta), Ok(()));
        }
        let (mut restored, snapshot) = (Image::default(), metadata::encode(delta.image().snapshot()));
        metadata::decode(&snapshot).unwrap().into_iter().for_each(|record| restored.replay(record));
        assert!(restored == *delta.image());
    }
}
