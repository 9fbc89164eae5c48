//! A request of every kind, with the rights that Kafka demands for it.

mod admin;
mod coordinators;
mod topics;

use std::fmt::Debug;
use std::ops::RangeBounds;

use bytes::Bytes;

use super::scene::Scene;
use crate::protocol::wire::{self, Request};
use crate::security::ResourceKind;
use crate::security::acl::Acl;
use crate::testing::scenarios::client::frame_of;
use crate::testing::scenarios::{Link, code};

/// How the reply shows that a right is missing.
#[derive(Clone, Copy)]
pub enum Lack {
    Code(i16),
    /// With the right, its debug text has this in it.
    Hidden(&'static str),
}

pub struct Probe {
    pub key: i16,
    name: &'static str,
    /// The lowest and the highest.
    pub versions: [i16; 2],
    /// In the order in which they are checked. Any one ACL of each is enough.
    pub needs: Vec<(Lack, Vec<Acl>)>,
    pub frame: Box<dyn Fn(i16) -> Vec<u8>>,
    pub read: fn(&Bytes, i16) -> String,
}

/// The request may fill in the fields of all versions. Each is sent with those that it has.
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
    /// The code of a refusal is that of the first ACL's kind of resource.
    fn needs<const N: usize>(self, any: [Acl; N]) -> Self {
        let code = match any[0].resource_type {
            kind if kind == ResourceKind::Topic as i8 => code::TOPIC_AUTHORIZATION_FAILED,
            kind if kind == ResourceKind::Group as i8 => code::GROUP_AUTHORIZATION_FAILED,
            kind if kind == ResourceKind::Cluster as i8 => code::CLUSTER_AUTHORIZATION_FAILED,
            _ => code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        };
        self.lacks(Lack::Code(code), any)
    }

    fn shows<const N: usize>(self, text: &'static str, any: [Acl; N]) -> Self {
        self.lacks(Lack::Hidden(text), any)
    }

    fn lacks<const N: usize>(mut self, lack: Lack, any: [Acl; N]) -> Self {
        self.needs.push((lack, any.into()));
        self
    }

    pub fn title(&self, version: i16, who: &str) -> String {
        format!("{} v{version} with {who}", self.name)
    }

    /// The reply's debug text.
    pub async fn send(&self, link: &mut Link, version: i16) -> String {
        link.write(&(self.frame)(version)).await.unwrap();
        (self.read)(&link.frame().await.unwrap(), version)
    }
}

/// None of them needs anything that an earlier one deletes.
pub fn probes(scene: Scene) -> Vec<Probe> {
    let parts = [
        topics::records,
        topics::descriptions,
        topics::changes,
        coordinators::members,
        coordinators::groups,
        coordinators::transactions,
        admin::configs,
        admin::cluster,
        admin::security,
    ];
    parts.into_iter().flat_map(|part| part(scene)).collect()
}
