//! Peers with X.509 version 1 certificates.

use base64::Engine;
use pkcs8::der::asn1::{AnyRef, BitStringRef};
use pkcs8::der::{Decode, Encode};
use rcgen::{BasicConstraints, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, NameConstraints, SigningKey};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::*;

struct Signer {
    issuer: Issuer<'static, KeyPair>,
    /// Its own certificate, and those of its issuers.
    chain: String,
}

fn ca(name: &str) -> CertificateParams {
    let mut params = params(name, &[]);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn expired(mut params: CertificateParams) -> CertificateParams {
    params.not_after = rcgen::date_time_ymd(1999, 1, 1);
    params
}

impl Signer {
    fn root(params: CertificateParams) -> Self {
        let key = new_key();
        Self { chain: params.self_signed(&key).unwrap().pem(), issuer: Issuer::new(params, key) }
    }

    fn intermediate(&self, params: CertificateParams) -> Self {
        let key = new_key();
        let chain = params.signed_by(&key, &self.issuer).unwrap().pem() + &self.chain;
        Self { chain, issuer: Issuer::new(params, key) }
    }

    /// rcgen makes only version 3, so this drops the version and the extensions, and signs again.
    fn issue(&self, params: &CertificateParams) -> Issued {
        let key = new_key();
        let modern = params.signed_by(&key, &self.issuer).unwrap();
        let parts = Vec::<AnyRef<'_>>::from_der(modern.der()).unwrap();
        let fields = parts[0].decode_as::<Vec<AnyRef<'_>>>().unwrap()[1..7].to_vec().to_der().unwrap();
        let signature = self.issuer.key().sign(&fields).unwrap();
        let signature = BitStringRef::from_bytes(&signature).unwrap().to_der().unwrap();
        let whole = vec![AnyRef::from_der(&fields).unwrap(), parts[1], AnyRef::from_der(&signature).unwrap()];
        let text = base64::engine::general_purpose::STANDARD.encode(whole.to_der().unwrap());
        let certificate = format!("-----BEGIN CERTIFICATE-----{text}-----END CERTIFICATE-----{}", self.chain);
        Issued { key: key.serialize_pem(), certificate }
    }
}

#[test]
fn a_client_needs_a_current_path_of_authorities_that_may_issue_it() {
    const UNKNOWN: &str = "not signed by any CA";
    let (world, root, old) = (World::new(11), Signer::root(ca("root")), params("old", &[]));
    let changed = |change: fn(&mut CertificateParams)| {
        let mut params = ca("middle");
        change(&mut params);
        root.intermediate(params)
    };
    let last = changed(|it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let named = changed(|it| {
        let permitted_subtrees = vec![GeneralSubtree::DnsName("a.test".into())];
        it.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    });
    let cases = [
        (root.issue(&old), "CN=old"),
        (changed(|_| ()).intermediate(ca("lower")).issue(&old), "CN=old"),
        (last.issue(&old), "CN=old"),
        (root.issue(&expired(old.clone())), "Expired"),
        (Signer::root(ca("root")).issue(&old), UNKNOWN),
        (root.intermediate(expired(ca("middle"))).issue(&old), UNKNOWN),
        (root.intermediate(params("another client", &[])).issue(&old), UNKNOWN),
        (last.intermediate(ca("lower")).issue(&old), UNKNOWN),
        (named.issue(&old), UNKNOWN),
        (changed(|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]).issue(&old), UNKNOWN),
    ];
    world.run(async {
        for version in ["ssl.enabled.protocols=TLSv1.3", "ssl.enabled.protocols=TLSv1.2"] {
            let own = inline(&root.issue(&params(HOST, &[])), &root.chain);
            let server = node(&world, &own, &["ssl.client.auth=required", version]).await;
            for (issued, expected) in &cases {
                let client = node(&world, &inline(issued, &root.chain), &[]).await;
                assert_says(handshake_result(&world, &client, &server).await, expected);
            }
        }
    });
}

#[test]
fn a_server_needs_its_host_as_the_common_name() {
    let (world, root) = (World::new(12), Signer::root(ca("root")));
    world.run(async {
        let own = inline(&root.issue(&params("other.test", &[])), &root.chain);
        let strict = node(&world, &own, &[]).await;
        let lax = node(&world, &own, &["ssl.endpoint.identification.algorithm="]).await;
        assert_says(handshake_result(&world, &strict, &strict).await, "NotValidForName");
        assert_says(handshake_result(&world, &lax, &strict).await, "ANONYMOUS");
        let foreign = inline(&Signer::root(ca("root")).issue(&params(HOST, &[])), &root.chain);
        assert_says(handshake_result(&world, &lax, &node(&world, &foreign, &[]).await).await, "not signed by any CA");
    });
}

#[test]
fn a_copied_certificate_is_useless_without_its_key() {
    let (world, root) = (World::new(13), Signer::root(ca("root")));
    let copied = root.issue(&params("old", &[]));
    let other_key = PrivateKeyDer::Pkcs8(new_key().serialize_der().into());
    let other_key = rustls::crypto::ring::sign::any_supported_type(&other_key).unwrap();
    let chain = store::trusted(&crate::config::StoreConfig::file("", "", None), copied.certificate.as_bytes()).unwrap();
    let stolen = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, other_key)));
    world.run(async {
        for version in ["ssl.enabled.protocols=TLSv1.3", "ssl.enabled.protocols=TLSv1.2"] {
            let own = inline(&root.issue(&params(HOST, &[])), &root.chain);
            let server = node(&world, &own, &["ssl.client.auth=required", version]).await;
            let client = node(&world, &inline(&copied, &root.chain), &[]).await;
            let config = client.state().setup.client.clone().unwrap();
            let mut config = Arc::unwrap_or_clone(config);
            config.client_auth_cert_resolver = stolen.clone();
            Arc::get_mut(&mut client.state().setup).unwrap().client = Some(config.into());
            assert_says(handshake_result(&world, &client, &server).await, "BadSignature");
        }
    });
}
