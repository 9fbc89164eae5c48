//! Settings, for the fuzz targets `properties` and `policies`.

use super::properties::{self, Property};
use super::settings::Settings;
use super::{Config, ConfigLayers, Overrides, critical, jaas_file, ranger, topic};
use crate::testing::fuzz::{Part, pieces};

const CLUSTER: &str = "process.roles=broker,controller\nnode.id=1\ncontroller.quorum.voters=1@a:9093,2@[::1]:9093\n\
    listeners=IN://:9092,OUT://0.0.0.0:9094,C://:9093\nadvertised.listeners=IN://a:9092,OUT://b:9094\n\
    controller.listener.names=C\ninter.broker.listener.name=IN\n\
    listener.security.protocol.map=IN:PLAINTEXT,OUT:PLAINTEXT,C:PLAINTEXT\n";
const SYNTAX: &str = "# a comment\r\nlog.dirs : /a,\\\n  /b\\u00e9\ncpu.list 0-1,4\nlog.retention.hours=2\n\
    max.connections.per.ip.overrides=10.0.0.1:5,[::1]:7\n";
const TLS: &str = "listeners=SSL://:9094\nssl.keystore.location=/k\nssl.keystore.type=PEM\nssl.truststore.location=/t\n\
    listener.name.ssl.ssl.client.auth=required\nssl.enabled.protocols=TLSv1.3\nssl.cipher.suites=TLS_AES_128_GCM_SHA256\n";
const ACLS: &str =
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\nsuper.users=User:a;User:CN=b\n";
const RANGER: &str = "authorizer.class.name=org.apache.ranger.authorization.kafka.authorizer.RangerKafkaAuthorizer";

/// Loads the properties, and formats every resulting message. An input must not be able to name a local file to read.
fn load(properties: impl IntoIterator<Item = Property>) -> bool {
    let overrides = Vec::from_iter(properties.into_iter().map(|Property { key, value, .. }| format!("{key}={value}")));
    if overrides.iter().any(|setting| {
        ["config.file", "config.providers."].iter().any(|it| setting.contains(it)) || names_jaas_file(setting)
    }) {
        return false;
    }
    let loaded = Config::parse(Some(&[]), None, &overrides).inspect_err(|error| drop(error.to_string()));
    let Ok((config, notices)) = loaded else { return false };
    notices.iter().for_each(|notice| drop(notice.to_string()));
    ConfigLayers { file: &config, cluster: &Overrides::new(), node: &Overrides::new() }.describe_node(1);
    config.check_ports(2).is_ok()
}

fn names_jaas_file(setting: &str) -> bool {
    setting.split_once('=').is_some_and(|(key, path)| key.trim() == jaas_file::KEY && !path.is_empty())
}

fn load_text(bytes: &[u8]) -> bool {
    properties::parse(bytes).is_ok_and(load)
}

pub fn file() -> Part {
    let seeds = || {
        let mut settings = Settings::default();
        Config::take(&mut settings, true).unwrap();
        // Mutation would hardly find the keys. Each of these seeds is accepted, empty or with its default value.
        let (file, none) = (Config::load(None, &[]).unwrap().0, Overrides::new());
        let described = ConfigLayers { file: &file, cluster: &none, node: &none }.describe_node(1);
        let keys = Vec::from_iter(settings.supported_keys().filter_map(|key| {
            let default = described.iter().find(|it| it.name == key).and_then(|it| it.value.as_deref());
            Some(format!("{key}={}\n", if critical::needs_a_value(key) { default? } else { "" }))
        }));
        let examples = [CLUSTER, SYNTAX, TLS, ACLS].map(Vec::from);
        keys.chunks(4).map(|keys| keys.concat().into_bytes()).chain(examples).collect()
    };
    Part::new("server.properties", seeds, load_text)
}

/// The input's pieces are a JAAS entry and the initial SCRAM users.
pub fn secrets() -> Part {
    let seeds = || {
        let jaas =
            r#"org.apache.kafka.common.security.plain.PlainLoginModule required /* c */ user_a="p\"" user_b='q'; // d"#;
        vec![crate::testing::fuzz::joined([
            jaas,
            r#"SCRAM-SHA-256=[name=a,password=p,iterations=4096],SCRAM-SHA-512=[name="b",password="q"]"#,
        ])]
    };
    Part::new("JAAS and SCRAM users", seeds, |input| {
        let keys = ["listener.name.sasl_plaintext.plain.sasl.jaas.config", "sasl.scram.initial.users"];
        let given = keys.iter().zip(pieces(input)).map(|(key, it)| format!("{key}={}", String::from_utf8_lossy(it)));
        let usual = ["listeners=SASL_PLAINTEXT://:9092", "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"];
        load(usual.map(String::from).into_iter().chain(given).map(|it| properties::parse_override(&it).unwrap()))
    })
}

/// Lines of `name=value`, as topic overrides and as dynamic defaults. A described value must parse to the same setting.
pub fn live() -> Part {
    let file = Config::load(None, &[]).unwrap().0;
    let defaults = file.topic_defaults.clone();
    let seeds = move || {
        let each =
            topic::SUPPORTED.iter().flat_map(|it| [it.name, it.broker_key].map(|key| (key, (it.get)(&defaults))));
        let throttles =
            [(topic::THROTTLED[0], "0:1,2:10001".into()), ("leader.replication.throttled.rate", "10".into())];
        each.chain(throttles).map(|(key, value)| format!("{key}={value}").into_bytes()).collect()
    };
    Part::new("topic settings", seeds, move |input| {
        let text = String::from_utf8_lossy(input);
        let given: Overrides =
            text.lines().filter_map(|it| it.split_once('=')).map(|(a, b)| (a.into(), b.into())).collect();
        let none = &Overrides::new();
        let (plain, layered) = (
            ConfigLayers { file: &file, cluster: none, node: none },
            ConfigLayers { file: &file, cluster: &given, node: none },
        );
        let config = layered.topic_config(&given);
        let shown = Overrides::from_iter(topic::SUPPORTED.iter().map(|it| (it.name.into(), (it.get)(&config))));
        let again = plain.topic_config(&shown);
        assert!(topic::SUPPORTED.iter().all(|it| (it.get)(&again) == shown[it.name]), "{shown:?}");
        layered.describe_topic(&given, 3);
        layered.throttle_rates();
        plain.check_topic(&given).is_ok() | layered.check_defaults().is_ok()
    })
}

pub fn ranger_xml() -> Part {
    let seeds = || {
        let property = |(key, value)| {
            format!("<property><name>ranger.plugin.kafka.{key}</name><value>{value}</value></property>\n")
        };
        let sources = [
            [("policy.rest.url", "https://a:6182/, http://b:6080"), ("policy.cache.dir", "<![CDATA[/cache]]>")],
            [("policy.file", "/p&amp;.json"), ("policy.pollIntervalMs", "<!-- c -->1000")],
        ];
        let file = |source: [_; 2]| {
            let properties = String::from_iter([("service.name", "s")].into_iter().chain(source).map(property));
            format!("<?xml version=\"1.0\"?>\n<configuration>\n{properties}</configuration>").into_bytes()
        };
        sources.map(file).into()
    };
    Part::new("Ranger's XML", seeds, |input| {
        let Ok(Ok(properties)) = str::from_utf8(input).map(ranger::xml::parse) else { return false };
        load(properties.into_iter().chain(properties::parse_override(RANGER)))
    })
}
