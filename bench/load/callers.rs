//! Clients that send a request other than Produce. Each has one in flight at most, and each counts as one record.

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use ringmill::internal::wire::Request;

use super::work::{BatchId, Work};
use super::writers::Writers;
use crate::client::Connection;

/// What one client sends, and which responses it accepts.
pub trait Caller {
    type Request: Request;

    fn next_request(&mut self) -> &Self::Request;

    /// Checks the response to the latest request.
    fn check(&self, response: &<Self::Request as Request>::Response) -> Result<()>;
}

pub struct Callers<C> {
    clients: Vec<Client<C>>,
    /// The records that each partition held before the first request.
    records_stored: i64,
    is_flooding: bool,
    /// Requests that are due or sent, and not yet answered.
    open: u64,
}

struct Client<C> {
    connection: Connection,
    caller: C,
    is_in_flight: bool,
    /// Requests that are due, and wait for the one in flight.
    waiting: u64,
    answered_in_turn: u64,
}

impl<C: Caller> Callers<C> {
    pub fn new(epoll: &Epoll, callers: Vec<(Connection, C)>, records_stored: i64) -> Result<Self> {
        let mut clients = Vec::new();
        for (token, (connection, caller)) in (0..).zip(callers) {
            connection.socket().set_nonblocking(true)?;
            epoll.add(connection.socket(), EpollEvent::new(EpollFlags::EPOLLIN, token))?;
            clients.push(Client { connection, caller, is_in_flight: false, waiting: 0, answered_in_turn: 0 });
        }
        Ok(Self { clients, records_stored, is_flooding: false, open: 0 })
    }

    fn send(&mut self, token: usize) -> Result<()> {
        let client = &mut self.clients[token];
        match client.waiting {
            _ if client.is_in_flight => return Ok(()),
            0 if self.is_flooding => self.open += 1,
            0 => return Ok(()),
            _ => client.waiting -= 1,
        }
        client.is_in_flight = true;
        Ok(client.connection.send(client.caller.next_request())?)
    }
}

impl<C: Caller> Writers for Callers<C> {
    fn records_per_request(&self) -> f64 {
        1.0
    }

    fn round(&self) -> u64 {
        self.clients.len() as u64
    }

    fn begin_turn(&mut self) {
        self.clients.iter_mut().for_each(|client| client.answered_in_turn = 0);
    }

    fn offer(&mut self, number: u64) -> Result<()> {
        let token = (number % self.round()) as usize;
        self.clients[token].waiting += 1;
        self.open += 1;
        self.send(token)
    }

    fn flood(&mut self, on: bool) -> Result<()> {
        self.is_flooding = on;
        (0..self.clients.len()).try_for_each(|token| self.send(token))
    }

    fn serve(&mut self, token: usize, acknowledged: &mut dyn FnMut(u64, Work)) -> Result<()> {
        let (round, client) = (self.round(), &mut self.clients[token]);
        client.connection.fill()?;
        let Some(response) = client.connection.take::<C::Request>()? else { return Ok(()) };
        client.caller.check(&response)?;
        acknowledged(client.answered_in_turn * round + token as u64, Work { records: 1, ..Work::default() });
        client.answered_in_turn += 1;
        client.is_in_flight = false;
        self.open -= 1;
        self.send(token)
    }

    fn is_idle(&self) -> bool {
        self.open == 0
    }

    fn number_of(&self, _: BatchId) -> Option<u64> {
        None
    }

    fn offsets_taken(&self, _: usize) -> i64 {
        self.records_stored
    }
}
