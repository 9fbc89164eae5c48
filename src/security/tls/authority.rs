//! Certificates for tests. With Ed25519 and fixed serial numbers every message has the same length in every run, so
//! a simulation with TLS still replays.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair, PKCS_ED25519,
};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// In PEM.
pub struct Issued {
    pub key: String,
    pub certificate: String,
}

pub fn new_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ED25519).unwrap()
}

pub fn params(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(1.into());
    params
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = params(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, new_key()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, common_name: &str, hosts: &[&str]) -> Issued {
        self.sign(&params(common_name, hosts))
    }

    pub fn sign(&self, params: &CertificateParams) -> Issued {
        let key = new_key();
        Issued { certificate: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    /// The settings of a node that has a new certificate from this CA, and trusts it.
    pub fn settings(&self, common_name: &str, hosts: &[&str]) -> [String; 3] {
        let Issued { key, certificate } = self.issue(common_name, hosts);
        [
            format!("ssl.keystore.key={key}"),
            format!("ssl.keystore.certificate.chain={certificate}"),
            format!("ssl.truststore.certificates={}", self.pem()),
        ]
    }
}
