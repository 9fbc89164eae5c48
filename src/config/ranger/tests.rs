use std::path::Path;

use super::*;
use crate::config::{Config, Secret, StoreConfig};

const CLASS: &str = "authorizer.class.name=org.apache.ranger.authorization.kafka.authorizer.RangerKafkaAuthorizer";

fn hadoop(prefix: &str, settings: &[(&str, &str)]) -> String {
    let property = |(key, value): &(&str, &str)| {
        format!("<property><name>{prefix}{key}</name><value>{value}</value></property>\n")
    };
    format!(
        "<?xml version=\"1.0\"?>\n<configuration>\n{}</configuration>",
        String::from_iter(settings.iter().map(property))
    )
}

/// Loads a configuration. Each of `settings` is given without the plugin's key prefix.
fn load(dir: &Path, settings: &[&str]) -> Result<RangerConfig, String> {
    let lines: String = settings.iter().map(|setting| format!("\n{}{setting}", key!(""))).collect();
    std::fs::write(dir.join("server.properties"), format!("{CLASS}{lines}")).unwrap();
    let (config, notices) = Config::load(Some(&dir.join("server.properties")), &[]).map_err(|it| it.to_string())?;
    assert_eq!(notices, []);
    Ok(config.ranger.unwrap())
}

#[test]
fn the_plugins_own_files_are_read_and_the_properties_win() {
    let dir = tempfile::tempdir().unwrap();
    let ssl = dir.path().join("ssl.xml");
    let security = [
        ("service.name", "test"),
        ("policy.source.impl", "org.apache.ranger.admin.client.RangerAdminRESTClient"),
        ("policy.rest.url", " https://a:6182/, http://b:6080 "),
        ("policy.rest.ssl.config.file", ssl.to_str().unwrap()),
        ("policy.cache.dir", "/cache"),
        ("policy.rest.client.username", "u"),
        ("policy.rest.client.password", "hunter&amp;2"),
        ("supports.policy.deltas", "true"),
    ];
    let installed = hadoop(key!(""), &security).replace(
        "</configuration>",
        "<property><name>ranger.policy.rest.client.read.timeoutMs</name><value>1</value></property></configuration>",
    );
    std::fs::write(dir.path().join(SECURITY_FILE), installed).unwrap();
    let mut stores = vec![("truststore", "/trust.p12"), ("truststore.password", "hunter3")];
    stores.extend([("keystore.credential.file", "jceks://file/cred.jceks"), ("keystore", ssl.to_str().unwrap())]);
    std::fs::write(&ssl, hadoop("xasecure.policymgr.clientssl.", &stores)).unwrap();
    assert!(load(dir.path(), &[]).unwrap_err().contains("set xasecure.policymgr.clientssl.keystore.password"));
    stores.push(("keystore", "/nonexistent/ranger-plugin-keystore.jks"));
    std::fs::write(&ssl, hadoop("xasecure.policymgr.clientssl.", &stores)).unwrap();

    let config = load(dir.path(), &["service.name=prod"]).unwrap();
    assert!(!format!("{config:?}").contains("hunter"));
    let RangerSource::Admin { admin, cache } = config.source else { panic!("there is a URL") };
    assert_eq!(
        (admin.urls.join(" "), cache),
        ("https://a:6182 http://b:6080".into(), Some("/cache/kafka_prod.json".into()))
    );
    assert_eq!(admin.login, Some(RangerLogin::Basic { user: "u".into(), password: Secret::new("hunter&2") }));
    let trust =
        StoreConfig::file("xasecure.policymgr.clientssl.truststore", "/trust.p12", Some(Secret::new("hunter3")));
    assert_eq!((admin.uses_secure_paths, admin.truststore, admin.keystore), (true, Some(trust), None));
}

#[test]
fn invalid_settings_fail_startup_without_showing_secrets() {
    let dir = tempfile::tempdir().unwrap();
    for (setting, cause) in [
        ("service.name=", "service.name"),
        ("policy.rest.url=", "policy.rest.url or"),
        ("policy.rest.url=http://u:hunter2@a", "no user or query"),
        ("policy.rest.url=a:6080", "expected URLs"),
        ("policy.file=/p.json", "either from a file or"),
        ("policy.rest.client.password=hunter2", "give both"),
        ("policy.rest.client.jwt.source=cred", "expected env or file"),
        ("policy.source.impl=com.example.Mine", "loads no classes"),
        ("ugi.initialize=hunter2", "ugi.initialize (line 4): ringmill does not implement"),
    ] {
        let error = load(dir.path(), &["service.name=s", "policy.rest.url=http://a", setting]).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{setting}: {error}");
    }
    for (text, cause) in [
        (hadoop("", &[("hadoop.security.group.mapping", "Ldap")]), "line 3 of Ranger's XML"),
        (hadoop("", &[("password", "&hunter2;")]), "XML is broken at 3:"),
        ("<configuration><include href='more.xml'/></configuration>".into(), "not a <property>"),
    ] {
        std::fs::write(dir.path().join(SECURITY_FILE), text).unwrap();
        let error = load(dir.path(), &[]).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    let unchosen = Config::load(None, &[concat!(key!("service.name"), "=prod").into()]).unwrap_err();
    assert!(unchosen.to_string().contains("unless authorizer.class.name is Ranger's"));
}

#[test]
fn every_key_is_in_the_manual() {
    let mut settings = Settings::default();
    for setting in [concat!(key!("service.name"), "=s"), concat!(key!("policy.rest.url"), "=http://a")] {
        settings.set(crate::config::properties::parse_override(setting).unwrap());
    }
    RangerConfig::take(&mut settings, true).unwrap();
    for key in settings.supported_keys() {
        let short = key.strip_prefix(key!("")).unwrap_or(key);
        assert!(include_str!("../../../docs/ranger.md").contains(&format!("`{short}`")), "{key}");
    }
}
