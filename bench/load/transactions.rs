//! Transactional producers, which take turns.

use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};

use super::transactor::Transactor;
use super::work::{Origin, Work};
use super::writers::Writers;
use crate::bench::topic::{Leader, Topic};
use crate::bench::traffic::{TRANSACTION, Traffic};
use crate::model::{Map, ProducerEpoch, ProducerId};

/// One in so many ids has a transaction under way. Kafka backs off when a transaction meets the markers of the last,
/// and with this rest it does not have to.
const IDS_PER_TRANSACTION: usize = 4;

pub struct Transactions {
    /// Each with the number of its last transaction.
    transactors: Vec<(Transactor, u64)>,
    /// For each token: a transactor, and one of its connections.
    sockets: Vec<(usize, usize)>,
    /// Those with no transaction, the longest rested first.
    resting: VecDeque<usize>,
    /// Those of this turn that were paced. Each transaction has an epoch of its own.
    numbers: Map<(ProducerId, ProducerEpoch), u64>,
    offered: u64,
    begun: u64,
    is_flooding: bool,
    commits: i64,
}

impl Transactions {
    pub fn open(epoll: Rc<Epoll>, topic: &Topic, leaders: &[Leader], traffic: &Traffic) -> Result<Self> {
        let (mut transactors, mut sockets) = (Vec::new(), Vec::new());
        for place in 0..traffic.producers {
            let transactor = Transactor::open(topic, leaders, traffic.value_bytes, place)?;
            for (which, stream) in transactor.streams().enumerate() {
                epoll.add(stream, EpollEvent::new(EpollFlags::EPOLLIN, sockets.len() as u64))?;
                sockets.push((place, which));
            }
            transactors.push((transactor, 0));
        }
        let (resting, numbers) = ((0..traffic.producers).collect(), Map::default());
        Ok(Self { transactors, sockets, resting, numbers, offered: 0, begun: 0, is_flooding: false, commits: 0 })
    }

    fn begin_what_is_due(&mut self) -> Result<()> {
        let count = self.transactors.len();
        while self.resting.len() > count - count.div_ceil(IDS_PER_TRANSACTION) {
            if !self.is_flooding && self.begun == self.offered {
                break;
            }
            let (transactor, number) = &mut self.transactors[self.resting.pop_front().expect("most ids rest")];
            if !self.is_flooding {
                *number = self.begun;
                self.numbers.insert(transactor.identity(), self.begun);
                self.begun += 1;
            }
            transactor.begin()?;
        }
        Ok(())
    }
}

impl Writers for Transactions {
    fn records_per_request(&self) -> f64 {
        TRANSACTION.iter().sum::<u64>() as f64
    }

    fn round(&self) -> u64 {
        self.transactors.len() as u64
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
        let (transactor, number) = &mut self.transactors[index];
        let Some(work) = transactor.serve(which)? else { return Ok(()) };
        acknowledged(*number, work);
        self.commits += 1;
        self.resting.push_back(index);
        self.begin_what_is_due()
    }

    fn is_idle(&self) -> bool {
        self.resting.len() == self.transactors.len()
    }

    fn number_of(&self, origin: Origin) -> Option<u64> {
        self.numbers.get(&origin.producer).copied()
    }

    /// Each commit adds a marker.
    fn offsets_taken(&self, partition: usize) -> i64 {
        self.commits * (TRANSACTION[partition] as i64 + 1)
    }
}
