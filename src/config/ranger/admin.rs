//! The settings for connecting to Ranger Admin.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ureq::http::Uri;

use super::super::properties::Property;
use super::super::report::ConfigError;
use super::super::settings::{Settings, boolean, items};
use super::super::{Secret, StoreConfig, parse_dir};
use super::{key, take_millis, xml};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangerAdmin {
    /// Without a trailing slash.
    pub urls: Vec<String>,
    pub login: Option<RangerLogin>,
    pub uses_secure_paths: bool,
    /// The name of the session cookie, which avoids authenticating on every poll.
    pub session_cookie: Option<String>,
    pub truststore: Option<StoreConfig>,
    pub keystore: Option<StoreConfig>,
    pub connect_timeout: Duration,
    pub read_timeout: Duration,
    pub retries: u32,
    pub retry_interval: Duration,
}

/// A token is reread for each request, because tokens expire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RangerLogin {
    Basic { user: String, password: Secret },
    TokenInFile(PathBuf),
    TokenInVariable(String),
}

impl RangerAdmin {
    pub(super) fn take(settings: &mut Settings) -> Result<Option<Self>, ConfigError> {
        settings.parsed(key!("policy.source.impl"), check_source)?;
        let login = take_login(settings)?;
        let is_forced = settings.parsed(key!("forceSecureEndpointAccess"), boolean)?.unwrap_or(false);
        let has_cookie = settings.parsed(key!("policy.rest.client.cookie.enabled"), boolean)?.unwrap_or(true);
        let cookie = settings.take_or(key!("policy.rest.client.session.cookie.name"), "RANGERADMINSESSIONID")?;
        let mut admin = Self {
            urls: settings.take(key!("policy.rest.url"))?.map(parse_urls).transpose()?.unwrap_or_default(),
            uses_secure_paths: login.is_some() || is_forced,
            login,
            session_cookie: has_cookie.then_some(cookie.value),
            truststore: None,
            keystore: None,
            connect_timeout: take_millis(settings, key!("policy.rest.client.connection.timeoutMs"), 120_000)?,
            read_timeout: take_millis(settings, key!("policy.rest.client.read.timeoutMs"), 30_000)?,
            retries: settings.number(key!("policy.rest.client.max.retry.attempts"), 0..=100)?.unwrap_or(3),
            retry_interval: take_millis(settings, key!("policy.rest.client.retry.interval.ms"), 1000)?,
        };
        // Ranger's installer sets this key even when no URL uses HTTPS.
        let ssl_file = settings.take(key!("policy.rest.ssl.config.file"))?.filter(|_| admin.has_https());
        if let Some(file) = ssl_file {
            [admin.truststore, admin.keystore] = read_stores(&file.parse(parse_dir)?)?;
        }
        Ok(Some(admin).filter(|admin| !admin.urls.is_empty()))
    }

    pub fn has_https(&self) -> bool {
        self.urls.iter().any(|url| url.starts_with("https:"))
    }
}

fn check_source(class: &str) -> Result<(), String> {
    let is_rest = class.ends_with(".RangerAdminRESTClient") || class.ends_with(".RangerAdminJersey2RESTClient");
    is_rest
        .then_some(())
        .ok_or_else(|| concat!("ringmill loads no classes; for a file, set ", key!("policy.file")).into())
}

fn parse_urls(given: Property) -> Result<Vec<String>, ConfigError> {
    let is_plain = |url: &str| {
        let is_http = url.starts_with("http://") || url.starts_with("https://");
        is_http
            && !url.contains(['@', '?', '#'])
            && url.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(|it| !it.is_empty()))
    };
    let urls = items(&given.value).map(|url| is_plain(url).then(|| url.trim_end_matches('/').to_owned()));
    // The error leaves out the value, which may hold a password.
    let problem = "expected URLs such as https://ranger:6182, with commas between them and no user or query in them";
    urls.collect::<Option<_>>().ok_or(ConfigError::Syntax { origin: given.origin, key: given.key, problem })
}

fn take_login(settings: &mut Settings) -> Result<Option<RangerLogin>, ConfigError> {
    let user = settings.take(key!("policy.rest.client.username"))?;
    let password = settings.take(key!("policy.rest.client.password"))?;
    let variable = settings.take(key!("policy.rest.client.jwt.env"))?;
    let file = settings.parsed(key!("policy.rest.client.jwt.file"), parse_dir)?;
    let token = settings.parsed(key!("policy.rest.client.jwt.source"), |source| match source {
        "env" => variable.map(|name| RangerLogin::TokenInVariable(name.value)).ok_or_else(|| "it needs jwt.env".into()),
        "file" => file.map(RangerLogin::TokenInFile).ok_or_else(|| "it needs jwt.file".into()),
        _ => Err("expected env or file; ringmill reads no credential store of Hadoop".into()),
    })?;
    let basic = match (user, password) {
        (Some(user), Some(password)) => {
            Some(RangerLogin::Basic { user: user.value, password: Secret::new(password.value) })
        }
        (Some(half), None) | (None, Some(half)) => return Err(half.refuse("give both the username and the password")),
        (None, None) => None,
    };
    Ok(token.or(basic))
}

/// The trust store and the key store of a `ranger-policymgr-ssl.xml`.
fn read_stores(path: &Path) -> Result<[Option<StoreConfig>; 2], ConfigError> {
    let properties = xml::read(path)?;
    let get = |key: &str| properties.iter().rfind(|given| given.key == key).filter(|given| !given.value.is_empty());
    let store = |kind| -> Result<_, ConfigError> {
        let key = format!("xasecure.policymgr.clientssl.{kind}");
        let Some(place) = get(&key) else { return Ok(None) };
        let (path, password) =
            (place.parse(parse_dir)?, get(&format!("{key}.password")).map(|it| Secret::new(&it.value)));
        let credentials = get(&format!("{key}.credential.file"));
        // The installer names both stores and a credential store, whether or not they exist. A JKS truststore needs no
        // password, and the plugin presents no certificate if the keystore is missing.
        match credentials.filter(|_| kind == "keystore") {
            Some(_) if !path.exists() => Ok(None),
            Some(credentials) if password.is_none() => Err(credentials
                .refuse(format!("ringmill reads no credential store of Hadoop; set {key}.password in its place"))),
            _ => Ok(Some(StoreConfig::file(&key, path, password))),
        }
    };
    Ok([store("truststore")?, store("keystore")?])
}
