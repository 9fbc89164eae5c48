//! CreateAcls, DescribeAcls and DeleteAcls.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::admin::{AdminCall, AdminHandler};
use super::authorize::{Alter, Describe};
use super::code::{self, ApiError};
use crate::cluster::controller::{ChangeResults, ControllerError};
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

fn authorize(call: &AdminCall<'_>, operation: Operation) -> Result<(), ApiError> {
    call.authorize_cluster(operation)?;
    let why = match call.config.authorizer.class {
        Some(AuthorizerClass::Acls) => return Ok(()),
        Some(AuthorizerClass::Ranger) => "Ranger decides here, and its policies are kept in Ranger Admin",
        None => "there are no ACLs unless authorizer.class.name is set",
    };
    Err(ApiError { code: code::SECURITY_DISABLED, message: Some(why.into()) })
}

/// One result for each of `count` changes.
async fn alter<T: Clone>(
    call: &AdminCall<'_>,
    count: usize,
    change: impl Future<Output = Result<ChangeResults<T>, ControllerError>>,
) -> Vec<Result<T, ApiError>> {
    let results = match authorize(call, Alter) {
        Ok(()) => change.await.map_err(ApiError::from),
        Err(failure) => Err(failure),
    };
    match results {
        Ok(results) => results.into_iter().map(|result| Ok(result?)).collect(),
        Err(failure) => vec![Err(failure); count],
    }
}

impl AdminHandler for CreateAclsRequest {
    async fn administer(self, call: &AdminCall<'_>) -> CreateAclsResponse {
        let count = self.creations.len();
        let creation = call.controller.create_acls(self.creations.into_iter().map(acl).collect());
        let results = alter(call, count, creation).await.into_iter().map(|result| {
            let (error_code, error_message) = code::with_message(result);
            AclCreationResult { error_code, error_message }
        });
        CreateAclsResponse { results: results.collect(), ..Default::default() }
    }
}

fn acl(requested: AclCreation) -> Acl {
    Acl {
        resource_type: requested.resource_type,
        name: requested.resource_name,
        pattern_type: requested.resource_pattern_type,
        principal: requested.principal,
        host: requested.host,
        operation: requested.operation,
        permission: requested.permission_type,
    }
}

impl AdminHandler for DescribeAclsRequest {
    async fn administer(self, call: &AdminCall<'_>) -> DescribeAclsResponse {
        let filter = AclFilter {
            resource_type: self.resource_type_filter,
            name: self.resource_name_filter,
            pattern_type: self.pattern_type_filter,
            principal: self.principal_filter,
            host: self.host_filter,
            operation: self.operation,
            permission: self.permission_type,
        };
        if let Err(failure) =
            authorize(call, Describe).and_then(|()| Ok(filter.check().map_err(ControllerError::from)?))
        {
            let ApiError { code: error_code, message: error_message } = failure;
            return DescribeAclsResponse { error_code, error_message, ..Default::default() };
        }
        let mut by_pattern = BTreeMap::<_, Vec<_>>::new();
        for acl in call.image().acls().select(&filter, &Cell::default()) {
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

impl AdminHandler for DeleteAclsRequest {
    async fn administer(self, call: &AdminCall<'_>) -> DeleteAclsResponse {
        let count = self.filters.len();
        let deletion = call.controller.delete_acls(self.filters.into_iter().map(filter).collect());
        let results = alter(call, count, deletion).await.into_iter().map(|result| match result {
            Ok(acls) => {
                DeleteAclsFilterResult { matching_acls: acls.into_iter().map(deleted).collect(), ..Default::default() }
            }
            Err(ApiError { code, message }) => {
                DeleteAclsFilterResult { error_code: code, error_message: message, ..Default::default() }
            }
        });
        DeleteAclsResponse { filter_results: results.collect(), ..Default::default() }
    }
}

fn filter(requested: DeleteAclsFilter) -> AclFilter {
    AclFilter {
        resource_type: requested.resource_type_filter,
        name: requested.resource_name_filter,
        pattern_type: requested.pattern_type_filter,
        principal: requested.principal_filter,
        host: requested.host_filter,
        operation: requested.operation,
        permission: requested.permission_type,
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
