//! How a node or a command authenticates to a listener.

use super::kerberos::KerberosLogin;
use super::oauth::OAuthLogin;
use super::scope::Scope;
use super::{KAFKAS_DEFAULT, Mechanism};
use crate::config::Secret;
use crate::config::properties::Property;
use crate::config::report::ConfigError;
use crate::config::settings::Settings;

/// A name and a password, for PLAIN or SCRAM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SaslLogin {
    Password(Login),
    /// The user is the token's id, and the password its HMAC.
    DelegationToken(Login),
    Kerberos(KerberosLogin),
    OAuth(OAuthLogin),
}

impl From<Login> for SaslLogin {
    fn from(login: Login) -> Self {
        Self::Password(login)
    }
}

impl SaslLogin {
    pub fn mechanism(&self) -> Mechanism {
        match self {
            Self::Password(login) | Self::DelegationToken(login) => login.mechanism,
            Self::Kerberos(_) => Mechanism::Gssapi,
            Self::OAuth(_) => Mechanism::OAuthBearer,
        }
    }

    pub fn password(&self) -> Option<&Login> {
        if let Self::Password(login) = self { Some(login) } else { None }
    }

    /// The credentials may be given in Java's or in librdkafka's settings, or in a JAAS file.
    pub(in crate::config) fn of_client(settings: &mut Settings) -> Result<Self, ConfigError> {
        let chosen = settings.take_or("sasl.mechanism", KAFKAS_DEFAULT)?;
        let chosen = settings.take("sasl.mechanisms")?.unwrap_or(chosen);
        Self::take(&mut Scope { settings, listener: None, mechanism: chosen.parse(Mechanism::parse)? }, &chosen)
    }

    /// `chosen` is the setting that names the mechanism.
    pub(super) fn take(scope: &mut Scope<'_>, chosen: &Property) -> Result<Self, ConfigError> {
        let mechanism = match scope.mechanism {
            Mechanism::Gssapi => return KerberosLogin::take(scope, chosen).map(Self::Kerberos),
            Mechanism::OAuthBearer => return OAuthLogin::take(scope, chosen).map(Self::OAuth),
            with_password => with_password,
        };
        let (mut options, is_client) = (scope.options()?.unwrap_or_default(), scope.listener.is_none());
        let mut take = |key, option| {
            let setting = if is_client { scope.text(key)?.map(Secret::new) } else { None };
            Ok::<_, ConfigError>(setting.or(options.0.remove(option)))
        };
        let Some((user, password)) = take("sasl.username", "username")?.zip(take("sasl.password", "password")?) else {
            return Err(chosen.refuse(match is_client {
                true => format!("it needs sasl.username and sasl.password, or both in {}", scope.jaas_key()),
                false => format!("it needs a username and a password in {}", scope.jaas_key()),
            }));
        };
        let login = Login { mechanism, user: user.expose().into(), password };
        Ok(if mechanism.is_scram() && options.is_true("tokenauth") {
            Self::DelegationToken(login)
        } else {
            login.into()
        })
    }
}
