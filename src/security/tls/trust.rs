//! Certificate verification. webpki checks chains and signatures. Three Java behaviours that Kafka clusters rely on are
//! added: a certificate that is itself in the truststore needs no chain, one without alternative host names is valid
//! for the host in its common name, and one may be of X.509 version 1.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::prelude::FromDer;
use x509_parser::x509::X509Version;

use super::SetupError;
use super::setup::provider;
use super::store::{self, Chain};
use super::version1::{Peer, Version1};
use crate::config::StoreConfig;

#[derive(Clone, Debug)]
pub struct Trust {
    certificates: Arc<Chain>,
    /// Those of them that may sign others, in two forms.
    authorities: Arc<Chain>,
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
    checks_host_name: bool,
}

impl Trust {
    /// Without a store, `bytes` are the system CA bundle.
    pub fn open(store: Option<&StoreConfig>, bytes: &[u8]) -> Result<Self, SetupError> {
        if store.is_none() && bytes.is_empty() {
            return Err(SetupError::no_trust());
        }
        let of_machine = StoreConfig::file("authorities", "the machine's own", None);
        let store = store.unwrap_or(&of_machine);
        let refuse = |problem| SetupError::in_store(store, problem);
        let (certificates, mut roots) = (store::trusted(store, bytes).map_err(refuse)?, RootCertStore::empty());
        let parsed = || certificates.iter().filter_map(|der| Some((der, X509Certificate::from_der(der).ok()?.1)));
        if parsed().next().is_none() {
            return Err(refuse("none of its certificates can be read".into()));
        }
        // webpki lets every root sign. A client whose own certificate is in the store must not be able to issue others.
        let authorities =
            parsed().filter(|(_, it)| it.is_ca() || (it.version() == X509Version::V1 && it.issuer() == it.subject()));
        let authorities = Arc::new(Chain::from_iter(authorities.map(|(der, _)| der.clone())));
        roots.add_parsable_certificates(authorities.iter().cloned());
        let algorithms = provider().signature_verification_algorithms;
        Ok(Self {
            certificates: Arc::new(certificates),
            authorities,
            roots: Arc::new(roots),
            algorithms,
            checks_host_name: true,
        })
    }

    pub fn checking_host_name(self, checks_host_name: bool) -> Self {
        Self { checks_host_name, ..self }
    }

    pub fn for_clients(self, is_required: bool) -> Arc<dyn ClientCertVerifier> {
        let chains = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), Arc::new(provider()));
        let parsed = self.certificates.iter().filter_map(|der| Some(X509Certificate::from_der(der).ok()?.1));
        let issuers =
            parsed.map(|it| if it.is_ca() { it.subject() } else { it.issuer() }.as_raw().to_vec().into()).collect();
        Arc::new(ClientVerifier { trust: self, chains: chains.build().ok(), issuers, is_required })
    }

    /// Whether it is in the store itself, and valid now.
    fn holds(&self, certificate: &CertificateDer<'_>, now: UnixTime) -> bool {
        let is_valid = |(_, parsed): (_, X509Certificate<'_>)| {
            let validity = parsed.validity();
            (validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&(now.as_secs() as i64))
        };
        self.certificates.iter().any(|known| **known == **certificate)
            && X509Certificate::from_der(certificate).is_ok_and(is_valid)
    }
}

/// Both of rustls's verifier traits need the same three methods.
macro_rules! checks_signatures {
    ($($algorithms:ident).+) => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            match Version1::parse(certificate) {
                Some(old) => old.verify_tls12_signature(message, signature, &self.$($algorithms).+),
                None => verify_tls12_signature(message, certificate, signature, &self.$($algorithms).+),
            }
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            match Version1::parse(certificate) {
                Some(old) => old.verify_tls13_signature(message, signature, &self.$($algorithms).+),
                None => verify_tls13_signature(message, certificate, signature, &self.$($algorithms).+),
            }
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.$($algorithms).+.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _stapled: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(old) = Version1::parse(own) {
            if !self.holds(own, now) {
                old.verify_chain(Peer::Server, intermediates, &self.authorities, &self.algorithms, now)?;
            }
            let is_named = !self.checks_host_name || is_named_in_subject(own, name);
            return is_named.then(ServerCertVerified::assertion).ok_or(CertificateError::NotValidForName.into());
        }
        let parsed = ParsedCertificate::try_from(own)?;
        if !self.holds(own, now) {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        }
        if self.checks_host_name && !is_named_in_subject(own, name) {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    checks_signatures!(algorithms);
}

#[derive(Debug)]
struct ClientVerifier {
    trust: Trust,
    /// `None` if the store holds no CA.
    chains: Option<Arc<dyn ClientCertVerifier>>,
    /// A Java client presents only a certificate issued by one of these.
    issuers: Vec<DistinguishedName>,
    is_required: bool,
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.issuers
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.trust.holds(own, now) {
            return Ok(ClientCertVerified::assertion());
        }
        if let Some(old) = Version1::parse(own) {
            old.verify_chain(Peer::Client, intermediates, &self.trust.authorities, &self.trust.algorithms, now)?;
            return Ok(ClientCertVerified::assertion());
        }
        self.chains.as_ref().ok_or(CertificateError::UnknownIssuer)?.verify_client_cert(own, intermediates, now)
    }

    checks_signatures!(trust.algorithms);
}

pub fn alternative_names<'a>(certificate: &X509Certificate<'a>) -> Vec<GeneralName<'a>> {
    certificate
        .subject_alternative_name()
        .ok()
        .flatten()
        .map_or_else(Vec::new, |names| names.value.general_names.clone())
}

fn is_named_in_subject(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    let (ServerName::DnsName(host), Ok((_, certificate))) = (name, X509Certificate::from_der(certificate)) else {
        return false;
    };
    let host = host.as_ref();
    let covers = |pattern: &str| match pattern.strip_prefix("*.").zip(host.split_once('.')) {
        Some((domain, (_, hosts_domain))) => domain.eq_ignore_ascii_case(hosts_domain),
        None => pattern.eq_ignore_ascii_case(host),
    };
    certificate.subject_alternative_name().is_ok()
        && !alternative_names(&certificate).iter().any(|name| matches!(name, GeneralName::DNSName(_)))
        && certificate.subject().iter_common_name().last().is_some_and(|common| common.as_str().is_ok_and(covers))
}

/// Returns rustls's message, reworded for the causes that operators meet most.
pub fn explain(error: &Error) -> String {
    match error {
        Error::NoCertificatesPresented => {
            "the client has presented no certificate, and ssl.client.auth is required".into()
        }
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "the peer's certificate is not signed by any CA in the truststore".into()
        }
        // webpki's error can be recognised here only by its name.
        Error::InvalidCertificate(CertificateError::Other(other)) if other.to_string() == "UnsupportedCertVersion" => {
            "a CA in the peer's chain is not of X.509 version 3; issue it again with basicConstraints=CA:TRUE".into()
        }
        other => other.to_string(),
    }
}
