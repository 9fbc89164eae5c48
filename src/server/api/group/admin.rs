//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups.

use super::{code_of, code_of_result, decide, each_once};
use crate::coordinator::group::{GroupError, Groups};
use crate::model::Set;
use crate::protocol::wire::group::consumer_group_describe::{
    self, ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse,
};
use crate::protocol::wire::group::delete_groups::{DeletableGroupResult, DeleteGroupsRequest, DeleteGroupsResponse};
use crate::protocol::wire::group::describe_groups::{self, DescribeGroupsRequest, DescribeGroupsResponse};
use crate::protocol::wire::group::list_groups::{ListGroupsRequest, ListGroupsResponse, ListedGroup};
use crate::server::api::authorize::{Delete, Describe, Group, Topic};
use crate::server::api::{Call, Handler, code};

pub(super) fn operations(call: &Call, group_id: &str, are_wanted: bool) -> i32 {
    if are_wanted { call.authorized_operations(Group, group_id) } else { i32::MIN }
}

impl Handler for ListGroupsRequest {
    async fn handle(self, call: &mut Call) -> ListGroupsResponse {
        let sees_all = call.has_cluster_override(Describe);
        let of_cores = call.on_each_core(async move |call: &Call| list(call, &self, sees_all).await).await;
        match of_cores.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(found) => ListGroupsResponse { groups: found.into_iter().flatten().collect(), ..Default::default() },
            Err(error) => ListGroupsResponse { error_code: code_of(&error), ..Default::default() },
        }
    }
}

/// The groups of this core.
async fn list(call: &Call, request: &ListGroupsRequest, sees_all: bool) -> Result<Vec<ListedGroup>, GroupError> {
    let filter = |words: &[String]| words.iter().map(|word| word.trim().to_ascii_lowercase()).collect::<Set<_>>();
    let passes = |filter: &Set<String>, word: &str| filter.is_empty() || filter.contains(&word.to_ascii_lowercase());
    let (mut states, types) = (filter(&request.states_filter), filter(&request.types_filter));
    // Kafka's filter spells this state so.
    if states.contains("not_ready") {
        states.insert("notready".into());
    }
    let is_wanted = |group: &ListedGroup| {
        passes(&states, &group.group_state)
            && passes(&types, &group.group_type)
            && (sees_all || call.is_authorized(Describe, Group, &group.group_id))
    };
    let found = call.api.groups.read_all(|groups: &Groups| groups.list().filter(is_wanted).collect::<Vec<_>>()).await?;
    Ok(found.into_iter().flatten().collect())
}

impl Handler for DescribeGroupsRequest {
    async fn handle(self, call: &mut Call) -> DescribeGroupsResponse {
        use describe_groups::DescribedGroup;
        let (version, includes_operations) = (call.version, self.include_authorized_operations);
        let refuse = move |error: GroupError| {
            // Before version 6, a group that does not exist is reported as Dead, with no error.
            let is_dead = matches!(error, GroupError::GroupNotFound(_));
            DescribedGroup {
                error_code: if is_dead && version < 6 { code::NONE } else { code_of(&error) },
                error_message: Some(error.to_string()),
                group_state: if is_dead { "Dead".into() } else { String::new() },
                ..Default::default()
            }
        };
        let describe = async move |call: &Call, group_id: String| {
            let found = decide(call, Describe, &group_id, |group, op| group.describe_classic(op)).await;
            let described = found.unwrap_or_else(refuse);
            let are_wanted = includes_operations && described.error_code == code::NONE;
            DescribedGroup { authorized_operations: operations(call, &group_id, are_wanted), group_id, ..described }
        };
        DescribeGroupsResponse {
            groups: each_once(call, self.groups, String::as_str, describe).await,
            ..Default::default()
        }
    }
}

impl Handler for ConsumerGroupDescribeRequest {
    async fn handle(self, call: &mut Call) -> ConsumerGroupDescribeResponse {
        use consumer_group_describe::DescribedGroup;
        let includes_operations = self.include_authorized_operations;
        let refuse = |error: GroupError| DescribedGroup {
            error_code: code_of(&error),
            error_message: Some(error.to_string()),
            ..Default::default()
        };
        let describe = async move |call: &Call, group_id: String| {
            let found = decide(call, Describe, &group_id, |group, op| group.describe_consumer(op)).await;
            let found = found.and_then(|group| {
                let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
                check_topics(call, assignments).map(|()| group)
            });
            let authorized_operations = operations(call, &group_id, includes_operations && found.is_ok());
            DescribedGroup { group_id, authorized_operations, ..found.unwrap_or_else(refuse) }
        };
        let groups = each_once(call, self.group_ids, String::as_str, describe).await;
        ConsumerGroupDescribeResponse { groups, ..Default::default() }
    }
}

/// Checks that the client may describe every topic in the assignments.
pub(super) fn check_topics<'a>(
    call: &Call,
    assignments: impl Iterator<Item = &'a consumer_group_describe::Assignment>,
) -> Result<(), GroupError> {
    let mut topics = assignments.flat_map(|assignment| &assignment.topic_partitions);
    if topics.all(|topic| call.authorize(Describe, Topic, &topic.topic_name).is_ok()) {
        Ok(())
    } else {
        Err(GroupError::ForbiddenTopic)
    }
}

impl Handler for DeleteGroupsRequest {
    async fn handle(self, call: &mut Call) -> DeleteGroupsResponse {
        let delete = async move |call: &Call, group_id: String| {
            let result = decide(call, Delete, &group_id, |group, op| group.delete(op)).await;
            let error_message = result.as_ref().err().map(GroupError::to_string);
            DeletableGroupResult { group_id, error_code: code_of_result(&result), error_message }
        };
        DeleteGroupsResponse {
            results: each_once(call, self.groups_names, String::as_str, delete).await,
            ..Default::default()
        }
    }
}
