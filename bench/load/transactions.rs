//! Transactional producers, which take turns.

use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use ringmill::internal::{Map, ProducerEpoch, ProducerId};

use super::txn_producer::TxnProducer;
use super::work::{BatchId, Work};
use super::writers::Writers;
use crate::topic::{Leader, Topic};
use crate::traffic::{TRANSACTION, Traffic};

/// One in this many ids has a transaction in flight. Kafka backs off when a transaction meets the previous one's
/// markers, and this idle time avoids that.
const IDS_PER_TRANSACTION: usize = 4;

pub struct Transactions {
    /// Each with the number of its last transaction.
    producers: Vec<(TxnProducer, u64)>,
    /// For each epoll token: a producer, and one of its connections.
    sockets: Vec<(usize, usize)>,
    /// The producers without a transaction, longest idle first.
    idle: VecDeque<usize>,
    /// Those of this turn that were paced. Each transaction has an epoch of its own.
    numbers: Map<(ProducerId, ProducerEpoch), u64>,
    offered: u64,
    begun: u64,
    is_flooding: bool,
    commits: i64,
}

impl Transactions {
    pub fn open(epoll: Rc<Epoll>, topic: &Topic, leaders: &[Leader], traffic: &Traffic) -> Result<Self> {
        let (mut producers, mut sockets) = (Vec::new(), Vec::new());
        for place in 0..traffic.producers {
            let producer = TxnProducer::open(topic, leaders, traffic.value_bytes, place)?;
            for (which, stream) in producer.streams().enumerate() {
                epoll.add(stream, EpollEvent::new(EpollFlags::EPOLLIN, sockets.len() as u64))?;
                sockets.push((place, which));
            }
            producers.push((producer, 0));
        }
        let (idle, numbers) = ((0..traffic.producers).collect(), Map::default());
        Ok(Self { producers, sockets, idle, numbers, offered: 0, begun: 0, is_flooding: false, commits: 0 })
    }

    fn begin_what_is_due(&mut self) -> Result<()> {
        let count = self.producers.len();
        while self.idle.len() > count - count.div_ceil(IDS_PER_TRANSACTION) {
            if !self.is_flooding && self.begun == self.offered {
                break;
            }
            let (producer, number) = &mut self.producers[self.idle.pop_front().expect("most ids rest")];
            if !self.is_flooding {
                *number = self.begun;
                self.numbers.insert(producer.identity(), self.begun);
                self.begun += 1;
            }
            producer.begin()?;
        }
        Ok(())
    }
}

impl Writers for Transactions {
    fn records_per_request(&self) -> f64 {
        TRANSACTION.iter().sum::<u64>() as f64
    }

    fn round(&self) -> u64 {
        self.producers.len() as u64
    }

    fn begin_turn(&mut self) {
        (self.offered, self.begun) = (0, 0);
        self.numbers.clear();
    }

    fn offer(&mut self, number: u64) -> Result<()> {
        self.offered = number + 1;
        self.begin_what_is_due()
    }

    fn flood(&mut self, on: bool) -> Result<()> {
        self.is_flooding = on;
        self.begin_what_is_due()
    }

    fn serve(&mut self, token: usize, acknowledged: &mut dyn FnMut(u64, Work)) -> Result<()> {
        let (index, which) = self.sockets[token];
        let (producer, number) = &mut self.producers[index];
        let Some(work) = producer.serve(which)? else { return Ok(()) };
        acknowledged(*number, work);
        self.commits += 1;
        self.idle.push_back(index);
        self.begin_what_is_due()
    }

    fn is_idle(&self) -> bool {
        self.idle.len() == self.producers.len()
    }

    fn number_of(&self, origin: BatchId) -> Option<u64> {
        self.numbers.get(&origin.producer).copied()
    }

    /// Each commit adds a marker.
    fn offsets_taken(&self, partition: usize) -> i64 {
        self.commits * (TRANSACTION[partition] as i64 + 1)
    }
}
