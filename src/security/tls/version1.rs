//! Verifies X.509 version 1 certificates, which `openssl x509 -req` makes and Java accepts, but webpki does not parse.
//!
//! Only the peer's own certificate may be of version 1. This module builds its path to a root, and webpki checks the
//! signatures. A CA with a constraint that is not evaluated here, such as a name constraint, is not used.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error};
use webpki::RawPublicKeyEntity;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{ParsedExtension, X509Extension};
use x509_parser::prelude::FromDer;
use x509_parser::x509::X509Version;

/// Later certificates of a peer's chain are ignored. This bounds the signatures that one handshake checks.
const INTERMEDIATES_MAX: usize = 6;

#[derive(Clone, Copy)]
pub enum Peer {
    Client,
    Server,
}

pub struct Version1<'a>(X509Certificate<'a>);

impl<'a> Version1<'a> {
    /// Returns `None` for any other certificate, which webpki then judges.
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        parse(der).filter(|it| it.version() == X509Version::V1 && it.extensions().is_empty()).map(Self)
    }

    /// `roots` are the truststore's CA certificates.
    pub fn verify_chain(
        &self,
        peer: Peer,
        intermediates: &[CertificateDer<'_>],
        roots: &[CertificateDer<'_>],
        algorithms: &WebPkiSupportedAlgorithms,
        now: UnixTime,
    ) -> Result<(), Error> {
        check_validity(&self.0, now)?;
        let roots = Vec::from_iter(roots.iter().filter_map(|der| parse(der)));
        let intermediates = intermediates.iter().take(INTERMEDIATES_MAX).filter_map(|der| parse(der));
        let intermediates = Vec::from_iter(intermediates.filter(|it| it.version() == X509Version::V3 && it.is_ca()));
        let mut subject = &self.0;
        for below in 0..=intermediates.len() as u32 {
            let has_issued = |issuer: &&X509Certificate<'_>| {
                issuer.subject().as_raw() == subject.issuer().as_raw()
                    && issuer.extensions().iter().all(|extension| allows_issuing(extension, peer, below))
                    && has_signed(issuer, subject, algorithms)
            };
            if roots.iter().any(|root| has_issued(&root)) {
                return Ok(());
            }
            let mut current = intermediates.iter().filter(|it| check_validity(it, now).is_ok());
            subject = current.find(has_issued).ok_or(CertificateError::UnknownIssuer)?;
        }
        Err(CertificateError::UnknownIssuer.into())
    }

    pub fn verify_tls12_signature(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        let of_scheme = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        match is_signature(&self.0, of_scheme.flat_map(|(_, algorithms)| *algorithms), message, signed.signature()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    pub fn verify_tls13_signature(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &self.0.public_key().raw.into(), signed, algorithms)
    }
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    let (rest, certificate) = X509Certificate::from_der(der).ok()?;
    (rest.is_empty() && certificate.signature_algorithm == certificate.signature).then_some(certificate)
}

fn check_validity(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    match (certificate.validity(), now.as_secs().cast_signed()) {
        (validity, now) if now < validity.not_before.timestamp() => Err(CertificateError::NotValidYet),
        (validity, now) if now > validity.not_after.timestamp() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

/// `below` is the number of CAs between the extension's certificate and the peer's.
fn allows_issuing(extension: &X509Extension<'_>, peer: Peer, below: u32) -> bool {
    match (extension.parsed_extension(), peer) {
        (ParsedExtension::BasicConstraints(it), _) => it.ca && it.path_len_constraint.is_none_or(|most| below <= most),
        (ParsedExtension::KeyUsage(usage), _) => usage.key_cert_sign(),
        (ParsedExtension::ExtendedKeyUsage(usage), Peer::Client) => usage.any || usage.client_auth,
        (ParsedExtension::ExtendedKeyUsage(usage), Peer::Server) => usage.any || usage.server_auth,
        (ParsedExtension::NameConstraints(_) | ParsedExtension::ParseError { .. }, _) => false,
        _ => !extension.critical,
    }
}

fn has_signed(
    issuer: &X509Certificate<'_>,
    subject: &X509Certificate<'_>,
    algorithms: &WebPkiSupportedAlgorithms,
) -> bool {
    let oid = subject.signature_algorithm.algorithm.as_bytes();
    // An algorithm's id begins with the tag and the length of its OID.
    let named = algorithms.all.iter().filter(|it| it.signature_alg_id().get(2..2 + oid.len()) == Some(oid));
    is_signature(issuer, named, subject.tbs_certificate.as_ref(), &subject.signature_value.data)
}

fn is_signature<'a>(
    signer: &X509Certificate<'_>,
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = SubjectPublicKeyInfoDer::from(signer.public_key().raw);
    let key = RawPublicKeyEntity::try_from(&key);
    key.is_ok_and(|key| algorithms.any(|&algorithm| key.verify_signature(algorithm, message, signature).is_ok()))
}
