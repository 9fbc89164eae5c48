//! One node whose port 9092 is open, for the story's own use, and whose port 9094 needs SASL.

use bytes::Bytes;

use super::client::{PRODUCE, frame_of, metadata_request, produce_request};
use super::*;
use crate::config::{Login, Mechanism, Secret};
use crate::protocol::wire::api_versions::ApiVersionsRequest;
use crate::protocol::wire::code::{ILLEGAL_SASL_STATE, SASL_AUTHENTICATION_FAILED, UNSUPPORTED_SASL_MECHANISM};
use crate::protocol::wire::sasl::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
use crate::protocol::wire::scram_credentials::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest, ScramCredentialDeletion,
    ScramCredentialUpsertion, UserName,
};
use crate::security::sasl::{Hash, Keyring};
use Mechanism::{Plain, ScramSha256, ScramSha512};

fn story(settings: &[&str], tell: impl AsyncFnOnce(&mut Server)) {
    let usual = [
        "cores=1",
        "listeners=PLAINTEXT://node:9092,SASL_PLAINTEXT://node:9094",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config=\
         org.apache.kafka.common.security.plain.PlainLoginModule required user_alice=\"a\" user_bob=\"b\";",
        "sasl.scram.initial.users=SCRAM-SHA-256=[name=alice,password=a],SCRAM-SHA-512=[name=alice,password=a]",
    ];
    super::story(&[&usual, settings].concat(), tell);
}

pub async fn log_in(link: &mut Link, server: &Server, who: (Mechanism, &str, &str)) -> Result<(), String> {
    let keyring = Keyring::new(Login { mechanism: who.0, user: who.1.into(), password: Secret::new(who.2) });
    keyring.log_in(&server.host(), link.socket()).await.map_err(|error| error.to_string())
}

async fn dial(server: &Server) -> Link {
    Link::open(&server.world, 9094).await.unwrap()
}

async fn enter(server: &Server, mechanism: Mechanism, user: &str, password: &str) -> Result<Link, String> {
    let mut link = dial(server).await;
    log_in(&mut link, server, (mechanism, user, password)).await.map(|()| link)
}

fn choosing(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest { mechanism: mechanism.into() }
}

async fn first_answer(link: &mut Link, mechanism: Mechanism, version: i16, token: &str) -> SaslAuthenticateResponse {
    assert_eq!(link.call(1, &choosing(mechanism.name())).await.error_code, code::NONE);
    link.call(version, &SaslAuthenticateRequest { auth_bytes: token.to_owned().into() }).await
}

fn upsertion(name: &str, password: &str) -> ScramCredentialUpsertion {
    let salted_password = Bytes::copy_from_slice(Hash::Sha256.salted_password(password, b"salt", 4100).bytes());
    ScramCredentialUpsertion { name: name.into(), mechanism: 1, iterations: 4100, salt: "salt".into(), salted_password }
}

async fn alter(link: &mut Link, deleted: &[(&str, i8)], upsertions: Vec<ScramCredentialUpsertion>) -> Vec<i16> {
    let deletions = deleted.iter().map(|&(name, mechanism)| ScramCredentialDeletion { name: name.into(), mechanism });
    let request = AlterUserScramCredentialsRequest { deletions: deletions.collect(), upsertions };
    link.call(0, &request).await.results.into_iter().map(|result| result.error_code).collect()
}

/// Each user as `name code mechanism:iterations...`.
async fn describe(link: &mut Link, names: &[&str]) -> Vec<String> {
    let users = Some(names.iter().map(|&name| UserName { name: name.into() }).collect());
    let results = link.call(0, &DescribeUserScramCredentialsRequest { users }).await.results.into_iter();
    results
        .map(|it| {
            let infos = it.credential_infos.iter().map(|info| format!(" {}:{}", info.mechanism, info.iterations));
            format!("{} {}{}", it.user, it.error_code, String::from_iter(infos))
        })
        .collect()
}

#[test]
fn each_mechanism_gives_the_caller_its_user() {
    let acls = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    story(&[acls, "super.users=User:ANONYMOUS;User:alice"], async |server| {
        server.create("t", 1, &[]).await;
        for (offset, mechanism) in (0..).zip([Plain, ScramSha256, ScramSha512]) {
            let mut link = enter(server, mechanism, "alice", "a").await.unwrap();
            assert_eq!(link.produce("t", batch(&["x"])).await, Ok(offset));
            assert_eq!(link.call(1, &choosing("PLAIN")).await.error_code, ILLEGAL_SASL_STATE);
        }
        let mut bob = enter(server, Plain, "bob", "b").await.unwrap();
        assert_eq!(bob.produce("t", batch(&["x"])).await, Err(code::TOPIC_AUTHORIZATION_FAILED));
        assert_eq!(alter(&mut bob, &[("alice", 1)], vec![upsertion("bob", "b")]).await, [31, 31]);
        assert_eq!(describe(&mut bob, &["alice"]).await, ["alice 31"]);
        assert_eq!(describe(&mut bob, &[]).await, [""; 0]);
    });
}

#[test]
fn old_clients_send_bare_tokens_and_eager_ones_do_not_wait() {
    story(&[], async |server| {
        server.create("t", 1, &[]).await;
        let mut link = dial(server).await;
        let offered = link.call(0, &ApiVersionsRequest::default()).await.api_keys;
        let range = |key| offered.iter().find(|api| api.api_key == key).map(|api| (api.min_version, api.max_version));
        assert_eq!([range(17), range(36)], [Some((0, 1)), Some((0, 2))]);
        assert_eq!(link.call(0, &choosing("PLAIN")).await.error_code, code::NONE);
        let produce = frame_of(PRODUCE, &produce_request("t", 0, batch(&["x"])));
        link.write(&[&b"\0\0\0\x08\0alice\0a"[..], &produce].concat()).await.unwrap();
        assert!(link.frame().await.unwrap().is_empty());
        assert_eq!(link.acknowledgement().await.unwrap().error_code, code::NONE);

        let mut link = dial(server).await;
        link.call(0, &choosing("PLAIN")).await;
        link.write(b"\0\0\0\x08\0alice\0b").await.unwrap();
        assert!(link.is_closed().await);
    });
}

#[test]
fn a_refusal_comes_late_and_does_not_tell_who_exists() {
    story(&["connection.failed.authentication.delay.ms=3000"], async |server| {
        for (mechanism, words) in [(Plain, "Invalid username or password"), (ScramSha512, "invalid credentials")] {
            let mut refusals = Vec::new();
            for user in ["alice", "eve"] {
                let (mut link, began) = (dial(server).await, server.host().now());
                let refusal = log_in(&mut link, server, (mechanism, user, "wrong")).await.unwrap_err();
                assert!(server.host().now() - began >= 3 * SECOND && link.is_closed().await);
                refusals.push(refusal.replace(user, ""));
            }
            assert!(refusals[0] == refusals[1] && refusals[0].contains(words), "{refusals:?}");
        }
        let salting = async |server: &Server, user: &str| {
            let answer = first_answer(&mut dial(server).await, ScramSha256, 0, &format!("n,,n={user},r=x")).await;
            str::from_utf8(&answer.auth_bytes).unwrap().split_once(",s=").unwrap().1.to_owned()
        };
        let (real, decoy) = (salting(server, "alice").await, salting(server, "eve").await);
        server.crash_and_restart().await;
        assert_eq!((real.len(), decoy.clone()), (decoy.len(), salting(server, "eve").await));

        let mut link = dial(server).await;
        let answer = link.call(1, &choosing("GSSAPI")).await;
        assert_eq!(answer.error_code, UNSUPPORTED_SASL_MECHANISM);
        assert_eq!(answer.mechanisms, ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]);
        assert!(link.is_closed().await);
    });
}

#[test]
fn nothing_is_served_before_the_last_step() {
    story(&[], async |server| {
        let mut open = server.topic("t", &[]).await;
        for steps in 0..3 {
            let mut link = dial(server).await;
            match steps {
                1 => _ = link.call(1, &choosing("PLAIN")).await,
                2 => _ = first_answer(&mut link, ScramSha256, 2, "n,,n=alice,r=x").await,
                _ => {}
            }
            assert!(link.try_call(PRODUCE, &produce_request("t", 0, batch(&["x"]))).await.is_err());
        }
        let token = SaslAuthenticateRequest { auth_bytes: "\0alice\0a".into() };
        assert!(dial(server).await.try_call(1, &token).await.is_err());
        assert_eq!(open.call(1, &token).await.error_code, ILLEGAL_SASL_STATE);
        assert_eq!(open.texts("t").await, [""; 0]);
    });
}

#[test]
fn a_stranger_gets_small_frames_little_time_and_one_of_the_places() {
    story(&["sasl.server.max.receive.size=200", "max.connections=2"], async |server| {
        let (mut greedy, began) = (dial(server).await, server.host().now());
        greedy.write(&201u32.to_be_bytes()).await.unwrap();
        assert!(greedy.is_closed().await && server.host().now() - began < SECOND);

        let (mut known, mut chatty) = (enter(server, Plain, "alice", "a").await.unwrap(), dial(server).await);
        assert!(enter(server, Plain, "bob", "b").await.is_err());
        while chatty.try_call(0, &ApiVersionsRequest::default()).await.is_ok() {
            assert!(server.host().now() - began < 11 * SECOND);
            server.pause(SECOND).await;
        }
        assert!(server.host().now() - began >= 10 * SECOND);
        known.create_topic("t", 1, &[]).await;
        assert_eq!(known.produce("t", batch(&[[0; 100_000]])).await, Ok(0));
        let _silent = dial(server).await;
        let began = server.host().now();
        server.stop().await;
        assert!(server.host().now() - began < SECOND, "a stranger does not hold up a stop");
    });
}

#[test]
fn strangers_who_fill_the_lobby_make_way_after_a_second() {
    story(&[], async |server| {
        let (host, mut strangers) = (server.host(), Vec::new());
        let began = host.now();
        for _ in 0..32 {
            strangers.push(dial(server).await);
        }
        enter(server, Plain, "alice", "a").await.unwrap();
        assert!((SECOND..2 * SECOND).contains(&(host.now() - began)));
        assert_eq!(host.until(host.now() + SECOND, strangers[0].is_closed()).await, Some(true));
        enter(server, Plain, "bob", "b").await.unwrap();
        assert_eq!(host.until(host.now() + SECOND, strangers[1].is_closed()).await, None);
    });
}

#[test]
fn a_session_lasts_for_as_long_as_it_is_renewed() {
    story(&["connections.max.reauth.ms=5000"], async |server| {
        server.create("t", 1, &[]).await;
        let answer = first_answer(&mut dial(server).await, Plain, 1, "\0alice\0a").await;
        assert_eq!(answer.session_lifetime_ms, 5000);
        let mut link = enter(server, ScramSha256, "alice", "a").await.unwrap();
        // An idle session may be renewed after its end.
        for (offset, seconds) in (0..).zip([4, 4, 60]) {
            server.pause(seconds * SECOND).await;
            log_in(&mut link, server, (ScramSha256, "alice", "a")).await.unwrap();
            assert_eq!(link.produce("t", batch(&["x"])).await, Ok(offset));
        }
        assert_eq!(link.call(1, &choosing("SCRAM-SHA-256")).await.error_code, ILLEGAL_SASL_STATE);
        server.pause(6 * SECOND).await;
        assert!(link.try_call(PRODUCE, &produce_request("t", 0, batch(&["late"]))).await.is_err());
        assert_eq!(server.connect(0).await.texts("t").await, ["x"; 3]);
    });
}

#[test]
fn a_renewal_proves_the_same_user_in_the_same_way_or_ends_the_connection() {
    story(&["connections.max.reauth.ms=5000"], async |server| {
        for (mechanism, token, words) in [
            (Plain, "\0bob\0b", "Cannot change principals"),
            (Plain, "\0alice\0b", "Invalid username or password"),
            (Plain, &"x".repeat(10_000), "sasl.server.max.receive.size"),
            (ScramSha256, "n,,n=alice,r=x", "Cannot change the SASL mechanism"),
        ] {
            let mut link = enter(server, Plain, "alice", "a").await.unwrap();
            let answer = first_answer(&mut link, mechanism, 2, token).await;
            assert_eq!(answer.error_code, SASL_AUTHENTICATION_FAILED);
            assert!(answer.error_message.unwrap().contains(words) && link.is_closed().await);
        }
        let mut link = enter(server, Plain, "alice", "a").await.unwrap();
        link.call(1, &choosing("PLAIN")).await;
        assert!(link.try_call(12, &metadata_request("t", false)).await.is_err());

        let mut link = enter(server, ScramSha256, "alice", "a").await.unwrap();
        assert_eq!(alter(&mut link, &[("alice", 1)], vec![]).await, [code::NONE]);
        let refusal = log_in(&mut link, server, (ScramSha256, "alice", "a")).await.unwrap_err();
        assert!(refusal.contains("during re-authentication"), "{refusal}");
    });
}

#[test]
fn changes_to_users_outlast_restarts_snapshots_and_the_initial_users() {
    for bytes in [1, 1 << 20] {
        story(&[&format!("metadata.log.max.record.bytes.between.snapshots={bytes}")], async |server| {
            let mut link = server.connect(0).await;
            assert_eq!(describe(&mut link, &[]).await, ["alice 0 1:4096 2:4096"]);
            assert_eq!(alter(&mut link, &[("alice", 2)], vec![upsertion("c,=", "c")]).await, [0, 0]);
            assert_eq!(alter(&mut link, &[], vec![upsertion("alice", "new")]).await, [0]);
            server.pause(10 * SECOND).await;
            server.crash_and_restart().await;
            assert_eq!(describe(&mut server.connect(0).await, &[]).await, ["alice 0 1:4100", "c,= 0 1:4100"]);
            assert!(enter(server, ScramSha256, "c,=", "c").await.is_ok());
            assert!(enter(server, ScramSha256, "alice", "new").await.is_ok());
            assert!(enter(server, ScramSha256, "alice", "a").await.is_err());
            assert!(enter(server, ScramSha512, "alice", "a").await.is_err());
        });
    }
}

#[test]
fn each_user_of_a_request_gets_kafkas_code() {
    story(&[], async |server| {
        let (mut link, sound) = (server.connect(0).await, upsertion("sound", "p"));
        let named = |name: &str| ScramCredentialUpsertion { name: name.into(), ..sound.clone() };
        let upsertions = vec![
            named(""),
            ScramCredentialUpsertion { iterations: 4095, ..named("few") },
            ScramCredentialUpsertion { iterations: 16_385, ..named("many") },
            ScramCredentialUpsertion { mechanism: 2, ..named("short") },
            named("alice"),
            named("sound"),
        ];
        let codes = alter(&mut link, &[("odd", 0), ("absent", 1), ("alice", 2)], upsertions).await;
        assert_eq!(codes, [33, 91, 92, 93, 93, 93, 93, 0]);
        let described = describe(&mut link, &["alice", "few", "sound", "sound"]).await;
        assert_eq!(described, ["alice 0 1:4096 2:4096", "few 91", "sound 92"]);
    });
}
