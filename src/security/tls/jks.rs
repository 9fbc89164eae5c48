//! Reads Java's JKS format (`JavaKeyStore` and `KeyProtector` in the JDK).
//!
//! The `jks` crate allocates for a length before it checks it, and rejects aliases in Java's modified UTF-8. Only the
//! tests use it, to write their stores.

use pkcs8::der::Decode;
use pkcs8::der::asn1::AnyRef;
use ring::digest::{Digest, SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::store::Chain;
use crate::config::{Secret, StoreConfig};

const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
/// Java hashes this between the password and the store.
const WHITENER: &[u8] = b"Mighty Aphrodite";
const KEY_ENTRY: u32 = 1;
const TRUSTED_ENTRY: u32 = 2;

/// A private key with its chain, or one trusted certificate.
struct Entry<'a> {
    encrypted_key: Option<&'a [u8]>,
    chain: Chain,
}

pub fn is_jks(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC)
}

/// The first private key that the password opens, and its chain.
pub fn keys(store: &StoreConfig, bytes: &[u8]) -> Result<(PrivateKeyDer<'static>, Chain), String> {
    let password = store.password.as_ref().ok_or("it needs its password")?;
    let password = utf16(store.key_password.as_ref().unwrap_or(password));
    let mut problem = "it holds no private key with a certificate";
    for Entry { encrypted_key, chain } in entries(store, bytes)? {
        let Some(encrypted) = encrypted_key.filter(|_| !chain.is_empty()) else { continue };
        match decrypt(encrypted, &password) {
            Some(key) => return Ok((PrivateKeyDer::Pkcs8(key.into()), chain)),
            None => problem = "its key has another password; give that in ssl.key.password",
        }
    }
    Err(problem.into())
}

/// As in Java: the trusted entries, and each key's own certificate.
pub fn trusted(store: &StoreConfig, bytes: &[u8]) -> Result<Chain, String> {
    Ok(entries(store, bytes)?.into_iter().filter_map(|entry| entry.chain.into_iter().next()).collect())
}

/// As in Java, the digest is checked only if there is a password.
fn entries<'a>(store: &StoreConfig, bytes: &'a [u8]) -> Result<Vec<Entry<'a>>, &'static str> {
    const CORRUPT: &str = "it is cut short or corrupt";
    let (body, stored) = bytes.split_last_chunk::<SHA1_OUTPUT_LEN>().ok_or(CORRUPT)?;
    if store.password.as_ref().is_some_and(|password| sha1(&[&utf16(password), WHITENER, body]).as_ref() != stored) {
        return Err("the password is wrong, or the file is corrupt");
    }
    Reader(body).entries().ok_or(CORRUPT)
}

/// The key is an EncryptedPrivateKeyInfo. Its data is a salt, the key XORed with a chain of digests, and a checksum.
fn decrypt(info: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    let [_algorithm, data] = Vec::<AnyRef<'_>>::from_der(info).ok()?[..] else { return None };
    let (salt, rest) = data.value().split_first_chunk::<SHA1_OUTPUT_LEN>()?;
    let (encrypted, checksum) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
    let (mut key, mut mask) = (encrypted.to_vec(), sha1(&[password, salt]));
    for block in key.chunks_mut(SHA1_OUTPUT_LEN) {
        block.iter_mut().zip(mask.as_ref()).for_each(|(byte, mask)| *byte ^= mask);
        mask = sha1(&[password, mask.as_ref()]);
    }
    (sha1(&[password, &key]).as_ref() == checksum).then_some(key)
}

fn sha1(parts: &[&[u8]]) -> Digest {
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &parts.concat())
}

fn utf16(password: &Secret) -> Vec<u8> {
    password.expose().encode_utf16().flat_map(u16::to_be_bytes).collect()
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn entries(mut self) -> Option<Vec<Entry<'a>>> {
        let (_magic, version @ (1 | 2), count) = (self.u32()?, self.u32()?, self.u32()?) else { return None };
        (0..count).map(|_| self.entry(version)).collect()
    }

    fn entry(&mut self, version: u32) -> Option<Entry<'a>> {
        let (kind, _alias, _created) = (self.u32()?, self.text()?, self.take(8)?);
        let (encrypted_key, certificates) = match kind {
            KEY_ENTRY => (Some(self.bytes()?), self.u32()?),
            TRUSTED_ENTRY => (None, 1),
            _ => return None,
        };
        Some(Entry {
            encrypted_key,
            chain: (0..certificates).map(|_| self.certificate(version)).collect::<Option<_>>()?,
        })
    }

    fn certificate(&mut self, version: u32) -> Option<CertificateDer<'static>> {
        if version == 2 {
            let _type = self.text()?;
        }
        Some(self.bytes()?.to_vec().into())
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let len = u16::from_be_bytes(self.take(2)?.try_into().ok()?);
        self.take(len.into())
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()?;
        self.take(len as usize)
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }
}
