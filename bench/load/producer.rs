//! One idempotent producer, whose requests go to the topic's leaders in turn.

use anyhow::Result;

use super::link::{IN_FLIGHT_MAX, Link};
use super::template::Template;
use crate::bench::client::{Connection, Door};
use crate::bench::topic::{Leader, Topic};
use crate::bench::workload::Shape;

/// Its links share one pipeline's worth of requests, so that a cluster is offered the same load as a single node.
pub struct Producer {
    pub links: Vec<Link>,
    /// The link whose turn it is.
    next: usize,
}

impl Producer {
    pub fn open(topic: &Topic, leaders: &[Leader], door: Option<&Door>, shape: Shape, place: usize) -> Result<Self> {
        let identity = Connection::open(leaders[0].address)?.init_producer()?;
        let link = |leader: &Leader| {
            let connection = door.map_or_else(|| Connection::open(leader.address), Door::open)?;
            Link::open(connection, Template::new(topic.id, &leader.partitions, shape, identity, place), shape)
        };
        Ok(Self { links: leaders.iter().map(link).collect::<Result<_>>()?, next: place % leaders.len() })
    }

    fn in_flight(&self) -> usize {
        self.links.iter().map(Link::in_flight).sum()
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight() == 0
    }

    /// Writes until the pipeline or the sockets are full. Returns how many requests it began, at most `wanted`.
    pub fn send(&mut self, wanted: u64) -> Result<u64> {
        let (count, links) = (wanted.min((IN_FLIGHT_MAX - self.in_flight()) as u64) as usize, self.links.len());
        let mut begun = 0;
        for turn in 0..links {
            let share = count.saturating_sub(turn).div_ceil(links);
            begun += self.links[(self.next + turn) % links].send(share as u64)?;
        }
        self.next = (self.next + begun as usize) % links;
        Ok(begun)
    }
}
