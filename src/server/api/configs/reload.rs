//! Kafka's way to reload certificates: a listener's store is set, for one broker, to the file that it has already.

use std::path::Path;

use crate::cluster::controller::{Alteration, Edit, Refusal, Subject};
use crate::replica::manager::Broker;

/// Carries out such edits, which are not stored, and leaves the others.
pub async fn take_from(
    broker: &Broker,
    mut alteration: Alteration,
    validate_only: bool,
) -> Result<Alteration, Refusal> {
    let mut others = Vec::new();
    for (name, edit) in std::mem::take(&mut alteration.edits) {
        let store = name.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
        let store = store.and_then(|(listener, key)| {
            let tls = broker.security.tls(&listener.to_ascii_uppercase())?;
            Some((tls, tls.file(key)?))
        });
        let Some((tls, file)) = store else {
            others.push((name, edit));
            continue;
        };
        if !matches!(alteration.subject, Subject::Node(node) if node == broker.config.node_id) {
            return Err(Refusal::InvalidRequest(format!("{name} must be set for one broker, and sent to that broker")));
        }
        if !matches!(&edit, Edit::Set(path) if Path::new(path) == file) {
            let problem = format!("{name} can only be set to {}, which reloads that file", file.display());
            return Err(Refusal::InvalidRequest(problem));
        }
        if !validate_only {
            tls.reload(&broker.host).await.map_err(|error| Refusal::InvalidRequest(error.to_string()))?;
        }
    }
    Ok(Alteration { edits: others, ..alteration })
}
