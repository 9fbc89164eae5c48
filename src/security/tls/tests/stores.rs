//! Keystore and truststore files, valid and invalid, and their reload.

use std::path::Path;

use base64::Engine;
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use super::*;

const FILES: [&str; 2] = ["ssl.keystore.location=/keys", "ssl.truststore.location=/trust"];

async fn put(world: &World, path: &str, bytes: impl Into<Vec<u8>>) {
    world.host().disk().write_file(Path::new(path), bytes.into()).await.unwrap();
}

fn joined(issued: &Issued) -> String {
    issued.certificate.clone() + &issued.key
}

fn key_of(issued: &Issued) -> Vec<u8> {
    PrivatePkcs8KeyDer::from_pem_slice(issued.key.as_bytes()).unwrap().secret_pkcs8_der().into()
}

fn pkcs12(own: Option<&Issued>, trusted: &str) -> Vec<u8> {
    let parse = |pem: &str| Certificate::from_der(&CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap();
    let mut store = KeyStore::new();
    store.add_entry("trusted", KeyStoreEntry::Certificate(parse(trusted)));
    if let Some(own) = own {
        let chain =
            PrivateKeyChain::new(vec![1], PrivateKey::from_der(&key_of(own)).unwrap(), [parse(&own.certificate)]);
        store.add_entry("own", KeyStoreEntry::PrivateKeyChain(chain));
    }
    store.writer("sesame").encryption_iterations(1).mac_iterations(1).write().unwrap()
}

/// `own` is a key, and its password. The crate passes that to `password_bytes`, which here encodes it as Java does.
fn jks(own: Option<(&Issued, &str)>, trusted: &str) -> Vec<u8> {
    let utf16 = |text: &[u8]| str::from_utf8(text).unwrap().encode_utf16().flat_map(u16::to_be_bytes).collect();
    let mut store =
        ::jks::KeyStore::with_options(::jks::KeyStoreOptions { password_bytes: utf16, ..Default::default() });
    let parse = |pem: &str| ::jks::Certificate {
        cert_type: "X.509".into(),
        content: CertificateDer::from_pem_slice(pem.as_bytes()).unwrap().to_vec(),
    };
    let (creation_time, certificate) = (std::time::UNIX_EPOCH, parse(trusted));
    store.set_trusted_certificate_entry("ca", ::jks::TrustedCertificateEntry { creation_time, certificate }).unwrap();
    if let Some((own, password)) = own {
        let certificate_chain = vec![parse(&own.certificate)];
        let entry = ::jks::PrivateKeyEntry { creation_time, private_key: key_of(own), certificate_chain };
        store.set_private_key_entry("own", entry, password.as_bytes()).unwrap();
    }
    let mut bytes = Vec::new();
    store.store(&mut bytes, b"sesame").unwrap();
    bytes
}

/// On one line, as a properties file gives it.
fn encrypted(issued: &Issued) -> String {
    let how = pkcs8::pkcs5::pbes2::Parameters::generate_pbkdf2_sha256_aes256cbc(1, &[1; 16], [2; 16]).unwrap();
    let key = key_of(issued);
    let sealed = pkcs8::PrivateKeyInfoRef::try_from(&key[..]).unwrap().encrypt_with_params(how, "sesame").unwrap();
    let text = base64::engine::general_purpose::STANDARD.encode(sealed.as_bytes());
    format!("-----BEGIN ENCRYPTED PRIVATE KEY----- {text} -----END ENCRYPTED PRIVATE KEY-----{}", issued.certificate)
}

#[test]
fn stores_open_by_their_content_or_say_why_not() {
    let (world, ours) = (World::new(8), Authority::new("ours"));
    let (own, other) = (ours.issue("broker", &[HOST]), ours.issue("other", &[]));
    let cases: [(Vec<u8>, &str, &str); 19] = [
        (joined(&own).into(), "ssl.keystore.type=PEM", "CN=broker"),
        (pkcs12(Some(&own), &ours.pem()), "ssl.keystore.password=sesame", "CN=broker"),
        (encrypted(&own).into(), "ssl.key.password=sesame", "CN=broker"),
        (pkcs12(Some(&own), &ours.pem()), "ssl.keystore.password=sesame2", "/keys: the password is wrong"),
        (pkcs12(Some(&own), &ours.pem()), "ssl.keystore.type=JKS", "needs its password"),
        (pkcs12(None, &ours.pem()), "ssl.keystore.password=sesame", "no private key"),
        (encrypted(&own).into(), "ssl.key.password=sesame2", "ssl.key.password does not open"),
        (encrypted(&own).into(), "ssl.keystore.type=PEM", "ssl.key.password is not set"),
        ((other.key + &own.certificate).into(), "ssl.keystore.type=PEM", "does not belong"),
        (own.key.clone().into(), "ssl.keystore.type=PEM", "no certificate"),
        (joined(&own)[..200].into(), "ssl.keystore.type=PEM", "block 1 is cut short"),
        (jks(Some((&own, "sesame")), &ours.pem()), "ssl.keystore.password=sesame", "CN=broker"),
        (jks(Some((&own, "sesame")), &ours.pem()), "ssl.keystore.password=sesame2", "the password is wrong"),
        (jks(Some((&own, "sesame")), &ours.pem()), "ssl.keystore.type=JKS", "needs its password"),
        (jks(Some((&own, "sesame2")), &ours.pem()), "ssl.keystore.password=sesame", "give that in ssl.key.password"),
        (jks(None, &ours.pem()), "ssl.keystore.password=sesame", "no private key"),
        (vec![0xfe, 0xed, 0xfe, 0xed, 0], "ssl.keystore.password=sesame", "cut short"),
        (vec![0xce, 0xce, 0xce, 0xce, 0], "ssl.keystore.type=JKS", "keytool -importkeystore -srckeystore /keys -dest"),
        (joined(&own).into(), "ssl.cipher.suites=TLS_RSA_WITH_NULL_SHA", "ringmill has TLS_AES_256_GCM_SHA384"),
    ];
    world.run(async {
        assert_says(Tls::load(&world.host(), "SSL", &config(&[], &FILES)).await.err().unwrap(), "/keys: cannot read");
        put(&world, "/trust", pkcs12(None, &ours.pem())).await;
        for (keys, setting, expected) in cases {
            put(&world, "/keys", keys).await;
            let more = [setting, "ssl.truststore.password=sesame", "ssl.client.auth=required"];
            let config = config(&FILES.map(Into::into), &more);
            let result = match Tls::load(&world.host(), "SSL", &config).await {
                Ok(tls) => handshake_result(&world, &tls, &tls).await,
                Err(error) => error.to_string(),
            };
            assert_says(&result, expected);
            assert!(!format!("{result} {config:?}").contains("sesame"));
        }
    });
}

#[test]
fn a_jks_key_may_have_its_own_password_and_a_jks_truststore_needs_none() {
    let (world, ours) = (World::new(14), Authority::new("ours"));
    world.run(async {
        put(&world, "/keys", jks(Some((&ours.issue("broker", &[HOST]), "Zürich €")), &ours.pem())).await;
        let trust = jks(None, &ours.pem());
        put(&world, "/trust", trust.clone()).await;
        let more = ["ssl.keystore.password=sesame", "ssl.key.password=Zürich €", "ssl.client.auth=required"];
        let tls = node(&world, &FILES.map(Into::into), &more).await;
        assert_eq!(handshake_result(&world, &tls, &tls).await, "CN=broker");
        // Its alias as Java writes a NUL, which is not UTF-8.
        put(&world, "/trust", [&trust[..18], &[0xc0, 0x80], &trust[20..]].concat()).await;
        tls.reload(&world.host()).await.unwrap();
        for len in 4..trust.len() {
            put(&world, "/trust", &trust[..len]).await;
            assert_says(tls.reload(&world.host()).await.unwrap_err(), "cut short");
        }
        // A key with an empty alias, date and content, whose chain claims four billion certificates.
        let huge_count = [&trust[..12], &[0, 0, 0, 1], &[0; 14], &[0xff; 24]].concat();
        put(&world, "/trust", huge_count).await;
        assert_says(tls.reload(&world.host()).await.unwrap_err(), "cut short");
    });
}

#[test]
fn an_elliptic_key_as_java_writes_it_gets_its_public_point_from_the_certificate() {
    let world = World::new(10);
    for (curve, len) in [(&rcgen::PKCS_ECDSA_P256_SHA256, 32), (&rcgen::PKCS_ECDSA_P384_SHA384, 48)] {
        let [key, other] = [(); 2].map(|()| rcgen::KeyPair::generate_for(curve).unwrap());
        let whole = pkcs8::PrivateKeyInfoRef::try_from(key.serialized_der()).unwrap();
        let scalar =
            whole.private_key.as_bytes().windows(5 + len).find(|it| it[..5] == [2, 1, 1, 4, len as u8]).unwrap();
        let bare = [&[0x30, scalar.len() as u8], scalar].concat();
        let bare =
            pkcs8::PrivateKeyInfoRef::new(whole.algorithm, pkcs8::der::asn1::OctetStringRef::new(&bare).unwrap());
        let text = base64::engine::general_purpose::STANDARD.encode(pkcs8::der::Encode::to_der(&bare).unwrap());
        for (owner, expected) in [(&key, "ANONYMOUS"), (&other, "does not belong")] {
            let certificate = params(HOST, &[]).self_signed(owner).unwrap().pem();
            let own =
                Issued { key: format!("-----BEGIN PRIVATE KEY-----{text}-----END PRIVATE KEY-----"), certificate };
            let result = world.run(async {
                match Tls::load(&world.host(), "SSL", &config(&inline(&own, &own.certificate), &[])).await {
                    Ok(tls) => handshake_result(&world, &tls, &tls).await,
                    Err(error) => error.to_string(),
                }
            });
            assert_says(result, expected);
        }
    }
}

#[test]
fn new_files_count_for_new_connections_and_bad_ones_change_nothing() {
    let (world, old, new) = (World::new(9), Authority::new("old"), Authority::new("new"));
    world.run(async {
        let (host, renewed) = (world.host(), joined(&new.issue("broker", &[HOST, "more.test"])));
        put(&world, "/keys", joined(&old.issue("broker", &[HOST]))).await;
        put(&world, "/trust", old.pem()).await;
        let server = node(&world, &FILES.map(Into::into), &["ssl.client.auth=required"]).await;
        let (ann, ben) = (old.settings("ann", &[]), new.settings("ben", &[]));
        let (ann, ben) = (node(&world, &ann, &[]).await, node(&world, &ben, &[]).await);
        let (Ok(mut near), Ok((mut far, _))) = handshake(&world, &ann, &server).await else { panic!("ann is let in") };

        for (keys, cause) in [
            (renewed[..100].to_owned(), "cut short"),
            (joined(&new.issue("other", &[HOST])), "ssl.allow.dn.changes"),
            (joined(&new.issue("broker", &["more.test"])), "ssl.allow.san.changes"),
        ] {
            put(&world, "/keys", keys).await;
            assert_says(server.reload(&host).await.unwrap_err(), cause);
            assert_says(server.reload(&host).await.unwrap_err(), cause);
            assert_eq!(handshake_result(&world, &ann, &server).await, "CN=ann");
        }
        put(&world, "/keys", renewed).await;
        put(&world, "/trust", new.pem()).await;
        server.reload(&host).await.unwrap();
        assert_eq!(handshake_result(&world, &ben, &server).await, "CN=ben");
        assert_says(handshake_result(&world, &ann, &server).await, "not signed by any CA");
        write(&mut *near, b"still").await;
        assert_eq!(read(&mut *far).await.unwrap(), b"still");
    });
}
