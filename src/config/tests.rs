//! Tests of complete configuration files.

use super::throttle::ThrottledReplicas;
use super::*;
use crate::model::ShardId;

const SINGLE_NODE: &str = "
process.roles=broker,controller
node.id=7
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
advertised.listeners=PLAINTEXT://example.com:19092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
log.retention.hours=168
transaction.state.log.replication.factor=1
share.coordinator.state.topic.min.isr=1
";

fn load(file: &str, overrides: &[&str]) -> Result<(Config, Vec<Notice>), ConfigError> {
    Config::parse(Some(file.as_bytes()), None, &overrides.iter().map(ToString::to_string).collect::<Vec<_>>())
}

fn config(file: &str) -> Config {
    load(file, &[]).unwrap().0
}

fn notices(file: &str) -> Vec<String> {
    load(file, &[]).unwrap().1.iter().map(Notice::to_string).collect()
}

#[test]
fn without_a_file_the_node_stays_on_loopback() {
    let (bare, notices) = Config::load(None, &[]).unwrap();
    assert_eq!((bare.node_id, &*bare.listeners[0].host, bare.listeners[0].port), (NodeId(1), "127.0.0.1", 9092));
    assert_eq!(bare.metadata_log_dir, Path::new("./ringmill-data"));
    assert_eq!(notices, []);
    assert_eq!((&*config("").listeners[0].host, &*config("").log_dirs[0]), ("", Path::new("./ringmill-data")));
    let beside_the_file = Config::parse(Some(b""), Some(Path::new("/srv/a,b")), &[]).unwrap().0;
    assert_eq!(beside_the_file.log_dirs, [Path::new("/srv/a,b/ringmill-data")]);
    let omits = [&bare, &config(""), &config("log.dir=/a"), &config("log.dirs=/a")].map(|it| it.file_omits_log_dirs);
    assert_eq!(omits, [false, true, false, false]);
}

#[test]
fn a_single_node_kafka_config_starts_with_one_warning_and_one_notice() {
    let (config, notices) = load(SINGLE_NODE, &[]).unwrap();
    let [listener] = &config.listeners[..] else { panic!("one listener is for clients") };
    assert_eq!((listener.port_of(ShardId(2), 100), listener.advertised_port_of(ShardId(2), 100)), (9292, 19292));
    let no_effect = Notice::NoEffectYet(vec!["share.coordinator.state.topic.min.isr".into()]);
    assert_eq!(notices, [no_effect, Notice::JvmOnly(vec!["num.network.threads".into(), "num.io.threads".into()])]);
    assert_eq!(notices.iter().map(Notice::is_warning).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn values_are_typed() {
    let config = config(
        "cpu.list=2-4, 8\nlog.dirs=/a, /b,\nbroker.id=3\nsocket.send.buffer.bytes=-1\nsocket.receive.buffer.bytes=9\n\
         auto.create.topics.enable=FALSE\nconnections.max.idle.ms=-1\nlog.roll.ms=5\nlog.roll.hours=1\n\
         listeners=plaintext://[::1]:1234",
    );
    assert_eq!(config.cpu_list, Some(vec![2, 3, 4, 8]));
    assert_eq!(config.log_dirs, [Path::new("/a"), Path::new("/b")]);
    assert_eq!((config.socket_send_buffer_bytes, config.socket_receive_buffer_bytes), (None, Some(9)));
    assert_eq!((config.node_id, config.auto_create_topics), (NodeId(3), false));
    assert_eq!((config.connections_max_idle, config.topic_defaults.segment_ms), (Duration::MAX, 5));
    assert_eq!((&*config.listeners[0].name, &*config.listeners[0].host), ("PLAINTEXT", "::1"));
}

#[test]
fn the_last_value_wins() {
    assert_eq!(config("cores=1\ncores=2").cores, Some(2));
    assert_eq!(notices("cores=1\ncores=2"), ["cores is set twice: line 2 is used, not line 1"]);
    let (overridden, notices) = load("cores=1", &["cores=3"]).unwrap();
    assert_eq!((overridden.cores, notices), (Some(3), vec![]));
}

#[test]
fn a_misspelt_key_gets_the_nearest_name() {
    let expected = "num.partitons (line 1) is not a known setting and is ignored; did you mean num.partitions?";
    assert_eq!(notices("num.partitons=3"), [expected]);
    assert!(notices("NUM_PARTITIONS=3")[0].ends_with("did you mean num.partitions?"));
    assert!(notices("colour=blue")[0].ends_with("is ignored"));
}

#[test]
fn an_unknown_data_safety_key_fails_startup() {
    for (key, remedy) in [
        ("log.retention.hour", "did you mean log.retention.hours?"),
        ("LOG_RETENSION_MS", "did you mean log.retention.ms?"),
        ("log.dris", "did you mean log.dirs?"),
        ("min.insync.replica", "did you mean min.insync.replicas?"),
        ("log.flush.interval.message", "did you mean log.flush.interval.messages?"),
        ("delete.topics.enabled", "did you mean delete.topic.enable?"),
        ("controller.quorum.voter", "did you mean controller.quorum.voters?"),
        ("remote.log.storage.system.enabled", "did you mean remote.log.storage.system.enable?"),
        ("retention.ms", "did you mean log.retention.ms?"),
        ("cleanup.policy", "did you mean log.cleanup.policy?"),
        ("replication.factor", "correct or remove it"),
        ("dataDir", "correct or remove it"),
    ] {
        for value in ["1", ""] {
            let error = load(&format!("{key}={value}"), &[]).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{key} (line 1)")) && error.ends_with(remedy), "{error}");
        }
    }
    let harmless =
        "num.replica.fetcher=2\nconfluent.license.topic.replication.factor=1\nlog.message.format.version=3.0";
    assert_eq!(notices(harmless).len(), 3);
}

#[test]
fn a_key_that_enables_a_missing_feature_fails_startup() {
    for key in [
        "remote.log.storage.system.enable",
        "transaction.two.phase.commit.enable",
        "controller.quorum.auto.join.enable",
    ] {
        assert!(load(&format!("{key}=true"), &[]).unwrap_err().to_string().starts_with(key));
        assert_eq!(notices(&format!("{key}=false")), [""; 0]);
    }
    assert!(load("cordoned.log.dirs=/a", &[]).is_err() && notices("cordoned.log.dirs=").is_empty());
}

#[test]
fn an_empty_cleanup_policy_keeps_everything_at_every_level() {
    let (plain, emptied, none) = (config(""), config("log.cleanup.policy="), Overrides::new());
    let empty = |key: &str| Overrides::from([(key.into(), String::new())]);
    let layers = ConfigLayers { file: &plain, cluster: &none, node: &none };
    for (layers, own, source) in [
        (ConfigLayers { file: &emptied, ..layers }, &none, ConfigSource::File),
        (ConfigLayers { cluster: &empty("log.cleanup.policy"), ..layers }, &none, ConfigSource::Cluster),
        (layers, &empty("cleanup.policy"), ConfigSource::Topic),
    ] {
        assert_eq!(layers.topic_config(own).cleanup, value::CleanupPolicy { compact: false, delete: false });
        let described = layers.describe_topic(own, 1).into_iter().find(|it| it.name == "cleanup.policy").unwrap();
        assert_eq!((described.source(), described.value), (source, Some(String::new())));
    }
}

#[test]
fn an_empty_value_is_rejected_where_the_default_could_lose_data_or_grant_access() {
    for key in
        ["log.dirs", "metadata.log.dir", "log.retention.ms", "min.insync.replicas", "listeners", "ssl.client.auth"]
    {
        let error = load(&format!("{key}="), &[]).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{key}= (line 1): this setting cannot be empty")), "{error}");
    }
    let tls = "listeners=SSL://:1\nssl.keystore.location=/k\nssl.truststore.location=/t\nssl.client.auth=required";
    for key in ["listener.name.ssl.ssl.client.auth", "ssl.principal.mapping.rules"] {
        assert!(load(tls, &[&format!("{key}=")]).unwrap_err().to_string().contains("cannot be empty"), "{key}");
    }
    assert_eq!(notices("controller.quorum.voters=\nbroker.rack=\nnum.partitions=\nssl.cipher.suites="), [""; 0]);
}

#[test]
fn a_setting_that_only_tunes_kafka_is_stored_and_described() {
    let (file, none) = (config(""), Overrides::new());
    let layers = ConfigLayers { file: &file, cluster: &none, node: &none };
    let own = [
        ("segment.index.bytes", "052428800"),
        ("preallocate", "TRUE"),
        ("local.retention.ms", "1"),
        ("message.format.version", "2.8-IV1"),
    ];
    let own = Overrides::from(own.map(|(name, value)| (name.into(), value.into())));
    assert_eq!((layers.check_topic(&own), layers.topic_config(&own)), (Ok(()), TopicConfig::default()));
    let described = layers.describe_topic(&own, 1);
    let find = |name| described.iter().find(|it| it.name == name).map(|it| (it.value.as_deref().unwrap(), it.source()));
    assert_eq!(find("segment.index.bytes"), Some(("52428800", ConfigSource::Topic)));
    assert_eq!(find("preallocate"), Some(("true", ConfigSource::Topic)));
    assert_eq!(find("index.interval.bytes"), Some(("4096", ConfigSource::Default)));
    assert_eq!(find("message.format.version"), Some(("2.8-IV1", ConfigSource::Topic)));
    assert_eq!(find("message.downconversion.enable"), None);
}

#[test]
fn the_default_metrics_port_hides_names_when_acls_or_sasl_protect_them() {
    let acls = "authorizer.class.name=kafka.security.authorizer.AclAuthorizer";
    let sasl = "listeners=SASL_PLAINTEXT://:1\nsasl.enabled.mechanisms=SCRAM-SHA-256";
    let files = ["", acls, sasl, &format!("{acls}\nmetrics.listener=127.0.0.1:9644")];
    assert_eq!(files.map(|file| config(file).metrics_show_names()), [true, false, false, true]);
}

#[test]
fn a_bad_value_names_its_key_and_line() {
    let error = load("# two\ncores=two", &[]).unwrap_err();
    assert_eq!(error.to_string(), "cores=two (line 2): expected a whole number from 1 to 256");
    assert!(load("", &["cores=0"]).unwrap_err().to_string().starts_with("cores=0 (--override)"));
}

#[test]
fn invalid_or_unsupported_settings_fail_startup() {
    for (setting, cause) in [
        ("node.id=-1", "from 0 to 2147483647"),
        ("advertised.brokers=shards", "expected cores or nodes"),
        ("broker.id=8", "must equal node.id"),
        ("cpu.list=5-2", "as in 2-5,8"),
        ("cpu.list=1,0-3", "different CPUs"),
        ("log.dirs=/data # fast", "line of its own"),
        ("log.dirs=\"/data\"", "without quotes"),
        ("log.dirs=~/data", "whole path"),
        ("log.dirs=/data,/data/", "overlaps"),
        ("log.segment.bytes=1,073,741,824", "whole number"),
        ("log.cleanup.policy=compact,shred", "expected compact, delete"),
        ("log.message.timestamp.type=now", "one of CreateTime, LogAppendTime"),
        ("process.roles=broker,observer", "expected broker, controller"),
        ("process.roles=broker", "CONTROLLER is in controller.listener.names"),
        ("process.roles=controller", "PLAINTEXT is not in controller.listener.names"),
        ("controller.quorum.voters=7@a:1,7@b:1", "repeats the id or the address of voter 7"),
        ("controller.quorum.voters=7@a:1,8@a:1", "repeats the id or the address of voter 7"),
        ("controller.quorum.voters=-1@a:1", "to 2147483647 as the id"),
        ("controller.quorum.voters=a:1", "id@host:port"),
        ("controller.quorum.bootstrap.servers=:9093", "lacks a host"),
        ("inter.broker.listener.name=CONTROLLER", "a listener for clients"),
        ("replica.selector.class=com.example.RackAwareReplicaSelector", "AzAwareReplicaSelector"),
        ("broker.session.timeout.ms=0", "from 1 to"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:9092", "every interface"),
        ("advertised.listeners=OTHER://a:1", "none named OTHER"),
        ("listeners=PLAINTEXT://:1,CONTROLLER://:2,SSL://:3", "SSL needs ssl.keystore.location"),
        ("listeners=PLAINTEXT://:1,CONTROLLER://:2,INSIDE://:3", "needs an entry"),
        ("listener.security.protocol.map=CONTROLLER:SASL_SSL,PLAINTEXT:PLAINTEXT", "CONTROLLER needs ssl.keystore"),
    ] {
        let error = load(SINGLE_NODE, &[setting]).unwrap_err().to_string();
        assert!(error.contains(cause), "{setting}: {error}");
    }
    assert!(load("listeners=PLAINTEXT://0.0.0.0:9092", &[]).unwrap_err().to_string().contains("advertised.listeners"));
}

#[test]
fn a_node_is_standalone_only_if_its_config_names_no_other_node() {
    let is_standalone = |overrides| load(SINGLE_NODE, overrides).unwrap().0.cluster.is_standalone;
    assert!(
        config("").cluster.is_standalone && is_standalone(&[]) && is_standalone(&["controller.quorum.voters=7@a:1"])
    );
    assert!(!is_standalone(&["controller.quorum.voters=7@a:1,8@b:1"]));
    assert!(!is_standalone(&["controller.quorum.voters=8@b:1"]));
    assert!(!is_standalone(&["controller.quorum.bootstrap.servers=localhost:9093,other:9093"]));
}

#[test]
fn each_role_needs_only_its_own_listeners() {
    let broker = config("process.roles=broker\ncontroller.quorum.voters=2@b:1\ncontroller.listener.names=C").cluster;
    assert_eq!(
        (broker.is_controller, broker.controller_listeners, &*broker.inter_broker_listener),
        (false, Vec::new(), "PLAINTEXT")
    );
    let controller = config(
        "process.roles=controller\nlisteners=D://:2,C://0.0.0.0:1\ncontroller.listener.names=C,D\n\
         controller.quorum.voters=1@a:11,2@b:1",
    );
    assert!(controller.listeners.is_empty() && !controller.cluster.is_broker);
    let [listener, second] = &controller.cluster.controller_listeners[..] else { panic!("both are served") };
    assert_eq!((&*second.name, second.port), ("D", 2));
    assert_eq!((listener.port, &*listener.advertised_host, listener.advertised_port), (1, "a", 11));

    for (file, cause) in [
        ("process.roles=broker", "finds its controllers"),
        ("process.roles=broker\ncontroller.quorum.voters=1@a:1,2@b:1", "lacks controller"),
        ("controller.quorum.voters=1@a:1,2@b:1", "could not reach this one"),
        ("controller.quorum.bootstrap.servers=b:1", "could not reach this one"),
        ("controller.listener.names=C\nlistener.security.protocol.map=PLAINTEXT:PLAINTEXT", "C needs an entry"),
    ] {
        let error = load(file, &[]).unwrap_err().to_string();
        assert!(error.contains(cause), "{file}: {error}");
    }
}

#[test]
fn a_controller_serves_every_controller_listener_or_names_the_one_that_it_cannot() {
    let file = "process.roles=controller\nlisteners=C://:1,D://:2\ncontroller.listener.names=C,D\n\
        controller.quorum.voters=1@a:1,2@b:1";
    let error = |overrides: &[&str]| load(file, overrides).unwrap_err().to_string();
    assert!(error(&["controller.listener.names=C,D,E"]).contains("listeners has none named E"));
    assert!(error(&["controller.listener.names=E,C,D"]).contains("listeners has none named E"));
    assert!(error(&["controller.listener.names=D,C"]).contains("port of C; list the ports of D"));
    load(file, &["controller.listener.names=D,C", "controller.quorum.voters=1@a:2,2@b:2"]).unwrap();
    for names in [Vec::from_iter((1..=9).map(|it| format!("C{it}"))), vec!["C".repeat(256)]] {
        let listeners = Vec::from_iter(names.iter().zip(1..).map(|(name, port)| format!("{name}://:{port}")));
        let listeners = format!("listeners={}", listeners.join(","));
        let names = format!("controller.listener.names={}", names.join(","));
        assert!(error(&[&listeners, &names]).contains("at most 8 names of up to 255 bytes"));
    }
}

#[test]
fn a_replica_selector_is_named_by_its_full_or_simple_class_name() {
    let selector = |class| config(&format!("replica.selector.class={class}")).cluster.replica_selector;
    assert_eq!(selector("org.apache.kafka.common.replica.RackAwareReplicaSelector"), Some(ReplicaSelector::Rack));
    assert_eq!((selector("AzAwareReplicaSelector"), selector("")), (Some(ReplicaSelector::Az), None));
}

#[test]
fn a_throttle_names_nodes_by_any_of_their_cores() {
    let with = |list: &str| TopicConfig::default().with_overrides([("leader.replication.throttled.replicas", list)]);
    let topic = with("0:1, 3:10002").unwrap();
    let covered =
        [(0, 1), (3, 2), (0, 2)].map(|(index, node)| topic.leader_throttled.covers(index, [node, node + 10_000]));
    assert_eq!((covered, topic.follower_throttled), ([true, true, false], ThrottledReplicas::None));
    assert!(with("*").unwrap().leader_throttled.covers(9, [9]));
    assert!(with(&"0:1,".repeat(8000)).is_ok());
    for bad in ["*,0:1", "0", "0:-1", &"0:1,".repeat(9000)] {
        assert!(with(bad).is_err(), "{bad:.20}");
    }
}

#[test]
fn a_nodes_own_rate_wins_over_the_clusters() {
    let rate = |side, value: &str| (format!("{side}.replication.throttled.rate"), value.to_owned());
    let (file, cluster) = (config(""), Overrides::from([rate("leader", "1"), rate("follower", "2")]));
    let layers = ConfigLayers { file: &file, cluster: &cluster, node: &Overrides::from([rate("leader", "3")]) };
    assert_eq!((layers.check_defaults(), layers.throttle_rates()), (Ok(()), (Some(3), Some(2))));
    let described = layers.describe_node(1).into_iter().find(|it| it.name == "leader.replication.throttled.rate");
    assert_eq!(described.map(|it| (it.source(), it.value)), Some((ConfigSource::Node, Some("3".into()))));
    assert!(ConfigLayers { node: &Overrides::from([rate("leader", "fast")]), ..layers }.check_defaults().is_err());
}

#[test]
fn a_security_setting_fails_startup_even_when_misspelt() {
    for setting in [
        "super.user=secret",
        "authoriser.class.name=secret",
        "listener.name.plaintext.ssl.client.auth=secret",
        "principal.builder.class=secret",
        "max.conections.per.ip=0",
        "listners=SSL://secret:9092",
    ] {
        let error = load(setting, &[]).unwrap_err();
        assert!(matches!(error, ConfigError::Security { .. }) && !error.to_string().contains("secret"), "{error}");
    }
    assert_eq!(notices("authorizer.class.name=\nsecurity.inter.broker.protocol=PLAINTEXT"), [""; 0]);
}

#[test]
fn the_whole_set_of_ports_is_checked() {
    let per_core = format!("{SINGLE_NODE}\nadvertised.brokers=cores");
    let check = |overrides, cores| load(&per_core, overrides).unwrap().0.check_ports(cores).map_err(|e| e.to_string());
    assert_eq!(check(&[], 256), Ok(()));
    assert_eq!(check(&["core.port.step=1"], 1), Ok(()));
    let clash = check(&["core.port.step=1"], 2).unwrap_err();
    assert!(clash.starts_with("PLAINTEXT on core 1 and CONTROLLER on core 0 both need port 9093"), "{clash}");
    assert!(clash.contains("core.port.step") && clash.contains("cores=1"));
    assert!(check(&["core.port.step=50000"], 2).unwrap_err().contains("above 65535"));
    assert_eq!(check(&["core.port.step=1", "advertised.brokers=nodes"], 2), Ok(()));
}

#[test]
fn a_listener_has_one_broker_per_node_if_it_says_so_or_its_port_is_mapped() {
    let views = |settings: &[&str]| {
        let listeners = ["listeners=A://:1,B://:2", "listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT"];
        let config = load("", &[&listeners, settings].concat()).unwrap().0;
        Vec::from_iter(config.listeners.iter().map(|listener| listener.brokers.name()))
    };
    let mapped = "advertised.listeners=A://host:1,B://host:30002";
    assert_eq!(views(&[]), ["cores", "cores"]);
    assert_eq!(views(&[mapped]), ["cores", "nodes"]);
    assert_eq!(views(&[mapped, "advertised.brokers=cores"]), ["cores", "cores"]);
    assert_eq!(views(&["advertised.brokers=nodes", "listener.name.b.advertised.brokers=cores"]), ["nodes", "cores"]);
}

#[test]
fn topic_settings_work_or_are_refused_by_name() {
    let defaults = TopicConfig::default();
    let own = [
        ("internal.segment.bytes", "500"),
        ("segment.bytes", "2000000"),
        ("flush.messages", " 1"),
        ("retention.ms", "-1"),
    ];
    let topic = defaults.with_overrides(own).unwrap();
    assert_eq!((topic.segment_bytes, topic.flush_messages), (500, 1));
    for (name, value, cause) in [
        ("segment.bytes", "500", "from 1048576"),
        ("remote.storage.enable", "true", "only with the value 'false'"),
        ("min.cleanable.dirty.ratio", "NaN", "from 0 to 1"),
        ("segment.index.bytes", "3", "from 4 to"),
        ("segmnet.ms", "1", "did you mean segment.ms?"),
    ] {
        let error = defaults.with_overrides([(name, value)]).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
}

#[test]
fn a_flush_setting_at_any_level_is_a_policy_even_with_kafkas_default_value() {
    let (plain, none, never) = (config(""), Overrides::new(), i64::MAX.to_string());
    let layers = ConfigLayers { file: &plain, cluster: &none, node: &none };
    let only = |key: &str| Overrides::from([(key.into(), never.clone())]);
    assert!(!layers.topic_config(&only("retention.ms")).has_flush_policy());
    for (name, key) in [("flush.messages", "log.flush.interval.messages"), ("flush.ms", "log.flush.interval.ms")] {
        assert!(config(&format!("{key}={never}")).topic_defaults.has_flush_policy());
        assert!(load("", &[&format!("{key}={never}")]).unwrap().0.topic_defaults.has_flush_policy());
        assert!(ConfigLayers { cluster: &only(key), ..layers }.topic_config(&none).has_flush_policy());
        assert!(ConfigLayers { node: &only(key), ..layers }.topic_config(&none).has_flush_policy());
        assert!(layers.topic_config(&only(name)).has_flush_policy());
    }
}

#[test]
fn a_described_setting_names_its_source() {
    let file = config("log.roll.hours=1\nlog.retention.minutes=2\nlog.retention.hours=-1");
    let (own, none) = (Overrides::from([("flush.messages".into(), "1".into())]), Overrides::new());
    let described = ConfigLayers { file: &file, cluster: &none, node: &none }.describe_topic(&own, 1);
    let find = |name| {
        let found = described.iter().find(|setting| setting.name == name).unwrap();
        (found.value.as_deref().unwrap(), found.source())
    };
    assert_eq!(find("flush.messages"), ("1", ConfigSource::Topic));
    assert_eq!(find("segment.ms"), ("3600000", ConfigSource::File));
    assert_eq!(find("retention.ms"), ("120000", ConfigSource::File));
    assert_eq!(find("cleanup.policy"), ("delete", ConfigSource::Default));
}

#[test]
fn a_node_is_described_with_values_that_would_configure_the_same_node() {
    let (file, none) = (Config::load(None, &[]).unwrap().0, Overrides::new());
    let described = ConfigLayers { file: &file, cluster: &none, node: &none }.describe_node(1);
    let line = |setting: &DescribedSetting| Some(format!("{}={}\n", setting.name, setting.value.as_ref()?));
    let (again, notices) = load(&described.iter().filter_map(line).collect::<String>(), &[]).unwrap();
    // An explicit metrics address must be free, whereas the default one need not be.
    assert_eq!(again.metrics_listener, MetricsListener::At("127.0.0.1".into(), 9644));
    let mut again = Config { given: file.given.clone(), metrics_listener: MetricsListener::Default, ..again };
    // These defaults are computed from the cluster's size, unless a value is set.
    (again.topic_defaults.is_flush_explicit, again.topic_defaults.is_min_insync_explicit) = (false, false);
    for count in [
        &mut again.default_replication_factor,
        &mut again.groups.offsets_topic_replication_factor,
        &mut again.transactions.topic_replication_factor,
    ] {
        assert_eq!(count.take(), Some(1));
    }
    assert_eq!((again.num_partitions.take(), again.transactions.topic_min_isr.take()), (Some(1), Some(1)));
    assert_eq!((again, notices), (file, vec![]));
}

#[test]
fn every_key_that_works_is_documented_described_and_not_listed_as_unread() {
    let mut settings = Settings::default();
    Config::take(&mut settings, true).unwrap();
    for key in settings.supported_keys().chain(topic::accepted_names()) {
        assert!(include_str!("../../docs/settings.md").contains(&format!("`{key}`")), "{key}");
    }
    let none = Overrides::new();
    let described = ConfigLayers { file: &config(""), cluster: &none, node: &none }.describe_node(1);
    for key in settings.supported_keys() {
        assert!(described.iter().any(|setting| setting.name == key), "{key} is missing from listed.rs");
    }
    assert!(include_str!("kafka-keys.txt").lines().all(|unread| settings.supported_keys().all(|key| key != unread)));
}

#[test]
fn each_listener_has_its_own_tls_settings_over_the_general_ones() {
    let file = "listeners=SSL://:1,SASL_SSL://:2\nsecurity.inter.broker.protocol=SSL\nsasl.enabled.mechanisms=SCRAM-SHA-256\n\
         ssl.keystore.location=/all\nssl.keystore.password=\"sesame #1\nssl.truststore.location=/trust\n\
         ssl.client.auth=required\nlistener.name.ssl.ssl.keystore.location=/own";
    let Config { tls, cluster, .. } = config(file);
    let facts = |name: &str| (tls[name].keystore.clone().unwrap().source, tls[name].client_auth, tls[name].is_outbound);
    assert_eq!(facts("SSL"), (StoreSource::File("/own".into()), ClientAuth::Required, true));
    assert_eq!(facts("SASL_SSL"), (StoreSource::File("/all".into()), ClientAuth::None, false));
    assert_eq!(tls["SSL"].keystore.clone().unwrap().password, Some(Secret::new("\"sesame #1")));
    assert_eq!(cluster.inter_broker_listener, "SSL");

    let (whole, none) = (config(file), Overrides::new());
    let described = ConfigLayers { file: &whole, cluster: &none, node: &none }.describe_node(1);
    assert!(!format!("{whole:?} {described:?}").contains("sesame"));
    for (setting, cause) in [
        (
            "ssl.keystore.key=sesame -----END",
            "ssl.keystore.key=[hidden] (--override): it needs ssl.keystore.certificate.chain",
        ),
        ("ssl.truststore.certificates=sesame -----END", "give one of them"),
        ("ssl.truststore.location=", "SSL needs ssl.truststore.location"),
        ("ssl.keystore.type=PKCS11", "expected PEM or PKCS12"),
        ("ssl.enabled.protocols=TLSv1.1", "only TLSv1.2 and TLSv1.3"),
        ("inter.broker.listener.name=SASL_SSL", "the listener SASL_SSL has SASL_SSL"),
        ("listener.name.sls.ssl.client.auth=required", "will not run more open"),
    ] {
        let error = load(file, &[setting]).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("sesame"), "{setting}: {error}");
    }
}

#[test]
fn required_client_auth_that_no_listener_applies_gets_a_warning() {
    let file = "listeners=SASL_SSL://:1\nsasl.enabled.mechanisms=SCRAM-SHA-256\nssl.keystore.location=/k\n\
        ssl.truststore.location=/t\nssl.client.auth=required";
    let (config, notices) = load(file, &[]).unwrap();
    assert_eq!(
        (config.tls["SASL_SSL"].client_auth, notices),
        (ClientAuth::None, vec![Notice::NoClientAuth("SASL_SSL".into())])
    );
    for (own, expected) in [("required", ClientAuth::Required), ("none", ClientAuth::None)] {
        let config = load(file, &[&format!("listener.name.sasl_ssl.ssl.client.auth={own}")]).unwrap().0;
        assert_eq!(config.tls["SASL_SSL"].client_auth, expected);
    }
}

#[test]
fn a_secured_config_needs_an_explicit_controller_protocol_and_errors_hide_keys() {
    let error = |file: &str| load(file, &[]).unwrap_err().to_string();
    let open = "listeners=SSL://:9092,CONTROLLER://:9093\ncontroller.listener.names=CONTROLLER";
    assert!(error(open).contains("CONTROLLER needs an entry in listener.security.protocol.map"));
    let pasted = error("listeners=SSL://:9092\nssl.keystore.key=-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n");
    assert!(pasted.contains("backslash") && !pasted.contains("c2VjcmV0"), "{pasted}");
}

#[test]
fn the_inter_broker_protocol_finds_its_listener_under_any_name() {
    let file =
        "listeners=IN://:9092\nlistener.security.protocol.map=IN:PLAINTEXT\nsecurity.inter.broker.protocol=PLAINTEXT";
    assert_eq!(config(file).cluster.inter_broker_listener, "IN");
}

#[test]
fn a_cluster_whose_clients_could_impersonate_nodes_gets_a_warning() {
    let file = "listeners=SSL://:9092,CONTROLLER://:9093\ncontroller.listener.names=CONTROLLER\n\
        listener.security.protocol.map=SSL:SSL,CONTROLLER:SSL\nssl.keystore.location=/node.pem\n\
        controller.quorum.voters=1@a:9093,2@b:9093,3@c:9093\n";
    assert!(notices(file)[0].contains("the listener SSL can act as a broker"));
    assert_eq!(notices(&format!("{file}authorizer.class.name=kafka.security.authorizer.AclAuthorizer")), [""; 0]);
}

#[test]
fn the_default_budget_leaves_half_of_the_memory_and_a_set_one_stays() {
    let fitted = |overrides: &[String], usable_mib: u64, cores| {
        Config::load(None, overrides).unwrap().0.for_machine(usable_mib << 20, cores).core_memory_bytes >> 20
    };
    assert_eq!([fitted(&[], 1024, 2), fitted(&[], 65_536, 8), fitted(&[], 256, 8)], [256, 4096, 64]);
    assert_eq!(fitted(&["core.memory.bytes=536870912".into()], 1024, 2), 512);
}
