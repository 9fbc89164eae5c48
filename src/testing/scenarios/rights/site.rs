//! A broker with two connections: a super user's, and that of alice, whose rights a story sets.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::host::Host;
use crate::protocol::wire::create_acls::{AclCreation, CreateAclsRequest};
use crate::protocol::wire::delete_acls::{DeleteAclsFilter, DeleteAclsRequest};
use crate::protocol::wire::describe_acls::DescribeAclsRequest;
use crate::protocol::wire::sasl::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::security::acl::Acl;
use crate::security::acl::number::{ALLOW, ANY, DENY, LITERAL, PREFIXED};
use crate::security::{CLUSTER_NAME, Operation, ResourceKind};
use crate::testing::scenarios::{Link, Server, code};

const PAUSE: Duration = Duration::from_millis(20);
const TRIES_MAX: usize = 1500;

/// Allows alice the operation. A name that is longer than `*` and ends with it is a prefix.
pub fn right(kind: ResourceKind, operation: Operation, name: &str) -> Acl {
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
    right(ResourceKind::Topic, operation, name)
}

pub fn on_group(operation: Operation, name: &str) -> Acl {
    right(ResourceKind::Group, operation, name)
}

pub fn on_transaction(operation: Operation, name: &str) -> Acl {
    right(ResourceKind::TransactionalId, operation, name)
}

pub fn on_cluster(operation: Operation) -> Acl {
    right(ResourceKind::Cluster, operation, CLUSTER_NAME)
}

pub fn denied(acl: Acl) -> Acl {
    Acl { permission: DENY, ..acl }
}

pub fn creation(acls: &[Acl]) -> CreateAclsRequest {
    CreateAclsRequest { creations: acls.iter().cloned().map(AclCreation::from).collect() }
}

pub fn any_acl() -> DescribeAclsRequest {
    let [resource_type_filter, pattern_type_filter, operation, permission_type] = [ANY; 4];
    DescribeAclsRequest { resource_type_filter, pattern_type_filter, operation, permission_type, ..Default::default() }
}

pub fn deletion(filters: &[DescribeAclsRequest]) -> DeleteAclsRequest {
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

/// Waits for what a broker does in the background, and fails the test if that never happens.
pub struct Patience {
    /// `None` for a real broker.
    host: Option<Host>,
    tries: usize,
}

impl Patience {
    pub async fn wait(&mut self) {
        self.tries += 1;
        assert!(self.tries < TRIES_MAX, "the broker never got there");
        match &self.host {
            Some(host) => host.sleep(PAUSE).await,
            None => std::thread::sleep(PAUSE),
        }
    }
}

pub struct Site {
    pub admin: Link,
    pub alice: Link,
    host: Option<Host>,
}

impl Site {
    pub async fn of(server: &Server) -> Self {
        Self::new(server.connect(0).await, Link::open(&server.world, 9094).await.unwrap(), Some(server.host())).await
    }

    pub async fn new(admin: Link, mut alice: Link, host: Option<Host>) -> Self {
        assert_eq!(alice.call(1, &SaslHandshakeRequest { mechanism: "PLAIN".into() }).await.error_code, code::NONE);
        let password = SaslAuthenticateRequest { auth_bytes: "\0alice\0a".into() };
        assert_eq!(alice.call(2, &password).await.error_code, code::NONE);
        Self { admin, alice, host }
    }

    pub fn patience(&self) -> Patience {
        Patience { host: self.host.clone(), tries: 0 }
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
        assert_eq!(self.admin.call(3, &deletion(&[any_acl()])).await.filter_results[0].error_code, code::NONE);
        self.await_acls(&[]).await;
        let results = self.admin.call(3, &creation(acls)).await.results;
        assert!(results.iter().all(|result| result.error_code == code::NONE), "{results:?}");
        self.await_acls(acls).await;
    }

    /// Kafka answers before its brokers have heard of a change. We must not.
    pub async fn await_acls(&mut self, acls: &[Acl]) {
        let (wanted, mut patience) = (acls.iter().cloned().collect(), self.patience());
        while self.host.is_none() && self.acls(&any_acl()).await != wanted {
            patience.wait().await;
        }
        assert_eq!(self.acls(&any_acl()).await, wanted);
    }

    pub async fn create(&mut self, topic: &str) {
        assert_eq!(self.admin.create_topic(topic, 1, &[]).await.error_code, code::NONE);
        let mut patience = self.patience();
        while self.admin.list_offset(topic, -1).await.error_code != code::NONE {
            patience.wait().await;
        }
    }
}
