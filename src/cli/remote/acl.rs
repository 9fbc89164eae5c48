//! `ringmill acl`.

use anyhow::{Context, Result};
use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use serde_json::Value;

use crate::cli::client::{Client, Error, check_with};
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{Output, Table, row};
use crate::protocol::wire::create_acls::{AclCreation, CreateAclsRequest};
use crate::protocol::wire::delete_acls::{DeleteAclsFilter, DeleteAclsRequest};
use crate::protocol::wire::describe_acls::DescribeAclsRequest;
use crate::security::acl::Acl;
use crate::security::acl::number::{ALLOW, ANY, DENY, LITERAL, PREFIXED};
use crate::security::{CLUSTER_NAME, ResourceType};

/// The resource types, from wire code 2 on.
const RESOURCES: [&str; 6] = ["topic", "group", "cluster", "transactional-id", "delegation-token", "user"];

#[derive(Subcommand)]
pub enum Command {
    /// List the ACLs
    #[command(long_flag_alias = "list")]
    List {
        /// Only those of this user
        #[arg(short, long, alias = "principal", value_name = "NAME")]
        user: Option<String>,
    },
    /// Add an ACL for each operation on each resource
    #[command(long_flag_alias = "add")]
    Add(Rules),
    /// Remove the ACLs that `add` would create from the same arguments
    #[command(long_flag_alias = "remove")]
    Remove(Rules),
}

#[derive(Args)]
#[command(group = ArgGroup::new("resource").required(true).multiple(true))]
pub struct Rules {
    /// `*` is everybody
    #[arg(short, long, value_name = "NAME", required_unless_present_any = ["allow_principal", "deny_principal"])]
    user: Option<String>,
    #[arg(long, hide = true, conflicts_with_all = ["user", "deny", "deny_principal", "deny_host"])]
    allow_principal: Option<String>,
    #[arg(long, hide = true, conflicts_with_all = ["user", "allow_host"])]
    deny_principal: Option<String>,
    /// Separated by commas
    #[arg(short, long, alias = "operation", required = true, value_delimiter = ',', ignore_case = true)]
    operations: Vec<Operation>,
    /// `*` matches every name, here and for the next two
    #[arg(long, group = "resource", value_name = "NAME")]
    topic: Vec<String>,
    #[arg(long, group = "resource", value_name = "NAME")]
    group: Vec<String>,
    #[arg(long, group = "resource", value_name = "NAME")]
    transactional_id: Vec<String>,
    #[arg(long, group = "resource")]
    cluster: bool,
    /// Treat the names as prefixes
    #[arg(long, conflicts_with = "cluster")]
    prefixed: bool,
    #[arg(long, hide = true, value_parser = ["literal", "prefixed"], ignore_case = true, conflicts_with = "prefixed")]
    resource_pattern_type: Option<String>,
    /// The client's address, or a subnet
    #[arg(long, default_value = "*")]
    host: String,
    #[arg(long, hide = true, requires = "allow_principal", conflicts_with = "host")]
    allow_host: Option<String>,
    #[arg(long, hide = true, requires = "deny_principal", conflicts_with = "host")]
    deny_host: Option<String>,
    /// Deny instead of allow. A deny wins over any allow
    #[arg(long)]
    deny: bool,
}

/// An ACL operation, with its wire code.
#[derive(Clone, Copy, ValueEnum)]
enum Operation {
    All = 2,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    #[value(alias = "ClusterAction")]
    ClusterAction,
    #[value(alias = "DescribeConfigs")]
    DescribeConfigs,
    #[value(alias = "AlterConfigs")]
    AlterConfigs,
    #[value(alias = "IdempotentWrite")]
    IdempotentWrite,
}

fn principal(user: &str) -> String {
    format!("User:{}", user.strip_prefix("User:").unwrap_or(user))
}

impl Rules {
    fn acls(&self) -> Vec<Acl> {
        let cluster = Vec::from_iter(self.cluster.then(|| CLUSTER_NAME.to_owned()));
        let kinds = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::Cluster, &cluster),
            (ResourceType::TransactionalId, &self.transactional_id),
        ];
        let resources = kinds.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, name)));
        let user = [&self.user, &self.allow_principal, &self.deny_principal].into_iter().flatten().next();
        let is_prefixed =
            self.prefixed || self.resource_pattern_type.as_ref().is_some_and(|it| it.eq_ignore_ascii_case("prefixed"));
        let acl = |(kind, name): (ResourceType, &String), operation: Operation| Acl {
            resource_type: kind as i8,
            name: name.clone(),
            pattern_type: if is_prefixed && kind != ResourceType::Cluster { PREFIXED } else { LITERAL },
            principal: principal(user.expect("clap requires one")),
            host: self.allow_host.as_ref().or(self.deny_host.as_ref()).unwrap_or(&self.host).clone(),
            operation: operation as i8,
            permission: if self.deny || self.deny_principal.is_some() { DENY } else { ALLOW },
        };
        resources.flat_map(|resource| self.operations.iter().map(move |&operation| acl(resource, operation))).collect()
    }
}

impl Command {
    pub fn run(self, client: &mut Client, output: Output) -> Result<()> {
        let mut acls = match self {
            Self::List { user } => list(client, user.as_deref()).context("cannot list the ACLs")?,
            Self::Add(rules) => add(client, rules.acls()).context("cannot add the ACLs")?,
            Self::Remove(rules) => remove(client, rules.acls()).context("cannot remove the ACLs")?,
        };
        acls.sort();
        let columns = &["principal", "host", "permission", "operation", "resource", "name", "prefixed"];
        Ok(output.table(&Table::new(columns, acls.iter().map(as_row)))?)
    }
}

fn as_row(acl: &Acl) -> Vec<Value> {
    let known = Operation::value_variants().iter().find(|it| **it as i8 == acl.operation);
    let operation = known.and_then(Operation::to_possible_value).map(|it| it.get_name().to_owned());
    let resource = usize::try_from(i16::from(acl.resource_type) - 2).ok().and_then(|at| RESOURCES.get(at));
    let (permission, operation) =
        (if acl.permission == DENY { "deny" } else { "allow" }, operation.unwrap_or(acl.operation.to_string()));
    row![acl.principal, acl.host, permission, operation, resource, acl.name, acl.pattern_type == PREFIXED]
}

fn list(client: &mut Client, user: Option<&str>) -> Result<Vec<Acl>> {
    let response = client.call_any(&DescribeAclsRequest {
        resource_type_filter: ANY,
        pattern_type_filter: ANY,
        principal_filter: user.map(principal),
        operation: ANY,
        permission_type: ANY,
        ..Default::default()
    })?;
    check_with(response.error_code, response.error_message)?;
    let acls = response.resources.into_iter().flat_map(|resource| {
        resource.acls.into_iter().map(move |it| Acl {
            resource_type: resource.resource_type,
            name: resource.resource_name.clone(),
            pattern_type: resource.pattern_type,
            principal: it.principal,
            host: it.host,
            operation: it.operation,
            permission: it.permission_type,
        })
    });
    Ok(acls.collect())
}

fn add(client: &mut Client, acls: Vec<Acl>) -> Result<Vec<Acl>> {
    acls.iter().try_for_each(Acl::check)?;
    let creations = acls.iter().cloned().map(AclCreation::from).collect();
    let results = client.call_any(&CreateAclsRequest { creations })?.results;
    results.into_iter().try_for_each(|result| check_with(result.error_code, result.error_message))?;
    Ok(acls)
}

fn remove(client: &mut Client, acls: Vec<Acl>) -> Result<Vec<Acl>> {
    let filter = |acl: Acl| DeleteAclsFilter {
        resource_type_filter: acl.resource_type,
        resource_name_filter: Some(acl.name),
        pattern_type_filter: acl.pattern_type,
        principal_filter: Some(acl.principal),
        host_filter: Some(acl.host),
        operation: acl.operation,
        permission_type: acl.permission,
    };
    let results =
        client.call_any(&DeleteAclsRequest { filters: acls.iter().cloned().map(filter).collect() })?.filter_results;
    let mut removed = Vec::new();
    for (acl, result) in acls.into_iter().zip(results) {
        check_with(result.error_code, result.error_message)?;
        let matched = result.matching_acls.into_iter().map(|it| check_with(it.error_code, it.error_message));
        removed.extend(matched.collect::<Result<Vec<()>, Error>>()?.first().map(|()| acl));
    }
    if removed.is_empty() { Err(Failure(Status::NotFound, "there is no such ACL".into()).into()) } else { Ok(removed) }
}
