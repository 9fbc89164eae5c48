//! Reads Java's JKS format.
//!
//! The `jks` crate's `KeyStore` parses before it checks the digest, always needs the password, and encodes only ASCII
//! passwords correctly. So this uses the crate's decoder directly.

use jks::Entry;
use jks::common::WHITENER_MESSAGE;
use jks::decoder::Decoder;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use rustls::pki_types::PrivateKeyDer;

use super::store::Chain;
use crate::config::{Secret, StoreConfig};

pub fn is_jks(bytes: &[u8]) -> bool {
    bytes.starts_with(&jks::common::MAGIC.to_be_bytes())
}

/// The first private key that the password opens, and its chain.
pub fn keys(store: &StoreConfig, bytes: &[u8]) -> Result<(PrivateKeyDer<'static>, Chain), String> {
    let password = store.password.as_ref().ok_or("it needs its password")?;
    let password = utf16(store.key_password.as_ref().unwrap_or(password));
    let mut problem = "it holds no private key with a certificate";
    for entry in entries(store, bytes)? {
        let Entry::PrivateKey(entry) = entry else { continue };
        let chain = Chain::from_iter(entry.certificate_chain.into_iter().map(|it| it.content.into()));
        match jks::keyprotector::decrypt(&entry.private_key, &password, <[u8]>::to_vec) {
            Ok(key) if !chain.is_empty() => return Ok((PrivateKeyDer::Pkcs8(key.into()), chain)),
            Ok(_) => {}
            Err(_) => problem = "its key has another password; give that in ssl.key.password",
        }
    }
    Err(problem.into())
}

/// As in Java: the trusted entries, and each key's own certificate.
pub fn trusted(store: &StoreConfig, bytes: &[u8]) -> Result<Chain, String> {
    let certificate = |entry| match entry {
        Entry::TrustedCertificate(entry) => Some(entry.certificate),
        Entry::PrivateKey(entry) => entry.certificate_chain.into_iter().next(),
    };
    Ok(entries(store, bytes)?.into_iter().filter_map(certificate).map(|it| it.content.into()).collect())
}

/// As in Java, the digest is checked only if there is a password.
fn entries(store: &StoreConfig, bytes: &[u8]) -> Result<Vec<Entry>, String> {
    const CORRUPT: &str = "it is cut short or corrupt";
    let (mut body, stored) = bytes.split_last_chunk::<SHA1_OUTPUT_LEN>().ok_or(CORRUPT)?;
    if let Some(password) = &store.password
        && digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&utf16(password), WHITENER_MESSAGE, body].concat()).as_ref() != stored
    {
        return Err("the password is wrong, or the file is corrupt".into());
    }
    let mut decoder = Decoder::new(&mut body);
    let mut read = || -> jks::Result<_> {
        let (_magic, version, count) = (decoder.read_u32()?, decoder.read_u32()?, decoder.read_u32()?);
        (0..count).map(|_| Ok(decoder.read_entry(version)?.1)).collect()
    };
    read().map_err(|_| CORRUPT.into())
}

fn utf16(password: &Secret) -> Vec<u8> {
    password.expose().encode_utf16().flat_map(u16::to_be_bytes).collect()
}
