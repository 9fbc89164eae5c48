//! The HTTP client for Ranger Admin. Every call blocks.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use ureq::Agent;
use ureq::http::{HeaderValue, Response, header};

use super::kind::{BYTES_MAX, Download, DownloadKind};
use crate::config::{RangerAdmin, RangerConfig, RangerLogin};
use crate::model::Timestamp;
use crate::security::https;
use crate::security::tls::{self, SetupError};

const PLUGIN_ID_CHARS_MAX: usize = 255;

/// The version of a download that we have, and when it was activated. Ranger Admin shows both in its list of plugins.
#[derive(Clone, Copy)]
pub struct KnownVersion {
    pub version: i64,
    pub since: Timestamp,
}

impl Default for KnownVersion {
    fn default() -> Self {
        Self { version: -1, since: Timestamp(0) }
    }
}

pub enum AdminResponse {
    New { download: Download, version: i64, body: Vec<u8> },
    Unchanged,
    ServiceIsGone,
}

struct Failure {
    cause: String,
    /// Whether the same request may succeed if retried.
    is_transient: bool,
}

impl Failure {
    fn permanent(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_transient: false }
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        Self { is_transient: !matches!(error, ureq::Error::BodyExceedsLimit(_)), cause: error.to_string() }
    }
}

pub struct AdminClient {
    config: RangerAdmin,
    service: String,
    cluster_name: String,
    plugin_id: String,
    agent: Agent,
    /// Each URL with its session cookie. The one that responded last comes first.
    servers: Vec<(String, Option<HeaderValue>)>,
}

impl AdminClient {
    pub fn new(admin: &RangerAdmin, config: &RangerConfig, host_name: &str) -> Result<Self, SetupError> {
        let tls =
            admin.has_https().then(|| tls::client_config(admin.truststore.as_ref(), admin.keystore.as_ref(), true));
        if admin.login.is_some() && admin.urls.iter().any(|url| url.starts_with("http:")) {
            tracing::warn!("the login to Ranger Admin is sent without encryption; use an https URL");
        }
        Ok(Self {
            config: admin.clone(),
            service: config.service.clone(),
            cluster_name: config.cluster_name.clone(),
            plugin_id: format!("kafka@{host_name}-{}", config.service).chars().take(PLUGIN_ID_CHARS_MAX).collect(),
            agent: https::agent(tls.transpose()?, admin.connect_timeout, admin.read_timeout),
            servers: admin.urls.iter().map(|url| (url.clone(), None)).collect(),
        })
    }

    /// Tries each URL until one responds well. Only policies are retried before the next poll. `sleep` returns false
    /// once the node is stopping.
    pub fn fetch(
        &mut self,
        part: DownloadKind,
        known_version: KnownVersion,
        sleep: &dyn Fn(Duration) -> bool,
    ) -> Result<AdminResponse, String> {
        let mut retries = if part == DownloadKind::Policies { self.config.retries } else { 0 };
        loop {
            let (mut causes, mut is_transient) = (Vec::new(), false);
            for server in 0..self.servers.len() {
                match self.download(server, part, known_version) {
                    Ok(result) => {
                        self.servers.rotate_left(server);
                        return Ok(result);
                    }
                    Err(failure) => {
                        causes.push(format!("{}: {}", self.servers[server].0, failure.cause));
                        is_transient |= failure.is_transient;
                    }
                }
            }
            if !is_transient || retries == 0 || !sleep(self.config.retry_interval) {
                return Err(causes.join("; "));
            }
            retries -= 1;
        }
    }

    fn download(
        &mut self,
        server: usize,
        part: DownloadKind,
        known_version: KnownVersion,
    ) -> Result<AdminResponse, Failure> {
        let mut request = self.agent.get(format!("{}{}", self.servers[server].0, self.path(part, known_version)));
        if let Some(login) = &self.config.login {
            request = request.header(header::AUTHORIZATION, authorization(login).map_err(Failure::permanent)?);
        }
        // A failure discards the session cookie.
        let session = self.servers[server].1.take();
        if let Some(cookie) = &session {
            request = request.header(header::COOKIE, cookie);
        }
        let mut response = request.call()?;
        let result = self.parse_response(part, &mut response)?;
        self.servers[server].1 = self.session_in(&response).or(session);
        Ok(result)
    }

    fn path(&self, part: DownloadKind, KnownVersion { version, since }: KnownVersion) -> String {
        let [head, tail, known] = part.endpoint();
        let secure = if self.config.uses_secure_paths { "/secure" } else { "" };
        let [service, plugin, cluster] = [&self.service, &self.plugin_id, &self.cluster_name].map(|it| encoded(it));
        let rest = match part {
            DownloadKind::Policies => format!("clusterName={cluster}&supportsPolicyDeltas=false"),
            DownloadKind::Roles | DownloadKind::UserStore => format!("clusterName={cluster}"),
            DownloadKind::Tags => "supportsTagDeltas=false".into(),
        };
        format!("{head}{secure}{tail}/{service}?{known}={version}&lastActivationTime={since}&pluginId={plugin}&{rest}")
    }

    fn parse_response(
        &self,
        part: DownloadKind,
        response: &mut Response<ureq::Body>,
    ) -> Result<AdminResponse, Failure> {
        let status = response.status();
        let mut body = || response.body_mut().with_config().limit(BYTES_MAX).read_to_vec();
        let gone = format!("\"RANGER_ERROR_SERVICE_NOT_FOUND: ServiceName={}\"", self.service);
        match status.as_u16() {
            200 => {
                let body = body()?;
                let refuse = |problem| Failure::permanent(format!("its answer is refused: {problem}"));
                let (download, version) = part.parse(&body, &self.service).map_err(refuse)?;
                Ok(AdminResponse::New { download, version, body })
            }
            204 | 304 => Ok(AdminResponse::Unchanged),
            404 if part == DownloadKind::Policies && body()?.starts_with(gone.as_bytes()) => {
                Ok(AdminResponse::ServiceIsGone)
            }
            code => {
                let hint = match code {
                    300..400 => ", and redirects are not followed",
                    400 | 401 if self.config.login.is_none() => ", and may want a login",
                    403 => &format!(", so the login is not among the service's {}", part.allowed_users_key()),
                    _ => "",
                };
                Err(Failure { cause: format!("it answered {status}{hint}"), is_transient: status.is_server_error() })
            }
        }
    }

    fn session_in(&self, response: &Response<ureq::Body>) -> Option<HeaderValue> {
        let name = self.config.session_cookie.as_ref()?;
        let given = response.headers().get_all(header::SET_COOKIE).into_iter();
        let mut cookies = given.filter_map(|cookie| cookie.to_str().ok()?.split(';').next());
        sensitive(cookies.find(|cookie| cookie.split_once('=').is_some_and(|(key, _)| key == name))?)
    }
}

fn authorization(login: &RangerLogin) -> Result<HeaderValue, String> {
    let bearer = |token: String| format!("Bearer {}", token.trim());
    let text = match login {
        RangerLogin::Basic { user, password } => {
            format!("Basic {}", STANDARD.encode(format!("{user}:{}", password.expose())))
        }
        RangerLogin::TokenInVariable(name) => {
            bearer(std::env::var(name).map_err(|_| format!("{name} holds no token"))?)
        }
        RangerLogin::TokenInFile(path) => {
            let text =
                std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            let token = text.lines().find(|line| !line.trim().is_empty() && !line.starts_with('#'));
            bearer(token.ok_or_else(|| format!("{} holds no token", path.display()))?.into())
        }
    };
    sensitive(&text).ok_or_else(|| "the token has characters that HTTP cannot carry".into())
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn encoded(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    text.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}
