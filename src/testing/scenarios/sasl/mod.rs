//! Tests SASL on one node. Port 9092 is unauthenticated, for the scenario's own use, and port 9094 requires SASL.

mod audit;
mod delegation_tokens;
mod oauth;

use bytes::Bytes;

use super::client::{PRODUCE, frame_of, metadata_request, produce_request};
use super::settings::{NODE, SET, edit, rejection};
use super::*;
use crate::config::{Login, Mechanism, Secret};
use crate::protocol::wire::api_versions::ApiVersionsRequest;
use crate::protocol::wire::code::{ILLEGAL_SASL_STATE, SASL_AUTHENTICATION_FAILED, UNSUPPORTED_SASL_MECHANISM};
use crate::protocol::wire::sasl::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
use crate::protocol::wire::scram_credentials::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest, ScramCredentialDeletion,
    ScramCredentialUpsertion, UserName,
};
use crate::security::sasl::{Hash, SaslClient};
use Mechanism::{Plain, ScramSha256, ScramSha512};

fn scenario(settings: &[&str], test: impl AsyncFnOnce(&mut Server)) {
    let usual = [
        "cores=1",
        "listeners=PLAINTEXT://node:9092,SASL_PLAINTEXT://node:9094",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config=\
         org.apache.kafka.common.security.plain.PlainLoginModule required user_alice=\"a\" user_bob=\"b\";",
        "sasl.scram.initial.users=SCRAM-SHA-256=[name=alice,password=a],SCRAM-SHA-512=[name=alice,password=a]",
    ];
    super::scenario(&[&usual, settings].concat(), test);
}

pub async fn authenticate(
    link: &mut TestConnection,
    server: &Server,
    credentials: (Mechanism, &str, &str),
) -> Result<(), String> {
    let client = SaslClient::new(Login {
        mechanism: credentials.0,
        user: credentials.1.into(),
        password: Secret::new(credentials.2),
    });
    client.authenticate(&server.host(), link.socket(), "node").await.map_err(|error| error.to_string())
}

async fn dial(server: &Server) -> TestConnection {
    TestConnection::open(&server.world, 9094).await.unwrap()
}

async fn connect_as(
    server: &Server,
    mechanism: Mechanism,
    user: &str,
    password: &str,
) -> Result<TestConnection, String> {
    let mut link = dial(server).await;
    authenticate(&mut link, server, (mechanism, user, password)).await.map(|()| link)
}

fn handshake_request(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest { mechanism: mechanism.into() }
}

async fn first_response(
    link: &mut TestConnection,
    mechanism: Mechanism,
    version: i16,
    token: &str,
) -> SaslAuthenticateResponse {
    assert_eq!(link.call(1, &handshake_request(mechanism.name())).await.error_code, code::NONE);
    link.call(version, &SaslAuthenticateRequest { auth_bytes: token.to_owned().into() }).await
}

fn upsertion(name: &str, password: &str) -> ScramCredentialUpsertion {
    let salted_password = Bytes::copy_from_slice(Hash::Sha256.salted_password(password, b"salt", 4100).bytes());
    ScramCredentialUpsertion { name: name.into(), mechanism: 1, iterations: 4100, salt: "salt".into(), salted_password }
}

async fn alter(
    link: &mut TestConnection,
    deleted: &[(&str, i8)],
    upsertions: Vec<ScramCredentialUpsertion>,
) -> Vec<i16> {
    let deletions = deleted.iter().map(|&(name, mechanism)| ScramCredentialDeletion { name: name.into(), mechanism });
    let request = AlterUserScramCredentialsRequest { deletions: deletions.collect(), upsertions };
    link.call(0, &request).await.results.into_iter().map(|result| result.error_code).collect()
}

/// Formats each user as `name code mechanism:iterations...`.
async fn describe(link: &mut TestConnection, names: &[&str]) -> Vec<String> {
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
fn each_mechanism_sets_the_principal() {
    let acls = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    scenario(&[acls, "super.users=User:ANONYMOUS;User:alice"], async |server| {
        server.create("t", 1, &[]).await;
        for (offset, mechanism) in (0..).zip([Plain, ScramSha256, ScramSha512]) {
            let mut link = connect_as(server, mechanism, "alice", "a").await.unwrap();
            assert_eq!(link.produce("t", batch(&["x"])).await, Ok(offset));
            assert_eq!(link.call(1, &handshake_request("PLAIN")).await.error_code, ILLEGAL_SASL_STATE);
        }
        let mut bob = connect_as(server, Plain, "bob", "b").await.unwrap();
        assert_eq!(bob.produce("t", batch(&["x"])).await, Err(code::TOPIC_AUTHORIZATION_FAILED));
        assert_eq!(alter(&mut bob, &[("alice", 1)], vec![upsertion("bob", "b")]).await, [31, 31]);
        assert_eq!(describe(&mut bob, &["alice"]).await, ["alice 31"]);
        assert_eq!(describe(&mut bob, &[]).await, [""; 0]);
    });
}

#[test]
fn old_clients_send_bare_tokens_and_eager_ones_do_not_wait() {
    scenario(&[], async |server| {
        server.create("t", 1, &[]).await;
        let mut link = dial(server).await;
        let offered = link.call(0, &ApiVersionsRequest::default()).await.api_keys;
        let range = |key| offered.iter().find(|api| api.api_key == key).map(|api| (api.min_version, api.max_version));
        assert_eq!([range(17), range(36)], [Some((0, 1)), Some((0, 2))]);
        assert_eq!(link.call(0, &handshake_request("PLAIN")).await.error_code, code::NONE);
        let produce = frame_of(PRODUCE, &produce_request("t", 0, batch(&["x"])));
        link.write(&[&b"\0\0\0\x08\0alice\0a"[..], &produce].concat()).await.unwrap();
        assert!(link.frame().await.unwrap().is_empty());
        assert_eq!(link.acknowledgement().await.unwrap().error_code, code::NONE);

        let mut link = dial(server).await;
        link.call(0, &handshake_request("PLAIN")).await;
        link.write(b"\0\0\0\x08\0alice\0b").await.unwrap();
        assert!(link.is_closed().await);
    });
}

#[test]
fn an_authentication_failure_is_delayed_and_does_not_reveal_which_users_exist() {
    scenario(&["connection.failed.authentication.delay.ms=3000"], async |server| {
        for (mechanism, words) in [(Plain, "Invalid username or password"), (ScramSha512, "invalid credentials")] {
            let mut errors = Vec::new();
            for user in ["alice", "eve"] {
                let (mut link, began) = (dial(server).await, server.host().now());
                let error = authenticate(&mut link, server, (mechanism, user, "wrong")).await.unwrap_err();
                assert!(server.host().now() - began >= 3 * SECOND && link.is_closed().await);
                errors.push(error.replace(user, ""));
            }
            assert!(errors[0] == errors[1] && errors[0].contains(words), "{errors:?}");
        }
        let salt_of = async |server: &Server, user: &str| {
            let response = first_response(&mut dial(server).await, ScramSha256, 0, &format!("n,,n={user},r=x")).await;
            str::from_utf8(&response.auth_bytes).unwrap().split_once(",s=").unwrap().1.to_owned()
        };
        let (real, decoy) = (salt_of(server, "alice").await, salt_of(server, "eve").await);
        server.crash_and_restart().await;
        assert_eq!((real.len(), decoy.clone()), (decoy.len(), salt_of(server, "eve").await));

        let mut link = dial(server).await;
        let response = link.call(1, &handshake_request("GSSAPI")).await;
        assert_eq!(response.error_code, UNSUPPORTED_SASL_MECHANISM);
        assert_eq!(response.mechanisms, ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]);
        assert!(link.is_closed().await);
    });
}

#[test]
fn nothing_is_served_before_authentication_completes() {
    scenario(&[], async |server| {
        let mut open = server.topic("t", &[]).await;
        for steps in 0..3 {
            let mut link = dial(server).await;
            match steps {
                1 => _ = link.call(1, &handshake_request("PLAIN")).await,
                2 => _ = first_response(&mut link, ScramSha256, 2, "n,,n=alice,r=x").await,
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
fn an_unauthenticated_client_has_size_and_time_limits_and_counts_as_a_connection() {
    scenario(&["sasl.server.max.receive.size=200", "max.connections=2"], async |server| {
        let (mut greedy, began) = (dial(server).await, server.host().now());
        greedy.write(&201u32.to_be_bytes()).await.unwrap();
        assert!(greedy.is_closed().await && server.host().now() - began < SECOND);

        let (mut known, mut chatty) = (connect_as(server, Plain, "alice", "a").await.unwrap(), dial(server).await);
        assert!(connect_as(server, Plain, "bob", "b").await.is_err());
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
        assert!(server.host().now() - began < SECOND, "an unauthenticated client does not delay shutdown");
    });
}

#[test]
fn unauthenticated_clients_at_the_handshake_limit_are_evicted_after_a_second() {
    scenario(&[], async |server| {
        let (host, mut unauthenticated) = (server.host(), Vec::new());
        let began = host.now();
        for _ in 0..32 {
            unauthenticated.push(dial(server).await);
        }
        connect_as(server, Plain, "alice", "a").await.unwrap();
        assert!((SECOND..2 * SECOND).contains(&(host.now() - began)));
        assert_eq!(host.timeout_at(host.now() + SECOND, unauthenticated[0].is_closed()).await, Some(true));
        connect_as(server, Plain, "bob", "b").await.unwrap();
        assert_eq!(host.timeout_at(host.now() + SECOND, unauthenticated[1].is_closed()).await, None);
    });
}

#[test]
fn a_session_lasts_for_as_long_as_it_reauthenticates() {
    scenario(&["connections.max.reauth.ms=5000"], async |server| {
        server.create("t", 1, &[]).await;
        let response = first_response(&mut dial(server).await, Plain, 1, "\0alice\0a").await;
        assert_eq!(response.session_lifetime_ms, 5000);
        let mut link = connect_as(server, ScramSha256, "alice", "a").await.unwrap();
        // An idle connection may reauthenticate after its session has expired.
        for (offset, seconds) in (0..).zip([4, 4, 60]) {
            server.pause(seconds * SECOND).await;
            authenticate(&mut link, server, (ScramSha256, "alice", "a")).await.unwrap();
            assert_eq!(link.produce("t", batch(&["x"])).await, Ok(offset));
        }
        assert_eq!(link.call(1, &handshake_request("SCRAM-SHA-256")).await.error_code, ILLEGAL_SASL_STATE);
        server.pause(6 * SECOND).await;
        assert!(link.try_call(PRODUCE, &produce_request("t", 0, batch(&["late"]))).await.is_err());
        assert_eq!(server.connect(0).await.texts("t").await, ["x"; 3]);
    });
}

#[test]
fn reauthentication_needs_the_same_user_and_mechanism_or_closes_the_connection() {
    scenario(&["connections.max.reauth.ms=5000"], async |server| {
        for (mechanism, token, words) in [
            (Plain, "\0bob\0b", "Cannot change principals"),
            (Plain, "\0alice\0b", "Invalid username or password"),
            (Plain, &"x".repeat(10_000), "sasl.server.max.receive.size"),
            (ScramSha256, "n,,n=alice,r=x", "Cannot change the SASL mechanism"),
        ] {
            let mut link = connect_as(server, Plain, "alice", "a").await.unwrap();
            let response = first_response(&mut link, mechanism, 2, token).await;
            assert_eq!(response.error_code, SASL_AUTHENTICATION_FAILED);
            assert!(response.error_message.unwrap().contains(words) && link.is_closed().await);
        }
        let mut link = connect_as(server, Plain, "alice", "a").await.unwrap();
        link.call(1, &handshake_request("PLAIN")).await;
        assert!(link.try_call(12, &metadata_request("t", false)).await.is_err());

        let mut link = connect_as(server, ScramSha256, "alice", "a").await.unwrap();
        assert_eq!(alter(&mut link, &[("alice", 1)], vec![]).await, [code::NONE]);
        let error = authenticate(&mut link, server, (ScramSha256, "alice", "a")).await.unwrap_err();
        assert!(error.contains("during re-authentication"), "{error}");
    });
}

#[test]
fn changes_to_users_outlast_restarts_snapshots_and_the_initial_users() {
    for bytes in [1, 1 << 20] {
        scenario(&[&format!("metadata.log.max.record.bytes.between.snapshots={bytes}")], async |server| {
            let mut link = server.connect(0).await;
            assert_eq!(describe(&mut link, &[]).await, ["alice 0 1:4096 2:4096"]);
            assert_eq!(alter(&mut link, &[("alice", 2)], vec![upsertion("c,=", "c")]).await, [0, 0]);
            assert_eq!(alter(&mut link, &[], vec![upsertion("alice", "new")]).await, [0]);
            server.pause(10 * SECOND).await;
            server.crash_and_restart().await;
            assert_eq!(describe(&mut server.connect(0).await, &[]).await, ["alice 0 1:4100", "c,= 0 1:4100"]);
            assert!(connect_as(server, ScramSha256, "c,=", "c").await.is_ok());
            assert!(connect_as(server, ScramSha256, "alice", "new").await.is_ok());
            assert!(connect_as(server, ScramSha256, "alice", "a").await.is_err());
            assert!(connect_as(server, ScramSha512, "alice", "a").await.is_err());
        });
    }
}

#[test]
fn each_user_of_a_request_gets_kafkas_code() {
    scenario(&[], async |server| {
        let (mut link, valid) = (server.connect(0).await, upsertion("sound", "p"));
        let named = |name: &str| ScramCredentialUpsertion { name: name.into(), ..valid.clone() };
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

#[test]
fn dynamic_users_and_mechanisms_apply_to_new_connections() {
    scenario(&[], async |server| {
        let (mut admin, mut bob) = (server.connect(0).await, connect_as(server, Plain, "bob", "b").await.unwrap());
        let (key, module) = ("listener.name.sasl_plaintext.plain.sasl.jaas.config", "org.apache.kafka.common.security");
        let users = format!("{module}.plain.PlainLoginModule required user_carol=\"c\";");
        assert!(
            rejection(&mut admin, NODE, &key.replace(".plain.", ".plian."), &users).await.1.contains("no mechanism")
        );
        assert!(rejection(&mut admin, NODE, "sasl.enabled.mechanisms", "GSSAPI").await.1.contains("needs a keyTab"));
        edit(&mut admin, NODE, key, SET, &users).await;
        edit(&mut admin, NODE, "sasl.enabled.mechanisms", SET, "PLAIN,SCRAM-SHA-512").await;
        server.pause(SECOND).await;
        for (mechanism, user, password, is_valid) in [
            (Plain, "carol", "c", true),
            (Plain, "bob", "b", false),
            (ScramSha512, "alice", "a", true),
            (ScramSha256, "alice", "a", false),
        ] {
            assert_eq!(connect_as(server, mechanism, user, password).await.is_ok(), is_valid, "{mechanism} {user}");
        }
        assert_eq!(bob.call(0, &ApiVersionsRequest::default()).await.error_code, code::NONE);
    });
}
