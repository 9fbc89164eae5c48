//! The broker settings that Kafka 4.4 can change without a restart, apart from the defaults of topic settings and the
//! throttle rates, and the balancer's settings. `docs/configuration.md` says what each kind does here.

use super::BALANCER_INTERVAL_MS_MIN;
use super::settings::INT_MAX;
use super::value::Domain::{self, *};

/// What a change of the setting does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing: it tunes a part of Kafka that ringmill does not have.
    Harmless,
    /// The node reads it through [`ConfigLayers`](super::ConfigLayers).
    Live,
    /// The node's [`ListenerSettings`](super::ListenerSettings) are parsed again. It is for one node only.
    Security,
    /// The same, and Kafka allows it only with a listener's prefix.
    Store,
    /// It is rejected, for this reason, unless it has the value that applies anyway.
    Refused(&'static str),
}

pub struct DynamicKey {
    pub key: &'static str,
    pub domain: Domain,
    pub effect: Effect,
}

macro_rules! keys {
    ($($effect:expr => { $($key:literal: $domain:expr,)* })*) => {
        &[$($(DynamicKey { key: $key, domain: $domain, effect: $effect },)*)*]
    };
}

const LONG_MAX: i64 = i64::MAX;
const NO_CLASSES: &str = "ringmill loads no Java classes";

pub const DYNAMIC_KEYS: &[DynamicKey] = keys! {
    Effect::Live => {
        "balancer.cores.enable": Boolean,
        "balancer.interval.ms": Int(BALANCER_INTERVAL_MS_MIN, INT_MAX),
        "balancer.log.dirs.enable": Boolean,
        "balancer.min.load.bytes": Long(0, LONG_MAX),
        "balancer.nodes.enable": Boolean,
        "balancer.throttled.rate": Long(1, LONG_MAX),
        "cordoned.log.dirs": List,
        "errors.deadletterqueue.auto.create.topics.enable": Boolean,
        "errors.deadletterqueue.topic.name.prefix": Text,
        "group.consumer.assignment.interval.ms": Int(0, INT_MAX),
        "group.streams.assignment.interval.ms": Int(0, INT_MAX),
        "log.cleaner.backoff.ms": Long(0, LONG_MAX),
        "max.connection.creation.rate": Int(0, INT_MAX),
        "max.connections": Int(0, INT_MAX),
        "max.connections.per.ip": Int(0, INT_MAX),
        "max.connections.per.ip.overrides": Text,
        "producer.id.expiration.ms": Int(1, INT_MAX),
    }
    Effect::Security => {
        "connections.max.reauth.ms": Long(0, LONG_MAX),
        "sasl.enabled.mechanisms": List,
        "sasl.jaas.config": Password,
        "sasl.kerberos.principal.to.local.rules": List,
        "sasl.kerberos.service.name": Text,
        "sasl.mechanism.inter.broker.protocol": Text,
        "ssl.cipher.suites": List,
        "ssl.client.auth": OneOf(&["none", "requested", "required"]),
        "ssl.enabled.protocols": List,
        "ssl.endpoint.identification.algorithm": Text,
        "ssl.keymanager.algorithm": Text,
        "ssl.protocol": Text,
        "ssl.secure.random.implementation": Text,
        "ssl.trustmanager.algorithm": Text,
    }
    Effect::Store => {
        "ssl.key.password": Password,
        "ssl.keystore.certificate.chain": Password,
        "ssl.keystore.key": Password,
        "ssl.keystore.location": Text,
        "ssl.keystore.password": Password,
        "ssl.keystore.type": Text,
        "ssl.truststore.certificates": Password,
        "ssl.truststore.location": Text,
        "ssl.truststore.password": Password,
        "ssl.truststore.type": Text,
    }
    Effect::Refused("ports are bound and registered at startup; change the file, and restart the node") => {
        "listener.security.protocol.map": Text,
        "listeners": List,
    }
    Effect::Refused("a provider can read the node's files, so only the node's own settings may name one") => {
        "config.providers": List,
    }
    Effect::Refused(NO_CLASSES) => {
        "principal.builder.class": Text,
        "sasl.login.callback.handler.class": Text,
        "sasl.login.class": Text,
        "sasl.server.callback.handler.class": Text,
        "ssl.engine.factory.class": Text,
        "ssl.provider": Text,
    }
    Effect::Harmless => {
        "background.threads": Int(1, INT_MAX),
        "follower.fetch.last.tiered.offset.enable": Boolean,
        "group.consumer.assignor.offload.enable": Boolean,
        "group.coordinator.cached.buffer.max.bytes": Int(524_288, INT_MAX),
        "group.share.assignment.interval.ms": Int(0, INT_MAX),
        "group.share.assignor.offload.enable": Boolean,
        "group.streams.assignor.offload.enable": Boolean,
        "log.cleaner.dedupe.buffer.size": Long(0, LONG_MAX),
        "log.cleaner.io.buffer.load.factor": Double,
        "log.cleaner.io.buffer.size": Int(0, INT_MAX),
        "log.cleaner.io.max.bytes.per.second": Double,
        "log.cleaner.threads": Int(1, INT_MAX),
        "metric.reporters": List,
        "num.io.threads": Int(1, INT_MAX),
        "num.network.threads": Int(1, INT_MAX),
        "num.recovery.threads.per.data.dir": Int(1, INT_MAX),
        "num.replica.fetchers": Int(1, INT_MAX),
        "remote.fetch.max.wait.ms": Int(1, INT_MAX),
        "remote.list.offsets.request.timeout.ms": Long(1, LONG_MAX),
        "remote.log.index.file.cache.total.size.bytes": Long(1, LONG_MAX),
        "remote.log.manager.copier.thread.pool.size": Int(1, INT_MAX),
        "remote.log.manager.copy.max.bytes.per.second": Long(1, LONG_MAX),
        "remote.log.manager.expiration.thread.pool.size": Int(1, INT_MAX),
        "remote.log.manager.fetch.max.bytes.per.second": Long(1, LONG_MAX),
        "remote.log.manager.follower.thread.pool.size": Int(1, INT_MAX),
        "remote.log.reader.threads": Int(1, INT_MAX),
        "sasl.kerberos.kinit.cmd": Text,
        "sasl.kerberos.min.time.before.relogin": Long(0, LONG_MAX),
        "sasl.kerberos.ticket.renew.jitter": Double,
        "sasl.kerberos.ticket.renew.window.factor": Double,
        "sasl.login.refresh.buffer.seconds": Int(0, 3600),
        "sasl.login.refresh.min.period.seconds": Int(0, 900),
        "sasl.login.refresh.window.factor": Double,
        "sasl.login.refresh.window.jitter": Double,
        "share.coordinator.cached.buffer.max.bytes": Int(524_288, INT_MAX),
        "transaction.partition.verification.enable": Boolean,
    }
};

/// The keys that follow a listener's and a mechanism's prefix, as in `listener.name.a.plain.sasl.jaas.config`.
pub const OF_MECHANISMS: [&str; 5] = [
    "connections.max.reauth.ms",
    "sasl.jaas.config",
    "sasl.login.callback.handler.class",
    "sasl.login.class",
    "sasl.server.callback.handler.class",
];

/// The keys that may have a listener's prefix, besides those about TLS and SASL.
pub const OF_LISTENERS: [&str; 4] =
    ["max.connection.creation.rate", "max.connections", "num.network.threads", "principal.builder.class"];
