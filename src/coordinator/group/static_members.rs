//! Static membership (KIP-345), which both group protocols share.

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
