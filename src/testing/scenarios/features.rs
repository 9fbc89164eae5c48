//! Features, and the check in ApiVersions that a client has reached the broker that it meant.

use super::*;
use crate::protocol::wire::api_versions::ApiVersionsRequest;
use crate::protocol::wire::metadata::MetadataRequest;
use crate::protocol::wire::update_features::{FeatureUpdateKey, UpdateFeaturesRequest};

fn request(cluster_id: Option<&str>, node_id: i32) -> ApiVersionsRequest {
    let (client_software_name, client_software_version) = ("story".into(), "1".into());
    ApiVersionsRequest {
        client_software_name,
        client_software_version,
        cluster_id: cluster_id.map(Into::into),
        node_id,
    }
}

#[test]
fn a_client_that_meant_another_cluster_or_broker_is_told_to_bootstrap_again() {
    scenario(&[], async |server| {
        let mut link = server.connect(1).await;
        let ours = link.call(12, &MetadataRequest::default()).await.cluster_id;
        for (cluster, node, expected) in [
            (ours.as_deref(), 10_001, code::NONE),
            (None, -1, code::NONE),
            (ours.as_deref(), 1, code::REBOOTSTRAP_REQUIRED),
            (Some("another"), 10_001, code::REBOOTSTRAP_REQUIRED),
            (ours.as_deref(), -1, code::INVALID_REQUEST),
            (None, 10_001, code::INVALID_REQUEST),
        ] {
            let response = link.call(5, &request(cluster, node)).await;
            assert_eq!((response.error_code, response.api_keys.is_empty()), (expected, expected != code::NONE));
        }
    });
}

#[test]
fn a_feature_can_be_updated_only_to_its_finalized_level() {
    scenario(&[], async |server| {
        let mut link = server.connect(0).await;
        let finalized = link.call(5, &request(None, -1)).await.finalized_features;
        let finalized = Vec::from_iter(finalized.iter().map(|it| (it.name.as_str(), it.max_version_level)));
        assert!(finalized.contains(&("metadata.version", 33)) && finalized.contains(&("transaction.version", 2)));
        let mut update = async |updates: &[(&str, i16)]| {
            let update = |&(name, max_version_level): &(&str, i16)| FeatureUpdateKey {
                feature: name.into(),
                max_version_level,
                ..Default::default()
            };
            let request =
                UpdateFeaturesRequest { feature_updates: updates.iter().map(update).collect(), ..<_>::default() };
            let response = link.call(1, &request).await;
            (response.error_code, response.results.len())
        };
        assert_eq!(update(&finalized).await, (code::NONE, finalized.len()));
        for other in [("transaction.version", 1), ("share.version", 1), ("unknown", 0)] {
            assert_eq!(update(&[finalized[0], other]).await, (code::INVALID_UPDATE_VERSION, 0));
        }
    });
}
