//! FindCoordinator. There are no coordinators, but librdkafka uses lz4 only with a broker that offers this request.

use super::{Call, Handler, code};
use crate::wire::find_coordinator::{Coordinator, FindCoordinatorRequest, FindCoordinatorResponse};

impl Handler for FindCoordinatorRequest {
    async fn handle(self, _: &mut Call) -> FindCoordinatorResponse {
        let error_code = code::COORDINATOR_NOT_AVAILABLE;
        let nobody = |key| Coordinator { key, node_id: -1, port: -1, error_code, ..Default::default() };
        let coordinators = self.coordinator_keys.into_iter().map(nobody).collect();
        FindCoordinatorResponse { error_code, node_id: -1, port: -1, coordinators, ..Default::default() }
    }
}
