//! Runs the scenarios against a real Kafka broker. `docs/internals/contributing.md` explains how to start one.

use std::io::{self, IoSlice, Read, Write};
use std::net::TcpStream;
use std::task::{Context, Poll};

use super::all_requests::run_probes;
use super::resources::TestResources;
use super::{TestBroker, acls, least_privilege, scenario};
use crate::host::Socket;
use crate::testing::scenarios::TestConnection;

struct BlockingSocket(TcpStream);

impl Socket for BlockingSocket {
    fn poll_read(&mut self, _: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(self.0.read(into))
    }

    fn poll_write(&mut self, _: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        Poll::Ready(self.0.write_vectored(parts))
    }
}

fn dial(variable: &str) -> TestConnection {
    let address = std::env::var(variable).unwrap_or_else(|_| panic!("{variable} must be a host and a port"));
    TestConnection::over(Box::new(BlockingSocket(TcpStream::connect(address).unwrap())))
}

async fn transcript(broker: &mut TestBroker) -> Vec<String> {
    let resources = TestResources::create(broker).await;
    // The keys from 10000 on are ringmill's own.
    run_probes(broker, resources, 9999).await
}

#[test]
#[ignore = "needs a new Apache Kafka of its own, at KAFKA_PLAINTEXT and KAFKA_SASL_PLAINTEXT"]
fn kafka_answers_as_we_do() {
    let mut ours = Vec::new();
    scenario(&[], async |_, broker| ours = transcript(broker).await);
    futures_lite::future::block_on(async {
        let broker = &mut TestBroker::new(dial("KAFKA_PLAINTEXT"), dial("KAFKA_SASL_PLAINTEXT"), None).await;
        let theirs = transcript(broker).await;
        let differences: Vec<_> = ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs).collect();
        differences.iter().for_each(|(ours, theirs)| println!("ringmill: {ours}\nKafka:    {theirs}"));
        println!("{} of {} refusals differ", differences.len(), ours.len());
        least_privilege::tell_all(broker).await;
        acls::filters(broker).await;
        acls::validation(broker).await;
        assert!(differences.is_empty());
    });
}
