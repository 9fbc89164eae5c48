//! Settings from `KAFKA_*` variables, read as the `apache/kafka` image reads them. `docs/containers.md` has the rules.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::properties::{self, Property};
use super::report::{ConfigError, Origin};
use super::settings::{items, nearest};
use super::unread;

/// Where the image expects keystores, and the files that hold their passwords.
const SECRETS_DIR: &str = "/etc/kafka/secrets";

/// The variables of Kafka's scripts, without `KAFKA_`.
const OF_SCRIPTS: [&str; 4] = ["DEBUG", "HOME", "OPTS", "VERSION"];
const OF_SCRIPTS_BY_PREFIX: [&str; 3] = ["JMX_", "LOG4J_", "TOOLS_LOG4J_"];

/// Prefixes of the keys whose variables are common on hosts that run Kafka's clients.
const SHARED: [&str; 14] = [
    "cluster.id",
    "compression.",
    "config.providers",
    "connections.max.idle.ms",
    "fetch.max.bytes",
    "message.max.bytes",
    "metric",
    "request.timeout.ms",
    "sasl.",
    "socket.connection.",
    "socket.receive.",
    "socket.send.",
    "ssl.",
    "zookeeper.",
];
/// The exceptions to [`SHARED`].
const OF_BROKERS: [&str; 7] = [
    "metrics.listener",
    "sasl.enabled.",
    "sasl.mechanism.",
    "sasl.scram.",
    "sasl.server.",
    "ssl.client.auth",
    "ssl.principal.",
];

/// Each of these variables names a file in [`SECRETS_DIR`], which is the setting's value or holds it.
const SECRET_FILES: [(&str, &str); 5] = [
    ("KAFKA_SSL_KEYSTORE_FILENAME", "ssl.keystore.location"),
    ("KAFKA_SSL_KEYSTORE_CREDENTIALS", "ssl.keystore.password"),
    ("KAFKA_SSL_KEY_CREDENTIALS", "ssl.key.password"),
    ("KAFKA_SSL_TRUSTSTORE_FILENAME", "ssl.truststore.location"),
    ("KAFKA_SSL_TRUSTSTORE_CREDENTIALS", "ssl.truststore.password"),
];

/// A process's environment variables. It has no `Debug`, because they hold secrets.
#[derive(Clone, Default)]
pub struct Environment {
    variables: BTreeMap<String, String>,
    secrets_dir: PathBuf,
}

impl Environment {
    pub fn of_process() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self::new(std::env::vars_os().map(|(name, value)| (text(name), text(value))), SECRETS_DIR)
    }

    pub(super) fn new(variables: impl IntoIterator<Item = (String, String)>, secrets_dir: impl Into<PathBuf>) -> Self {
        Self { variables: variables.into_iter().collect(), secrets_dir: secrets_dir.into() }
    }

    /// The names of the variables that can configure a node.
    pub fn kafka_variables(&self) -> impl Iterator<Item = &str> {
        self.variables.keys().map(String::as_str).filter(|name| name.starts_with("KAFKA_"))
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// A Java system property, from a `-Dname=value` in `KAFKA_OPTS`.
    pub fn system_property(&self, name: &str) -> Option<&str> {
        let options = self.get("KAFKA_OPTS")?.split_whitespace().map(|option| option.trim_matches(['"', '\'']));
        options.filter_map(|option| option.strip_prefix("-D")?.strip_prefix(name)?.strip_prefix('=')).next_back()
    }

    /// The name, key and value of each variable that may be a setting.
    fn settings(&self) -> impl Iterator<Item = (&str, String, &str)> {
        let named = self.variables.iter().filter_map(|(name, value)| Some((&**name, key_of(name, value)?, &**value)));
        let cluster_id = self.get("CLUSTER_ID").filter(|id| !id.is_empty());
        named.chain(cluster_id.map(|id| ("CLUSTER_ID", "cluster.id".to_owned(), id)))
    }

    /// The names of all variables that may be settings, unless one of them can only be meant for a broker.
    pub(super) fn strays(&self) -> Option<Vec<String>> {
        let is_for_broker = self.settings().any(|(_, key, _)| is_only_of_brokers(&key))
            || SECRET_FILES.iter().any(|(variable, _)| self.get(variable).is_some());
        let names = Vec::from_iter(self.settings().map(|(name, ..)| name.to_owned()));
        (!is_for_broker && !names.is_empty()).then_some(names)
    }

    /// The broker settings that the variables give. Of two with the same key, the later applies.
    pub(super) fn properties(&self) -> Result<Vec<Property>, ConfigError> {
        let mut given = Vec::new();
        for (_, key, value) in self.settings() {
            match properties::parse_variable(key.clone(), value) {
                Ok(property) => given.push(property),
                Err(error) if unread::is_known(&key) => return Err(error),
                Err(_) => given.push(Property { key, value: value.into(), origin: Origin::Environment }),
            }
        }
        self.add_secret_files(&mut given)?;
        Ok(given)
    }

    /// The image reads these files only if it advertises an `SSL://` or `SASL_SSL://` address. Otherwise they fill in
    /// what no variable sets, if they can be read.
    fn add_secret_files(&self, given: &mut Vec<Property>) -> Result<(), ConfigError> {
        let advertises_tls = self.get("KAFKA_ADVERTISED_LISTENERS").is_some_and(|it| it.contains("SSL://"));
        for (variable, key) in SECRET_FILES {
            let Some(name) = self.get(variable).filter(|name| !name.is_empty()) else { continue };
            let path = self.secrets_dir.join(name.trim_start_matches('/'));
            let value = match key.ends_with(".password") {
                true => properties::read_text(&path),
                false => path.metadata().map(|_| path.to_string_lossy().into_owned()),
            };
            match value {
                Ok(value) if advertises_tls || given.iter().all(|it| it.key != key) => {
                    given.push(Property { key: key.into(), value: value.trim().into(), origin: Origin::Environment });
                }
                // The error omits the name, in case the variable holds the password itself.
                Err(cause) if advertises_tls => {
                    return Err(ConfigError::SecretFile { variable, dir: self.secrets_dir.clone(), cause });
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// One underscore is a dot, two are an underscore, and three are a dash. Bitnami's image adds `CFG_` to the prefix.
fn key_of(variable: &str, value: &str) -> Option<String> {
    let name = variable.strip_prefix("KAFKA_")?;
    let is_of_scripts = OF_SCRIPTS.contains(&name)
        || name.ends_with("_OPTS")
        || OF_SCRIPTS_BY_PREFIX.iter().any(|prefix| name.starts_with(prefix))
        || SECRET_FILES.iter().any(|(it, _)| *it == variable);
    let name = name.strip_prefix("CFG_").unwrap_or(name);
    let key = || name.to_ascii_lowercase().replace('_', ".").replace("...", "-").replace("..", "_");
    (!is_of_scripts && !is_service_link(variable, value)).then(key)
}

/// A near miss counts, so that a misspelt `KAFKA_AUTHORIZER_CLASS_NAME` still fails startup.
fn is_only_of_brokers(key: &str) -> bool {
    let meant = if unread::is_known(key) { Some(key) } else { nearest(key, unread::known_keys()) };
    let is_shared = |key: &str| {
        let has_prefix = |prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix));
        // KAFKA_LOG_DIR often names the directory of Kafka's log messages.
        key == "log.dir" || has_prefix(&SHARED) && !has_prefix(&OF_BROKERS)
    };
    meant.is_some_and(|meant| !is_shared(meant))
}

/// Whether Kubernetes has set the variable, for a service whose name begins with `kafka`.
fn is_service_link(variable: &str, value: &str) -> bool {
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    let words = Vec::from_iter(variable.split('_'));
    variable.ends_with("_SERVICE_HOST")
        || variable.contains("_SERVICE_PORT") && is_port(value)
        || variable.ends_with("_PORT") && value.contains("://")
        || words.windows(3).any(|it| matches!(it, ["PORT", port, "TCP" | "UDP" | "SCTP"] if is_port(port)))
}

/// The image's default for `listeners`: the advertised ports, on every interface.
pub(super) fn listeners_for(advertised: &Property) -> Property {
    let on_every_interface = |item: &str| match item.split_once("://").zip(item.rsplit_once(':')) {
        Some(((name, _), (_, port))) => format!("{name}://0.0.0.0:{port}"),
        None => item.to_owned(),
    };
    let value = Vec::from_iter(items(&advertised.value).map(on_every_interface)).join(",");
    Property { key: "listeners".into(), value, origin: Origin::Environment }
}

#[cfg(test)]
pub(super) mod tests {
    use std::path::Path;

    use super::*;
    use crate::config::{AuthorizerClass, Config, Notice, Secret, Sources, StoreSource};

    /// Loads a file and `NAME=value` variables. `dir` is the secrets directory, and replaces `<dir>` in both.
    pub fn load_in(dir: &Path, file: &str, variables: &[&str]) -> Result<(Config, Vec<Notice>), String> {
        let filled = |text: &str| text.replace("<dir>", dir.to_str().unwrap());
        let pairs = variables.iter().map(|it| it.split_once('=').unwrap());
        let environment = Environment::new(pairs.map(|(name, value)| (name.into(), filled(value))), dir);
        let path = dir.join("server.properties");
        std::fs::write(&path, filled(file)).unwrap();
        let defaults = Some(dir.join("defaults")).filter(|it| it.exists());
        let file = (!file.is_empty()).then_some(&*path);
        let sources = Sources {
            defaults: defaults.as_deref(),
            file,
            environment,
            overrides: &["cores=3".into()],
            ..Sources::default()
        };
        Config::load_from(sources).map_err(|error| error.to_string())
    }

    fn load(file: &str, variables: &[&str]) -> Result<(Config, Vec<Notice>), String> {
        load_in(tempfile::tempdir().unwrap().path(), file, variables)
    }

    #[test]
    fn a_name_becomes_a_key_as_in_the_image() {
        let key = |name| key_of(name, "1").unwrap();
        assert_eq!(key("KAFKA_LISTENER_NAME_SASL__SSL_SCRAM___SHA___256_A"), "listener.name.sasl_ssl.scram-sha-256.a");
        assert_eq!([key("KAFKA_NODE_ID"), key("KAFKA_CFG_NODE_ID"), key("KAFKA_node.id")], ["node.id"; 3]);
        assert_eq!(key("KAFKA_CORE_PORT_STEP"), "core.port.step");
        assert_eq!(key("KAFKA_LISTENER_NAME_PORT__9093_SSL_CLIENT_AUTH"), "listener.name.port_9093.ssl.client.auth");
        assert_eq!(key("KAFKA_LISTENER_NAME_PORT_9093_SSL_CLIENT_AUTH"), "listener.name.port.9093.ssl.client.auth");
    }

    #[test]
    fn a_variable_wins_over_the_file_and_the_defaults_but_not_over_an_override() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("defaults"), "node.id=4\nnum.partitions=4\nbroker.rack=low").unwrap();
        let authorizer = "KAFKA_AUTHORIZER_CLASS_NAME=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        let variables = ["KAFKA_NODE_ID=2", "KAFKA_CORES=2", "CLUSTER_ID=any text", authorizer];
        let (config, notices) = load_in(dir.path(), "node.id=5\nnum.partitions=5", &variables).unwrap();
        assert_eq!((config.node_id.0, config.cores, config.num_partitions), (2, Some(3), Some(5)));
        assert_eq!((config.rack.as_deref(), config.cluster_id.as_deref()), (Some("low"), Some("any text")));
        assert_eq!(config.authorizer.class, Some(AuthorizerClass::Acls));
        let keys = ["authorizer.class.name", "cores", "node.id", "cluster.id"];
        assert_eq!(notices, [Notice::FromEnvironment(keys.map(Into::into).into())]);
    }

    #[test]
    fn the_variables_of_scripts_and_of_kubernetes_are_no_settings() {
        let variables = [
            "KAFKA_OPTS=-Djava.security.auth.login.config=/nowhere -Xmx1g",
            "KAFKA_HEAP_OPTS=-Xmx1g",
            "KAFKA_HOME=/opt/kafka",
            "KAFKA_JMX_PORT=9101",
            "KAFKA_LOG4J_LOGGERS=kafka.controller=WARN",
            "KAFKA_PORT=tcp://10.0.0.1:9092",
            "KAFKA_PORT_9092_TCP_ADDR=10.0.0.1",
            "KAFKA_SERVICE_HOST=10.0.0.1",
            "KAFKA_SSL_SERVICE_PORT_CLIENTS=9092",
            "KAFKA_REPLICA_PORT=tcp://10.0.0.2:9092",
        ];
        assert_eq!(load("", &variables).unwrap(), load("", &[]).unwrap());
    }

    #[test]
    fn another_programs_variable_gets_a_warning_and_a_misspelt_setting_fails() {
        let foreign = ["KAFKA_DATA_DIR=/a", "KAFKA_SASL_PASSWORD=sesame", "KAFKA_SECURITY_PROTOCOL=SSL", "KAFKA_X=\\u"];
        let (config, notices) = load("", &foreign).unwrap();
        assert_eq!(config, load("", &[]).unwrap().0);
        assert!(notices.iter().all(|it| it.is_warning() && !it.to_string().contains("sesame")), "{notices:?}");
        for (variable, cause) in [
            ("KAFKA_LOG_RETENTION_HOUR=1", "log.retention.hour (in the environment) is not a known setting"),
            ("KAFKA_AUTHORISER_CLASS_NAME=sesame", "will not run more open"),
            ("KAFKA_SASL_SCRAM_INITIAL_USERS=sesame", "[hidden] (in the environment)"),
        ] {
            let error = load("", &[variable]).unwrap_err();
            assert!(error.contains(cause) && !error.contains("sesame"), "{error}");
        }
    }

    #[test]
    fn the_variables_of_clients_neither_change_nor_stop_a_node_that_has_a_file() {
        let file = "listeners=SSL://a:1\nssl.keystore.location=/node";
        let mut variables = vec![
            "CLUSTER_ID=of-kubernetes",
            "KAFKA_BOOTSTRAP_SERVERS=a:1",
            "KAFKA_COMPRESSION_TYPE=gzip",
            "KAFKA_LOG_DIR=/var/log/kafka",
            "KAFKA_RETENTION_MS=1",
            "KAFKA_SASL_PASSWORD=sesame",
            "KAFKA_SECURITY_PROTOCOL=SSL",
            "KAFKA_SSL_CA_CERT=/ca",
            "KAFKA_SSL_KEYSTORE_LOCATION=/client",
            "KAFKA_ZOOKEEPER_CONNECT=a:2181",
        ];
        let dir = tempfile::tempdir().unwrap();
        let (config, notices) = load_in(dir.path(), file, &variables).unwrap();
        assert_eq!(config, load_in(dir.path(), file, &[]).unwrap().0);
        let [Notice::StrayVariables(names)] = &notices[..] else { panic!("{notices:?}") };
        assert!(names.len() == variables.len() && !notices[0].to_string().contains("sesame"));

        variables = vec!["KAFKA_LOG_DIR=/data", "KAFKA_NODE_ID=2"];
        assert_eq!(load(file, &variables).unwrap().0.log_dirs, [Path::new("/data")]);
        for variable in ["KAFKA_AUTHORISER_CLASS_NAME=a", "KAFKA_SSL_CLIENT_AUTH=required"] {
            assert!(load(file, &[variable]).is_err(), "{variable}");
        }
    }

    #[test]
    fn an_empty_cluster_id_is_unset_as_in_the_image() {
        let config = load("", &["KAFKA_CLUSTER_ID=a", "CLUSTER_ID="]).unwrap().0;
        assert_eq!(config.cluster_id.as_deref(), Some("a"));
    }

    #[test]
    fn listeners_default_to_the_advertised_ports_on_every_interface() {
        let bound = |file| {
            let config = load(file, &["KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://[::1]:29092"]).unwrap().0;
            (config.listeners[0].host.clone(), config.listeners[0].port)
        };
        assert_eq!(bound(""), ("0.0.0.0".into(), 29092));
        assert_eq!(bound("listeners=PLAINTEXT://a:1"), ("a".into(), 1));
        assert_eq!(load("", &["KAFKA_NUM_PARTITIONS=3"]).unwrap().0.listeners[0].host, "127.0.0.1");
    }

    #[test]
    fn a_value_has_the_escapes_of_a_properties_file_and_may_span_lines() {
        let jaas = "KAFKA_SASL_JAAS_CONFIG=org.apache.kafka.common.security.plain.PlainLoginModule required \\\n  \
                    user_a=\"\\u00e9\"\n  user_b=\"c\";\n";
        let variables = [jaas, "KAFKA_LISTENERS=SASL_PLAINTEXT://a:1", "KAFKA_SASL_ENABLED_MECHANISMS=PLAIN"];
        let config = load("", &variables).unwrap().0;
        let users = &config.sasl.served["SASL_PLAINTEXT"].plain_users;
        assert_eq!((users["a"].expose(), users["b"].expose()), ("é", "c"));
    }

    #[test]
    fn stores_and_their_passwords_come_from_the_secrets_directory() {
        let dir = tempfile::tempdir().unwrap();
        let mut variables = [
            "KAFKA_ADVERTISED_LISTENERS=SSL://a:1",
            "KAFKA_SSL_KEYSTORE_FILENAME=node.jks",
            "KAFKA_SSL_KEYSTORE_CREDENTIALS=sesame",
        ];
        std::fs::write(dir.path().join("node.jks"), "").unwrap();
        let error = load_in(dir.path(), "", &variables).unwrap_err();
        assert!(error.contains("KAFKA_SSL_KEYSTORE_CREDENTIALS") && !error.contains("sesame"), "{error}");
        std::fs::write(dir.path().join("sesame"), "open\r\n").unwrap();
        let store = load_in(dir.path(), "", &variables).unwrap().0.tls["SSL"].keystore.clone().unwrap();
        assert_eq!(store.source, StoreSource::File(dir.path().join("node.jks")));
        assert_eq!(store.password, Some(Secret::new("open")));
        variables[0] = "KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://a:1";
        assert!(load("", &variables).unwrap().0.tls.is_empty());
    }
}
