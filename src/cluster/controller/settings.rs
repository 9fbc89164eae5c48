//! Changes to the dynamic settings of topics, nodes and groups (Kafka's ConfigurationControlManager).

use super::command::Command;
use super::error::decide_unique;
use super::{ChangeResults, Controller, ControllerError, MetadataDelta, broker_config};
use crate::cluster::metadata::{self, Image, Record};
use crate::config::{self, ConfigLayers, ConfigType, DescribedSetting, Overrides};
use crate::host::Instant;
use crate::model::{NodeId, PartitionId, Set, TopicName};
use crate::protocol::wire::{choice, message};

/// The limit on groups with settings of their own. Every node keeps all of them in memory.
const GROUPS_MAX: usize = 20_000;
const GROUP_ID_BYTES_MAX: usize = 1024;

choice! {
    /// The resource whose settings are changed.
    #[derive(Hash)]
    pub enum ConfigResource {
        Topic(String) = 0,
        Node(NodeId) = 1,
        Cluster = 2,
        /// Only in [`AlterGroupSettings`].
        Group(String) = 3,
    }

    pub enum ConfigOp {
        Set(String) = 0,
        Delete = 1,
        /// Adds items to a list. Like `Subtract`, it starts from the effective value, which may be a default.
        Append(String) = 2,
        Subtract(String) = 3,
    }
}

message! {
    /// Applied atomically.
    pub struct ConfigChange {
        subject: ConfigResource,
        /// Whether the settings that it does not name are deleted.
        replaces: bool,
        edits: Vec<(String, ConfigOp)>,
    }

    pub struct AlterSettings {
        changes: Vec<ConfigChange>,
    }

    /// The same as a command of peer version 1, which may also name groups.
    pub struct AlterGroupSettings {
        changes: Vec<ConfigChange>,
    }
}

impl Command for AlterGroupSettings {
    type Reply = ChangeResults<()>;

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<Self::Reply, ControllerError> {
        AlterSettings { changes: self.changes }.decide(controller, now, delta)
    }
}

impl Command for AlterSettings {
    type Reply = ChangeResults<()>;

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<Self::Reply, ControllerError> {
        let (before, results) = (delta.image().clone(), controller.alter(delta, &self.changes));
        // A lower min.insync.replicas clears the ELR, and unclean elections may have been enabled.
        if !delta.image().has_same_defaults(&before) {
            controller.change_all_partitions(now, delta, |_| {});
            return Ok(results);
        }
        let mut altered = Vec::new();
        for change in &self.changes {
            if let ConfigResource::Topic(name) = &change.subject
                && let Some(topic) = delta
                    .image()
                    .topic(name)
                    .filter(|it| before.topic(name).is_some_and(|old| old.configs != it.configs))
            {
                altered.extend(
                    (0..topic.partitions.len() as i32).map(|index| (PartitionId { topic: topic.id, index }, ())),
                );
            }
        }
        controller.change_partitions(now, delta, altered, |_, ()| {});
        Ok(results)
    }
}

impl Controller {
    fn alter(&self, delta: &mut MetadataDelta, changes: &[ConfigChange]) -> ChangeResults<()> {
        let decide = |change: &ConfigChange| {
            let record = match &change.subject {
                ConfigResource::Topic(name) => self.alter_topic(delta.image(), name, change)?,
                ConfigResource::Node(node) => self.alter_defaults(delta.image(), Some(*node), change)?,
                ConfigResource::Cluster => self.alter_defaults(delta.image(), None, change)?,
                ConfigResource::Group(id) => self.alter_group(delta.image(), id, change)?,
            };
            if record.as_ref().is_some_and(needs_peer_version_1) {
                self.require_peer_version(delta, 1)?;
            }
            record.into_iter().for_each(|record| delta.push(record));
            Ok(())
        };
        decide_unique(changes, |change| &change.subject, decide)
    }

    /// An internal topic is always compacted: retention would delete the state that it holds.
    pub(super) fn topic_settings(
        &self,
        image: &Image,
        name: &TopicName,
        mut own: Overrides,
    ) -> Result<Overrides, ControllerError> {
        if metadata::is_internal(name.as_str())
            && own.entry("cleanup.policy".into()).or_insert("compact".into()) != "compact"
        {
            return Err(ControllerError::InvalidConfig(format!("the cleanup.policy of {name} can only be compact")));
        }
        image
            .layers(&self.config)
            .check_topic(&own)
            .map_err(|error| ControllerError::InvalidConfig(error.to_string()))?;
        Ok(own)
    }

    /// The cluster's dynamic defaults, layered over the brokers' cleanup policy. If a list edit started from the
    /// controller's own default, it would add `delete` to a topic that the brokers only compact.
    fn cluster_defaults(&self, image: &Image) -> Overrides {
        let policy = broker_config::cleanup_policy(&self.config, image);
        let of_brokers = policy.map(|policy| ("log.cleanup.policy".into(), policy.clone()));
        of_brokers.into_iter().chain(image.dynamic_settings(None).clone()).collect()
    }

    /// Returns `None` if nothing changes.
    fn alter_topic(&self, image: &Image, name: &str, change: &ConfigChange) -> Result<Option<Record>, ControllerError> {
        let topic = image.topic(name).ok_or(ControllerError::UnknownTopic)?;
        let cluster = self.cluster_defaults(image);
        let layers = ConfigLayers { cluster: &cluster, ..image.layers(&self.config) };
        let own = change.apply(&topic.configs, || layers.describe_topic(&topic.configs, topic.replication_factor()))?;
        let own = self.topic_settings(image, &topic.name, own)?;
        Ok((own != topic.configs).then_some(Record::TopicSettings(topic.id, own)))
    }

    fn alter_defaults(
        &self,
        image: &Image,
        node: Option<NodeId>,
        change: &ConfigChange,
    ) -> Result<Option<Record>, ControllerError> {
        let (before, none) = (image.dynamic_settings(node), Overrides::new());
        let layers = ConfigLayers { node: if node.is_some() { before } else { &none }, ..image.layers(&self.config) };
        let live = change.apply(before, || {
            ConfigLayers { cluster: &self.cluster_defaults(image), ..layers }.describe_node(image.nodes().len())
        })?;
        let check = |after: ConfigLayers<'_>| {
            // Like Kafka, return INVALID_REQUEST here, and INVALID_CONFIG only for a topic.
            after.check_defaults().map_err(|error| ControllerError::InvalidRequest(error.to_string()))
        };
        if node.is_some() {
            check(ConfigLayers { node: &live, ..layers })?;
        } else {
            let above = image.nodes().map(|node| image.dynamic_settings(Some(node.id)));
            above.chain([&none]).try_for_each(|node| check(ConfigLayers { cluster: &live, node, ..layers }))?;
        }
        Ok((live != *before).then_some(Record::NodeSettings(node, live)))
    }

    /// The node that received the request has checked the bounds, which a dedicated controller's file may lack.
    fn alter_group(&self, image: &Image, id: &str, change: &ConfigChange) -> Result<Option<Record>, ControllerError> {
        if !(1..=GROUP_ID_BYTES_MAX).contains(&id.len()) {
            let problem = format!("a group with settings needs an id of 1 to {GROUP_ID_BYTES_MAX} bytes");
            return Err(ControllerError::InvalidRequest(problem));
        }
        let before = image.group_settings(id);
        let own = change.apply(before, || image.layers(&self.config).describe_group(before))?;
        config::check_group(&own).map_err(ControllerError::InvalidConfig)?;
        if before.is_empty() && !own.is_empty() && image.configured_groups().len() >= GROUPS_MAX {
            return Err(ControllerError::Policy(format!("{GROUPS_MAX} groups have settings, which is the most")));
        }
        Ok((own != *before).then(|| Record::GroupSettings(id.into(), own)))
    }
}

fn needs_peer_version_1(record: &Record) -> bool {
    match record {
        Record::NodeSettings(_, dynamic) => !dynamic.keys().all(|key| config::is_in_peer_version_0(key)),
        Record::TopicSettings(_, own) => !config::is_topic_in_peer_version_0(own),
        other => matches!(other, Record::GroupSettings(..)),
    }
}

impl ConfigChange {
    /// The settings after the change. `describe` gives the effective values before it.
    pub fn apply(
        &self,
        before: &Overrides,
        describe: impl Fn() -> Vec<DescribedSetting>,
    ) -> Result<Overrides, ControllerError> {
        let mut after = if self.replaces { Overrides::new() } else { before.clone() };
        let mut named = Set::default();
        for (name, edit) in &self.edits {
            if !named.insert(name) {
                return Err(ControllerError::InvalidRequest(format!("the request names {name:.200} more than once")));
            }
            let list = || {
                let described = describe().into_iter().find(|setting| setting.name == *name);
                let setting = described.filter(|setting| setting.kind == ConfigType::List);
                let error =
                    || ControllerError::InvalidConfig(format!("{name:.200} is not a setting that holds a list"));
                let unset = || config::is_dynamic_list(name).then(String::new);
                setting.map(|setting| setting.value.unwrap_or_default()).or_else(unset).ok_or_else(error)
            };
            let value = match edit {
                ConfigOp::Set(value) => storable(name, value)?,
                ConfigOp::Append(more) => {
                    storable(name, &joined(items(&list()?).union(&items(&storable(name, more)?))))?
                }
                ConfigOp::Subtract(less) => joined(items(&list()?).difference(&items(&storable(name, less)?))),
                ConfigOp::Delete => {
                    after.remove(name);
                    continue;
                }
            };
            after.insert(name.clone(), value);
        }
        Ok(after)
    }
}

pub(super) fn storable(name: &str, value: &str) -> Result<String, ControllerError> {
    let most = config::value_bytes_max(name);
    let too_long = || ControllerError::InvalidConfig(format!("the value of {name:.200} has more than {most} bytes"));
    Some(value.trim()).filter(|value| value.len() <= most).map(Into::into).ok_or_else(too_long)
}

fn items(list: &str) -> Set<&str> {
    config::items(list).collect()
}

fn joined<'a>(items: impl Iterator<Item = &'a &'a str>) -> String {
    items.copied().collect::<Vec<_>>().join(",")
}
