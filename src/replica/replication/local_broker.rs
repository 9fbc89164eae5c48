//! Supplies a shard's metadata and security settings to the handshake between brokers.

use crate::host::{Host, Socket};
use crate::model::{BrokerEpoch, BrokerId};
use crate::protocol::transport::Disconnect;
use crate::protocol::transport::handshake::{BrokerIdentity, LocalBroker, PeerOrigin};
use crate::replica::manager::ReplicaManager;
use crate::security::Principal;

impl LocalBroker for ReplicaManager {
    type Principal = Principal;

    fn host(&self) -> &Host {
        &self.host
    }

    fn identity(&self) -> BrokerIdentity {
        BrokerIdentity { cluster: self.image().quorum_id().current, id: self.id, broker_epoch: self.broker_epoch }
    }

    fn inter_broker_listener(&self) -> &str {
        &self.config.cluster.inter_broker_listener
    }

    fn connects_on(&self, broker: BrokerId, listener: &str) -> bool {
        self.image().node_with(broker).is_some_and(|node| !node.is_fenced() && node.inter_broker_listener == listener)
    }

    fn address_of(&self, broker: BrokerId) -> Option<(String, u16)> {
        self.image().address(broker, self.inter_broker_listener()).map(|(host, port)| (host.into(), port))
    }

    fn broker_epoch_of(&self, broker: BrokerId) -> Option<BrokerEpoch> {
        self.image().node_with(broker).map(|node| node.broker_epoch)
    }

    async fn authenticate(&self, socket: Box<dyn Socket>, server_name: &str) -> Result<Box<dyn Socket>, Disconnect> {
        let listener = self.inter_broker_listener();
        Ok(self.security.client_handshake(&self.host, &self.config, listener, socket, server_name).await?)
    }

    fn is_authorized(&self, origin: &PeerOrigin<Principal>) -> bool {
        self.security.allows_as_peer(&self.host, self.image().acls(), &origin.principal, origin.address)
    }

    async fn until_revoked(&self, origin: &PeerOrigin<Principal>) {
        self.security.authorizer.until_revoked(&self.host, &origin.principal, || self.is_authorized(origin)).await;
    }
}
