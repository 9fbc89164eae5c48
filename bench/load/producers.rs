//! Idempotent producers, each with a connection to each leader. Paced requests go round the connections.

use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use ringmill::internal::wire::Request;
use ringmill::internal::wire::produce::{ProduceRequest, TopicProduceData};
use ringmill::internal::{Map, ProducerEpoch, ProducerId};

use super::producer_connection::ProducerConnection;
use super::template::Template;
use super::work::{BatchId, Work};
use super::writers::Writers;
use crate::client::{self, Connection};
use crate::topic::{Leader, Topic};
use crate::traffic::Traffic;

pub struct Producers {
    epoll: Rc<Epoll>,
    /// One producer's are adjacent, in the order of the leaders.
    pipelines: Vec<Pipeline>,
    first_pipelines: Map<ProducerId, usize>,
    /// For each partition: its leader's index, and its index among that leader's partitions.
    places: Vec<(usize, usize)>,
    is_flooding: bool,
    /// Requests that are due or sent, and not yet answered.
    open: u64,
}

struct Pipeline {
    producer: ProducerConnection,
    /// Requests that are due, and wait for room in the pipeline.
    waiting: u64,
    answered_before_turn: u64,
}

impl Producers {
    fn new(epoll: Rc<Epoll>, leaders: &[Leader], partitions: usize) -> Self {
        let mut places = vec![(0, 0); partitions];
        for (which, leader) in leaders.iter().enumerate() {
            leader.partitions.iter().enumerate().for_each(|(place, &index)| places[index] = (which, place));
        }
        Self { epoll, pipelines: Vec::new(), first_pipelines: Map::default(), places, is_flooding: false, open: 0 }
    }

    pub fn open(
        epoll: Rc<Epoll>,
        topic: &Topic,
        leaders: &[Leader],
        connect: impl Fn(&Leader) -> Result<Connection>,
        traffic: &Traffic,
    ) -> Result<Self> {
        let (mut producers, mut asking) = (Self::new(epoll, leaders, topic.partitions), topic.connect()?);
        for place in 0..traffic.producers {
            let identity = client::init_producer(&mut asking)?;
            producers.first_pipelines.insert(identity.0, producers.pipelines.len());
            for leader in leaders {
                let connection = connect(leader)?;
                let (version, data) = (connection.version::<ProduceRequest>()?, topic.produce_data());
                producers
                    .add(connection, Template::new(version, data, &leader.partitions, traffic, identity, place))?;
            }
        }
        Ok(producers)
    }

    pub fn open_bare(epoll: Rc<Epoll>, address: SocketAddr, traffic: &Traffic) -> Result<Self> {
        let (mut producers, partitions) = (Self::new(epoll, &[], 0), Vec::from_iter(0..traffic.partitions));
        for place in 0..traffic.producers {
            let (version, identity) = (*ProduceRequest::VERSIONS.end(), (ProducerId(place as i64), ProducerEpoch(0)));
            let template = Template::new(version, TopicProduceData::default(), &partitions, traffic, identity, place);
            producers.add(client::connect_to_bare(address)?, template)?;
        }
        Ok(producers)
    }

    fn add(&mut self, connection: Connection, template: Template) -> Result<()> {
        let producer = ProducerConnection::open(connection, template)?;
        self.epoll.add(producer.stream(), EpollEvent::new(EpollFlags::EPOLLIN, self.pipelines.len() as u64))?;
        self.pipelines.push(Pipeline { producer, waiting: 0, answered_before_turn: 0 });
        Ok(())
    }

    fn send(&mut self, token: usize) -> Result<()> {
        let pipeline = &mut self.pipelines[token];
        let was_blocked = pipeline.producer.is_blocked;
        match self.is_flooding {
            true => self.open += pipeline.producer.send(u64::MAX)?,
            false => pipeline.waiting -= pipeline.producer.send(pipeline.waiting)?,
        }
        if pipeline.producer.is_blocked != was_blocked {
            let room = if was_blocked { EpollFlags::empty() } else { EpollFlags::EPOLLOUT };
            self.epoll
                .modify(pipeline.producer.stream(), &mut EpollEvent::new(EpollFlags::EPOLLIN | room, token as u64))?;
        }
        Ok(())
    }

    /// The turn's number of a request, from its count since the connection was opened.
    fn number(&self, token: usize, request: u64) -> Option<u64> {
        Some(request.checked_sub(self.pipelines[token].answered_before_turn)? * self.round() + token as u64)
    }
}

impl Writers for Producers {
    fn records_per_request(&self) -> f64 {
        self.pipelines.iter().map(|pipeline| pipeline.producer.template.records() as f64).sum::<f64>()
            / self.pipelines.len() as f64
    }

    fn round(&self) -> u64 {
        self.pipelines.len() as u64
    }

    fn begin_turn(&mut self) {
        self.pipelines.iter_mut().for_each(|pipeline| pipeline.answered_before_turn = pipeline.producer.answered);
    }

    fn offer(&mut self, number: u64) -> Result<()> {
        let token = (number % self.round()) as usize;
        self.pipelines[token].waiting += 1;
        self.open += 1;
        self.send(token)
    }

    fn flood(&mut self, on: bool) -> Result<()> {
        self.is_flooding = on;
        (0..self.pipelines.len()).try_for_each(|token| self.send(token))
    }

    fn serve(&mut self, token: usize, acknowledged: &mut dyn FnMut(u64, Work)) -> Result<()> {
        self.pipelines[token].producer.read()?;
        while let Some(work) = self.pipelines[token].producer.take()? {
            self.open -= 1;
            acknowledged(
                self.number(token, self.pipelines[token].producer.answered - 1).expect("it is of this turn"),
                work,
            );
        }
        self.send(token)
    }

    fn is_idle(&self) -> bool {
        self.open == 0
    }

    fn number_of(&self, origin: BatchId) -> Option<u64> {
        let &(leader, place) = self.places.get(origin.partition)?;
        let token = self.first_pipelines.get(&origin.producer.0)? + leader;
        self.number(token, self.pipelines[token].producer.template.request_of(place, origin.first))
    }

    fn offsets_taken(&self, partition: usize) -> i64 {
        let (leader, place) = self.places[partition];
        let producers = self.first_pipelines.values().map(|first| &self.pipelines[first + leader].producer);
        producers.map(|producer| producer.template.records_sent(place) as i64).sum()
    }
}
