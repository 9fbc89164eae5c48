//! Settings as DescribeConfigs reports them: the effective value, and its synonyms from every layer.

use super::node_keys::{NODE_KEYS, NodeKey};
use super::throttle::RATES;
use super::topic::{FALLBACKS, FIXED, INTERNAL_SEGMENT_BYTES, SUPPORTED, THROTTLED, TopicSetting};
use super::tuning::TUNING;
use super::{ConfigLayers, ConfigType, Overrides, TopicConfig};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DescribedSetting {
    pub name: &'static str,
    pub kind: ConfigType,
    pub value: Option<String>,
    pub read_only: bool,
    /// Highest precedence first.
    pub synonyms: Vec<Synonym>,
}

/// A setting's value in one layer, under the name that it has there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: String,
    pub source: ConfigSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigSource {
    Topic,
    Node,
    Cluster,
    File,
    Default,
}

impl DescribedSetting {
    pub fn source(&self) -> ConfigSource {
        self.synonyms.first().map_or(ConfigSource::Default, |synonym| synonym.source)
    }

    fn of_synonyms(name: &'static str, kind: ConfigType, synonyms: impl IntoIterator<Item = Option<Synonym>>) -> Self {
        let synonyms: Vec<_> = synonyms.into_iter().flatten().collect();
        Self { name, kind, value: synonyms.first().map(|first| first.value.clone()), read_only: false, synonyms }
    }
}

fn synonym(name: &'static str, value: Option<&String>, source: ConfigSource) -> Option<Synonym> {
    Some(Synonym { name, value: value?.clone(), source })
}

fn by_name(settings: impl Iterator<Item = DescribedSetting>) -> Vec<DescribedSetting> {
    let mut settings: Vec<_> = settings.collect();
    settings.sort_unstable_by_key(|setting| setting.name);
    settings
}

impl ConfigLayers<'_> {
    /// Every setting of a topic, ordered by name.
    pub fn describe_topic(&self, own: &Overrides, replication_factor: usize) -> Vec<DescribedSetting> {
        let from_topic = |name| synonym(name, own.get(name), ConfigSource::Topic);
        let supported = self.defaults(replication_factor).map(|(setting, mut described)| {
            let name = setting.name;
            if let Some(mut first) = from_topic(name) {
                first.value = setting.canonical(first.value);
                described.value = Some(first.value.clone());
                described.synonyms.insert(0, first);
            }
            DescribedSetting { name, ..described }
        });
        let without_node_key = FIXED.into_iter().chain(THROTTLED.map(|name| (name, ConfigType::List, "")));
        let with_default = |name, kind, own, default: &str| {
            let default = Synonym { name, value: default.into(), source: ConfigSource::Default };
            DescribedSetting::of_synonyms(name, kind, [own, Some(default)])
        };
        let others = without_node_key.map(|(name, kind, default)| with_default(name, kind, from_topic(name), default));
        let tuning = TUNING.iter().filter_map(|setting| {
            let value = own.get(setting.name).and_then(|value| setting.canonical(value).ok());
            let own = synonym(setting.name, value.as_ref(), ConfigSource::Topic);
            match setting.default {
                Some(default) => Some(with_default(setting.name, setting.kind, own, default)),
                None => Some(DescribedSetting::of_synonyms(setting.name, setting.kind, [Some(own?)])),
            }
        });
        let internal = from_topic(INTERNAL_SEGMENT_BYTES)
            .map(|set| DescribedSetting::of_synonyms(INTERNAL_SEGMENT_BYTES, ConfigType::Int, [Some(set)]));
        by_name(supported.chain(others).chain(tuning).chain(internal))
    }

    /// Every supported node setting, ordered by name. Defaults that depend on the cluster's size are those of a topic
    /// created now.
    pub fn describe_node(&self, registered_nodes: usize) -> Vec<DescribedSetting> {
        let own = NODE_KEYS.iter().map(|&NodeKey { key, kind, get }| {
            let given = self
                .in_file(key)
                .or_else(|| synonym(key, get(self.file, registered_nodes).as_ref(), ConfigSource::Default));
            DescribedSetting { read_only: true, ..DescribedSetting::of_synonyms(key, kind, [given]) }
        });
        let rates =
            RATES.into_iter().map(|key| DescribedSetting::of_synonyms(key, ConfigType::Long, self.dynamic(key)));
        let rates = rates.filter(|rate| rate.value.is_some());
        let automatic = self.file.automatic_replication_factor(registered_nodes);
        let factor = self.file.default_replication_factor.unwrap_or(automatic) as usize;
        by_name(self.defaults(factor).map(|(_, described)| described).chain(own).chain(rates))
    }

    /// Only the dynamic cluster-wide defaults.
    pub fn describe_cluster(&self) -> Vec<DescribedSetting> {
        let defaults = SUPPORTED.iter().map(|setting| (setting.broker_key, setting.kind));
        by_name(defaults.chain(RATES.map(|key| (key, ConfigType::Long))).filter_map(|(key, kind)| {
            let set = synonym(key, self.cluster.get(key), ConfigSource::Cluster)?;
            Some(DescribedSetting::of_synonyms(key, kind, [Some(set)]))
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

    fn dynamic(&self, key: &'static str) -> [Option<Synonym>; 2] {
        [
            synonym(key, self.node.get(key), ConfigSource::Node),
            synonym(key, self.cluster.get(key), ConfigSource::Cluster),
        ]
    }

    fn in_file(&self, key: &'static str) -> Option<Synonym> {
        synonym(key, self.file.given.get(key), ConfigSource::File)
    }
}
