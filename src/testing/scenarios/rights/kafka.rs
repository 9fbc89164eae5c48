//! Tells the stories to a real broker. `docs/security.md` says how to start one for that.

use std::io::{self, IoSlice, Read, Write};
use std::net::TcpStream;
use std::task::{Context, Poll};

use super::scene::Scene;
use super::walk::walk;
use super::{Site, acls, least, story};
use crate::host::Socket;
use crate::testing::scenarios::Link;

struct Blocking(TcpStream);

impl Socket for Blocking {
    fn poll_read(&mut self, _: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(self.0.read(into))
    }

    fn poll_write(&mut self, _: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        Poll::Ready(self.0.write_vectored(parts))
    }
}

fn dial(variable: &str) -> Link {
    let address = std::env::var(variable).unwrap_or_else(|_| panic!("{variable} must be a host and a port"));
    Link::over(Box::new(Blocking(TcpStream::connect(address).unwrap())))
}

async fn transcript(site: &mut Site) -> Vec<String> {
    let scene = Scene::set(site).await;
    walk(site, scene).await
}

#[test]
#[ignore = "needs a new Apache Kafka of its own, at KAFKA_PLAINTEXT and KAFKA_SASL_PLAINTEXT"]
fn kafka_answers_as_we_do() {
    let mut ours = Vec::new();
    story(&[], async |_, site| ours = transcript(site).await);
    futures_lite::future::block_on(async {
        let site = &mut Site::new(dial("KAFKA_PLAINTEXT"), dial("KAFKA_SASL_PLAINTEXT"), None).await;
        let theirs = transcript(site).await;
        let differences: Vec<_> = ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs).collect();
        differences.iter().for_each(|(ours, theirs)| println!("ringmill: {ours}\nKafka:    {theirs}"));
        println!("{} of {} refusals differ", differences.len(), ours.len());
        least::tell_all(site).await;
        acls::filters(site).await;
        acls::validation(site).await;
        assert!(differences.is_empty());
    });
}
