//! A second, secured listener, which the measured producers use. Everything else uses the plaintext one, as a super
//! user.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use ringmill::internal::{StoreConfig, tls_client_config};

use super::escaped;
use crate::client::{PASSWORD, SecuredListener, USER};
use crate::rules;
use crate::scratch::{Scratch, output_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secured {
    Tls,
    /// SASL without TLS, whose cost would hide the authorizer's.
    Login(Authorizer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authorizer {
    None,
    Acls,
    Ranger,
}

impl Secured {
    pub fn listener(self) -> &'static str {
        if self == Self::Tls { "SSL" } else { "SASL_PLAINTEXT" }
    }

    /// Writes the files that it needs. Returns the broker's settings, and how to connect.
    pub fn prepare(self, scratch: &Scratch, home: &Path, address: SocketAddr) -> Result<(String, SecuredListener)> {
        let Self::Login(authorizer) = self else { return with_tls(scratch, home, address) };
        let rules = match authorizer {
            Authorizer::None => String::new(),
            Authorizer::Acls => "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer".into(),
            Authorizer::Ranger => {
                let (policies, audit) = (home.join("policies.json"), home.join("audit.jsonl"));
                fs::write(&policies, rules::ranger_policies())?;
                format!(
                    "authorizer.class.name=org.apache.ranger.authorization.kafka.authorizer.RangerKafkaAuthorizer\n\
                     ranger.plugin.kafka.service.name={}\nranger.plugin.kafka.policy.file={}\n\
                     ranger.plugin.kafka.audit.file={}",
                    rules::SERVICE,
                    escaped(&policies),
                    escaped(&audit)
                )
            }
        };
        let settings = format!(
            "sasl.enabled.mechanisms=PLAIN\nlistener.name.sasl_plaintext.plain.sasl.jaas.config=\
             org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";\n\
             super.users=User:ANONYMOUS\n{rules}\n"
        );
        Ok((settings, SecuredListener::Login(address)))
    }
}

fn with_tls(scratch: &Scratch, home: &Path, address: SocketAddr) -> Result<(String, SecuredListener)> {
    let mut openssl = scratch.command("openssl")?;
    openssl
        .current_dir(home)
        .args("req -x509 -newkey rsa:2048 -subj /CN=bench -keyout key.pem -out own.pem".split(' '));
    output_of(openssl.args(["-passout", &format!("pass:{PASSWORD}")]))?;
    let mut openssl = scratch.command("openssl")?;
    openssl.current_dir(home).args("pkcs12 -export -inkey key.pem -in own.pem -out keys.p12".split(' '));
    output_of(
        openssl.args(["-passin", "-passout"].map(|flag| [flag.into(), format!("pass:{PASSWORD}")]).as_flattened()),
    )?;
    let settings = format!(
        "ssl.keystore.type=PKCS12\nssl.keystore.location={}\nssl.keystore.password={PASSWORD}\n\
         ssl.enabled.protocols=TLSv1.3\nssl.cipher.suites=TLS_AES_256_GCM_SHA384\n",
        escaped(&home.join("keys.p12"))
    );
    let trust = StoreConfig::file("the broker's certificate", home.join("own.pem"), None);
    Ok((settings, SecuredListener::Tls(address, tls_client_config(Some(&trust), None, false)?)))
}
