//! Tests of TLS alone, on the simulator, whose sockets split reads and writes at random.

mod names;
mod records;
mod stores;
mod version1;

use std::future::poll_fn;
use std::io::{self, IoSlice};

use futures_lite::future::zip;
use rcgen::{CertificateParams, Issuer};

use super::authority::{Authority, Issued, new_key, params};
use super::*;
use crate::config::Config;
use crate::host::SocketOptions;
use crate::testing::sim::World;

const HOST: &str = "broker.test";

fn config(settings: &[String], more: &[&str]) -> TlsConfig {
    let more = ["listeners=SSL://:1"].iter().chain(more).map(ToString::to_string);
    let settings: Vec<_> = settings.iter().cloned().chain(more).collect();
    Config::load(None, &settings).unwrap().0.tls["SSL"].clone()
}

async fn node(world: &World, settings: &[String], more: &[&str]) -> Tls {
    Tls::load(&world.host(), "SSL", &config(settings, more)).await.unwrap()
}

/// A client that trusts `authority`, and has no certificate.
async fn anonymous_client(world: &World, authority: &Authority) -> Tls {
    let config = TlsConfig { keystore: None, is_served: false, ..config(&authority.settings("", &[]), &[]) };
    Tls::load(&world.host(), "SSL", &config).await.unwrap()
}

fn inline(Issued { key, certificate }: &Issued, trusted: &str) -> [String; 3] {
    [
        format!("ssl.keystore.key={key}"),
        format!("ssl.keystore.certificate.chain={certificate}"),
        format!("ssl.truststore.certificates={trusted}"),
    ]
}

/// Returns the client end and the server end.
async fn plain_pair(world: &World) -> (Box<dyn Socket>, Box<dyn Socket>) {
    let options = SocketOptions { backlog: 1, ..SocketOptions::default() };
    let mut listener = world.host().listen("", 1, options).await.unwrap();
    let near = world.connect(crate::testing::sim::TESTER, 1).await.unwrap();
    (near, poll_fn(|cx| listener.poll_accept(cx)).await.unwrap().0)
}

type Ends = (Result<Box<dyn Socket>, TlsError>, Result<(Box<dyn Socket>, Principal), TlsError>);

async fn handshake(world: &World, client: &Tls, server: &Tls) -> Ends {
    let (host, (near, far)) = (world.host(), plain_pair(world).await);
    zip(client.connect(&host, near, HOST), server.accept(&host, far)).await
}

/// The client's principal name, or the first cause of failure.
async fn handshake_result(world: &World, client: &Tls, server: &Tls) -> String {
    match handshake(world, client, server).await {
        (Ok(_), Ok((_, principal))) => principal.name().into(),
        (Err(error), _) if !error.to_string().contains("alert") => error.to_string(),
        (_, Err(error)) | (Err(error), _) => error.to_string(),
    }
}

async fn write(socket: &mut dyn Socket, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        let (first, second) = bytes.split_at(bytes.len() / 3);
        let parts = [first, &[], second].map(IoSlice::new);
        bytes = &bytes[poll_fn(|cx| socket.poll_write(cx, &parts)).await.unwrap()..];
    }
}

async fn read(socket: &mut dyn Socket) -> io::Result<Vec<u8>> {
    let mut room = [0; 5000];
    poll_fn(|cx| socket.poll_read(cx, &mut room)).await.map(|len| room[..len].to_vec())
}

#[track_caller]
fn assert_says(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "{:?} lacks {part:?}", text.to_string());
}

#[test]
fn the_principal_is_the_certificates_subject_if_the_listener_asks_for_one() {
    let (world, ours, theirs) = (World::new(1), Authority::new("ours"), Authority::new("theirs"));
    world.run(async {
        let carol = node(&world, &ours.settings("Carol", &[]), &[]).await;
        let forger = node(&world, &inline(&theirs.issue("Carol", &[]), &ours.pem()), &[]).await;
        let nobody = anonymous_client(&world, &ours).await;
        for (setting, expected) in [
            ("ssl.client.auth=none", ["ANONYMOUS", "ANONYMOUS", "ANONYMOUS"]),
            ("ssl.client.auth=requested", ["CN=Carol", "not signed by any CA", "ANONYMOUS"]),
            ("listener.name.ssl.ssl.client.auth=required", ["CN=Carol", "not signed by any CA", "no certificate"]),
        ] {
            for version in ["ssl.enabled.protocols=TLSv1.3", "ssl.enabled.protocols=TLSv1.2,TLSv1.1"] {
                let server = node(&world, &ours.settings("broker", &[HOST]), &[setting, version]).await;
                for (client, expected) in [&carol, &forger, &nobody].into_iter().zip(expected) {
                    assert_says(handshake_result(&world, client, &server).await, expected);
                }
            }
        }
        for (rules, expected) in [("RULE:CN=(.*)/$1@here/L", "carol@here"), ("RULE:OU=.*/x/", "matches the subject")] {
            let more = ["ssl.client.auth=required", &format!("ssl.principal.mapping.rules={rules}")];
            let server = node(&world, &ours.settings("broker", &[HOST]), &more).await;
            assert_says(handshake_result(&world, &carol, &server).await, expected);
        }
    });
}

#[test]
fn a_certificate_in_the_truststore_is_trusted_but_cannot_sign_others() {
    let (world, ours) = (World::new(2), Authority::new("ours"));
    let (own, key, admins_key) = (params("carol", &[]), new_key(), new_key());
    let carol = Issued { certificate: own.self_signed(&key).unwrap().pem(), key: key.serialize_pem() };
    let certificate = params("admin", &[]).signed_by(&admins_key, &Issuer::new(own, key)).unwrap().pem();
    let admin = Issued { certificate, key: admins_key.serialize_pem() };
    world.run(async {
        let settings = inline(&ours.issue("broker", &[HOST]), &carol.certificate);
        let server = node(&world, &settings, &["ssl.client.auth=required"]).await;
        for (issued, expected) in [(&carol, "CN=carol"), (&admin, "not signed by any CA")] {
            assert_says(
                handshake_result(&world, &node(&world, &inline(issued, &ours.pem()), &[]).await, &server).await,
                expected,
            );
        }
    });
}

#[test]
fn a_server_needs_a_trusted_and_current_certificate_for_its_host() {
    let (world, ours, theirs) = (World::new(3), Authority::new("ours"), Authority::new("theirs"));
    let mut expired: CertificateParams = params("broker", &[HOST]);
    expired.not_after = rcgen::date_time_ymd(1999, 1, 1);
    world.run(async {
        let strict = node(&world, &ours.settings("client", &[]), &[]).await;
        let lax = node(&world, &ours.settings("client", &[]), &["ssl.endpoint.identification.algorithm="]).await;
        for (issued, expected) in [
            (ours.issue("broker", &[HOST]), ["ANONYMOUS", "ANONYMOUS"]),
            (ours.issue(HOST, &[]), ["ANONYMOUS", "ANONYMOUS"]),
            (ours.issue(HOST, &["other.test"]), ["not valid for name", "ANONYMOUS"]),
            (theirs.issue("broker", &[HOST]), ["not signed by any CA", "not signed by any CA"]),
            (ours.sign(&expired), ["expired", "expired"]),
        ] {
            let server = node(&world, &inline(&issued, &ours.pem()), &[]).await;
            for (client, expected) in [&strict, &lax].into_iter().zip(expected) {
                assert_says(handshake_result(&world, client, &server).await, expected);
            }
        }
        let server = node(&world, &inline(&ours.sign(&expired), &ours.pem()), &[]).await;
        assert_says(server.state().setup.validity_problem(Timestamp(1 << 40)).unwrap(), "CN=broker expired on Jan  1");
    });
}

#[test]
fn ends_without_a_common_version_tell_each_other() {
    let (world, ours) = (World::new(4), Authority::new("ours"));
    world.run(async {
        let client = node(&world, &ours.settings("client", &[]), &["ssl.protocol=TLSv1.2"]).await;
        let only_new = ["ssl.cipher.suites=TLS_AES_128_GCM_SHA256,TLS_RSA_WITH_AES_128_CBC_SHA"];
        let ends = handshake(&world, &client, &node(&world, &ours.settings("broker", &[HOST]), &only_new).await).await;
        assert_says(ends.0.err().unwrap(), "ProtocolVersion");
        assert_says(ends.1.err().unwrap(), "incompatible");
    });
}

#[test]
fn what_is_no_handshake_is_refused_early() {
    let (world, ours) = (World::new(5), Authority::new("ours"));
    // A hello that announces the greatest length, and comes a byte to a record.
    let endless: Vec<_> = [1, 0, 255, 255].into_iter().chain([0; 11_000]).flat_map(|it| [22, 3, 1, 0, 1, it]).collect();
    world.run(async {
        let server = node(&world, &ours.settings("broker", &[HOST]), &[]).await;
        for (sent, expected) in [
            (&[0, 0, 0, 10, 0, 18, 0, 0][..], "does not speak TLS"),
            (&[22, 3, 1, 255, 255], "MessageTooLarge"),
            (&[22, 3, 1, 0, 9], "closed the connection"),
            (&endless, "longer than 65536 bytes"),
        ] {
            let (host, (mut near, far)) = (world.host(), plain_pair(&world).await);
            let talk = async move {
                write(&mut *near, sent).await;
                drop(near);
                std::future::pending().await
            };
            assert_says(futures_lite::future::or(server.accept(&host, far), talk).await.err().unwrap(), expected);
        }
    });
}
