//! Static membership (KIP-345), which classic, consumer and streams groups share.

use super::GroupError;
use crate::model::Map;

/// The member id that holds each `group.instance.id`. Any other member that claims the instance id is fenced.
#[derive(Default)]
pub struct StaticMembers(Map<String, String>);

impl StaticMembers {
    pub fn holder(&self, instance: &str) -> Option<&String> {
        self.0.get(instance)
    }

    /// Does nothing for a dynamic member, which has no instance id.
    pub fn insert(&mut self, instance: Option<&str>, member_id: &str) {
        self.0.extend(instance.map(|instance| (instance.into(), member_id.into())));
    }

    pub fn remove(&mut self, instance: &str) {
        self.0.swap_remove(instance);
    }

    /// Follows a change of a member's instance id. During a load, another member may already have taken the old one.
    pub fn update(&mut self, member_id: &str, old: Option<&str>, new: Option<&str>) {
        if let Some(old) = old.filter(|old| self.holder(old).is_some_and(|holder| holder == member_id)) {
            self.remove(old);
        }
        self.insert(new, member_id);
    }

    /// The member that a joining one replaces. There is none if the joiner is already the holder, because its first
    /// response was lost.
    pub fn predecessor(
        &self,
        member_id: &str,
        instance: Option<&str>,
        is_replaceable: impl FnOnce(&str) -> bool,
    ) -> Result<Option<String>, GroupError> {
        match instance.and_then(|instance| self.holder(instance)).filter(|holder| *holder != member_id) {
            Some(other) if !is_replaceable(other) => Err(GroupError::UnreleasedInstance),
            other => Ok(other.cloned()),
        }
    }

    /// Finds the sender of a request among `members`.
    pub fn find<'a, Member>(
        &self,
        members: &'a mut Map<String, Member>,
        member_id: &str,
        instance: Option<&str>,
    ) -> Result<&'a mut Member, GroupError> {
        if let Some(instance) = instance
            && self.holder(instance).ok_or(GroupError::UnknownMember)? != member_id
        {
            return Err(GroupError::FencedInstance);
        }
        members.get_mut(member_id).ok_or(GroupError::UnknownMember)
    }
}
