//! OAUTHBEARER, with keys from a file. `tests/interop` has a provider and real clients.

use serde_json::json;
use tempfile::NamedTempFile;

use super::*;
use crate::security::sasl::test_tokens::{TestIssuer, claims};

const REFUSED: &str = r#"{"status":"invalid_token"}"#;

fn publish(file: &NamedTempFile, keys: &[u8]) {
    let keys = Vec::from_iter(keys.iter().map(|&number| TestIssuer::new(number).jwk()));
    std::fs::write(file, json!({"keys": keys}).to_string()).unwrap();
}

/// Key 1 is published.
fn with_keys(test: impl AsyncFnOnce(&mut Server, &NamedTempFile)) {
    let file = NamedTempFile::new().unwrap();
    publish(&file, &[1]);
    let settings = [
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        &format!("sasl.oauthbearer.jwks.endpoint.url=file:{}", file.path().display()),
        "sasl.oauthbearer.expected.audience=kafka",
        "sasl.oauthbearer.expected.issuer=idp",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS;User:alice",
    ];
    scenario(&settings, async |server| test(server, &file).await);
}

/// Sends a token that lasts a minute.
async fn send_token(server: &Server, link: &mut TestConnection, key: u8, user: &str) -> SaslAuthenticateResponse {
    let token = TestIssuer::new(key).sign(&claims(user, server.host().wall_time(), 60));
    first_response(link, Mechanism::OAuthBearer, 2, &format!("n,,\x01auth=Bearer {token}\x01\x01")).await
}

async fn is_accepted(server: &Server, key: u8) -> bool {
    let response = send_token(server, &mut dial(server).await, key, "alice").await;
    assert!(response.error_code == code::NONE && (response.auth_bytes.is_empty() || response.auth_bytes == REFUSED));
    response.auth_bytes.is_empty()
}

#[test]
fn a_session_has_the_tokens_subject_and_ends_with_the_token_unless_it_gets_another() {
    with_keys(async |server, _| {
        server.create("t", 1, &[]).await;
        let (mut alice, mut bob) = (dial(server).await, dial(server).await);
        let lifetime = send_token(server, &mut alice, 1, "alice").await.session_lifetime_ms;
        assert!((58_000..=60_000).contains(&lifetime), "{lifetime}");
        send_token(server, &mut bob, 1, "bob").await;
        assert_eq!(bob.produce("t", batch(&["x"])).await, Err(code::TOPIC_AUTHORIZATION_FAILED));

        server.pause(50 * SECOND).await;
        assert_eq!(send_token(server, &mut alice, 1, "alice").await.error_code, code::NONE);
        server.pause(50 * SECOND).await;
        assert_eq!(alice.produce("t", batch(&["x"])).await, Ok(0));
        bob.send(12, &metadata_request("t", false)).await.unwrap();
        assert!(bob.frame().await.is_err());
        assert_eq!(send_token(server, &mut alice, 1, "bob").await.error_code, SASL_AUTHENTICATION_FAILED);
    });
}

#[test]
fn a_refusal_is_a_challenge_and_then_an_error() {
    with_keys(async |server, _| {
        let mut link = dial(server).await;
        assert_eq!(send_token(server, &mut link, 2, "alice").await.auth_bytes, REFUSED);
        let response = link.call(2, &SaslAuthenticateRequest { auth_bytes: "\x01".into() }).await;
        assert_eq!(
            (response.error_code, response.error_message.as_deref()),
            (SASL_AUTHENTICATION_FAILED, Some(REFUSED))
        );
    });
}

#[test]
fn a_new_key_works_at_once_a_removed_one_soon_fails_and_the_last_good_keys_hold() {
    with_keys(async |server, file| {
        publish(file, &[1, 2]);
        assert!(is_accepted(server, 2).await && is_accepted(server, 1).await);
        publish(file, &[2]);
        server.pause(6 * SECOND).await;
        assert!(!is_accepted(server, 1).await);
        std::fs::write(file, "<html>").unwrap();
        server.pause(6 * SECOND).await;
        assert!(!is_accepted(server, 3).await && is_accepted(server, 2).await);
    });
}
