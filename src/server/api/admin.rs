//! The context of the admin requests that brokers and controllers both serve.

use std::sync::Arc;

use super::broker_listing::BrokerView;
use super::code::Code;
use super::controller_api::ControllerApi;
use super::{Call, Caller, Handler};
use crate::cluster::driver::ControllerClient;
use crate::cluster::metadata::Image;
use crate::config::{Config, Loggers};
use crate::host::Host;
use crate::model::NodeId;
use crate::protocol::wire::Request;
use crate::security::{CLUSTER_NAME, Operation, ResourceType, Security};

/// A request that needs no partition, so that the controller listener can serve it too.
pub(super) trait AdminHandler: Request<Response: Send> + Send {
    async fn administer(self, call: &AdminCall<'_>) -> Self::Response;
}

impl<R: AdminHandler> Handler for R {
    async fn handle(self, call: &mut Call) -> Self::Response {
        let broker = &call.api.broker;
        let call = AdminCall {
            host: &broker.host,
            config: &broker.config,
            security: &broker.security,
            controller: &broker.controller,
            loggers: &broker.node_shared.loggers,
            caller: &call.caller,
            endpoint: Endpoint::Broker(call),
        };
        self.administer(&call).await
    }
}

/// The kind of listener that a request came to.
pub(super) enum Endpoint<'a> {
    Broker(&'a Call),
    Controller(&'a ControllerApi),
}

pub(super) struct AdminCall<'a> {
    pub host: &'a Host,
    pub config: &'a Arc<Config>,
    pub security: &'a Security,
    pub controller: &'a ControllerClient,
    pub loggers: &'a Loggers,
    pub caller: &'a Caller,
    pub endpoint: Endpoint<'a>,
}

impl AdminCall<'_> {
    pub fn image(&self) -> Arc<Image> {
        match self.endpoint {
            Endpoint::Broker(call) => call.api.broker.image(),
            Endpoint::Controller(api) => api.quorum.image(),
        }
    }

    pub fn authorize(&self, operation: Operation, kind: ResourceType, name: &str) -> Result<(), Code> {
        match self.endpoint {
            Endpoint::Broker(call) => call.authorize(operation, kind, name),
            Endpoint::Controller(api) => api.authorize(self.caller, operation, kind, name),
        }
    }

    pub fn authorize_cluster(&self, operation: Operation) -> Result<(), Code> {
        self.authorize(operation, ResourceType::Cluster, CLUSTER_NAME)
    }

    /// The node of a broker's id or, on the controller listener, of a controller's.
    pub fn node(&self, id: i32) -> Option<NodeId> {
        let is_controller = match self.endpoint {
            Endpoint::Broker(_) => false,
            Endpoint::Controller(api) => api.quorum.controllers().iter().any(|peer| peer.node.0 == id),
        };
        if is_controller { Some(NodeId(id)) } else { self.node_of_broker(id) }
    }

    pub fn node_of_broker(&self, id: i32) -> Option<NodeId> {
        BrokerView::new(&self.image(), self.caller).resolver().node(id)
    }
}
