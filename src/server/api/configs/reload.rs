//! Kafka's way to reload certificates: setting a listener's keystore or truststore, for one broker, to its current
//! file.

use std::path::Path;

use crate::cluster::controller::{ConfigChange, ConfigOp, ConfigResource, ControllerError};
use crate::replica::manager::ReplicaManager;

/// Performs the reload edits, which are not stored, and returns the remaining edits.
pub async fn apply_reloads(
    broker: &ReplicaManager,
    mut change: ConfigChange,
    validate_only: bool,
) -> Result<ConfigChange, ControllerError> {
    let mut others = Vec::new();
    for (name, edit) in std::mem::take(&mut change.edits) {
        let store = name.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
        let store = store.and_then(|(listener, key)| {
            let tls = broker.security.tls(&listener.to_ascii_uppercase())?;
            Some((tls, tls.file(key)?))
        });
        let Some((tls, file)) = store else {
            others.push((name, edit));
            continue;
        };
        if !matches!(change.subject, ConfigResource::Node(node) if node == broker.config.node_id) {
            return Err(ControllerError::InvalidRequest(format!(
                "{name} must be set for one broker, and sent to that broker"
            )));
        }
        if !matches!(&edit, ConfigOp::Set(path) if Path::new(path) == file) {
            let problem = format!("{name} can only be set to {}, which reloads that file", file.display());
            return Err(ControllerError::InvalidRequest(problem));
        }
        if !validate_only {
            tls.reload(&broker.host).await.map_err(|error| ControllerError::InvalidRequest(error.to_string()))?;
        }
    }
    Ok(ConfigChange { edits: others, ..change })
}
