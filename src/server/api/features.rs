//! The features that ApiVersions reports, and UpdateFeatures (KIP-584). Each feature has exactly one level.

use super::admin::{AdminCall, AdminHandler};
use super::authorize::Alter;
use super::code::{self, ApiError};
use crate::protocol::wire::api_versions::{ApiVersionsResponse, FinalizedFeatureKey, SupportedFeatureKey};
use crate::protocol::wire::update_features::{
    FeatureUpdateKey, UpdatableFeatureResult, UpdateFeaturesRequest, UpdateFeaturesResponse,
};

/// The features of Kafka 4.4, each with its level here. Level 0 means that the feature is off.
const FEATURES: [(&str, i16); 7] = [
    // KIP-966.
    ("eligible.leader.replicas.version", 1),
    // KIP-848.
    ("group.version", 1),
    // KIP-853: voters can be added and removed.
    ("kraft.version", 1),
    // 4.4-IV2, from which tools tell the release whose requests and settings a cluster knows.
    ("metadata.version", 33),
    // KIP-932, with the dead letters of KIP-1191.
    ("share.version", 2),
    // KIP-1071.
    ("streams.version", 1),
    // KIP-890.
    ("transaction.version", 2),
];
/// Clients keep the features with the highest epoch that any broker has reported, so it must rise with a release that
/// changes them.
const EPOCH: i64 = 2;

/// A response that has only the features.
pub fn response() -> ApiVersionsResponse {
    let enabled = || FEATURES.into_iter().filter(|(_, level)| *level > 0);
    let supported =
        |(name, level): (&str, _)| SupportedFeatureKey { name: name.into(), min_version: level, max_version: level };
    let finalized = |(name, level): (&str, _)| FinalizedFeatureKey {
        name: name.into(),
        min_version_level: level,
        max_version_level: level,
    };
    ApiVersionsResponse {
        supported_features: enabled().map(supported).collect(),
        finalized_features_epoch: EPOCH,
        finalized_features: enabled().map(finalized).collect(),
        ..Default::default()
    }
}

/// Only an update to the present level succeeds. As in Kafka, one invalid update fails them all.
impl AdminHandler for UpdateFeaturesRequest {
    async fn administer(self, call: &AdminCall<'_>) -> UpdateFeaturesResponse {
        let authorized = call.authorize_cluster(Alter).map_err(ApiError::from);
        let result = authorized.and_then(|()| self.feature_updates.iter().try_for_each(check));
        let updated = self.feature_updates.into_iter().filter(|_| result.is_ok());
        let results = updated.map(|it| UpdatableFeatureResult { feature: it.feature, ..Default::default() }).collect();
        let (error_code, error_message) = code::with_message(result);
        UpdateFeaturesResponse { error_code, error_message, results, ..Default::default() }
    }
}

fn check(FeatureUpdateKey { feature, max_version_level: wanted, .. }: &FeatureUpdateKey) -> Result<(), ApiError> {
    let problem = match FEATURES.into_iter().find(|(name, _)| name == feature) {
        Some((_, level)) if level == *wanted => return Ok(()),
        Some((_, level)) => format!("{feature} cannot be {wanted}; ringmill supports only level {level}"),
        None => format!("there is no feature {feature:.200}"),
    };
    Err(ApiError { code: code::INVALID_UPDATE_VERSION, message: Some(problem) })
}
