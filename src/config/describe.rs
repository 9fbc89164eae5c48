//! Settings as DescribeConfigs reports them: the effective value, and its synonyms from every layer.

use std::borrow::Cow;

use super::dynamic::dynamic_key;
use super::dynamic_keys::Effect;
use super::group_overrides::GROUP_KEYS;
use super::node_keys::{NODE_KEYS, NodeKey};
use super::throttle::RATES;
use super::topic::{FALLBACKS, FIXED, INTERNAL_SEGMENT_BYTES, SUPPORTED, THROTTLED, TopicSetting};
use super::tuning::TUNING;
use super::{ConfigLayers, ConfigType, Overrides, TopicConfig};
use crate::model::Set;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DescribedSetting {
    pub name: Cow<'static, str>,
    pub kind: ConfigType,
    pub value: Option<String>,
    pub read_only: bool,
    /// Highest precedence first.
    pub synonyms: Vec<Synonym>,
}

/// A setting's value in one layer, under the name that it has there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: Cow<'static, str>,
    pub value: String,
    pub source: ConfigSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigSource {
    Topic,
    Group,
    Node,
    Cluster,
    File,
    Default,
}

impl DescribedSetting {
    pub fn source(&self) -> ConfigSource {
        self.synonyms.first().map_or(ConfigSource::Default, |synonym| synonym.source)
    }

    fn of_synonyms(
        name: impl Into<Cow<'static, str>>,
        kind: ConfigType,
        synonyms: impl IntoIterator<Item = Option<Synonym>>,
    ) -> Self {
        let synonyms: Vec<_> = synonyms.into_iter().flatten().collect();
        Self {
            name: name.into(),
            kind,
            value: synonyms.first().map(|first| first.value.clone()),
            read_only: false,
            synonyms,
        }
    }
}

fn synonym(name: impl Into<Cow<'static, str>>, value: Option<&String>, source: ConfigSource) -> Option<Synonym> {
    Some(Synonym { value: value?.clone(), name: name.into(), source })
}

fn by_name(settings: impl Iterator<Item = DescribedSetting>) -> Vec<DescribedSetting> {
    let mut settings: Vec<_> = settings.collect();
    settings.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    settings
}

impl ConfigLayers<'_> {
    /// Every setting of a topic, ordered by name.
    pub fn describe_topic(&self, own: &Overrides, replication_factor: usize) -> Vec<DescribedSetting> {
        let from_topic = |name: &'static str| synonym(name, own.get(name), ConfigSource::Topic);
        let supported = self.defaults(replication_factor).map(|(setting, mut described)| {
            let name = setting.name;
            if let Some(mut first) = from_topic(name) {
                first.value = setting.canonical(first.value);
                described.value = Some(first.value.clone());
                described.synonyms.insert(0, first);
            }
            DescribedSetting { name: name.into(), ..described }
        });
        let without_node_key = FIXED.into_iter().chain(THROTTLED.map(|name| (name, ConfigType::List, "")));
        let default = |name: &'static str, value: &str| synonym(name, Some(&value.into()), ConfigSource::Default);
        let others = without_node_key.map(|(name, kind, value)| {
            DescribedSetting::of_synonyms(name, kind, [from_topic(name), default(name, value)])
        });
        let tuning = TUNING.iter().map(|setting| {
            let value = own.get(setting.name).and_then(|value| setting.canonical(value).ok());
            let synonyms = [synonym(setting.name, value.as_ref(), ConfigSource::Topic)]
                .into_iter()
                .chain(setting.broker_key.into_iter().flat_map(|key| self.dynamic(key)))
                .chain(setting.default.map(|value| default(setting.broker_key.unwrap_or(setting.name), value)));
            DescribedSetting::of_synonyms(setting.name, setting.kind, synonyms)
        });
        let tuning = tuning.filter(|setting| setting.value.is_some());
        let internal = from_topic(INTERNAL_SEGMENT_BYTES)
            .map(|set| DescribedSetting::of_synonyms(INTERNAL_SEGMENT_BYTES, ConfigType::Int, [Some(set)]));
        by_name(supported.chain(others).chain(tuning).chain(internal))
    }

    /// Every supported node setting, and any other that is set dynamically, ordered by name. Defaults that depend on
    /// the cluster's size are those of a topic created now.
    pub fn describe_node(&self, registered_nodes: usize) -> Vec<DescribedSetting> {
        let automatic = self.file.automatic_replication_factor(registered_nodes);
        let factor = self.file.default_replication_factor.unwrap_or(automatic) as usize;
        let own = NODE_KEYS.iter().map(|key| self.node_setting(key, registered_nodes));
        let supported: Vec<_> = self.defaults(factor).map(|(_, described)| described).chain(own).collect();
        let others: Vec<_> =
            self.set_dynamically().filter(|it| supported.iter().all(|own| own.name != it.name)).collect();
        by_name(supported.into_iter().chain(others))
    }

    fn node_setting(&self, &NodeKey { key, kind, get }: &NodeKey, registered_nodes: usize) -> DescribedSetting {
        let given = self
            .in_file(key)
            .or_else(|| synonym(key, get(self.file, registered_nodes).as_ref(), ConfigSource::Default));
        let read_only = dynamic_key(key).is_none_or(|known| matches!(known.effect, Effect::Refused(_)));
        DescribedSetting {
            read_only,
            ..DescribedSetting::of_synonyms(key, kind, self.dynamic(key).into_iter().chain([given]))
        }
    }

    /// Only the dynamic cluster-wide defaults.
    pub fn describe_cluster(&self) -> Vec<DescribedSetting> {
        by_name(ConfigLayers { node: &Overrides::new(), ..*self }.set_dynamically())
    }

    /// A key from a newer release may be a secret, so it is described as one.
    fn set_dynamically(&self) -> impl Iterator<Item = DescribedSetting> {
        Set::from_iter(self.node.keys().chain(self.cluster.keys())).into_iter().map(|key| {
            let kind = (SUPPORTED.iter().find(|it| it.broker_key == key).map(|it| it.kind))
                .or_else(|| TUNING.iter().find(|it| it.broker_key == Some(key)).map(|it| it.kind))
                .or_else(|| RATES.contains(&key.as_str()).then_some(ConfigType::Long))
                .or_else(|| dynamic_key(key).map(|known| known.domain.kind()));
            DescribedSetting::of_synonyms(key.clone(), kind.unwrap_or(ConfigType::Password), self.dynamic(key))
        })
    }

    /// The settings of a group that have an effect, and any other that it has, ordered by name.
    pub fn describe_group(&self, own: &Overrides) -> Vec<DescribedSetting> {
        by_name(GROUP_KEYS.iter().filter_map(|&(name, domain)| {
            let set = synonym(name, own.get(name), ConfigSource::Group);
            let value = self.group_value(own, name).or_else(|| own.get(name).cloned());
            let default = NODE_KEYS.iter().find(|it| it.key.strip_prefix("group.") == Some(name));
            let defaults = default.into_iter().flat_map(|default| self.node_setting(default, 0).synonyms);
            let described =
                DescribedSetting::of_synonyms(name, domain.kind(), [set].into_iter().chain(defaults.map(Some)));
            Some(DescribedSetting { value: Some(value?), ..described })
        }))
    }

    /// The default of each topic setting, under its broker-level key.
    fn defaults(&self, replication_factor: usize) -> impl Iterator<Item = (&'static TopicSetting, DescribedSetting)> {
        let [effective, built_in] = [self.topic_config(&Overrides::new()), TopicConfig::default()]
            .map(|config| TopicConfig { min_insync_replicas: config.min_isr(replication_factor), ..config });
        SUPPORTED.iter().map(move |setting| {
            let key = setting.broker_key;
            let fallbacks = FALLBACKS.into_iter().rev().filter(|(.., name)| *name == setting.name);
            let synonyms = (self.dynamic(key).into_iter())
                .chain([self.in_file(key)])
                .chain(fallbacks.map(|(fallback, ..)| self.in_file(fallback)))
                .chain([synonym(key, Some(&(setting.get)(&built_in)), ConfigSource::Default)]);
            let described = DescribedSetting::of_synonyms(key, setting.kind, synonyms);
            // The value is the effective one, because a fallback key has another unit.
            (setting, DescribedSetting { value: Some((setting.get)(&effective)), ..described })
        })
    }

    fn dynamic(&self, key: &str) -> [Option<Synonym>; 2] {
        [(self.node, ConfigSource::Node), (self.cluster, ConfigSource::Cluster)]
            .map(|(layer, source)| layer.get(key).and_then(|value| synonym(key.to_owned(), Some(value), source)))
    }

    fn in_file(&self, key: &'static str) -> Option<Synonym> {
        synonym(key, self.file.given.get(key), ConfigSource::File)
    }
}
