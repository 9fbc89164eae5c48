//! Asks Ranger Admin for a download. Every call blocks.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use ureq::Agent;
use ureq::http::{HeaderValue, Response, header};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{Connector, TcpConnector};

use super::https::Https;
use super::part::{BYTES_MAX, Download, Part};
use crate::config::{RangerAdmin, RangerConfig, RangerLogin};
use crate::model::Timestamp;
use crate::security::tls::{self, SetupError};

const PLUGIN_ID_CHARS_MAX: usize = 255;

/// What we have of a download. Admin shows both in its list of plugins.
#[derive(Clone, Copy)]
pub struct Had {
    pub version: i64,
    pub since: Timestamp,
}

impl Default for Had {
    fn default() -> Self {
        Self { version: -1, since: Timestamp(0) }
    }
}

pub enum Answer {
    New { download: Download, version: i64, body: Vec<u8> },
    Unchanged,
    ServiceIsGone,
}

struct Failure {
    cause: String,
    /// Whether the same request may well succeed in a moment.
    is_passing: bool,
}

impl Failure {
    fn lasting(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_passing: false }
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        Self { is_passing: !matches!(error, ureq::Error::BodyExceedsLimit(_)), cause: error.to_string() }
    }
}

pub struct Admin {
    config: RangerAdmin,
    service: String,
    cluster_name: String,
    plugin_id: String,
    agent: Agent,
    /// Each URL with its session's cookie. The one that answered last is first.
    servers: Vec<(String, Option<HeaderValue>)>,
}

impl Admin {
    pub fn new(admin: &RangerAdmin, config: &RangerConfig, host_name: &str) -> Result<Self, SetupError> {
        let tls = admin.has_https().then(|| tls::client_config(admin.trust.as_ref(), admin.keys.as_ref(), true));
        if admin.login.is_some() && admin.urls.iter().any(|url| url.starts_with("http:")) {
            tracing::warn!("the login to Ranger Admin is sent without encryption; use an https URL");
        }
        let (connecting, reading) = (Some(admin.connect_timeout), Some(admin.read_timeout));
        let settings = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .max_idle_connections(0)
            .user_agent(concat!("ringmill/", env!("CARGO_PKG_VERSION")))
            .accept("application/json")
            .timeout_connect(connecting)
            .timeout_send_request(reading)
            .timeout_recv_response(reading)
            .timeout_recv_body(reading);
        let connector = ().chain(TcpConnector::default()).chain(Https(tls.transpose()?));
        Ok(Self {
            config: admin.clone(),
            service: config.service.clone(),
            cluster_name: config.cluster_name.clone(),
            plugin_id: format!("kafka@{host_name}-{}", config.service).chars().take(PLUGIN_ID_CHARS_MAX).collect(),
            agent: Agent::with_parts(settings.build(), connector, DefaultResolver::default()),
            servers: admin.urls.iter().map(|url| (url.clone(), None)).collect(),
        })
    }

    /// Tries each URL until one gives a good answer. Only policies are worth a retry before the next poll. `pause`
    /// returns false once the node stops.
    pub fn fetch(&mut self, part: Part, had: Had, pause: &dyn Fn(Duration) -> bool) -> Result<Answer, String> {
        let mut retries = if part == Part::Policies { self.config.retries } else { 0 };
        loop {
            let (mut causes, mut is_passing) = (Vec::new(), false);
            for server in 0..self.servers.len() {
                match self.ask(server, part, had) {
                    Ok(answer) => {
                        self.servers.rotate_left(server);
                        return Ok(answer);
                    }
                    Err(failure) => {
                        causes.push(format!("{}: {}", self.servers[server].0, failure.cause));
                        is_passing |= failure.is_passing;
                    }
                }
            }
            if !is_passing || retries == 0 || !pause(self.config.retry_interval) {
                return Err(causes.join("; "));
            }
            retries -= 1;
        }
    }

    fn ask(&mut self, server: usize, part: Part, had: Had) -> Result<Answer, Failure> {
        let mut request = self.agent.get(format!("{}{}", self.servers[server].0, self.path(part, had)));
        if let Some(login) = &self.config.login {
            request = request.header(header::AUTHORIZATION, authorization(login).map_err(Failure::lasting)?);
        }
        // A failure ends the session.
        let session = self.servers[server].1.take();
        if let Some(cookie) = &session {
            request = request.header(header::COOKIE, cookie);
        }
        let mut response = request.call()?;
        let answer = self.understand(part, &mut response)?;
        self.servers[server].1 = self.session_in(&response).or(session);
        Ok(answer)
    }

    fn path(&self, part: Part, Had { version, since }: Had) -> String {
        let [head, tail, known] = part.endpoint();
        let secure = if self.config.uses_secure_paths { "/secure" } else { "" };
        let [service, plugin, cluster] = [&self.service, &self.plugin_id, &self.cluster_name].map(|it| encoded(it));
        let rest = match part {
            Part::Policies => format!("clusterName={cluster}&supportsPolicyDeltas=false"),
            Part::Roles | Part::UserStore => format!("clusterName={cluster}"),
            Part::Tags => "supportsTagDeltas=false".into(),
        };
        format!("{head}{secure}{tail}/{service}?{known}={version}&lastActivationTime={since}&pluginId={plugin}&{rest}")
    }

    fn understand(&self, part: Part, response: &mut Response<ureq::Body>) -> Result<Answer, Failure> {
        let status = response.status();
        let mut body = || response.body_mut().with_config().limit(BYTES_MAX).read_to_vec();
        let gone = format!("\"RANGER_ERROR_SERVICE_NOT_FOUND: ServiceName={}\"", self.service);
        match status.as_u16() {
            200 => {
                let body = body()?;
                let refuse = |problem| Failure::lasting(format!("its answer is refused: {problem}"));
                let (download, version) = part.parse(&body, &self.service).map_err(refuse)?;
                Ok(Answer::New { download, version, body })
            }
            204 | 304 => Ok(Answer::Unchanged),
            404 if part == Part::Policies && body()?.starts_with(gone.as_bytes()) => Ok(Answer::ServiceIsGone),
            code => {
                let hint = match code {
                    300..400 => ", and redirects are not followed",
                    400 | 401 if self.config.login.is_none() => ", and may want a login",
                    403 => ", so the login is not among the service's download.auth.users",
                    _ => "",
                };
                Err(Failure { cause: format!("it answered {status}{hint}"), is_passing: status.is_server_error() })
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
