//! Delegation tokens.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::*;
use crate::config::SaslLogin;
use crate::protocol::wire::create_acls::CreateAclsRequest;
use crate::protocol::wire::delegation_tokens::{
    CreateDelegationTokenRequest, CreateDelegationTokenResponse, DescribeDelegationTokenRequest,
    ExpireDelegationTokenRequest, RenewDelegationTokenRequest, TokenPrincipal,
};
use crate::security::acl::{Acl, number};
use crate::security::{Operation, ResourceType};

type Token = CreateDelegationTokenResponse;

const SETTINGS: [&str; 5] = [
    "delegation.token.secret.key=sesame",
    "delegation.token.expiry.time.ms=60000",
    "delegation.token.max.lifetime.ms=100000",
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS",
];

async fn create(link: &mut TestConnection, owner: &str, renewers: &[&str]) -> Token {
    let user = |&name: &&str| TokenPrincipal { principal_type: "User".into(), principal_name: name.into() };
    let request = CreateDelegationTokenRequest {
        owner_principal_type: Some("User".into()),
        owner_principal_name: Some(owner.into()),
        renewers: renewers.iter().map(user).collect(),
        max_lifetime_ms: -1,
    };
    link.call(3, &request).await
}

async fn connect_with(server: &Server, token: &Token) -> Option<TestConnection> {
    let login = Login {
        mechanism: ScramSha512,
        user: token.token_id.clone(),
        password: Secret::new(BASE64.encode(&token.hmac)),
    };
    let (client, mut link) = (SaslClient::new(SaslLogin::DelegationToken(login)), dial(server).await);
    client.authenticate(&server.host(), link.socket(), "node").await.ok().map(|()| link)
}

async fn renew(link: &mut TestConnection, token: &Token) -> (i16, i64) {
    let response = link.call(2, &RenewDelegationTokenRequest { hmac: token.hmac.clone(), renew_period_ms: -1 }).await;
    (response.error_code, response.expiry_timestamp_ms)
}

async fn visible(link: &mut TestConnection) -> Vec<(String, Bytes)> {
    let tokens = link.call(3, &DescribeDelegationTokenRequest { owners: None }).await.tokens;
    tokens.into_iter().map(|token| (token.token_id, token.hmac)).collect()
}

async fn allow(server: &Server, user: &str, operation: Operation, (kind, name): (ResourceType, &str)) {
    let acl = Acl {
        resource_type: kind as i8,
        name: name.into(),
        pattern_type: number::LITERAL,
        principal: format!("User:{user}"),
        host: "*".into(),
        operation: operation as i8,
        permission: number::ALLOW,
    };
    let response = server.connect(0).await.call(3, &CreateAclsRequest { creations: vec![acl.into()] }).await;
    assert_eq!(response.results[0].error_code, code::NONE);
}

#[test]
fn a_token_acts_as_its_owner_until_it_expires_even_through_a_crash() {
    scenario(&SETTINGS, async |server| {
        server.create("t", 1, &[]).await;
        allow(server, "alice", Operation::Write, (ResourceType::Topic, "t")).await;
        let token = create(&mut connect_as(server, Plain, "alice", "a").await.unwrap(), "", &["bob"]).await;
        assert_eq!((token.error_code, token.expiry_timestamp_ms - token.issue_timestamp_ms), (code::NONE, 60_000));
        server.crash_and_restart().await;
        let mut bearer = connect_with(server, &token).await.unwrap();
        assert_eq!(bearer.produce("t", batch(&["x"])).await, Ok(0));
        assert_eq!(create(&mut bearer, "", &[]).await.error_code, code::DELEGATION_TOKEN_REQUEST_NOT_ALLOWED);
        assert_eq!(renew(&mut bearer, &token).await.0, code::DELEGATION_TOKEN_REQUEST_NOT_ALLOWED);
        assert!(connect_with(server, &Token { hmac: "wrong".into(), ..token.clone() }).await.is_none());
        assert!(connect_as(server, ScramSha512, &token.token_id, &BASE64.encode(&token.hmac)).await.is_err());

        server.pause(45 * SECOND).await;
        let mut bob = connect_as(server, Plain, "bob", "b").await.unwrap();
        assert_eq!(renew(&mut bob, &token).await, (code::NONE, token.max_timestamp_ms));
        server.pause(30 * SECOND).await;
        assert!(connect_with(server, &token).await.is_some());
        server.pause(30 * SECOND).await;
        assert!(connect_with(server, &token).await.is_none());
        assert_eq!(renew(&mut bob, &token).await.0, code::DELEGATION_TOKEN_EXPIRED);
    });
}

#[test]
fn only_its_managers_and_those_whom_an_acl_allows_can_get_or_change_a_token() {
    scenario(&SETTINGS, async |server| {
        let mut alice = connect_as(server, Plain, "alice", "a").await.unwrap();
        let mut bob = connect_as(server, Plain, "bob", "b").await.unwrap();
        let token = create(&mut alice, "alice", &[]).await;
        let listed = [(token.token_id.clone(), token.hmac.clone())];
        assert_eq!((visible(&mut alice).await, visible(&mut bob).await), (listed.to_vec(), vec![]));
        assert_eq!(renew(&mut bob, &token).await.0, code::DELEGATION_TOKEN_OWNER_MISMATCH);
        allow(server, "bob", Operation::DescribeTokens, (ResourceType::User, "User:alice")).await;
        assert_eq!(visible(&mut bob).await, listed);

        assert_eq!(create(&mut bob, "alice", &[]).await.error_code, code::DELEGATION_TOKEN_AUTHORIZATION_FAILED);
        allow(server, "bob", Operation::CreateTokens, (ResourceType::User, "User:alice")).await;
        assert_eq!(create(&mut bob, "alice", &[]).await.principal_name, "alice");
        let anonymous = create(&mut server.connect(0).await, "alice", &[]).await;
        assert_eq!(anonymous.error_code, code::DELEGATION_TOKEN_REQUEST_NOT_ALLOWED);

        let expire = ExpireDelegationTokenRequest { hmac: token.hmac.clone(), expiry_time_period_ms: -1 };
        assert_eq!(alice.call(2, &expire).await.error_code, code::NONE);
        assert_eq!(alice.call(2, &expire).await.error_code, code::DELEGATION_TOKEN_NOT_FOUND);
        assert!(connect_with(server, &token).await.is_none());
    });
}

#[test]
fn tokens_need_the_secret_key() {
    scenario(&[], async |server| {
        let mut alice = connect_as(server, Plain, "alice", "a").await.unwrap();
        assert_eq!(create(&mut alice, "", &[]).await.error_code, code::DELEGATION_TOKEN_AUTH_DISABLED);
    });
}
