//! A broker with two connections: one for a super user, and one for alice, whose ACLs a scenario sets.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::host::Host;
use crate::protocol::wire::create_acls::{AclCreation, CreateAclsRequest};
use crate::protocol::wire::delete_acls::{DeleteAclsFilter, DeleteAclsRequest};
use crate::protocol::wire::describe_acls::DescribeAclsRequest;
use crate::protocol::wire::sasl::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::security::acl::Acl;
use crate::security::acl::number::{ALLOW, ANY, DENY, LITERAL, PREFIXED};
use crate::security::{CLUSTER_NAME, Operation, ResourceType};
use crate::testing::scenarios::{Server, TestConnection, code};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const TRIES_MAX: usize = 1500;

/// An ACL that allows alice the operation. A name that ends in `*`, other than `*` itself, is a prefix.
pub fn allow(kind: ResourceType, operation: Operation, name: &str) -> Acl {
    let prefix = name.strip_suffix('*').filter(|prefix| !prefix.is_empty());
    Acl {
        resource_type: kind as i8,
        name: prefix.unwrap_or(name).into(),
        pattern_type: if prefix.is_some() { PREFIXED } else { LITERAL },
        principal: "User:alice".into(),
        host: "*".into(),
        operation: operation as i8,
        permission: ALLOW,
    }
}

pub fn on_topic(operation: Operation, name: &str) -> Acl {
    allow(ResourceType::Topic, operation, name)
}

pub fn on_group(operation: Operation, name: &str) -> Acl {
    allow(ResourceType::Group, operation, name)
}

pub fn on_transaction(operation: Operation, name: &str) -> Acl {
    allow(ResourceType::TransactionalId, operation, name)
}

pub fn on_cluster(operation: Operation) -> Acl {
    allow(ResourceType::Cluster, operation, CLUSTER_NAME)
}

pub fn denied(acl: Acl) -> Acl {
    Acl { permission: DENY, ..acl }
}

pub fn create_acls_request(acls: &[Acl]) -> CreateAclsRequest {
    CreateAclsRequest { creations: acls.iter().cloned().map(AclCreation::from).collect() }
}

pub fn any_acl() -> DescribeAclsRequest {
    let [resource_type_filter, pattern_type_filter, operation, permission_type] = [ANY; 4];
    DescribeAclsRequest { resource_type_filter, pattern_type_filter, operation, permission_type, ..Default::default() }
}

pub fn delete_acls_request(filters: &[DescribeAclsRequest]) -> DeleteAclsRequest {
    let filters = filters.iter().cloned().map(|filter| DeleteAclsFilter {
        resource_type_filter: filter.resource_type_filter,
        resource_name_filter: filter.resource_name_filter,
        pattern_type_filter: filter.pattern_type_filter,
        principal_filter: filter.principal_filter,
        host_filter: filter.host_filter,
        operation: filter.operation,
        permission_type: filter.permission_type,
    });
    DeleteAclsRequest { filters: filters.collect() }
}

/// Polls for the broker's background work, and fails the test on timeout.
pub struct Poller {
    /// `None` for a real broker.
    host: Option<Host>,
    tries: usize,
}

impl Poller {
    pub async fn wait(&mut self) {
        self.tries += 1;
        assert!(self.tries < TRIES_MAX, "timed out waiting for the broker");
        match &self.host {
            Some(host) => host.sleep(POLL_INTERVAL).await,
            None => std::thread::sleep(POLL_INTERVAL),
        }
    }
}

pub struct TestBroker {
    pub admin: TestConnection,
    pub alice: TestConnection,
    host: Option<Host>,
}

impl TestBroker {
    pub async fn of(server: &Server) -> Self {
        Self::new(
            server.connect(0).await,
            TestConnection::open(&server.world, 9094).await.unwrap(),
            Some(server.host()),
        )
        .await
    }

    pub async fn new(admin: TestConnection, mut alice: TestConnection, host: Option<Host>) -> Self {
        assert_eq!(alice.call(1, &SaslHandshakeRequest { mechanism: "PLAIN".into() }).await.error_code, code::NONE);
        let password = SaslAuthenticateRequest { auth_bytes: "\0alice\0a".into() };
        assert_eq!(alice.call(2, &password).await.error_code, code::NONE);
        Self { admin, alice, host }
    }

    pub fn poller(&self) -> Poller {
        Poller { host: self.host.clone(), tries: 0 }
    }

    pub async fn acls(&mut self, filter: &DescribeAclsRequest) -> BTreeSet<Acl> {
        let response = self.admin.call(3, filter).await;
        assert_eq!(response.error_code, code::NONE);
        let acls = response.resources.iter().flat_map(|resource| {
            resource.acls.iter().map(|acl| Acl {
                resource_type: resource.resource_type,
                name: resource.resource_name.clone(),
                pattern_type: resource.pattern_type,
                principal: acl.principal.clone(),
                host: acl.host.clone(),
                operation: acl.operation,
                permission: acl.permission_type,
            })
        });
        acls.collect()
    }

    /// Replaces all ACLs.
    pub async fn set(&mut self, acls: &[Acl]) {
        assert_eq!(
            self.admin.call(3, &delete_acls_request(&[any_acl()])).await.filter_results[0].error_code,
            code::NONE
        );
        self.await_acls(&[]).await;
        let results = self.admin.call(3, &create_acls_request(acls)).await.results;
        assert!(results.iter().all(|result| result.error_code == code::NONE), "{results:?}");
        self.await_acls(acls).await;
    }

    /// Kafka responds before its brokers have applied an ACL change, so wait for it there. Our broker must apply it
    /// before responding.
    pub async fn await_acls(&mut self, acls: &[Acl]) {
        let (wanted, mut poller) = (acls.iter().cloned().collect(), self.poller());
        while self.host.is_none() && self.acls(&any_acl()).await != wanted {
            poller.wait().await;
        }
        assert_eq!(self.acls(&any_acl()).await, wanted);
    }

    pub async fn create(&mut self, topic: &str) {
        assert_eq!(self.admin.create_topic(topic, 1, &[]).await.error_code, code::NONE);
        let mut poller = self.poller();
        while self.admin.list_offset(topic, -1).await.error_code != code::NONE {
            poller.wait().await;
        }
    }
}
