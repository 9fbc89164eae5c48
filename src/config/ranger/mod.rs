//! The settings of Ranger's plugin. `docs/ranger.md` lists them.

mod admin;
#[cfg(test)]
mod tests;
pub(super) mod xml;

use std::path::PathBuf;
use std::time::Duration;

pub use self::admin::{RangerAdmin, RangerLogin};
use super::AuditConfig;
use super::parse_dir;
use super::report::ConfigError;
use super::settings::{INT_MAX, Settings, boolean, items};

macro_rules! key {
    ($rest:literal) => {
        concat!("ranger.plugin.kafka.", $rest)
    };
}
use key;

const SECURITY_FILE: &str = "ranger-kafka-security.xml";

/// Keys that only tune the plugin, or that Ranger's Kafka plugin ignores. Any other unread key fails startup.
const HARMLESS: [&str; 14] = [
    // The installer writes these two, without the prefix that the plugin looks for.
    "ranger.policy.rest.client.connection.timeoutMs",
    "ranger.policy.rest.client.read.timeoutMs",
    key!("supports.policy.deltas"),
    key!("supports.tag.deltas"),
    key!("supports.in.place.policy.updates"),
    key!("supports.in.place.tag.updates"),
    key!("preserve.deltas"),
    key!("dedup.strings"),
    key!("service.admins"),
    key!("trusted.proxy.ipaddresses"),
    key!("use.x-forwarded-for.ipaddress"),
    key!("policyengine.option.evaluator.type"),
    key!("policyengine.option.cache.audit.results"),
    key!("policyengine.option.disable.trie.lookup.prefilter"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangerConfig {
    pub service: String,
    pub cluster_name: String,
    pub source: RangerSource,
    pub poll_interval: Duration,
    pub principals: RangerPrincipals,
    pub audit: Option<AuditConfig>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RangerSource {
    Admin { admin: Box<RangerAdmin>, cache: Option<PathBuf> },
    File(PathBuf),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RangerPrincipals {
    pub super_users: Vec<String>,
    pub super_groups: Vec<String>,
    pub unaudited_users: Vec<String>,
    pub unaudited_groups: Vec<String>,
    pub unaudited_roles: Vec<String>,
    pub has_system_groups: bool,
    /// Whether groups also come from Ranger's user store.
    pub has_stored_groups: bool,
}

const AUDIT_KEYS: [&str; 4] = [
    key!("audit.file"),
    key!("audit.file.max.bytes"),
    key!("audit.file.max.backups"),
    key!("audit.summary.interval.ms"),
];

impl RangerConfig {
    pub(super) fn take(settings: &mut Settings, is_enabled: bool) -> Result<Option<Self>, ConfigError> {
        if !is_enabled {
            let problem =
                "it has no effect unless authorizer.class.name is Ranger's; choose that, or remove the setting";
            return refuse_rest(settings, problem).map(|()| None);
        }
        add_security_file(settings)?;
        let service = settings.parsed(key!("service.name"), parse_service)?;
        let service = service.ok_or(ConfigError::Ranger(key!("service.name")))?;
        let source = take_source(settings, &service)?;
        let interval = if matches!(source, RangerSource::File(_)) { 1000 } else { 30_000 };
        let cluster_name = settings.take(key!("access.cluster.name"))?.or(settings.take(key!("ambari.cluster.name"))?);
        let config = Self {
            service,
            cluster_name: cluster_name.map(|name| name.value).unwrap_or_default(),
            source,
            poll_interval: take_millis(settings, key!("policy.pollIntervalMs"), interval)?,
            principals: RangerPrincipals::take(settings)?,
            audit: AuditConfig::take(settings, &AUDIT_KEYS)?,
        };
        HARMLESS.into_iter().try_for_each(|key| settings.take(key).map(drop))?;
        let problem = "ringmill does not implement this setting of Ranger, and will not run more open than it was told \
                       to; correct its spelling, or remove it to run without it";
        refuse_rest(settings, problem).map(|()| Some(config))
    }
}

fn refuse_rest(settings: &Settings, problem: &'static str) -> Result<(), ConfigError> {
    let left = settings.unread().find(|given| given.key.starts_with("ranger.") && !given.value.is_empty());
    left.map_or(Ok(()), |given| Err(ConfigError::Syntax { origin: given.origin, key: given.key.clone(), problem }))
}

/// Adds the settings of `ranger-kafka-security.xml`. The properties file wins over it.
fn add_security_file(settings: &mut Settings) -> Result<(), ConfigError> {
    let beside =
        settings.dir.as_ref().map(|dir| dir.join(SECURITY_FILE)).filter(|path| path.symlink_metadata().is_ok());
    let Some(path) = settings.parsed(key!("config.file"), parse_dir)?.or(beside) else { return Ok(()) };
    for property in xml::read(&path)?.into_iter().rev() {
        // `hadoop.*` keys configure group mapping, so ignoring one could change who is authorized.
        if property.key.starts_with("hadoop.") && !property.value.is_empty() {
            return Err(ConfigError::Security { origin: property.origin, key: property.key });
        }
        if property.key.starts_with("ranger.") {
            settings.set_unless_given(property);
        }
    }
    Ok(())
}

fn take_source(settings: &mut Settings, service: &str) -> Result<RangerSource, ConfigError> {
    let dir = settings.parsed(key!("policy.cache.dir"), parse_dir)?;
    let cache = dir.map(|dir| dir.join(format!("kafka_{service}.json")));
    match (RangerAdmin::take(settings)?, settings.take(key!("policy.file"))?) {
        (Some(_), Some(file)) => Err(file.refuse("policies come either from a file or from policy.rest.url")),
        (Some(admin), None) => Ok(RangerSource::Admin { admin: admin.into(), cache }),
        (None, Some(file)) => file.parse(parse_dir).map(RangerSource::File),
        (None, None) => {
            let needs = concat!(key!("policy.rest.url"), " or ", key!("policy.file"));
            cache.map(RangerSource::File).ok_or(ConfigError::Ranger(needs))
        }
    }
}

/// The service name becomes part of the cache file's name.
fn parse_service(text: &str) -> Result<String, String> {
    if text.contains(['/', '\0']) { Err("a service's name has no slash".into()) } else { Ok(text.into()) }
}

fn take_millis(settings: &mut Settings, key: &'static str, default: u64) -> Result<Duration, ConfigError> {
    Ok(Duration::from_millis(settings.number(key, 1..=INT_MAX)?.unwrap_or(default)))
}

impl RangerPrincipals {
    fn take(settings: &mut Settings) -> Result<Self, ConfigError> {
        let has_stored_groups = settings.parsed(key!("use.rangerGroups"), boolean)?.unwrap_or(false);
        let has_only_those = settings.parsed(key!("use.only.rangerGroups"), boolean)?.unwrap_or(false);
        let mut list = |key| -> Result<Vec<String>, ConfigError> {
            Ok(settings.take(key)?.iter().flat_map(|given| items(&given.value)).map(Into::into).collect())
        };
        Ok(Self {
            super_users: list(key!("super.users"))?,
            super_groups: list(key!("super.groups"))?,
            unaudited_users: list(key!("audit.exclude.users"))?,
            unaudited_groups: list(key!("audit.exclude.groups"))?,
            unaudited_roles: list(key!("audit.exclude.roles"))?,
            has_system_groups: !(has_stored_groups && has_only_those),
            has_stored_groups,
        })
    }
}
