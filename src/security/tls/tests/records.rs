//! Tests an established connection against a peer that uses rustls's buffered API.

use std::io::{Read, Write};
use std::time::Duration;

use bytes::BytesMut;
use futures_lite::future::poll_once;
use rustls::{AlertDescription, ClientConnection, Connection, ServerConnection};

use super::*;

const TLS13_SUITE: &str = "TLS_AES_256_GCM_SHA384";
const TLS12_SUITE: &str = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384";

struct RustlsPeer {
    tls: Connection,
    socket: Box<dyn Socket>,
}

impl RustlsPeer {
    fn sealed(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        while self.tls.wants_write() {
            self.tls.write_tls(&mut bytes).unwrap();
        }
        bytes
    }

    /// The error that the next records from our side cause.
    async fn receive_error(&mut self) -> rustls::Error {
        loop {
            let bytes = read(&mut *self.socket).await.unwrap();
            assert!(self.tls.read_tls(&mut &bytes[..]).unwrap() > 0, "the connection ended without an alert");
            if let Err(error) = self.tls.process_new_packets() {
                return error;
            }
        }
    }

    async fn send(&mut self, data: &[u8]) {
        self.tls.writer().write_all(data).unwrap();
        let sealed = self.sealed();
        write(&mut *self.socket, &sealed).await;
    }

    /// Returns true once close_notify has arrived.
    async fn receive(&mut self, data: &mut Vec<u8>) -> bool {
        let mut bytes = &read(&mut *self.socket).await.unwrap()[..];
        assert!(!bytes.is_empty(), "the connection ended without close_notify");
        let mut is_closed = false;
        while !bytes.is_empty() {
            self.tls.read_tls(&mut bytes).unwrap();
            self.tls.process_new_packets().unwrap();
            is_closed = self.tls.reader().read_to_end(data).is_ok();
        }
        is_closed
    }
}

/// The peer's first data follows its last handshake message in one write.
async fn with_rustls_peer(world: &World, suite: &str, is_client: bool) -> (Box<dyn Socket>, RustlsPeer) {
    run_handshake(world, suite, is_client, async |peer| {
        peer.send(b"hello").await;
        while peer.tls.is_handshaking() {
            peer.receive(&mut Vec::new()).await;
            peer.send(&[]).await;
        }
    })
    .await
}

/// `drive` is the peer's side of the handshake.
async fn run_handshake(
    world: &World,
    suite: &str,
    is_client: bool,
    drive: impl AsyncFnOnce(&mut RustlsPeer),
) -> (Box<dyn Socket>, RustlsPeer) {
    let settings = Authority::new("ours").settings("broker", &[HOST]);
    let tls = node(world, &settings, &[&format!("ssl.cipher.suites={suite}")]).await;
    let setup = tls.state().setup.clone();
    let (host, (near, far)) = (world.host(), plain_pair(world).await);
    let theirs: Connection = if is_client {
        let mut config = (*setup.server.clone().unwrap()).clone();
        (config.send_tls13_tickets, config.ticketer) = (2, rustls::crypto::ring::Ticketer::new().unwrap());
        config.max_fragment_size = Some(64).filter(|_| suite.contains("128"));
        ServerConnection::new(Arc::new(config)).unwrap().into()
    } else {
        ClientConnection::new(setup.client.clone().unwrap(), HOST.try_into().unwrap()).unwrap().into()
    };
    let mut peer = RustlsPeer { tls: theirs, socket: far };
    peer.tls.set_buffer_limit(None);
    let ours = async {
        if is_client { tls.connect(&host, near, HOST).await.unwrap() } else { tls.accept(&host, near).await.unwrap().0 }
    };
    (zip(ours, drive(&mut peer)).await.0, peer)
}

/// Reads with buffers of every size, as `Inbound` may offer them.
async fn take(world: &World, socket: &mut dyn Socket, len: usize) -> io::Result<Vec<u8>> {
    let (mut all, mut rng) = (Vec::new(), world.rng());
    while all.len() < len {
        let mut buffer = BytesMut::with_capacity(2 + rng.usize(..1 << [2, 10, 15, 18][rng.clone().usize(..4)]));
        buffer.extend_from_slice(b"!");
        let capacity = buffer.capacity();
        let read = poll_fn(|cx| socket.poll_append(cx, &mut buffer)).await?;
        assert_eq!((buffer[0], buffer.len(), buffer.capacity()), (b'!', 1 + read, capacity));
        if read == 0 {
            break;
        }
        all.extend_from_slice(&buffer[1..]);
    }
    Ok(all)
}

#[test]
fn every_cipher_suite_works_in_both_directions_and_across_key_updates() {
    let suites = [
        "TLS_AES_256_GCM_SHA384",
        "TLS_AES_128_GCM_SHA256",
        "TLS_CHACHA20_POLY1305_SHA256",
        "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
        "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
        "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
    ];
    for (seed, (suite, is_client)) in (0..).zip(suites.into_iter().flat_map(|suite| [(suite, true), (suite, false)])) {
        let world = World::new(seed);
        world.run(async {
            let (mut ours, mut peer) = with_rustls_peer(&world, suite, is_client).await;
            assert_eq!(peer.tls.negotiated_key_exchange_group().unwrap().name(), rustls::NamedGroup::X25519);
            assert_eq!(take(&world, &mut *ours, 5).await.unwrap(), b"hello");
            for len in [1, 16_384, 16_385, 600_000] {
                let (mut data, mut echo) = (vec![0; len], Vec::new());
                world.rng().fill(&mut data);
                assert_eq!(peer.tls.refresh_traffic_keys().is_err(), suite.contains("WITH"));
                assert!(zip(peer.send(&data), take(&world, &mut *ours, len)).await.1.unwrap() == data, "{suite}");
                let listen = async {
                    while echo.len() < len {
                        peer.receive(&mut echo).await;
                    }
                };
                zip(write(&mut *ours, &data), listen).await;
                assert!(echo == data, "{suite}");
            }
            drop(ours);
            while !peer.receive(&mut Vec::new()).await {}
        });
    }
}

#[test]
fn a_bad_record_ends_the_connection_with_an_alert_after_the_data_before_it() {
    type Corrupt = fn(&mut RustlsPeer, Vec<u8>) -> Vec<u8>;
    let key_updates: Corrupt = |peer, mut record| {
        for _ in 0..40 {
            peer.tls.refresh_traffic_keys().unwrap();
            record.extend(peer.sealed());
        }
        record
    };
    let replayed: Corrupt = |_, record| record.repeat(2);
    let oversized: Corrupt = |_, record| [&record[..], &[23, 3, 3, 255, 255]].concat();
    let cases = [
        (TLS13_SUITE, replayed, "cannot decrypt", Some(AlertDescription::BadRecordMac)),
        (TLS12_SUITE, replayed, "cannot decrypt", Some(AlertDescription::BadRecordMac)),
        (TLS13_SUITE, oversized, "MessageTooLarge", None),
        (TLS13_SUITE, key_updates, "TooManyKeyUpdateRequests", None),
    ];
    for (seed, (suite, corrupt, cause, alert)) in (0..).zip(cases) {
        let world = World::new(seed);
        world.run(async {
            let (mut ours, mut peer) = with_rustls_peer(&world, suite, false).await;
            peer.tls.writer().write_all(b" once").unwrap();
            let record = peer.sealed();
            let corrupted = corrupt(&mut peer, record);
            write(&mut *peer.socket, &corrupted).await;
            assert_eq!(take(&world, &mut *ours, 10).await.unwrap(), b"hello once");
            assert_says(read(&mut *ours).await.unwrap_err(), cause);
            if let Some(alert) = alert {
                assert_eq!(peer.receive_error().await, rustls::Error::AlertReceived(alert));
            }
        });
    }
}

#[test]
fn key_updates_with_hardly_any_data_between_them_end_the_connection() {
    let world = World::new(4);
    world.run(async {
        let (mut ours, mut peer) = with_rustls_peer(&world, TLS13_SUITE, false).await;
        let flood = async {
            for _ in 0..200 {
                (0..30).for_each(|_| peer.tls.refresh_traffic_keys().unwrap());
                peer.send(b"x").await;
            }
            peer.tls.send_close_notify();
            peer.send(&[]).await;
            std::future::pending().await
        };
        let received = futures_lite::future::or(take(&world, &mut *ours, usize::MAX), flood).await;
        assert_says(received.unwrap_err(), "records without data");
    });
}

#[test]
fn a_write_between_the_records_of_a_split_handshake_message_works() {
    let world = World::new(9);
    world.run(async {
        // This peer splits its session tickets over several records, which arrive one byte at a time.
        let (mut ours, mut peer) = run_handshake(&world, "TLS_AES_128_GCM_SHA256", true, async |peer| {
            while peer.tls.is_handshaking() {
                peer.send(&[]).await;
                peer.receive(&mut Vec::new()).await;
            }
        })
        .await;
        peer.tls.writer().write_all(b"hello").unwrap();
        let (stream, mut received, mut echo) = (peer.sealed(), Vec::new(), Vec::new());
        assert!(stream.len() > 200);
        for &byte in &stream {
            write(&mut *peer.socket, &[byte]).await;
            world.host().sleep(Duration::from_millis(50)).await;
            received.extend(poll_once(read(&mut *ours)).await.into_iter().flat_map(Result::unwrap));
            write(&mut *ours, b"x").await;
            peer.receive(&mut echo).await;
        }
        while echo.len() < stream.len() {
            peer.receive(&mut echo).await;
        }
        received.extend(take(&world, &mut *ours, 5 - received.len()).await.unwrap());
        assert_eq!(received, b"hello");
    });
}

#[test]
fn a_socket_reports_its_send_buffer_only_while_a_write_waits() {
    let world = World::new(8);
    world.run(async {
        let (mut ours, _peer) = with_rustls_peer(&world, TLS13_SUITE, false).await;
        let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
        while ours.poll_write(&mut cx, &[IoSlice::new(&[0; 5000])]).is_ready() {
            assert_eq!((ours.buffers().send_bytes, ours.buffers().pending_write_bytes), (0, 0));
        }
        assert!(ours.buffers().send_bytes > 5000 && ours.buffers().pending_write_bytes == 5000);
    });
}

#[test]
fn a_write_that_is_abandoned_halfway_fails_the_next() {
    let world = World::new(8);
    world.run(async {
        let (mut ours, _peer) = with_rustls_peer(&world, TLS13_SUITE, false).await;
        let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
        while ours.poll_write(&mut cx, &[IoSlice::new(&[0; 5000])]).is_ready() {}
        assert!(matches!(ours.poll_write(&mut cx, &[IoSlice::new(b"short")]), std::task::Poll::Ready(Err(_))));
    });
}

#[test]
fn more_stalled_connections_than_buffers_all_deliver() {
    let (world, data) = (World::new(7), vec![7; 600_000]);
    world.run(async {
        let tls = node(&world, &Authority::new("ours").settings("broker", &[HOST]), &[]).await;
        let (mut writers, mut readers) = (Vec::new(), Vec::new());
        for _ in 0..40 {
            let (near, far) = handshake(&world, &tls, &tls).await;
            let (mut near, mut far, world, data) = (near.unwrap(), far.unwrap().0, &world, &data);
            writers.push(async move { write(&mut *near, data).await });
            readers.push(async move {
                world.host().sleep(Duration::from_secs(1)).await;
                assert!(take(world, &mut *far, usize::MAX).await.unwrap() == *data);
            });
        }
        zip(futures_util::future::join_all(writers), futures_util::future::join_all(readers)).await;
    });
}
