//! CreateAcls, DescribeAcls and DeleteAcls.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::code::{self, Failure};
use super::guard::{Alter, Describe};
use super::{Call, Handler};
use crate::cluster::controller::{Outcomes, Refusal};
use crate::config::AuthorizerClass;
use crate::protocol::wire::create_acls::{AclCreation, AclCreationResult, CreateAclsRequest, CreateAclsResponse};
use crate::protocol::wire::delete_acls::{
    DeleteAclsFilter, DeleteAclsFilterResult, DeleteAclsMatchingAcl, DeleteAclsRequest, DeleteAclsResponse,
};
use crate::protocol::wire::describe_acls::{
    AclDescription, DescribeAclsRequest, DescribeAclsResource, DescribeAclsResponse,
};
use crate::security::Operation;
use crate::security::acl::{Acl, AclFilter};

fn admit(call: &Call, operation: Operation) -> Result<(), Failure> {
    call.need_cluster(operation)?;
    let why = match call.api.broker.config.authorizer.class {
        Some(AuthorizerClass::Acls) => return Ok(()),
        Some(AuthorizerClass::Ranger) => "Ranger decides here, and its policies are kept in Ranger Admin",
        None => "there are no ACLs unless authorizer.class.name is set",
    };
    Err(Failure { code: code::SECURITY_DISABLED, message: Some(why.into()) })
}

/// One outcome for each of `count` changes.
async fn alter<T: Clone>(
    call: &Call,
    count: usize,
    change: impl Future<Output = Result<Outcomes<T>, Refusal>>,
) -> Vec<Result<T, Failure>> {
    let outcomes = match admit(call, Alter) {
        Ok(()) => change.await.map_err(Failure::from),
        Err(failure) => Err(failure),
    };
    match outcomes {
        Ok(outcomes) => outcomes.into_iter().map(|outcome| Ok(outcome?)).collect(),
        Err(failure) => vec![Err(failure); count],
    }
}

impl Handler for CreateAclsRequest {
    async fn handle(self, call: &mut Call) -> CreateAclsResponse {
        let count = self.creations.len();
        let creation = call.api.broker.controller.create_acls(self.creations.into_iter().map(acl).collect());
        let results = alter(call, count, creation).await.into_iter().map(|outcome| {
            let (error_code, error_message) = code::with_message(outcome);
            AclCreationResult { error_code, error_message }
        });
        CreateAclsResponse { results: results.collect(), ..Default::default() }
    }
}

fn acl(asked: AclCreation) -> Acl {
    Acl {
        resource_type: asked.resource_type,
        name: asked.resource_name,
        pattern_type: asked.resource_pattern_type,
        principal: asked.principal,
        host: asked.host,
        operation: asked.operation,
        permission: asked.permission_type,
    }
}

impl Handler for DescribeAclsRequest {
    async fn handle(self, call: &mut Call) -> DescribeAclsResponse {
        let filter = AclFilter {
            resource_type: self.resource_type_filter,
            name: self.resource_name_filter,
            pattern_type: self.pattern_type_filter,
            principal: self.principal_filter,
            host: self.host_filter,
            operation: self.operation,
            permission: self.permission_type,
        };
        if let Err(failure) = admit(call, Describe).and_then(|()| Ok(filter.check().map_err(Refusal::from)?)) {
            let Failure { code: error_code, message: error_message } = failure;
            return DescribeAclsResponse { error_code, error_message, ..Default::default() };
        }
        let mut by_pattern = BTreeMap::<_, Vec<_>>::new();
        for acl in call.api.broker.image().acls().select(&filter, &Cell::default()) {
            let Acl { resource_type, name, pattern_type, principal, host, operation, permission } = acl;
            let description = AclDescription { principal, host, operation, permission_type: permission };
            by_pattern.entry((resource_type, name, pattern_type)).or_default().push(description);
        }
        let resources = by_pattern.into_iter().map(|((resource_type, resource_name, pattern_type), acls)| {
            DescribeAclsResource { resource_type, resource_name, pattern_type, acls }
        });
        DescribeAclsResponse { resources: resources.collect(), ..Default::default() }
    }
}

impl Handler for DeleteAclsRequest {
    async fn handle(self, call: &mut Call) -> DeleteAclsResponse {
        let count = self.filters.len();
        let deletion = call.api.broker.controller.delete_acls(self.filters.into_iter().map(filter).collect());
        let results = alter(call, count, deletion).await.into_iter().map(|outcome| match outcome {
            Ok(acls) => {
                DeleteAclsFilterResult { matching_acls: acls.into_iter().map(deleted).collect(), ..Default::default() }
            }
            Err(Failure { code, message }) => {
                DeleteAclsFilterResult { error_code: code, error_message: message, ..Default::default() }
            }
        });
        DeleteAclsResponse { filter_results: results.collect(), ..Default::default() }
    }
}

fn filter(asked: DeleteAclsFilter) -> AclFilter {
    AclFilter {
        resource_type: asked.resource_type_filter,
        name: asked.resource_name_filter,
        pattern_type: asked.pattern_type_filter,
        principal: asked.principal_filter,
        host: asked.host_filter,
        operation: asked.operation,
        permission: asked.permission_type,
    }
}

fn deleted(acl: Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl {
        resource_type: acl.resource_type,
        resource_name: acl.name,
        pattern_type: acl.pattern_type,
        principal: acl.principal,
        host: acl.host,
        operation: acl.operation,
        permission_type: acl.permission,
        ..Default::default()
    }
}
