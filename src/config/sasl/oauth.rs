//! The settings of OAUTHBEARER: `sasl.oauthbearer.*`, and the options of Kafka's `OAuthBearerLoginModule`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::scope::{Options, Scope};
use crate::config::properties::Property;
use crate::config::report::ConfigError;
use crate::config::settings::{INT_MAX, boolean, items, number};
use crate::config::{Secret, StoreConfig};

const JWKS_URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
const JWKS_REFRESH: &str = "sasl.oauthbearer.jwks.endpoint.refresh.ms";
const AUDIENCE: &str = "sasl.oauthbearer.expected.audience";
const ISSUER: &str = "sasl.oauthbearer.expected.issuer";
const ANY_AUDIENCE: &str = "sasl.oauthbearer.allow.unverified.audience";
const ANY_ISSUER: &str = "sasl.oauthbearer.allow.unverified.issuer";
const CLOCK_SKEW: &str = "sasl.oauthbearer.clock.skew.seconds";
const SUBJECT_CLAIM: &str = "sasl.oauthbearer.sub.claim.name";
const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.credentials.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.credentials.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
pub(super) const KEYS: [&str; 12] = [
    JWKS_URL,
    JWKS_REFRESH,
    AUDIENCE,
    ISSUER,
    ANY_AUDIENCE,
    ANY_ISSUER,
    CLOCK_SKEW,
    SUBJECT_CLAIM,
    TOKEN_URL,
    CLIENT_ID,
    CLIENT_SECRET,
    SCOPE,
];

const VALIDATOR_HANDLER: &str = "sasl.server.callback.handler.class";
const LOGIN_HANDLER: &str = "sasl.login.callback.handler.class";
const VALIDATOR: &str = "sasl.oauthbearer.jwt.validator.class";
const RETRIEVER: &str = "sasl.oauthbearer.jwt.retriever.class";
/// These may name only Kafka's own classes.
pub(super) const CLASS_KEYS: [&str; 4] = [VALIDATOR_HANDLER, LOGIN_HANDLER, VALIDATOR, RETRIEVER];
const PACKAGE: &str = "org.apache.kafka.common.security.oauthbearer.";
const UNSECURED_VALIDATOR: &str = "internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler";
/// Each with whether it verifies signatures.
const VALIDATOR_HANDLERS: &[(&str, bool)] = &[
    ("OAuthBearerValidatorCallbackHandler", true),
    ("secured.OAuthBearerValidatorCallbackHandler", true),
    (UNSECURED_VALIDATOR, false),
];
const LOGIN_HANDLERS: &[(&str, ())] = &[
    ("OAuthBearerLoginCallbackHandler", ()),
    ("secured.OAuthBearerLoginCallbackHandler", ()),
    ("internals.unsecured.OAuthBearerUnsecuredLoginCallbackHandler", ()),
];
const VALIDATORS: &[(&str, ())] = &[("DefaultJwtValidator", ()), ("BrokerJwtValidator", ())];
const RETRIEVERS: &[(&str, ())] =
    &[("DefaultJwtRetriever", ()), ("ClientCredentialsJwtRetriever", ()), ("FileJwtRetriever", ())];

/// Where keys or tokens come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OAuthSource {
    File(PathBuf),
    Http(Box<OAuthEndpoint>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OAuthEndpoint {
    pub url: String,
    /// Without it, the system's CAs are trusted.
    pub truststore: Option<StoreConfig>,
    pub keystore: Option<StoreConfig>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OAuthListener {
    /// The JWKS, and how often it is read. `None` if tokens are unsigned.
    pub keys: Option<(OAuthSource, Duration)>,
    pub claims: ClaimRules,
}

/// What a token's claims must be. An empty list accepts anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClaimRules {
    /// The claim that has the user's name.
    pub subject: String,
    /// One of them is enough.
    pub audiences: Vec<String>,
    pub issuer: Option<String>,
    /// The name of a claim, and the scopes that it must all have.
    pub scopes: (String, Vec<String>),
    pub clock_skew: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OAuthLogin {
    pub tokens: TokenSource,
    /// SASL extensions (KIP-342).
    pub extensions: BTreeMap<String, Secret>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenSource {
    File(PathBuf),
    ClientCredentials {
        endpoint: Box<OAuthEndpoint>,
        id: String,
        secret: Secret,
        scope: Option<String>,
    },
    /// An unsigned token with these claims.
    Unsecured(BTreeMap<String, String>),
}

impl OAuthSource {
    fn parse(url: &str, options: &Options) -> Result<Self, String> {
        let store = |kind: &str| {
            let (setting, password) = (format!("ssl.{kind}.location"), options.0.get(&format!("ssl.{kind}.password")));
            Some(StoreConfig::file(&setting, options.text(&setting)?, password.cloned()))
        };
        match url.split_once(':') {
            Some(("file", path)) => Ok(Self::File(path.strip_prefix("//").unwrap_or(path).into())),
            Some(("http" | "https", _)) => Ok(Self::Http(Box::new(OAuthEndpoint {
                url: url.into(),
                truststore: store("truststore"),
                keystore: store("keystore"),
            }))),
            _ => Err("expected a URL that begins with https:, http: or file:".into()),
        }
    }
}

/// The value that goes with the named one of Kafka's classes.
fn take_class<T: Copy>(
    scope: &mut Scope<'_>,
    key: &'static str,
    classes: &[(&str, T)],
) -> Result<Option<T>, ConfigError> {
    scope.parsed(key, |text| {
        let found = classes.iter().find(|(class, _)| text.strip_prefix(PACKAGE) == Some(class));
        found
            .map(|(_, value)| *value)
            .ok_or(format!("ringmill loads no Java classes; expected {PACKAGE}{}", classes[0].0))
    })
}

impl OAuthListener {
    /// `chosen` is the setting that enables the mechanism.
    pub(super) fn take(scope: &mut Scope<'_>, chosen: &Property) -> Result<Self, ConfigError> {
        let options = scope.options()?.unwrap_or_default();
        take_class(scope, VALIDATOR, VALIDATORS)?;
        if take_class(scope, VALIDATOR_HANDLER, VALIDATOR_HANDLERS)? == Some(false) {
            return Self::unsecured(&options).map_err(|problem| chosen.refuse(problem));
        }
        let source = scope.parsed(JWKS_URL, |url| OAuthSource::parse(url, &options))?.ok_or_else(|| {
            chosen.refuse(format!(
                "OAUTHBEARER needs {JWKS_URL}; for tests, unsigned tokens are accepted with {VALIDATOR_HANDLER}=\
                 {PACKAGE}{UNSECURED_VALIDATOR}"
            ))
        })?;
        let mut expected = |key, waiver| match (scope.text(key)?, scope.parsed(waiver, boolean)?) {
            (None, None | Some(false)) => Err(chosen.refuse(format!("OAUTHBEARER needs {key}, or else {waiver}=true"))),
            (value, _) => Ok::<_, ConfigError>(value),
        };
        let (audiences, issuer) = (expected(AUDIENCE, ANY_AUDIENCE)?, expected(ISSUER, ANY_ISSUER)?);
        let claims = ClaimRules {
            subject: scope.text(SUBJECT_CLAIM)?.unwrap_or("sub".into()),
            // A list of nothing but commas must not turn the check off.
            audiences: audiences.iter().flat_map(|list| list.split(',')).map(|it| it.trim().into()).collect(),
            issuer,
            scopes: Default::default(),
            clock_skew: Duration::from_secs(scope.parsed(CLOCK_SKEW, |it| number(it, 0..=INT_MAX))?.unwrap_or(30)),
        };
        let refresh = scope.parsed(JWKS_REFRESH, |it| number(it, 1..=i64::MAX))?.unwrap_or(3_600_000);
        Ok(Self { keys: Some((source, Duration::from_millis(refresh))), claims })
    }

    fn unsecured(options: &Options) -> Result<Self, String> {
        let option = |name: &str| options.text(&format!("unsecuredValidator{name}"));
        let skew = option("AllowableClockSkewMs").map(|text| number(&text, 0..=INT_MAX)).transpose();
        let required = option("RequiredScope").unwrap_or_default().replace(' ', ",");
        let claims = ClaimRules {
            subject: option("PrincipalClaimName").unwrap_or("sub".into()),
            scopes: (option("ScopeClaimName").unwrap_or("scope".into()), items(&required).map(String::from).collect()),
            clock_skew: Duration::from_millis(
                skew.map_err(|it| format!("unsecuredValidatorAllowableClockSkewMs: {it}"))?.unwrap_or(0),
            ),
            ..Default::default()
        };
        Ok(Self { keys: None, claims })
    }
}

impl OAuthLogin {
    pub(super) fn take(scope: &mut Scope<'_>, chosen: &Property) -> Result<Self, ConfigError> {
        let options = scope.options()?.unwrap_or_default();
        take_class(scope, LOGIN_HANDLER, LOGIN_HANDLERS)?;
        take_class(scope, RETRIEVER, RETRIEVERS)?;
        let claims = options.prefixed("unsecuredLoginStringClaim_").map(|(name, value)| (name, value.expose().into()));
        let tokens =
            match (scope.parsed(TOKEN_URL, |url| OAuthSource::parse(url, &options))?, BTreeMap::from_iter(claims)) {
                (Some(OAuthSource::File(path)), _) => TokenSource::File(path),
                (Some(OAuthSource::Http(endpoint)), _) => {
                    let id = first_of(scope, [CLIENT_ID, "sasl.oauthbearer.client.id"])?.or(options.text("clientId"));
                    let secret = first_of(scope, [CLIENT_SECRET, "sasl.oauthbearer.client.secret"])?
                        .or(options.text("clientSecret"));
                    let missing = || chosen.refuse(format!("OAUTHBEARER needs {CLIENT_ID} and {CLIENT_SECRET}"));
                    let (id, secret) = id.zip(secret.map(Secret::new)).ok_or_else(missing)?;
                    TokenSource::ClientCredentials {
                        endpoint,
                        id,
                        secret,
                        scope: scope.text(SCOPE)?.or(options.text("scope")),
                    }
                }
                (None, claims) if !claims.is_empty() => TokenSource::Unsecured(claims),
                (None, _) => return Err(chosen.refuse(format!("a login with OAUTHBEARER needs {TOKEN_URL}"))),
            };
        Ok(Self { tokens, extensions: options.prefixed("extension_").map(|(name, it)| (name, it.clone())).collect() })
    }
}

/// Java's key, or else librdkafka's.
fn first_of(scope: &mut Scope<'_>, [java, librdkafka]: [&'static str; 2]) -> Result<Option<String>, ConfigError> {
    Ok(scope.text(java)?.or(scope.text(librdkafka)?))
}
