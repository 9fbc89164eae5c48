//! The blocking HTTP client for an OAuth provider's endpoints. No error has any part of a response's body.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ureq::http::{Response, header};
use ureq::{Agent, Body};

use crate::config::{OAuthEndpoint, Secret};
use crate::security::{https, tls};

/// For connecting, and again for each step after it. A login may wait for the request, and has 10 s in all.
const TIMEOUT: Duration = Duration::from_secs(4);
/// The size limit of a key set or of a token's response.
const BODY_BYTES_MAX: u64 = 1 << 20;

pub struct Provider {
    pub url: String,
    agent: Agent,
}

impl Provider {
    pub fn open(OAuthEndpoint { url, truststore, keystore }: &OAuthEndpoint) -> Result<Self, String> {
        let tls = url.starts_with("https:").then(|| tls::client_config(truststore.as_ref(), keystore.as_ref(), true));
        let tls = tls.transpose().map_err(|error| format!("cannot set up TLS for {url}: {error}"))?;
        Ok(Self { url: url.clone(), agent: https::agent(tls, TIMEOUT, TIMEOUT) })
    }

    pub fn get(&self) -> Result<Vec<u8>, String> {
        body_of(self.agent.get(&self.url).call())
    }

    /// The client credentials grant (RFC 6749, section 4.4).
    pub fn request_token(&self, id: &str, secret: &Secret, scope: Option<&str>) -> Result<Secret, String> {
        #[derive(serde::Deserialize)]
        struct Granted {
            access_token: String,
        }
        let authorization = format!("Basic {}", BASE64.encode(format!("{id}:{}", secret.expose())));
        let form = [("grant_type", "client_credentials")].into_iter().chain(scope.map(|scope| ("scope", scope)));
        let body = body_of(self.agent.post(&self.url).header(header::AUTHORIZATION, authorization).send_form(form))?;
        let granted: Granted = serde_json::from_slice(&body).map_err(|_| "its answer has no access_token")?;
        Ok(Secret::new(granted.access_token))
    }
}

fn body_of(response: Result<Response<Body>, ureq::Error>) -> Result<Vec<u8>, String> {
    match response.map_err(|error| error.to_string())? {
        mut response if response.status().is_success() => {
            response.body_mut().with_config().limit(BODY_BYTES_MAX).read_to_vec().map_err(|error| error.to_string())
        }
        response => Err(format!("it answered {}", response.status())),
    }
}
