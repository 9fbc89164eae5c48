//! Checks a change of settings against this node's file, certificates and name service, which the controller lacks.
//! As in Kafka, clients send a broker's settings to that broker.

use crate::cluster::controller::ControllerError::{InvalidConfig, InvalidRequest};
use crate::cluster::controller::{ConfigChange, ConfigOp, ConfigResource, ControllerError};
use crate::config::{self, ConfigLayers, Overrides};
use crate::model::NodeId;
use crate::server::api::admin::AdminCall;

pub async fn check(call: &AdminCall<'_>, change: &ConfigChange, validate_only: bool) -> Result<(), ControllerError> {
    match &change.subject {
        ConfigResource::Topic(_) => Ok(()),
        ConfigResource::Group(id) => check_group(call, id, change),
        ConfigResource::Node(node) => check_node(call, Some(*node), change, validate_only).await,
        ConfigResource::Cluster => check_node(call, None, change, validate_only).await,
    }
}

/// The release of peer version 0 reloads a store without storing its path, and a certificate may expire in the middle of
/// an upgrade. So a change that only reloads is emptied, once [`check`] has carried it out, until the version has risen.
pub fn omit_reloads(call: &AdminCall<'_>, change: &mut ConfigChange) {
    let is_reload = |(key, edit): &(String, ConfigOp)| match edit {
        ConfigOp::Set(path) => call.config.store_file(key) == Some(path.trim().as_ref()),
        _ => false,
    };
    let is_own = change.subject == ConfigResource::Node(call.config.node_id);
    if is_own && call.image().peer_version() == 0 && change.edits.iter().all(is_reload) {
        change.edits.clear();
    }
}

/// The settings that the change gives a value, out of those `after` it.
fn assigned(change: &ConfigChange, after: &Overrides) -> Overrides {
    let names = change.edits.iter().filter(|(_, edit)| *edit != ConfigOp::Delete).map(|(name, _)| name);
    names.map(|name| (name.clone(), after[name].clone())).collect()
}

fn check_group(call: &AdminCall<'_>, id: &str, change: &ConfigChange) -> Result<(), ControllerError> {
    let image = call.image();
    let (layers, before) = (image.layers(call.config), image.group_settings(id));
    let after = change.apply(before, || layers.describe_group(before))?;
    layers.check_group_bounds(&after, &assigned(change, &after)).map_err(InvalidConfig)
}

async fn check_node(
    call: &AdminCall<'_>,
    node: Option<NodeId>,
    change: &ConfigChange,
    validate_only: bool,
) -> Result<(), ControllerError> {
    let (image, none) = (call.image(), Overrides::new());
    let before = image.dynamic_settings(node);
    let layers = ConfigLayers { node: if node.is_some() { before } else { &none }, ..image.layers(call.config) };
    let after = change.apply(before, || layers.describe_node(image.nodes().len()))?;
    let layers = if node.is_some() {
        ConfigLayers { node: &after, ..layers }
    } else {
        ConfigLayers { cluster: &after, ..layers }
    };
    let (assigned, is_own) = (assigned(change, &after), node == Some(call.config.node_id));
    if let Some(key) = assigned.keys().find(|key| node.is_some() && !is_own && config::is_checked_by_its_node(key)) {
        return Err(InvalidRequest(format!("{key} must be sent to the node that it is for")));
    }
    layers.check_against_file(&assigned).map_err(|error| InvalidRequest(error.to_string()))?;
    if assigned.contains_key("max.connections.per.ip.overrides") {
        let mut limits = layers.connection_limits();
        call.host.spawn_blocking(move || limits.resolve()).await.map_err(InvalidRequest)?;
    }
    let (assigned, after) = (config::security_overrides(&assigned), config::security_overrides(&after));
    if is_own && !call.config.has_dynamic_listener_config {
        let refused =
            |key| InvalidRequest(format!("{key} cannot be set, because dynamic.listener.config.enable is false"));
        return assigned.keys().next().map(refused).map_or(Ok(()), Err);
    }
    if is_own && (!assigned.is_empty() || after != config::security_overrides(before)) {
        check_security(call, &assigned, after).await.map_err(InvalidRequest)?;
        // Setting a store to the path that it has already is Kafka's way to reload it.
        if !validate_only {
            call.security.reload(call.host).await;
        }
    }
    Ok(())
}

async fn check_security(call: &AdminCall<'_>, assigned: &Overrides, after: Overrides) -> Result<(), String> {
    assigned.iter().try_for_each(|(key, value)| call.config.check_security_override(key, value))?;
    let config = call.config.clone();
    let settings = call.host.spawn_blocking(move || config.listener_settings(&after)).await;
    let settings = settings.map_err(|error| error.to_string())?;
    call.security.check(call.host, settings).await.map_err(|error| error.to_string())
}
