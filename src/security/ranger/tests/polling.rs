use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;

use super::admin::MockAdmin;
use super::*;
use crate::config::{RangerAdmin, RangerLogin, Secret, StoreConfig};

const POLICIES: &str = "/policies/download/prod?";

fn reaching(admins: &[&MockAdmin]) -> RangerAdmin {
    RangerAdmin {
        urls: admins.iter().map(|admin| admin.url.clone()).collect(),
        login: None,
        uses_secure_paths: false,
        session_cookie: Some("SESSION".into()),
        truststore: None,
        keystore: None,
        connect_timeout: Duration::from_secs(60),
        read_timeout: Duration::from_secs(60),
        retries: 2,
        retry_interval: Duration::from_secs(1),
    }
}

fn polling(admin: RangerAdmin, cache: Option<&Path>) -> RangerConfig {
    config(RangerSource::Admin { admin: admin.into(), cache: cache.map(|dir| dir.join("kafka_prod.json")) })
}

#[test]
fn the_last_good_policies_outlast_nonsense_and_a_restart() {
    let (admin, elsewhere, dir) = (MockAdmin::start(None), MockAdmin::start(None), tempfile::tempdir().unwrap());
    let config = polling(reaching(&[&admin]), Some(dir.path()));
    let mut plugin = Plugin::open(&config);
    assert_eq!(plugin.poll(), "");
    admin.answer(POLICIES, "200 OK", download(5, &["a"]));
    assert_eq!(plugin.poll(), "a");

    let changed = |key: &str, value| {
        let mut other = download(6, &["b"]);
        other[key] = value;
        other.to_string()
    };
    let nonsense = [
        changed("serviceName", json!("test")),
        changed("serviceName", Value::Null),
        changed("policyVersion", Value::Null),
        changed("policies", json!([{"denyPolicyItems": "all"}])),
        changed("policyDeltas", json!([{"changeType": 2}])),
        changed("serviceDef", json!({"resources": [{"name": "path"}]})),
        "{\"a\":".repeat(10_000),
    ];
    for body in nonsense.iter().map(String::as_str).chain(["", "{}", "[\"prod\", 6]", "null", "<html>"]) {
        admin.answer(POLICIES, "200 OK", body);
        assert_eq!(plugin.poll(), "a", "{body}");
    }
    let moved = format!("302 Found\r\nLocation: {}{POLICIES}", elsewhere.url);
    for status in ["204 No Content", "400 Bad", "403 Forbidden", "404 Not Found", "503 Busy", &moved] {
        admin.answer(POLICIES, status, download(6, &["b"]));
        assert_eq!(plugin.poll(), "a", "{status}");
    }
    admin.answer_raw(POLICIES, format!("HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n{}", download(6, &["b"])));
    assert_eq!((plugin.poll(), elsewhere.requests()), ("a".into(), vec![]));
    assert!(admin.requests().last().unwrap().contains("?lastKnownVersion=5&"));

    let mut restarted = Plugin::open(&config);
    assert_eq!(restarted.writers(), "a");
    admin.answer(POLICIES, "200 OK", json!({"serviceName": "prod", "policyVersion": 2}));
    assert_eq!(restarted.poll(), "", "a lower version is new too, and may be empty");
}

#[test]
fn a_download_beyond_the_limit_is_refused() {
    let admin = MockAdmin::start(None);
    admin.answer(POLICIES, "200 OK", download(1, &["a"]).to_string() + &" ".repeat(64 << 20));
    assert_eq!(Plugin::open(&polling(reaching(&[&admin]), None)).poll(), "");
}

#[test]
fn a_deleted_service_takes_its_policies_with_it() {
    let (admin, dir) = (MockAdmin::start(None), tempfile::tempdir().unwrap());
    let config = polling(reaching(&[&admin]), Some(dir.path()));
    let mut plugin = Plugin::open(&config);
    admin.answer(POLICIES, "200 OK", download(1, &["a"]));
    assert_eq!(plugin.poll(), "a");
    admin.answer(POLICIES, "404 Not Found", "\"RANGER_ERROR_SERVICE_NOT_FOUND: ServiceName=prod\"");
    assert_eq!([plugin.poll(), Plugin::open(&config).writers()], ["", ""]);
    assert!(dir.path().join(format!("kafka_prod.json_{NOW}")).exists());
}

#[test]
fn roles_users_and_tags_are_downloaded_and_cached() {
    let (admin, dir) = (MockAdmin::start(None), tempfile::tempdir().unwrap());
    let mut config = polling(reaching(&[&admin]), Some(dir.path()));
    config.principals.has_stored_groups = true;
    let item = json!({"accesses": [{"type": "kafka:publish"}], "roles": ["r"]});
    let mut policies = download(1, &[]);
    policies["tagPolicies"] = json!({"policies": [{"resources": {"tag": {"values": ["T"]}}, "policyItems": [item]}]});
    admin.answer(POLICIES, "200 OK", policies);
    let roles =
        json!({"serviceName": "hive", "roleVersion": 1, "rangerRoles": [{"name": "r", "groups": [{"name": "g"}]}]});
    admin.answer("/service/roles/download/prod?lastKnownRoleVersion=-1&", "200 OK", roles);
    let users = json!({"userStoreVersion": 1, "userGroupMapping": {"c": ["g"]}});
    admin.answer("/service/xusers/download/prod?lastKnownUserStoreVersion=-1&", "200 OK", users);
    let tags = json!({
        "tagVersion": 1, "tags": {"3": {"type": "T"}}, "resourceToTagIds": {"4": [3]},
        "serviceResources": [{"id": 4, "resourceElements": {"topic": {"values": ["t"]}}}],
    });
    admin.answer("/service/tags/download/prod?lastKnownVersion=-1&", "200 OK", tags);
    let mut plugin = Plugin::open(&config);
    assert_eq!([plugin.poll(), plugin.poll(), Plugin::open(&config).writers()], ["c", "c", "c"]);
}

#[test]
fn the_next_url_is_tried_and_then_preferred() {
    let (first, second) = (MockAdmin::start(None), MockAdmin::start(None));
    let mut plugin = Plugin::open(&polling(reaching(&[&first, &second]), None));
    first.answer_raw("/", String::new());
    second.answer(POLICIES, "500 Broken", "");
    assert_eq!(plugin.poll(), "");
    assert_eq!(second.requests().iter().filter(|head| head.contains(POLICIES)).count(), 3);
    first.requests();
    second.answer(POLICIES, "200 OK", download(1, &["a"]));
    assert_eq!((plugin.poll(), first.requests()), ("a".into(), vec![]));
}

#[test]
fn a_login_goes_to_the_secure_paths_with_its_session() {
    let (admin, dir) = (MockAdmin::start(None), tempfile::tempdir().unwrap());
    let with = |login| {
        Plugin::open(&polling(RangerAdmin { login: Some(login), uses_secure_paths: true, ..reaching(&[&admin]) }, None))
    };
    admin.answer("/service/roles/secure/download/prod", "304 Same\r\nSet-Cookie: SESSION=s1; HttpOnly", "");
    with(RangerLogin::Basic { user: "u".into(), password: Secret::new("pw") }).poll();
    let head = admin.requests().pop().unwrap();
    let path = "GET /service/plugins/secure/policies/download/prod?lastKnownVersion=-1&lastActivationTime=0\
                &pluginId=kafka%40node1-prod&clusterName=east%20%26%20west&supportsPolicyDeltas=false ";
    for expected in [path, "authorization: Basic dTpwdw==", "cookie: SESSION=s1", "accept: application/json"] {
        assert!(head.contains(expected), "{expected} in {head}");
    }

    let mut plugin = with(RangerLogin::TokenInFile(dir.path().join("jwt")));
    for token in ["first", "renewed"] {
        std::fs::write(dir.path().join("jwt"), format!("{token}\n")).unwrap();
        plugin.poll();
        assert!(admin.requests()[0].contains(&format!("authorization: Bearer {token}")));
    }
}

#[test]
fn over_https_admin_must_show_a_trusted_certificate_for_its_name() {
    let dir = tempfile::tempdir().unwrap();
    let writers = |name: &str, is_trusted: bool| {
        let [shown, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed([name.into()]).unwrap());
        let key = PrivateKeyDer::Pkcs8(shown.signing_key.serialize_der().into());
        std::fs::write(dir.path().join("ca.pem"), if is_trusted { &shown } else { &other }.cert.pem()).unwrap();
        let trust = Some(StoreConfig::file("truststore", dir.path().join("ca.pem"), None));
        let provider = tls::client_config(trust.as_ref(), None, true).unwrap().crypto_provider().clone();
        let server = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let server = server.with_no_client_auth().with_single_cert(vec![shown.cert.der().clone()], key).unwrap();
        let admin = MockAdmin::start(Some(server.into()));
        admin.answer(POLICIES, "200 OK", download(1, &["a"]).to_string() + &" ".repeat(1 << 20));
        Plugin::open(&polling(RangerAdmin { truststore: trust, ..reaching(&[&admin]) }, None)).poll()
    };
    assert_eq!([writers("127.0.0.1", true), writers("127.0.0.1", false), writers("ranger", true)], ["a", "", ""]);
}
