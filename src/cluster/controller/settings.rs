//! The rules for changing the settings of topics, and their defaults.

use super::command::Command;
use super::refusal::each_once;
use super::{Controller, Draft, Outcomes, Refusal, broker_config};
use crate::cluster::metadata::{self, Image, Record};
use crate::config::{self, DescribedSetting, Kind, Layers, Overrides};
use crate::host::Instant;
use crate::model::{NodeId, PartitionId, Set, TopicName};
use crate::protocol::wire::{choice, message};

choice! {
    /// What has settings.
    #[derive(Hash)]
    pub enum Subject {
        Topic(String) = 0,
        Node(NodeId) = 1,
        Cluster = 2,
    }

    pub enum Edit {
        Set(String) = 0,
        Delete = 1,
        /// Adds items to a list. Like the next, it starts from the value that counts, which may be a default.
        Append(String) = 2,
        Subtract(String) = 3,
    }
}

message! {
    /// It is made whole or not at all.
    pub struct Alteration {
        subject: Subject,
        /// Whether the settings that it does not name are deleted.
        replaces: bool,
        edits: Vec<(String, Edit)>,
    }

    pub struct AlterSettings {
        alterations: Vec<Alteration>,
    }
}

impl Command for AlterSettings {
    type Reply = Outcomes<()>;

    fn decide(self, controller: &mut Controller, now: Instant, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        let (before, outcomes) = (draft.image().clone(), controller.alter(draft, &self.alterations));
        // A lower min.insync.replicas ends eligibility, and unclean elections may have been allowed.
        if !draft.image().has_same_defaults(&before) {
            controller.revise_all(now, draft, |_| {});
            return Ok(outcomes);
        }
        let mut altered = Vec::new();
        for alteration in &self.alterations {
            if let Subject::Topic(name) = &alteration.subject
                && let Some(topic) = draft
                    .image()
                    .topic(name)
                    .filter(|it| before.topic(name).is_some_and(|old| old.configs != it.configs))
            {
                altered.extend(
                    (0..topic.partitions.len() as i32).map(|index| (PartitionId { topic: topic.id, index }, ())),
                );
            }
        }
        controller.revise(now, draft, altered, |_, ()| {});
        Ok(outcomes)
    }
}

impl Controller {
    fn alter(&self, draft: &mut Draft, alterations: &[Alteration]) -> Outcomes<()> {
        let decide = |alteration: &Alteration| {
            let record = match &alteration.subject {
                Subject::Topic(name) => self.alter_topic(draft.image(), name, alteration)?,
                Subject::Node(node) => self.alter_defaults(draft.image(), Some(*node), alteration)?,
                Subject::Cluster => self.alter_defaults(draft.image(), None, alteration)?,
            };
            record.into_iter().for_each(|record| draft.push(record));
            Ok(())
        };
        each_once(alterations, |alteration| &alteration.subject, decide)
    }

    /// An internal topic is always compacted: retention would delete the state that it holds.
    pub(super) fn topic_settings(
        &self,
        image: &Image,
        name: &TopicName,
        mut own: Overrides,
    ) -> Result<Overrides, Refusal> {
        if metadata::is_internal(name) && own.entry("cleanup.policy".into()).or_insert("compact".into()) != "compact" {
            return Err(Refusal::InvalidConfig(format!("the cleanup.policy of {name} can only be compact")));
        }
        image.layers(&self.config).check_topic(&own).map_err(|error| Refusal::InvalidConfig(error.to_string()))?;
        Ok(own)
    }

    /// The cluster's live defaults over the brokers' cleanup policy. An edit of that list which started from the
    /// controller's own default would add `delete` to a topic that the brokers only compact.
    fn cluster_defaults(&self, image: &Image) -> Overrides {
        let policy = broker_config::cleanup_policy(&self.config, image);
        let of_brokers = policy.map(|policy| ("log.cleanup.policy".into(), policy.clone()));
        of_brokers.into_iter().chain(image.live_settings(None).clone()).collect()
    }

    /// There is no record if nothing changes.
    fn alter_topic(&self, image: &Image, name: &str, alteration: &Alteration) -> Result<Option<Record>, Refusal> {
        let topic = image.topic(name).ok_or(Refusal::UnknownTopic)?;
        let cluster = self.cluster_defaults(image);
        let layers = Layers { cluster: &cluster, ..image.layers(&self.config) };
        let own =
            alteration.apply(&topic.configs, || layers.describe_topic(&topic.configs, topic.replication_factor()))?;
        let own = self.topic_settings(image, &topic.name, own)?;
        Ok((own != topic.configs).then_some(Record::TopicSettings(topic.id, own)))
    }

    fn alter_defaults(
        &self,
        image: &Image,
        node: Option<NodeId>,
        alteration: &Alteration,
    ) -> Result<Option<Record>, Refusal> {
        let (before, none) = (image.live_settings(node), Overrides::new());
        let layers = Layers { node: if node.is_some() { before } else { &none }, ..image.layers(&self.config) };
        let live = alteration.apply(before, || {
            Layers { cluster: &self.cluster_defaults(image), ..layers }.describe_node(image.nodes().len())
        })?;
        let check = |after: Layers<'_>| {
            // Kafka too blames the request here, and the setting only for a topic.
            after.check_defaults().map_err(|error| Refusal::InvalidRequest(error.to_string()))
        };
        if node.is_some() {
            check(Layers { node: &live, ..layers })?;
        } else {
            let above = image.nodes().map(|node| image.live_settings(Some(node.id)));
            above.chain([&none]).try_for_each(|node| check(Layers { cluster: &live, node, ..layers }))?;
        }
        Ok((live != *before).then_some(Record::NodeSettings(node, live)))
    }
}

impl Alteration {
    fn apply(&self, before: &Overrides, describe: impl Fn() -> Vec<DescribedSetting>) -> Result<Overrides, Refusal> {
        let mut after = if self.replaces { Overrides::new() } else { before.clone() };
        let mut named = Set::default();
        for (name, edit) in &self.edits {
            if !named.insert(name) {
                return Err(Refusal::InvalidRequest(format!("the request names {name:.200} more than once")));
            }
            let list = || {
                let setting = describe().into_iter().find(|setting| setting.name == name && setting.kind == Kind::List);
                let refusal = || Refusal::InvalidConfig(format!("{name:.200} is not a setting that holds a list"));
                setting.map(|setting| setting.value.unwrap_or_default()).ok_or_else(refusal)
            };
            let value = match edit {
                Edit::Set(value) => storable(name, value)?,
                Edit::Append(more) => storable(name, &joined(items(&list()?).union(&items(&storable(name, more)?))))?,
                Edit::Subtract(less) => joined(items(&list()?).difference(&items(&storable(name, less)?))),
                Edit::Delete => {
                    after.remove(name);
                    continue;
                }
            };
            after.insert(name.clone(), value);
        }
        Ok(after)
    }
}

pub(super) fn storable(name: &str, value: &str) -> Result<String, Refusal> {
    let most = config::value_bytes_max(name);
    let too_long = || Refusal::InvalidConfig(format!("the value of {name:.200} has more than {most} bytes"));
    Some(value.trim()).filter(|value| value.len() <= most).map(Into::into).ok_or_else(too_long)
}

fn items(list: &str) -> Set<&str> {
    config::items(list).collect()
}

fn joined<'a>(items: impl Iterator<Item = &'a &'a str>) -> String {
    items.copied().collect::<Vec<_>>().join(",")
}
