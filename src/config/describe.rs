//! Settings as DescribeConfigs shows them: the value that counts, and every layer that has one.

use super::listed::{LISTED, Listed};
use super::throttle::RATES;
use super::topic::{FALLBACKS, FIXED, INTERNAL_SEGMENT_BYTES, Setting, THROTTLED, WORKING};
use super::tuning::TUNING;
use super::{Kind, Layers, Overrides, TopicConfig};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DescribedSetting {
    pub name: &'static str,
    pub kind: Kind,
    pub value: Option<String>,
    pub read_only: bool,
    /// The strongest first.
    pub synonyms: Vec<Synonym>,
}

/// What one layer says of a setting, under the name that it has there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic,
    Node,
    Cluster,
    File,
    Default,
}

impl DescribedSetting {
    pub fn source(&self) -> Source {
        self.synonyms.first().map_or(Source::Default, |synonym| synonym.source)
    }

    fn of_synonyms(name: &'static str, kind: Kind, synonyms: impl IntoIterator<Item = Option<Synonym>>) -> Self {
        let synonyms: Vec<_> = synonyms.into_iter().flatten().collect();
        Self { name, kind, value: synonyms.first().map(|first| first.value.clone()), read_only: false, synonyms }
    }
}

fn synonym(name: &'static str, value: Option<&String>, source: Source) -> Option<Synonym> {
    Some(Synonym { name, value: value?.clone(), source })
}

fn by_name(settings: impl Iterator<Item = DescribedSetting>) -> Vec<DescribedSetting> {
    let mut settings: Vec<_> = settings.collect();
    settings.sort_unstable_by_key(|setting| setting.name);
    settings
}

impl Layers<'_> {
    /// Every setting of a topic, ordered by name.
    pub fn describe_topic(&self, own: &Overrides, replication_factor: usize) -> Vec<DescribedSetting> {
        let from_topic = |name| synonym(name, own.get(name), Source::Topic);
        let working = self.defaults(replication_factor).map(|(setting, mut described)| {
            let name = setting.name;
            if let Some(mut first) = from_topic(name) {
                first.value = setting.canonical(first.value);
                described.value = Some(first.value.clone());
                described.synonyms.insert(0, first);
            }
            DescribedSetting { name, ..described }
        });
        let without_node_key = FIXED.into_iter().chain(THROTTLED.map(|name| (name, Kind::List, "")));
        let with_default = |name, kind, own, default: &str| {
            let default = Synonym { name, value: default.into(), source: Source::Default };
            DescribedSetting::of_synonyms(name, kind, [own, Some(default)])
        };
        let others = without_node_key.map(|(name, kind, default)| with_default(name, kind, from_topic(name), default));
        let tuning = TUNING.iter().filter_map(|setting| {
            let value = own.get(setting.name).and_then(|value| setting.canonical(value).ok());
            let own = synonym(setting.name, value.as_ref(), Source::Topic);
            match setting.default {
                Some(default) => Some(with_default(setting.name, setting.kind, own, default)),
                None => Some(DescribedSetting::of_synonyms(setting.name, setting.kind, [Some(own?)])),
            }
        });
        let internal = from_topic(INTERNAL_SEGMENT_BYTES)
            .map(|set| DescribedSetting::of_synonyms(INTERNAL_SEGMENT_BYTES, Kind::Int, [Some(set)]));
        by_name(working.chain(others).chain(tuning).chain(internal))
    }

    /// Every key of the node that works, ordered by name. Defaults that follow the size of the cluster are those of a
    /// topic that is created now.
    pub fn describe_node(&self, registered_nodes: usize) -> Vec<DescribedSetting> {
        let own = LISTED.iter().map(|&Listed { key, kind, get }| {
            let given =
                self.in_file(key).or_else(|| synonym(key, get(self.file, registered_nodes).as_ref(), Source::Default));
            DescribedSetting { read_only: true, ..DescribedSetting::of_synonyms(key, kind, [given]) }
        });
        let rates = RATES.into_iter().map(|key| DescribedSetting::of_synonyms(key, Kind::Long, self.set_live(key)));
        let rates = rates.filter(|rate| rate.value.is_some());
        let automatic = self.file.automatic_replication_factor(registered_nodes);
        let factor = self.file.default_replication_factor.unwrap_or(automatic) as usize;
        by_name(self.defaults(factor).map(|(_, described)| described).chain(own).chain(rates))
    }

    /// Only what has been set for the whole cluster.
    pub fn describe_cluster(&self) -> Vec<DescribedSetting> {
        let defaults = WORKING.iter().map(|setting| (setting.broker_key, setting.kind));
        by_name(defaults.chain(RATES.map(|key| (key, Kind::Long))).filter_map(|(key, kind)| {
            let set = synonym(key, self.cluster.get(key), Source::Cluster)?;
            Some(DescribedSetting::of_synonyms(key, kind, [Some(set)]))
        }))
    }

    /// The default of each topic setting, under the node's key.
    fn defaults(&self, replication_factor: usize) -> impl Iterator<Item = (&'static Setting, DescribedSetting)> {
        let [effective, built_in] = [self.topic_config(&Overrides::new()), TopicConfig::default()]
            .map(|config| TopicConfig { min_insync_replicas: config.min_in_sync(replication_factor), ..config });
        WORKING.iter().map(move |setting| {
            let key = setting.broker_key;
            let fallbacks = FALLBACKS.into_iter().rev().filter(|(.., name)| *name == setting.name);
            let synonyms = (self.set_live(key).into_iter())
                .chain([self.in_file(key)])
                .chain(fallbacks.map(|(fallback, ..)| self.in_file(fallback)))
                .chain([synonym(key, Some(&(setting.get)(&built_in)), Source::Default)]);
            let described = DescribedSetting::of_synonyms(key, setting.kind, synonyms);
            // A fallback has another unit.
            (setting, DescribedSetting { value: Some((setting.get)(&effective)), ..described })
        })
    }

    fn set_live(&self, key: &'static str) -> [Option<Synonym>; 2] {
        [synonym(key, self.node.get(key), Source::Node), synonym(key, self.cluster.get(key), Source::Cluster)]
    }

    fn in_file(&self, key: &'static str) -> Option<Synonym> {
        synonym(key, self.file.given.get(key), Source::File)
    }
}
