//! The node's typed settings, read from Kafka's `server.properties`. `docs/settings.md` lists them.

mod audit;
mod authorizer;
mod balancer;
mod client;
mod cluster;
mod critical;
mod describe;
mod dynamic;
mod dynamic_keys;
mod environment;
#[cfg(test)]
pub mod fuzz;
mod group;
mod group_overrides;
mod group_timing;
mod harmless;
mod jaas;
mod jaas_file;
mod layers;
mod listener_settings;
mod listeners;
mod loggers;
mod node_keys;
mod properties;
mod providers;
mod quota;
mod ranger;
#[cfg(test)]
mod reference;
mod replication;
mod report;
mod sasl;
mod secret;
mod settings;
mod share;
mod sources;
mod streams;
#[cfg(test)]
mod tests;
pub mod throttle;
mod tls;
mod topic;
mod transaction;
mod tuning;
mod unread;
mod value;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use self::audit::AuditConfig;
pub use self::authorizer::{AuthorizerClass, AuthorizerConfig};
pub use self::balancer::{BALANCER_INTERVAL_MS_MIN, BalancerConfig};
pub use self::client::ClientConfig;
use self::cluster::Roles;
pub use self::cluster::{ClusterConfig, ReplicaSelector, Voter};
pub use self::describe::{ConfigSource, DescribedSetting};
pub use self::dynamic::{
    is_checked_by_its_node, is_cordoned_by, is_dynamic_list, is_in_peer_version_0, is_topic_in_peer_version_0,
};
pub use self::environment::Environment;
pub use self::group::{Assignor, GroupConfig};
pub use self::group_overrides::check_group;
pub use self::group_timing::GroupTiming;
use self::harmless::InUse;
pub use self::layers::{ConfigLayers, Overrides};
use self::listener_settings::RawSettings;
pub use self::listener_settings::{ListenerSettings, security_overrides};
use self::listeners::Listeners;
pub use self::listeners::{
    AdvertisedBrokers, CONTROLLER_LISTENER_NAME_BYTES_MAX, CONTROLLER_LISTENERS_MAX, ListenerConfig, METRICS_ADDRESS,
    MetricsListener, SecurityProtocol,
};
pub use self::loggers::{LogLevel, LogLevels, Loggers};
pub use self::quota::{ConnectionLimits, QuotaConfig};
pub use self::ranger::{RangerAdmin, RangerConfig, RangerLogin, RangerPrincipals, RangerSource};
pub use self::replication::{default_min_insync_replicas, default_replication_factor};
pub use self::report::{ConfigError, Notice};
pub use self::sasl::{
    ClaimRules, InitialUser, KerberosCredentials, KerberosListener, KerberosLogin, Keytab, Login, Mechanism,
    OAuthEndpoint, OAuthListener, OAuthSource, SASL_FRAME_BYTES_MAX, SCRAM_ITERATIONS, SaslConfig, SaslListener,
    SaslLogin, TokenSource,
};
pub use self::secret::{HIDDEN, Secret, is_secret};
pub use self::settings::items;
use self::settings::{INT_MAX, Settings, boolean, number};
pub use self::share::{ACCEPTS_DEAD_LETTERS, AutoOffsetReset, ShareSettings};
pub use self::sources::Sources;
pub use self::streams::{STREAMS_ASSIGNOR, StreamsSettings};
pub use self::tls::{ClientAuth, StoreConfig, StoreSource, TlsConfig, TlsVersion};
pub use self::topic::{SEGMENT_BYTES_MIN, TopicConfig, TopicConfigError, value_bytes_max};
pub use self::transaction::TransactionConfig;
pub use self::value::ConfigType;
use crate::model::NodeId;

const CORES_MAX: i64 = 256;
/// The highest CPU that an affinity mask of the usual size can name.
const CPU_MAX: i64 = 1023;
const MIB: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub node_id: NodeId,
    pub rack: Option<String>,
    pub cluster: ClusterConfig,
    pub balancer: BalancerConfig,
    /// The id that a new cluster takes, and that an existing one must have.
    pub cluster_id: Option<String>,
    pub cores: Option<u16>,
    pub cpu_list: Option<Vec<usize>>,
    /// The client listeners. A dedicated controller has none.
    pub listeners: Vec<ListenerConfig>,
    /// The protocol of every listener that the node serves or connects to, by name.
    pub protocols: BTreeMap<String, SecurityProtocol>,
    /// The TLS settings of those listeners that use TLS.
    pub tls: BTreeMap<String, TlsConfig>,
    pub sasl: SaslConfig,
    pub port_step: u16,
    pub metrics_listener: MetricsListener,
    pub log_dirs: Vec<PathBuf>,
    /// Whether there is a properties file, and neither it nor an override sets the log directories.
    pub file_omits_log_dirs: bool,
    pub cordoned_log_dirs: Vec<PathBuf>,
    pub metadata_log_dir: PathBuf,
    /// How far the metadata log grows before a snapshot replaces it.
    pub metadata_snapshot_bytes: u64,
    /// If it is not set, 512 MiB until [`Self::for_machine`] has replaced it.
    pub core_memory_bytes: usize,
    /// How long an idle core busy-polls before it sleeps.
    pub core_busy_poll: Duration,
    pub socket_request_max_bytes: usize,
    /// `None` leaves the size to the kernel.
    pub socket_send_buffer_bytes: Option<usize>,
    pub socket_receive_buffer_bytes: Option<usize>,
    pub socket_listen_backlog: u32,
    pub connections_max_idle: Duration,
    pub connections: ConnectionLimits,
    pub quotas: QuotaConfig,
    pub fetch_max_bytes: usize,
    /// Per core.
    pub fetch_session_slots: usize,
    pub batch_unpacked_max_bytes: usize,
    pub producer_id_expiration: Duration,
    pub producer_id_expiration_check_interval: Duration,
    /// Per core. `None` derives it from the memory budget.
    pub producer_table_max_entries: Option<usize>,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    /// The most partitions in one DescribeTopicPartitions response.
    pub described_partitions_max: usize,
    /// If a broker sets neither of these two, the controller's settings apply.
    pub num_partitions: Option<i32>,
    pub default_replication_factor: Option<i16>,
    pub topic_defaults: TopicConfig,
    pub authorizer: AuthorizerConfig,
    /// Set if and only if the authorizer is Ranger's.
    pub ranger: Option<RangerConfig>,
    /// The audit log of logins, denials and administrative changes.
    pub audit: Option<AuditConfig>,
    pub groups: GroupConfig,
    pub transactions: TransactionConfig,
    pub retention_check_interval: Duration,
    pub is_cleaner_enabled: bool,
    /// How long the cleaner sleeps when no log needs compacting.
    pub cleaner_backoff: Duration,
    /// How fast each core verifies its stored data in the background. 0 turns scrubbing off.
    pub scrub_bytes_per_second: u64,
    /// The minimum time between the starts of two scrub passes over a core's data.
    pub scrub_interval: Duration,
    pub log_levels: LogLevels,
    /// Whether dynamic TLS and SASL settings and connection limits apply to this node.
    pub has_dynamic_listener_config: bool,
    /// The supported settings, as the file and the overrides gave them.
    given: BTreeMap<&'static str, String>,
    raw: RawSettings,
}

const CORE_MEMORY: &str = "core.memory.bytes";
const CORE_MEMORY_MIN: usize = 64 * MIB;
const CORE_MEMORY_MAX: u64 = 1 << 40;

const LISTENERS: &str = "PLAINTEXT://:9092";
const LISTENERS_WITHOUT_FILE: &str = "PLAINTEXT://127.0.0.1:9092";
/// Any of these shows that the settings are not for a broker that uses ZooKeeper.
const QUORUM_KEYS: [&str; 3] = ["process.roles", "controller.quorum.voters", "controller.quorum.bootstrap.servers"];
const LOG_DIR: &str = "ringmill-data";

impl Config {
    /// Reads the file, if any, and then the arguments of `--override`, in an empty environment.
    #[cfg(test)]
    pub fn load(file: Option<&Path>, overrides: &[String]) -> Result<(Self, Vec<Notice>), ConfigError> {
        Self::load_from(Sources { file, overrides, ..Sources::default() })
    }

    pub fn load_from(sources: Sources<'_>) -> Result<(Self, Vec<Notice>), ConfigError> {
        let file = sources.file;
        Self::parse_from(file.map(read).transpose()?.as_deref(), file.and_then(Path::parent), sources)
    }

    #[cfg(test)]
    fn parse(
        file: Option<&[u8]>,
        dir: Option<&Path>,
        overrides: &[String],
    ) -> Result<(Self, Vec<Notice>), ConfigError> {
        Self::parse_from(file, dir, Sources { overrides, ..Sources::default() })
    }

    fn parse_from(
        file: Option<&[u8]>,
        dir: Option<&Path>,
        sources: Sources<'_>,
    ) -> Result<(Self, Vec<Notice>), ConfigError> {
        let (mut settings, mut notices) = sources.gather(file.unwrap_or_default(), dir)?;
        let config = Self::take(&mut settings, file.is_some())?;
        notices.append(&mut settings.notices);
        let has_quorum = QUORUM_KEYS.iter().any(|key| config.is_explicit(key));
        notices
            .extend(unread::check(&settings, &InUse { protocols: &config.protocols, sasl: &config.sasl, has_quorum })?);
        notices.extend(config.unguarded_listener().map(Notice::Unguarded));
        Ok((config, notices))
    }

    fn take(settings: &mut Settings, has_file: bool) -> Result<Self, ConfigError> {
        let node_id = take_node_id(settings)?;
        let roles = Roles::take(settings)?;
        let listeners = Listeners::take(settings, if has_file { LISTENERS } else { LISTENERS_WITHOUT_FILE }, roles)?;
        let log_dir = settings.take("log.dir")?;
        let given_log_dirs = settings.take("log.dirs")?.or(log_dir);
        // Beside the properties file, so that starting from another working directory finds the same data.
        let default_log_dirs = vec![settings.dir.as_deref().unwrap_or(Path::new(".")).join(LOG_DIR)];
        let log_dirs = given_log_dirs.as_ref().map_or(Ok(default_log_dirs), |given| given.parse(parse_dirs))?;
        let metadata_log_dir = settings.parsed("metadata.log.dir", parse_dir)?;
        let authorizer = AuthorizerConfig::take(settings)?;
        let positive = || 1..=INT_MAX;
        let cluster = ClusterConfig::take(settings, node_id, roles, &listeners)?;
        Ok(Self {
            node_id,
            connections: ConnectionLimits::take(settings, &listeners.clients)?,
            rack: settings.take("broker.rack")?.map(|rack| rack.value),
            cluster_id: settings.parsed("cluster.id", parse_cluster_id)?,
            cores: settings.number("cores", 1..=CORES_MAX)?,
            cpu_list: settings.parsed("cpu.list", parse_cpus)?,
            protocols: listeners.in_use().map(|(name, protocol)| (name.into(), protocol)).collect(),
            tls: TlsConfig::take(settings, &listeners)?,
            sasl: SaslConfig::take(settings, &listeners, cluster.is_standalone)?,
            cluster,
            balancer: BalancerConfig::take(settings)?,
            listeners: listeners.clients.clone(),
            port_step: settings.number("core.port.step", 1..=u16::MAX.into())?.unwrap_or(100),
            metrics_listener: settings.parsed("metrics.listener", MetricsListener::parse)?.unwrap_or_default(),
            metadata_log_dir: metadata_log_dir.unwrap_or_else(|| log_dirs[0].clone()),
            metadata_snapshot_bytes: settings
                .number("metadata.log.max.record.bytes.between.snapshots", positive())?
                .unwrap_or(20 << 20),
            cordoned_log_dirs: (settings.parsed(dynamic::CORDONED, |text| dynamic::parse_cordoned(text, &log_dirs))?)
                .unwrap_or_default(),
            log_dirs,
            file_omits_log_dirs: has_file && given_log_dirs.is_none(),
            core_memory_bytes: settings
                .number(CORE_MEMORY, CORE_MEMORY_MIN as i64..=CORE_MEMORY_MAX as i64)?
                .unwrap_or(512 * MIB),
            core_busy_poll: Duration::from_micros(settings.number("core.busy.poll.us", 0..=1_000_000)?.unwrap_or(0)),
            socket_request_max_bytes: settings.number("socket.request.max.bytes", positive())?.unwrap_or(100 * MIB),
            socket_send_buffer_bytes: take_buffer_size(settings, "socket.send.buffer.bytes")?,
            socket_receive_buffer_bytes: take_buffer_size(settings, "socket.receive.buffer.bytes")?,
            socket_listen_backlog: settings.number("socket.listen.backlog.size", positive())?.unwrap_or(50),
            connections_max_idle: take_duration(settings, "connections.max.idle.ms", -1, 600_000)?,
            quotas: QuotaConfig::take(settings)?,
            fetch_max_bytes: settings.number("fetch.max.bytes", 1024..=INT_MAX)?.unwrap_or(55 * MIB),
            fetch_session_slots: settings
                .number("max.incremental.fetch.session.cache.slots", 0..=INT_MAX)?
                .unwrap_or(1000),
            batch_unpacked_max_bytes: settings.number("batch.unpacked.max.bytes", positive())?.unwrap_or(64 * MIB),
            producer_id_expiration: take_duration(settings, "producer.id.expiration.ms", 1, 86_400_000)?,
            producer_id_expiration_check_interval: take_duration(
                settings,
                "producer.id.expiration.check.interval.ms",
                1,
                600_000,
            )?,
            producer_table_max_entries: settings.number("producer.table.max.entries", positive())?,
            auto_create_topics: settings.parsed("auto.create.topics.enable", boolean)?.unwrap_or(true),
            delete_topics: settings.parsed("delete.topic.enable", boolean)?.unwrap_or(true),
            described_partitions_max: settings.number("max.request.partition.size.limit", positive())?.unwrap_or(2000),
            num_partitions: settings.number("num.partitions", positive())?,
            default_replication_factor: settings.number("default.replication.factor", 1..=i16::MAX.into())?,
            topic_defaults: TopicConfig::take(settings)?,
            ranger: RangerConfig::take(settings, authorizer.class == Some(AuthorizerClass::Ranger))?,
            authorizer,
            audit: AuditConfig::take(settings, &AuditConfig::KEYS)?,
            groups: GroupConfig::take(settings)?,
            transactions: TransactionConfig::take(settings)?,
            retention_check_interval: take_duration(settings, "log.retention.check.interval.ms", 1, 300_000)?,
            is_cleaner_enabled: settings.parsed("log.cleaner.enable", boolean)?.unwrap_or(true),
            cleaner_backoff: take_duration(settings, "log.cleaner.backoff.ms", 0, 15_000)?,
            scrub_bytes_per_second: settings.number("log.scrub.bytes.per.second", 0..=i64::MAX)?.unwrap_or(4 << 20),
            scrub_interval: take_duration(settings, "log.scrub.interval.ms", 1, 86_400_000)?,
            log_levels: LogLevels::take(settings)?,
            has_dynamic_listener_config: settings.parsed("dynamic.listener.config.enable", boolean)?.unwrap_or(true),
            // Last, after every setting has been taken.
            given: settings.taken.clone(),
            raw: RawSettings((settings.clone(), listeners).into()),
        })
    }

    /// The inter-broker listener, if it is the clients' only secured listener and no authorizer keeps them from acting
    /// as brokers.
    fn unguarded_listener(&self) -> Option<String> {
        let mut secured = self.listeners.iter().filter(|it| it.protocol.has_tls() || it.protocol.has_sasl());
        let only =
            secured.next().filter(|it| it.name == self.cluster.inter_broker_listener && secured.next().is_none())?;
        (self.authorizer.class.is_none() && !self.cluster.is_standalone).then(|| only.name.clone())
    }

    /// The default metrics port is open to every local user, so it hides topic and group names if clients need a
    /// permission or authentication to list them.
    pub fn metrics_show_names(&self) -> bool {
        let needs_login = |listener: &ListenerConfig| {
            let tls = self.tls.get(&listener.name);
            listener.protocol.has_sasl() || tls.is_some_and(|tls| tls.client_auth == ClientAuth::Required)
        };
        let is_open = self.authorizer.class.is_none() && !self.listeners.iter().all(needs_login);
        is_open || self.metrics_listener != MetricsListener::Default
    }

    /// Whether the file or an override gave the key.
    pub fn is_explicit(&self, key: &str) -> bool {
        self.given.contains_key(key)
    }

    /// Sets `core_memory_bytes` to its default on a machine with `usable` bytes, unless it is explicit. All cores
    /// together get half. The other half is for socket buffers, the page cache and oversized frames.
    pub fn for_machine(&self, usable: u64, cores: u16) -> Self {
        let share = (usable / 2 / u64::from(cores)).clamp(CORE_MEMORY_MIN as u64, CORE_MEMORY_MAX) as usize / MIB * MIB;
        let core_memory_bytes = if self.is_explicit(CORE_MEMORY) { self.core_memory_bytes } else { share };
        Self { core_memory_bytes, ..self.clone() }
    }

    pub fn advertised_brokers(&self, listener: &str) -> AdvertisedBrokers {
        self.listeners.iter().find(|it| it.name == listener).map_or(AdvertisedBrokers::Cores, |it| it.brokers)
    }

    /// Checks the ports of all `cores` shards, which makes [`ListenerConfig::port_of`] safe to call for them.
    pub fn check_ports(&self, cores: u16) -> Result<(), ConfigError> {
        listeners::check_ports(&self.listeners, &self.cluster.controller_listeners, cores, self.port_step)
            .map_err(ConfigError::Ports)
    }
}

fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    std::fs::read(path).map_err(|cause| ConfigError::Unreadable { path: path.into(), cause })
}

/// `broker.id` is the older name of `node.id`, and -1 there means that it is not set.
fn take_node_id(settings: &mut Settings) -> Result<NodeId, ConfigError> {
    let node_id = settings.number("node.id", 0..=INT_MAX)?;
    let broker_id = settings.parsed("broker.id", |text| match (number(text, -1..=INT_MAX)?, node_id) {
        (-1, _) => Ok(None),
        (id, Some(other)) if id != other => Err(format!("it must equal node.id, which is {other}")),
        (id, _) => Ok(Some(id)),
    })?;
    Ok(NodeId(node_id.or(broker_id.flatten()).unwrap_or(1)))
}

fn parse_cluster_id(text: &str) -> Result<String, String> {
    const BYTES_MAX: usize = 255;
    if text.len() <= BYTES_MAX { Ok(text.into()) } else { Err(format!("expected at most {BYTES_MAX} bytes")) }
}

fn take_buffer_size(settings: &mut Settings, key: &'static str) -> Result<Option<usize>, ConfigError> {
    Ok(settings.number::<i64>(key, -1..=INT_MAX)?.and_then(|size| size.try_into().ok()))
}

/// Reads a duration in milliseconds, where -1 means forever.
fn take_duration(
    settings: &mut Settings,
    key: &'static str,
    least: i64,
    default: i64,
) -> Result<Duration, ConfigError> {
    let millis = settings.number(key, least..=i64::MAX)?.unwrap_or(default);
    Ok(millis.try_into().map_or(Duration::MAX, Duration::from_millis))
}

fn parse_dir(text: &str) -> Result<PathBuf, String> {
    if text.starts_with('~') || text.contains("${") {
        return Err("neither ~ nor ${...} is filled in; write the whole path".into());
    }
    Ok(text.into())
}

fn parse_dirs(text: &str) -> Result<Vec<PathBuf>, String> {
    let mut dirs: Vec<PathBuf> = Vec::new();
    for item in items(text) {
        let dir = parse_dir(item)?;
        if let Some(other) = dirs.iter().find(|other| other.starts_with(&dir) || dir.starts_with(other)) {
            return Err(format!("{item} overlaps {}", other.display()));
        }
        dirs.push(dir);
    }
    if dirs.is_empty() { Err("expected at least one directory".into()) } else { Ok(dirs) }
}

/// A list as `taskset` takes it, such as `2-5,8`.
pub fn parse_cpus(text: &str) -> Result<Vec<usize>, String> {
    let malformed = || format!("expected different CPUs from 0 to {CPU_MAX}, written as in 2-5,8");
    let mut cpus = Vec::new();
    for item in items(text) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let cpu = |text| number::<usize>(text, 0..=CPU_MAX).map_err(|_| malformed());
        let range = cpu(first)?..=cpu(last)?;
        if range.is_empty() || cpus.iter().any(|cpu| range.contains(cpu)) {
            return Err(malformed());
        }
        cpus.extend(range);
    }
    if cpus.is_empty() { Err(malformed()) } else { Ok(cpus) }
}
