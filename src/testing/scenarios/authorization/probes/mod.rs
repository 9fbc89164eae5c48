//! One request of every kind, with the permissions that Kafka requires for it.

mod admin;
mod coordinators;
mod share;
mod topics;

use std::fmt::Debug;
use std::ops::RangeBounds;

use bytes::Bytes;

use super::resources::TestResources;
use crate::protocol::wire::{self, Request};
use crate::security::ResourceType;
use crate::security::acl::Acl;
use crate::testing::scenarios::client::frame_of;
use crate::testing::scenarios::{TestConnection, code};

/// How the response shows that a permission is missing.
#[derive(Clone, Copy)]
pub enum Denial {
    Code(i16),
    /// The response's debug text contains this only if the permission is granted.
    Hidden(&'static str),
}

pub struct Probe {
    pub key: i16,
    name: &'static str,
    /// The lowest and the highest version.
    pub versions: [i16; 2],
    /// The required permissions, in the order they are checked. Any one ACL of each entry is sufficient.
    pub needs: Vec<(Denial, Vec<Acl>)>,
    pub frame: Box<dyn Fn(i16) -> Vec<u8>>,
    pub read: fn(&Bytes, i16) -> String,
}

/// The request may set the fields of all versions. Each version is encoded with the fields that it has.
fn probe<R: Request<Response: Debug> + 'static>(versions: impl RangeBounds<i16>, request: R) -> Probe {
    let versions: Vec<_> = R::VERSIONS.filter(|version| versions.contains(version)).collect();
    Probe {
        key: R::KEY,
        name: std::any::type_name::<R>().rsplit(':').next().unwrap(),
        versions: [versions[0], versions[versions.len() - 1]],
        needs: Vec::new(),
        frame: Box::new(move |version| frame_of(version, &request)),
        read: |frame, version| format!("{:?}", wire::decode_response::<R>(frame, version).unwrap().1),
    }
}

impl Probe {
    /// The expected error code follows from the first ACL's resource type.
    fn needs<const N: usize>(self, any: [Acl; N]) -> Self {
        let code = match any[0].resource_type {
            kind if kind == ResourceType::Topic as i8 => code::TOPIC_AUTHORIZATION_FAILED,
            kind if kind == ResourceType::Group as i8 => code::GROUP_AUTHORIZATION_FAILED,
            kind if kind == ResourceType::Cluster as i8 => code::CLUSTER_AUTHORIZATION_FAILED,
            _ => code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        };
        self.denied_with(Denial::Code(code), any)
    }

    fn shows<const N: usize>(self, text: &'static str, any: [Acl; N]) -> Self {
        self.denied_with(Denial::Hidden(text), any)
    }

    fn denied_with<const N: usize>(mut self, denial: Denial, any: [Acl; N]) -> Self {
        self.needs.push((denial, any.into()));
        self
    }

    pub fn title(&self, version: i16, who: &str) -> String {
        format!("{} v{version} with {who}", self.name)
    }

    /// Returns the response's debug text.
    pub async fn send(&self, link: &mut TestConnection, version: i16) -> String {
        link.write(&(self.frame)(version)).await.unwrap();
        (self.read)(&link.frame().await.unwrap(), version)
    }
}

/// Ordered so that no probe needs anything that an earlier one deletes.
pub fn probes(resources: TestResources) -> Vec<Probe> {
    let parts = [
        topics::records,
        topics::descriptions,
        topics::changes,
        coordinators::members,
        coordinators::streams,
        coordinators::groups,
        coordinators::transactions,
        share::share_groups,
        admin::configs,
        admin::cluster,
        admin::security,
    ];
    parts.into_iter().flat_map(|part| part(resources)).collect()
}
