//! The requests that admin clients may send to the controller listener, as with `--bootstrap-controller` (Kafka's
//! ControllerApis). Any controller serves them, and forwards changes to the active one.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::admin::{AdminCall, AdminHandler, Endpoint};
use super::audit::AuditedChange;
use super::authorize::{self, Alter, Cluster};
use super::code::{self, Code};
use super::{Caller, CloseReason, Reply};
use crate::cluster::driver::{AdminService, ControllerClient, QuorumView};
use crate::cluster::raft::Address;
use crate::config::{Config, Loggers};
use crate::host::{Host, LocalFuture, RateLimitedLog};
use crate::protocol::wire::api_versions::{ApiVersionsRequest, ApiVersionsResponse};
use crate::protocol::wire::describe_cluster::{DescribeClusterBroker, DescribeClusterRequest, DescribeClusterResponse};
use crate::protocol::wire::{self, Request, RequestHeader, Writer};
use crate::security::{AccessRequest, CLUSTER_NAME, Operation, Principal, ResourceType, Security};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub struct ControllerApi {
    host: Host,
    config: Arc<Config>,
    security: Arc<Security>,
    controller: ControllerClient,
    loggers: Arc<Loggers>,
    pub(super) quorum: QuorumView,
    denials: RateLimitedLog,
}

macro_rules! served {
    ($($request:ty,)*) => {
        const SERVED: &[(i16, RangeInclusive<i16>)] =
            &[(DescribeClusterRequest::KEY, DescribeClusterRequest::VERSIONS), $((<$request>::KEY, <$request>::VERSIONS)),*];

        async fn dispatch(call: &AdminCall<'_>, header: RequestHeader, frame: &Bytes) -> Result<Writer, CloseReason> {
            match header.api_key {
                $(<$request>::KEY => Box::pin(respond::<$request>(call, header, frame)).await,)*
                other => Err(CloseReason::UnknownApi(other)),
            }
        }
    };
}

served! {
    wire::add_raft_voter::AddRaftVoterRequest,
    wire::alter_configs::AlterConfigsRequest,
    wire::alter_partition_reassignments::AlterPartitionReassignmentsRequest,
    wire::create_acls::CreateAclsRequest,
    wire::delete_acls::DeleteAclsRequest,
    wire::describe_acls::DescribeAclsRequest,
    wire::describe_configs::DescribeConfigsRequest,
    wire::describe_quorum::DescribeQuorumRequest,
    wire::incremental_alter_configs::IncrementalAlterConfigsRequest,
    wire::list_partition_reassignments::ListPartitionReassignmentsRequest,
    wire::remove_raft_voter::RemoveRaftVoterRequest,
    wire::unregister_broker::UnregisterBrokerRequest,
    wire::unregister_controller::UnregisterControllerRequest,
    wire::update_features::UpdateFeaturesRequest,
}

async fn respond<R: AdminHandler + 'static>(
    call: &AdminCall<'_>,
    header: RequestHeader,
    frame: &Bytes,
) -> Result<Writer, CloseReason> {
    let request = wire::decode_request::<R>(frame)?;
    let change = AuditedChange::of(&call.security.audit, call.caller, &request);
    let response = request.administer(call).await;
    change.into_iter().for_each(|change| change.finish(&response));
    Ok(Reply::new::<R>(header, &response, Vec::new()).frame)
}

impl ControllerApi {
    pub fn new(
        host: &Host,
        config: &Arc<Config>,
        security: &Arc<Security>,
        controller: &ControllerClient,
        loggers: &Arc<Loggers>,
        quorum: QuorumView,
    ) -> Self {
        Self {
            host: host.clone(),
            config: config.clone(),
            security: security.clone(),
            controller: controller.clone(),
            loggers: loggers.clone(),
            quorum,
            denials: RateLimitedLog::every(Duration::from_secs(1)),
        }
    }

    async fn respond(
        &self,
        listener: &str,
        principal: &Principal,
        address: IpAddr,
        frame: &Bytes,
    ) -> Result<Writer, CloseReason> {
        let Self { host, config, security, controller, loggers, .. } = self;
        let caller = &Caller::of_controller(listener.into(), address, principal.clone(), host.now());
        caller.denials.borrow_mut().begin_request();
        let header = RequestHeader::peek(frame)?;
        if header.api_key == DescribeClusterRequest::KEY {
            let response = self.describe_cluster(listener, caller, &wire::decode_request(frame)?);
            return Ok(Reply::new::<DescribeClusterRequest>(header, &response, Vec::new()).frame);
        }
        let endpoint = Endpoint::Controller(self);
        let call = AdminCall { host, config, security, controller, loggers, caller, endpoint };
        dispatch(&call, header, frame).await
    }

    pub(super) fn authorize(
        &self,
        caller: &Caller,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> Result<(), Code> {
        let request = AccessRequest { principal: caller.principal(), address: caller.address, operation, kind, name };
        let (image, denials, now) = (self.quorum.image(), &mut *caller.denials.borrow_mut(), self.host.wall_time());
        if self.security.authorizer.decide_rate_limited(denials, image.acls(), &request, now).apply() {
            return Ok(());
        }
        authorize::on_denial(&self.security, &self.denials, self.host.now(), &request);
        Err(authorize::denial(kind))
    }

    /// A client needs this response before any other. As in Kafka it takes Alter on the cluster, which keeps ordinary
    /// clients away from the controllers.
    fn describe_cluster(
        &self,
        listener: &str,
        caller: &Caller,
        request: &DescribeClusterRequest,
    ) -> DescribeClusterResponse {
        let refused =
            |error_code, error_message| DescribeClusterResponse { error_code, error_message, ..<_>::default() };
        if let Err(code) = self.authorize(caller, Alter, Cluster, CLUSTER_NAME) {
            return refused(code, None);
        }
        if request.endpoint_type != CONTROLLERS {
            let is_known = request.endpoint_type == BROKERS;
            let code = if is_known { code::MISMATCHED_ENDPOINT_TYPE } else { code::UNSUPPORTED_ENDPOINT_TYPE };
            let problem = format!("this is a controller's endpoint, not one of type {}", request.endpoint_type);
            return refused(code, Some(problem));
        }
        let brokers = self.quorum.controllers().into_iter().map(|peer| {
            let Address { host, port } = peer.address_on(listener).clone();
            DescribeClusterBroker { broker_id: peer.node.0, host, port: port.into(), ..Default::default() }
        });
        let image = self.quorum.image();
        let mut response = DescribeClusterResponse {
            endpoint_type: CONTROLLERS,
            cluster_id: image.advertised_cluster_id(),
            controller_id: self.quorum.leader().map_or(-1, |leader| leader.0),
            brokers: brokers.collect(),
            ..Default::default()
        };
        if request.include_cluster_authorized_operations {
            let (principal, address) = (caller.principal(), caller.address);
            response.cluster_authorized_operations = authorize::operation_bits(Cluster, |operation| {
                let request = AccessRequest { principal, address, operation, kind: Cluster, name: CLUSTER_NAME };
                self.security.authorizer.decide(image.acls(), &request, self.host.wall_time()).is_allowed()
            });
        }
        response
    }
}

impl AdminService for ControllerApi {
    fn api_versions(&self, request: &ApiVersionsRequest, version: i16) -> ApiVersionsResponse {
        request.response(version, SERVED)
    }

    fn serve<'a>(
        &'a self,
        listener: &'a str,
        principal: &'a Principal,
        address: IpAddr,
        frame: &'a Bytes,
    ) -> LocalFuture<'a, Result<Writer, String>> {
        Box::pin(async move {
            self.respond(listener, principal, address, frame).await.map_err(|reason| match reason {
                CloseReason::UnknownApi(_) => format!("{reason} here; clients must use a broker's listener"),
                _ => reason.to_string(),
            })
        })
    }
}
