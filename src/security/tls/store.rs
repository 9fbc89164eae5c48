//! Reads keys and certificates from PEM, PKCS12 and JKS.

use std::io;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use p12_keystore::{KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{SetupError, jks};
use crate::config::{StoreConfig, StoreSource, TlsConfig};
use crate::host::Host;

/// A system CA bundle is about 256 KiB.
const FILE_BYTES_MAX: u64 = 16 << 20;
const JCEKS: [u8; 4] = [0xce, 0xce, 0xce, 0xce];
const DER_SEQUENCE: u8 = 0x30;

/// The paths of the system CA bundle on Debian, Red Hat, SUSE and Alpine.
pub const SYSTEM_CA_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// The bytes of a listener's stores.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct StoreContents {
    pub keys: Vec<u8>,
    /// The system CA bundle, if the node connects to this listener and has no truststore.
    pub trust: Vec<u8>,
}

impl StoreContents {
    pub async fn read(host: &Host, config: &TlsConfig) -> Result<Self, SetupError> {
        let (host, config) = (host.clone(), config.clone());
        host.clone()
            .uncancellable(async move {
                let mut contents = Self::default();
                for (store, bytes) in
                    [(&config.keystore, &mut contents.keys), (&config.truststore, &mut contents.trust)]
                {
                    *bytes = match store {
                        Some(store @ StoreConfig { source: StoreSource::File(path), .. }) => {
                            read_file(&host, path).await.map_err(|cause| unreadable(store, &cause))?
                        }
                        Some(StoreConfig { source: StoreSource::Inline(text), .. }) => text.expose().into(),
                        None => Vec::new(),
                    };
                }
                for bundle in SYSTEM_CA_BUNDLES.iter().filter(|_| config.truststore.is_none() && config.is_outbound) {
                    if contents.trust.is_empty() {
                        contents.trust = read_file(&host, Path::new(bundle)).await.unwrap_or_default();
                    }
                }
                Ok(contents)
            })
            .await
    }
}

async fn read_file(host: &Host, path: &Path) -> io::Result<Vec<u8>> {
    check_len(host.disk().file_len(path).await?)?;
    host.disk().read_file(path).await
}

/// For a thread that may block.
pub fn read_blocking(store: &StoreConfig) -> Result<Vec<u8>, SetupError> {
    match &store.source {
        StoreSource::File(path) => std::fs::metadata(path)
            .and_then(|file| check_len(file.len()))
            .and_then(|()| std::fs::read(path))
            .map_err(|cause| unreadable(store, &cause)),
        StoreSource::Inline(text) => Ok(text.expose().into()),
    }
}

fn check_len(len: u64) -> io::Result<()> {
    if len > FILE_BYTES_MAX {
        Err(io::Error::other(format!("it has more than {FILE_BYTES_MAX} bytes")))
    } else {
        Ok(())
    }
}

fn unreadable(store: &StoreConfig, cause: &io::Error) -> SetupError {
    SetupError::in_store(store, format!("cannot read it: {cause}"))
}

pub type Chain = Vec<CertificateDer<'static>>;

/// Returns the private key and its certificate chain, leaf first.
pub fn keys(store: &StoreConfig, bytes: &[u8]) -> Result<(PrivateKeyDer<'static>, Chain), String> {
    if jks::is_jks(bytes) {
        return jks::keys(store, bytes);
    }
    if let Some(blocks) = pem(store, bytes)? {
        let mut keys = blocks.iter().filter(|(label, _)| label.ends_with("PRIVATE KEY"));
        return match (keys.next(), keys.next()) {
            (Some((label, key)), None) => Ok((private_key(store, label, key.clone())?, certificates_in(blocks)?)),
            (None, _) => Err("it holds no private key; the key and its certificates belong in one file".into()),
            _ => Err("it holds more than one private key".into()),
        };
    }
    let opened = KeyStore::from_pkcs12(bytes, password(store), Pkcs12ImportPolicy::Strict);
    let opened = opened.map_err(|error| explain_pkcs12(store, &error))?;
    let (_, entry) = opened.private_key_chain().ok_or("it holds no private key with a certificate")?;
    let chain = entry.certs().iter().map(|certificate| certificate.as_der().to_vec().into()).collect();
    Ok((PrivateKeyDer::Pkcs8(entry.key().as_der().to_vec().into()), chain))
}

/// Java writes an EC key without its public point, which ring needs and checks against the key. Returns such a key with
/// the certificate's `point` added (RFC 5915), and `None` for any other key.
pub fn with_public_point(key: &PrivateKeyDer<'_>, point: &[u8]) -> Option<PrivateKeyDer<'static>> {
    let info = pkcs8::PrivateKeyInfoRef::try_from(key.secret_der()).ok()?;
    let [DER_SEQUENCE, _, 2, 1, 1, 4, len, scalar @ ..] = info.private_key.as_bytes() else { return None };
    let element = |tag: u8, content: &[u8]| {
        let len = u8::try_from(content.len()).ok()?;
        Some([&[tag][..], if len < 128 { &[] } else { &[0x81] }, &[len], content].concat())
    };
    let public = element(0xa1, &element(3, &[&[0], point].concat())?)?;
    let fields = [&[2, 1, 1, 4, *len], scalar, &public].concat();
    Some(PrivateKeyDer::Sec1(element(DER_SEQUENCE, &fields).filter(|_| scalar.len() == usize::from(*len))?.into()))
}

/// In a PKCS12 file that also holds a key, Java trusts the entries marked as trusted and the key's own certificate, but
/// not the rest of its chain. Without a key every certificate is trusted, because openssl sets no marks.
pub fn trusted(store: &StoreConfig, bytes: &[u8]) -> Result<Chain, String> {
    if jks::is_jks(bytes) {
        return at_least_one(jks::trusted(store, bytes)?);
    }
    if let Some(blocks) = pem(store, bytes)? {
        return certificates_in(blocks);
    }
    let archive = Pkcs12Archive::from_pkcs12(bytes, password(store)).map_err(|error| explain_pkcs12(store, &error))?;
    let bags = archive.certs.iter().filter(|bag| archive.keys.is_empty() || bag.trusted || bag.local_key_id.is_some());
    at_least_one(bags.map(|bag| bag.cert.as_der().to_vec().into()).collect())
}

fn password(store: &StoreConfig) -> &str {
    store.password.as_ref().map_or("", |password| password.expose())
}

fn explain_pkcs12(store: &StoreConfig, error: &p12_keystore::error::Error) -> String {
    match error {
        p12_keystore::error::Error::MacError(_) if store.password.is_none() => "it needs its password".into(),
        p12_keystore::error::Error::MacError(_) => "the password is wrong, or the file is corrupt".into(),
        other => format!("it cannot be read as PKCS12: {other}"),
    }
}

fn certificates_in(blocks: Vec<Block>) -> Result<Chain, String> {
    at_least_one(blocks.into_iter().filter(|(label, _)| label == "CERTIFICATE").map(|(_, der)| der.into()).collect())
}

fn at_least_one(certificates: Chain) -> Result<Chain, String> {
    if certificates.is_empty() { Err("it holds no certificate".into()) } else { Ok(certificates) }
}

fn private_key(store: &StoreConfig, label: &str, der: Vec<u8>) -> Result<PrivateKeyDer<'static>, String> {
    match label {
        "PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs8(der.into())),
        "RSA PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs1(der.into())),
        "EC PRIVATE KEY" => Ok(PrivateKeyDer::Sec1(der.into())),
        "ENCRYPTED PRIVATE KEY" => {
            let password =
                store.key_password.as_ref().ok_or("its key is encrypted, and ssl.key.password is not set")?;
            let sealed = pkcs8::EncryptedPrivateKeyInfoRef::try_from(&der[..]).map_err(|_| OLD_ENCRYPTION)?;
            match sealed.decrypt(password.expose()) {
                Ok(key) => Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into())),
                Err(_) if sealed.encryption_algorithm.pbes2().is_none() => Err(OLD_ENCRYPTION.into()),
                Err(_) => Err("ssl.key.password does not open its key".into()),
            }
        }
        _ => Err(format!("its {label} is of a kind that ringmill does not read")),
    }
}

const OLD_ENCRYPTION: &str =
    "its key is encrypted in an old way; convert it with: openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD -out NEW";

/// A label and its bytes.
type Block = (String, Vec<u8>);

/// Returns `None` for PKCS12. A properties file joins continued lines, so this parser needs no line breaks.
fn pem(store: &StoreConfig, bytes: &[u8]) -> Result<Option<Vec<Block>>, String> {
    if let (StoreSource::File(path), Some(&JCEKS)) = (&store.source, bytes.first_chunk()) {
        return Err(format!(
            "it is in Java's JCEKS format; convert it with: keytool -importkeystore -srckeystore {} -destkeystore {} \
             -deststoretype PKCS12",
            path.display(),
            path.with_added_extension("p12").display()
        ));
    }
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if !text.contains("-----BEGIN ") {
        return if bytes.first() == Some(&DER_SEQUENCE) {
            Ok(None)
        } else {
            Err("it is none of PEM, PKCS12 and JKS".into())
        };
    }
    let block = |(number, text): (usize, &str)| {
        let corrupt = || format!("its PEM block {number} is cut short or corrupt");
        let (label, rest) = text.split_once("-----").ok_or_else(corrupt)?;
        let (body, _) = rest.split_once(&format!("-----END {label}-----")).ok_or_else(corrupt)?;
        if body.contains("DEK-Info:") {
            return Err(OLD_ENCRYPTION.into());
        }
        Ok((label.into(), STANDARD.decode(body.split_whitespace().collect::<String>()).map_err(|_| corrupt())?))
    };
    text.split("-----BEGIN ").enumerate().skip(1).map(block).collect::<Result<_, _>>().map(Some)
}
