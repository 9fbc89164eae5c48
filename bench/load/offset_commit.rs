//! Clients that commit offsets, each for a group of its own.

use anyhow::Result;
use nix::sys::epoll::Epoll;
use ringmill::internal::wire::group::offset_commit::{OffsetCommitRequest, OffsetCommitResponse};

use super::callers::{Caller, Callers};
use crate::client::{self, CoordinatorType, check_each, eventually};
use crate::topic::Topic;
use crate::traffic::Traffic;

pub struct Committer(OffsetCommitRequest);

/// Returns once each group's coordinator has accepted a commit.
pub fn open(epoll: &Epoll, topic: &Topic, traffic: &Traffic) -> Result<Callers<Committer>> {
    let open = |place: usize| {
        let group = format!("{}-{place}", topic.name);
        let partitions = (place..place + traffic.batches).map(|index| index % topic.partitions);
        let mut committer = Committer(topic.offset_commit(&group, partitions));
        let connection = eventually(|| {
            let coordinator = client::find_coordinator(&mut topic.connect()?, CoordinatorType::Group, &group)?;
            let mut connection = client::connect(coordinator)?;
            let response = connection.call(committer.next_request())?;
            committer.check(&response).map(|()| connection)
        })?;
        Ok((connection, committer))
    };
    Callers::new(epoll, (0..traffic.producers).map(open).collect::<Result<_>>()?, 0)
}

impl Caller for Committer {
    type Request = OffsetCommitRequest;

    fn next_request(&mut self) -> &OffsetCommitRequest {
        self.0.topics[0].partitions.iter_mut().for_each(|partition| partition.committed_offset += 1);
        &self.0
    }

    fn check(&self, response: &OffsetCommitResponse) -> Result<()> {
        check_each!("OffsetCommit", response, topics.partitions);
        Ok(())
    }
}
