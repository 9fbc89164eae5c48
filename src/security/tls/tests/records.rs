//! Tests our record layer against rustls's own.

use std::io::{Read, Write};

use bytes::BytesMut;
use rustls::{ClientConnection, Connection, ServerConnection};

use super::super::cipher::{Cipher, KeySchedule};
use super::super::incoming::Incoming;
use super::super::outgoing::Outgoing;
use super::*;

/// A peer that uses rustls's own record layer.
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
    let handshake_of_peer = async {
        peer.send(b"hello").await;
        while peer.tls.is_handshaking() {
            peer.receive(&mut Vec::new()).await;
            peer.send(&[]).await;
        }
    };
    (zip(ours, handshake_of_peer).await.0, peer)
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
fn every_cipher_agrees_with_rustls_in_both_directions_and_through_changes_of_key() {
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
fn a_bad_record_ends_the_connection_after_the_data_before_it() {
    type Spoil = fn(&mut RustlsPeer, Vec<u8>) -> Vec<u8>;
    let cases: [(Spoil, &str); 5] = [
        (|_, record| [&record[..], &record].concat(), "does not decrypt"),
        (|_, record| [&record[..], &[23, 3, 3, 0, 1, 0]].concat(), "does not decrypt"),
        (|_, record| [&record[..], &[21, 3, 3, 0, 2, 1, 0]].concat(), "does not decrypt"),
        (|_, record| [&record[..], &[23, 3, 3, 255, 255]].concat(), "announces"),
        (
            |peer, mut record| {
                for _ in 0..40 {
                    peer.tls.refresh_traffic_keys().unwrap();
                    record.extend(peer.sealed());
                }
                record
            },
            "bring no data",
        ),
    ];
    for (seed, (spoil, expected)) in (0..).zip(cases) {
        let world = World::new(seed);
        world.run(async {
            let (mut ours, mut peer) = with_rustls_peer(&world, "TLS_AES_256_GCM_SHA384", false).await;
            peer.tls.writer().write_all(b" once").unwrap();
            let record = peer.sealed();
            let spoilt = spoil(&mut peer, record);
            write(&mut *peer.socket, &spoilt).await;
            assert_eq!(take(&world, &mut *ours, 10).await.unwrap(), b"hello once");
            assert_says(read(&mut *ours).await.unwrap_err(), expected);
        });
    }
}

/// Keys that count up.
struct Counted(u8);

impl Counted {
    fn next(&mut self, is_tls13: bool) -> Cipher {
        self.0 += 1;
        let secrets = rustls::ConnectionTrafficSecrets::Aes256Gcm { key: [self.0; 32].into(), iv: [0; 12].into() };
        Cipher::new((0, secrets), is_tls13)
    }
}

impl KeySchedule for Counted {
    fn next_for_sending(&mut self) -> io::Result<Cipher> {
        Ok(self.next(true))
    }

    fn next_for_receiving(&mut self) -> io::Result<Cipher> {
        Ok(self.next(true))
    }

    fn is_client(&self) -> bool {
        false
    }
}

fn counted(plain: Box<dyn Socket>, is_tls13: bool) -> socket::TlsSocket {
    let (incoming, outgoing) = (Incoming::new(Counted(0).next(is_tls13), Vec::new()), Counted(0).next(is_tls13));
    socket::TlsSocket { plain, schedule: Box::new(Counted(1)), incoming, outgoing: Outgoing::new(outgoing) }
}

#[test]
fn changes_of_key_that_bring_next_to_no_data_end_the_connection() {
    let world = World::new(7);
    world.run(async {
        let (near, far) = plain_pair(&world).await;
        let (mut near, mut far) = (counted(near, true), counted(far, true));
        for count in 1..=33 {
            near.outgoing.cipher.exhaust();
            write(&mut near, b"x").await;
            assert_eq!(read(&mut far).await.is_ok(), count <= 32);
        }
    });
}

#[test]
fn a_write_that_is_abandoned_halfway_fails_the_next() {
    let world = World::new(8);
    world.run(async {
        let (near, _far) = plain_pair(&world).await;
        let (mut near, mut cx) = (counted(near, true), std::task::Context::from_waker(std::task::Waker::noop()));
        while near.poll_write(&mut cx, &[IoSlice::new(&[0; 5000])]).is_ready() {}
        assert!(matches!(near.poll_write(&mut cx, &[IoSlice::new(b"short")]), std::task::Poll::Ready(Err(_))));
    });
}

#[test]
fn an_exhausted_key_is_updated_or_else_ends_the_connection() {
    let world = World::new(6);
    world.run(async {
        let (near, far) = plain_pair(&world).await;
        let (mut near, mut far) = (counted(near, true), counted(far, true));
        near.outgoing.cipher.exhaust();
        write(&mut near, b"new").await;
        assert!(!near.outgoing.cipher.is_exhausted() && read(&mut far).await.unwrap() == b"new");

        let mut old = counted(plain_pair(&world).await.0, false);
        old.outgoing.cipher.exhaust();
        assert_says(poll_fn(|cx| old.poll_write(cx, &[IoSlice::new(b"x")])).await.unwrap_err(), "TLS 1.2");
    });
}

#[test]
fn more_stalled_connections_than_buffers_all_deliver() {
    let (world, data) = (World::new(7), vec![7; 600_000]);
    world.run(async {
        let (mut writers, mut readers) = (Vec::new(), Vec::new());
        for _ in 0..40 {
            let (near, far) = plain_pair(&world).await;
            let (world, data) = (&world, &data);
            writers.push(async move { write(&mut counted(near, true), data).await });
            readers.push(async move {
                world.host().sleep(std::time::Duration::from_secs(1)).await;
                assert!(take(world, &mut counted(far, true), usize::MAX).await.unwrap() == *data);
            });
        }
        zip(futures_util::future::join_all(writers), futures_util::future::join_all(readers)).await;
    });
}
