//! The node settings that DescribeConfigs lists. The defaults of topic settings are in `topic`.

use std::time::Duration;

use super::value::ConfigType;
use super::{Config, ListenerConfig, default_min_insync_replicas};

pub struct NodeKey {
    pub key: &'static str,
    pub kind: ConfigType,
    /// The effective value when the key is not set, given the number of registered nodes.
    pub get: fn(&Config, usize) -> Option<String>,
}

trait ConfigValue {
    fn to_text(&self) -> Option<String>;
}

macro_rules! text_by_display {
    ($($type:ty),*) => {$(
        impl ConfigValue for $type {
            fn to_text(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )*};
}

text_by_display!(bool, i16, i32, i64, u16, u32, u64, usize, &str, String, std::path::Display<'_>);

impl ConfigValue for Duration {
    fn to_text(&self) -> Option<String> {
        i64::try_from(self.as_millis()).unwrap_or(-1).to_text()
    }
}

impl<T: ConfigValue> ConfigValue for Option<T> {
    fn to_text(&self) -> Option<String> {
        self.as_ref()?.to_text()
    }
}

const UNSET: Option<bool> = None;

macro_rules! node_keys {
    ($config:ident, $nodes:ident; $($key:literal, $kind:ident, $value:expr;)*) => {
        &[$(NodeKey {
            key: $key,
            kind: ConfigType::$kind,
            get: |#[allow(unused_variables)] $config, #[allow(unused_variables)] $nodes| $value.to_text(),
        }),*]
    };
}

pub const NODE_KEYS: &[NodeKey] = node_keys! { config, nodes;
    "advertised.brokers", String, UNSET;
    "advertised.listeners", List, UNSET;
    "allow.everyone.if.no.acl.found", Boolean, config.authorizer.allows_uncovered;
    "audit.file", String, UNSET;
    "audit.file.max.backups", Int, 10;
    "audit.file.max.bytes", Long, (100 << 20);
    "audit.summary.interval.ms", Int, 5000;
    "authorizer.class.name", String, "";
    "auto.create.topics.enable", Boolean, config.auto_create_topics;
    "auto.leader.rebalance.enable", Boolean, true;
    "balancer.cores.enable", Boolean, config.balancer.balances_cores;
    "balancer.interval.ms", Int, config.balancer.interval;
    "balancer.log.dirs.enable", Boolean, config.balancer.balances_log_dirs;
    "balancer.min.load.bytes", Long, config.balancer.min_load;
    "balancer.nodes.enable", Boolean, config.balancer.balances_nodes;
    "balancer.throttled.rate", Long, config.balancer.rate;
    "batch.unpacked.max.bytes", Int, config.batch_unpacked_max_bytes;
    "broker.heartbeat.interval.ms", Int, config.cluster.heartbeat_interval;
    "broker.id", Int, config.node_id.0;
    "broker.rack", String, config.rack;
    "broker.session.timeout.ms", Int, config.cluster.session_timeout;
    "cluster.id", String, config.cluster_id;
    "config.providers", List, UNSET;
    "connection.failed.authentication.delay.ms", Int, config.sasl.failure_delay;
    "connections.max.idle.ms", Long, config.connections_max_idle;
    "connections.max.reauth.ms", Long, 0;
    "controlled.shutdown.enable", Boolean, config.cluster.controlled_shutdown;
    "controller.listener.names", List, UNSET;
    "controller.quorum.bootstrap.servers", List, UNSET;
    "controller.quorum.election.timeout.ms", Int, config.cluster.election_timeout;
    "controller.quorum.fetch.timeout.ms", Int, config.cluster.fetch_timeout;
    "controller.quorum.voters", List, UNSET;
    "controller.quota.window.num", Int, config.quotas.mutation_windows;
    "controller.quota.window.size.seconds", Int, config.quotas.mutation_window.as_secs();
    "cordoned.log.dirs", List, UNSET;
    "core.busy.poll.us", Int, config.core_busy_poll.as_micros() as u32;
    "core.memory.bytes", Long, config.core_memory_bytes;
    "core.port.step", Int, config.port_step;
    "cores", Int, config.cores;
    "cpu.list", List, UNSET;
    "default.replication.factor", Int, config.automatic_replication_factor(nodes);
    "delegation.token.expiry.check.interval.ms", Long, config.sasl.delegation_tokens.expiry_check_interval;
    "delegation.token.expiry.time.ms", Long, config.sasl.delegation_tokens.renewal_period;
    "delegation.token.max.lifetime.ms", Long, config.sasl.delegation_tokens.max_lifetime;
    "delegation.token.secret.key", Password, UNSET;
    "delete.topic.enable", Boolean, config.delete_topics;
    "dynamic.listener.config.enable", Boolean, config.has_dynamic_listener_config;
    "errors.deadletterqueue.auto.create.topics.enable", Boolean, config.groups.share.creates_dead_letter_topics;
    "errors.deadletterqueue.topic.name.prefix", String, config.groups.share.dead_letter_prefix;
    "fetch.max.bytes", Int, config.fetch_max_bytes;
    "group.consumer.assignment.interval.ms", Int, config.groups.consumer.timing.assignment_interval.value;
    "group.consumer.assignors", List, "uniform,range";
    "group.consumer.heartbeat.interval.ms", Int, config.groups.consumer.timing.heartbeat_interval.value;
    "group.consumer.max.assignment.interval.ms", Int, 15_000;
    "group.consumer.max.heartbeat.interval.ms", Int, 15_000;
    "group.consumer.max.session.timeout.ms", Int, 60_000;
    "group.consumer.max.size", Int, config.groups.consumer.max_size;
    "group.consumer.migration.policy", String, "bidirectional";
    "group.consumer.min.assignment.interval.ms", Int, 0;
    "group.consumer.min.heartbeat.interval.ms", Int, 5000;
    "group.consumer.min.session.timeout.ms", Int, 45_000;
    "group.consumer.session.timeout.ms", Int, config.groups.consumer.timing.session_timeout.value;
    "group.coordinator.rebalance.protocols", List, "classic,consumer,streams";
    "group.initial.rebalance.delay.ms", Int, config.groups.classic.initial_rebalance_delay;
    "group.max.session.timeout.ms", Int, config.groups.classic.max_session_timeout;
    "group.max.size", Int, config.groups.classic.max_size;
    "group.min.session.timeout.ms", Int, config.groups.classic.min_session_timeout;
    "group.share.delivery.count.limit", Int, config.groups.share.delivery_count_limit.value;
    "group.share.heartbeat.interval.ms", Int, config.groups.share.heartbeat_interval.value;
    "group.share.max.delivery.count.limit", Int, 10;
    "group.share.max.heartbeat.interval.ms", Int, 15_000;
    "group.share.max.partition.max.record.locks", Int, 4000;
    "group.share.max.record.lock.duration.ms", Int, 60_000;
    "group.share.max.session.timeout.ms", Int, 60_000;
    "group.share.max.share.sessions", Int, config.groups.share.max_sessions;
    "group.share.max.size", Int, config.groups.share.max_size;
    "group.share.min.delivery.count.limit", Int, 2;
    "group.share.min.heartbeat.interval.ms", Int, 5000;
    "group.share.min.partition.max.record.locks", Int, 100;
    "group.share.min.record.lock.duration.ms", Int, 15_000;
    "group.share.min.session.timeout.ms", Int, 45_000;
    "group.share.partition.max.record.locks", Int, config.groups.share.max_record_locks.value;
    "group.share.record.lock.duration.ms", Int, config.groups.share.record_lock_duration.value;
    "group.share.session.timeout.ms", Int, config.groups.share.session_timeout.value;
    "group.streams.acceptable.recovery.lag", Long, config.groups.streams.acceptable_recovery_lag;
    "group.streams.assignment.interval.ms", Int, config.groups.streams.timing.assignment_interval.value;
    "group.streams.assignors", List, "sticky";
    "group.streams.heartbeat.interval.ms", Int, config.groups.streams.timing.heartbeat_interval.value;
    "group.streams.initial.rebalance.delay.ms", Int, config.groups.streams.initial_rebalance_delay;
    "group.streams.max.assignment.interval.ms", Int, 15_000;
    "group.streams.max.heartbeat.interval.ms", Int, 15_000;
    "group.streams.max.session.timeout.ms", Int, 60_000;
    "group.streams.max.size", Int, config.groups.streams.max_size;
    "group.streams.max.standby.replicas", Int, 2;
    "group.streams.max.warmup.replicas", Int, 20;
    "group.streams.min.assignment.interval.ms", Int, 0;
    "group.streams.min.heartbeat.interval.ms", Int, 5000;
    "group.streams.min.session.timeout.ms", Int, 45_000;
    "group.streams.min.task.offset.interval.ms", Int, 15_000;
    "group.streams.num.standby.replicas", Int, config.groups.streams.standby_replicas.value;
    "group.streams.num.warmup.replicas", Int, config.groups.streams.warmup_replicas.value;
    "group.streams.rack.aware.assignment.tags", List, "";
    "group.streams.session.timeout.ms", Int, config.groups.streams.timing.session_timeout.value;
    "group.streams.task.offset.interval.ms", Int, config.groups.streams.task_offset_interval.value;
    "initial.broker.registration.timeout.ms", Int, config.cluster.registration_timeout;
    "inter.broker.listener.name", String, UNSET;
    "java.security.auth.login.config", String, UNSET;
    "leader.imbalance.check.interval.seconds", Long, 300;
    "listener.security.protocol.map", String, UNSET;
    "listeners", List, config.listeners.first().map(address);
    "log.cleaner.backoff.ms", Long, config.cleaner_backoff;
    "log.cleaner.enable", Boolean, config.is_cleaner_enabled;
    "log.dir", List, config.log_dirs[0].display();
    "log.dirs", List, config.log_dirs[0].display();
    "log.flush.scheduler.interval.ms", Long, i64::MAX;
    "log.level", List, "INFO";
    "log.retention.check.interval.ms", Long, config.retention_check_interval;
    "log.retention.hours", Int, 168;
    "log.retention.minutes", Int, UNSET;
    "log.roll.hours", Int, 168;
    "log.roll.jitter.hours", Int, 0;
    "log.scrub.bytes.per.second", Long, config.scrub_bytes_per_second;
    "log.scrub.interval.ms", Long, config.scrub_interval;
    "max.connection.creation.rate", Int, config.connections.node.creation_rate;
    "max.connections", Int, config.connections.node.connections;
    "max.connections.per.ip", Int, config.connections.per_address;
    "max.connections.per.ip.overrides", String, "";
    "max.incremental.fetch.session.cache.slots", Int, config.fetch_session_slots;
    "max.request.partition.size.limit", Int, config.described_partitions_max;
    "metadata.address.check.enable", Boolean, config.cluster.checks_address;
    "metadata.log.dir", String, config.metadata_log_dir.display();
    "metadata.log.max.record.bytes.between.snapshots", Long, config.metadata_snapshot_bytes;
    "metrics.listener", String, super::METRICS_ADDRESS;
    "node.id", Int, config.node_id.0;
    "num.partitions", Int, 1;
    "offset.metadata.max.bytes", Int, config.groups.offset_metadata_max_bytes;
    "offsets.retention.check.interval.ms", Long, config.groups.offsets_retention_check_interval;
    "offsets.retention.minutes", Int, (config.groups.offsets_retention.as_secs() / 60);
    "offsets.topic.num.partitions", Int, config.groups.offsets_topic_partitions;
    "offsets.topic.replication.factor", Int, super::default_replication_factor(nodes);
    "offsets.topic.segment.bytes", Int, config.groups.offsets_topic_segment_bytes;
    "process.roles", List, "broker,controller";
    "producer.id.expiration.check.interval.ms", Int, config.producer_id_expiration_check_interval;
    "producer.id.expiration.ms", Int, config.producer_id_expiration;
    "producer.table.max.entries", Int, config.producer_table_max_entries;
    "quota.window.num", Int, config.quotas.windows;
    "quota.window.size.seconds", Int, config.quotas.window.as_secs();
    "replica.lag.time.max.ms", Long, config.cluster.replica_lag_max;
    "replica.selector.class", String, UNSET;
    "sasl.enabled.mechanisms", List, UNSET;
    "sasl.jaas.config", Password, UNSET;
    "sasl.kerberos.principal.to.local.rules", List, "DEFAULT";
    "sasl.kerberos.service.name", String, UNSET;
    "sasl.mechanism.controller.protocol", String, UNSET;
    "sasl.mechanism.inter.broker.protocol", String, UNSET;
    "sasl.oauthbearer.allow.unverified.audience", Boolean, false;
    "sasl.oauthbearer.allow.unverified.issuer", Boolean, false;
    "sasl.oauthbearer.client.credentials.client.id", String, UNSET;
    "sasl.oauthbearer.client.credentials.client.secret", Password, UNSET;
    "sasl.oauthbearer.clock.skew.seconds", Int, 30;
    "sasl.oauthbearer.expected.audience", List, UNSET;
    "sasl.oauthbearer.expected.issuer", String, UNSET;
    "sasl.oauthbearer.jwks.endpoint.refresh.ms", Long, 3_600_000;
    "sasl.oauthbearer.jwks.endpoint.url", String, UNSET;
    "sasl.oauthbearer.scope", String, UNSET;
    "sasl.oauthbearer.sub.claim.name", String, "sub";
    "sasl.oauthbearer.token.endpoint.url", String, UNSET;
    "sasl.scram.initial.users", Password, UNSET;
    "sasl.server.max.receive.size", Int, config.sasl.served.values().map(|it| it.frame_bytes_max).max().unwrap_or(super::SASL_FRAME_BYTES_MAX);
    "security.inter.broker.protocol", String, UNSET;
    "socket.listen.backlog.size", Int, config.socket_listen_backlog;
    "socket.receive.buffer.bytes", Int, (-1);
    "socket.request.max.bytes", Int, config.socket_request_max_bytes;
    "socket.send.buffer.bytes", Int, (-1);
    "ssl.allow.dn.changes", Boolean, false;
    "ssl.allow.san.changes", Boolean, false;
    "ssl.cipher.suites", List, UNSET;
    "ssl.client.auth", String, "none";
    "ssl.enabled.protocols", List, "TLSv1.2,TLSv1.3";
    "ssl.endpoint.identification.algorithm", String, "https";
    "ssl.key.password", Password, UNSET;
    "ssl.keymanager.algorithm", String, UNSET;
    "ssl.keystore.certificate.chain", Password, UNSET;
    "ssl.keystore.key", Password, UNSET;
    "ssl.keystore.location", String, UNSET;
    "ssl.keystore.password", Password, UNSET;
    "ssl.keystore.type", String, UNSET;
    "ssl.principal.mapping.rules", String, "DEFAULT";
    "ssl.protocol", String, "TLSv1.3";
    "ssl.secure.random.implementation", String, UNSET;
    "ssl.trustmanager.algorithm", String, UNSET;
    "ssl.truststore.certificates", Password, UNSET;
    "ssl.truststore.location", String, UNSET;
    "ssl.truststore.password", Password, UNSET;
    "ssl.truststore.type", String, UNSET;
    "super.users", String, UNSET;
    "transaction.abort.timed.out.transaction.cleanup.interval.ms", Int, config.transactions.hanging_txn_check_interval;
    "transaction.max.timeout.ms", Int, config.transactions.max_timeout;
    "transaction.remove.expired.transaction.cleanup.interval.ms", Int, config.transactions.id_expiration_check_interval;
    "transaction.state.log.min.isr", Int, default_min_insync_replicas(transactions_factor(config, nodes));
    "transaction.state.log.num.partitions", Int, config.transactions.topic_partitions;
    "transaction.state.log.replication.factor", Int, super::default_replication_factor(nodes);
    "transaction.state.log.segment.bytes", Int, config.transactions.topic_segment_bytes;
    "transactional.id.expiration.ms", Int, config.transactions.id_expiration;
};

fn transactions_factor(config: &Config, nodes: usize) -> usize {
    config.transactions.topic_replication_factor.unwrap_or(super::default_replication_factor(nodes)) as usize
}

fn address(listener: &ListenerConfig) -> String {
    format!("{}://{}:{}", listener.name, listener.host, listener.port)
}
