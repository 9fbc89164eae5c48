//! The settings of GSSAPI: the options of Java's `Krb5LoginModule`, and `sasl.kerberos.*`.

use std::path::PathBuf;

use super::scope::{Options, Scope};
use crate::config::properties::Property;
use crate::config::report::ConfigError;
use crate::config::settings::items;

const SERVICE_NAME: &str = "sasl.kerberos.service.name";
const RULES: &str = "sasl.kerberos.principal.to.local.rules";
pub(super) const KEYS: [&str; 2] = [SERVICE_NAME, RULES];

/// A principal, and the file that has its keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keytab {
    pub principal: String,
    pub path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KerberosListener {
    pub keytab: Keytab,
    /// They turn a client's principal into a user's name.
    pub rules: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KerberosLogin {
    /// The first part of the brokers' principals.
    pub service_name: String,
    pub credentials: KerberosCredentials,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KerberosCredentials {
    Keytab(Keytab),
    /// As `kinit` leaves it. `None` is the user's default one.
    TicketCache(Option<String>),
}

impl Keytab {
    fn of(options: &Options) -> Option<Self> {
        let path = options.text("keyTab")?;
        Some(Self { principal: options.text("principal")?, path: path.strip_prefix("file:").unwrap_or(&path).into() })
    }
}

fn needs_keytab(scope: &Scope<'_>, chosen: &Property) -> ConfigError {
    chosen.refuse(format!("GSSAPI needs a keyTab and a principal in {}, or in a JAAS file", scope.jaas_key()))
}

impl KerberosListener {
    /// `chosen` is the setting that enables the mechanism.
    pub(super) fn take(scope: &mut Scope<'_>, chosen: &Property) -> Result<Self, ConfigError> {
        let keytab = scope.options()?.as_ref().and_then(Keytab::of).ok_or_else(|| needs_keytab(scope, chosen))?;
        let rules = scope.text(RULES)?.unwrap_or("DEFAULT".into());
        Ok(Self { keytab, rules: items(&rules).map(String::from).collect() })
    }
}

impl KerberosLogin {
    pub(super) fn take(scope: &mut Scope<'_>, chosen: &Property) -> Result<Self, ConfigError> {
        let options = scope.options()?.unwrap_or_default();
        let (keytab, is_client) = (Keytab::of(&options), scope.listener.is_none());
        let keytab = if is_client { keytab.or(librdkafka_keytab(scope)?) } else { keytab };
        let own_service = keytab.as_ref().filter(|_| !is_client).and_then(|it| it.principal.split(['/', '@']).next());
        let service_name = options.text("serviceName").or(scope.text(SERVICE_NAME)?);
        let service_name = service_name.unwrap_or(own_service.unwrap_or("kafka").into());
        let credentials = match keytab {
            Some(keytab) => KerberosCredentials::Keytab(keytab),
            None if is_client => KerberosCredentials::TicketCache(options.text("ticketCache")),
            None => return Err(needs_keytab(scope, chosen)),
        };
        Ok(Self { service_name, credentials })
    }
}

fn librdkafka_keytab(scope: &mut Scope<'_>) -> Result<Option<Keytab>, ConfigError> {
    let given = scope.text("sasl.kerberos.principal")?.zip(scope.text("sasl.kerberos.keytab")?);
    Ok(given.map(|(principal, path)| Keytab { principal, path: path.into() }))
}
