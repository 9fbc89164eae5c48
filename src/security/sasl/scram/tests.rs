use super::*;
use crate::security::sasl::AuthError;

/// The example of RFC 7677, section 3.
const CLIENT_FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";
const PROOF: &str = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
const SERVER_FINAL: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

fn salted(password: &str) -> Key {
    Hash::Sha256.salted_password(password, &decode(SALT).unwrap(), 4096)
}

fn credential() -> Credential {
    Credential::new(Hash::Sha256, &salted("pencil"), &decode(SALT).unwrap(), 4096)
}

fn challenge(credential: Credential) -> (Challenge, String) {
    ClientFirstMessage::parse(CLIENT_FIRST.as_bytes()).unwrap().challenge(Hash::Sha256, credential, &NONCE[20..])
}

fn client_first() -> (ClientFirst, String) {
    ClientFirst::new(Hash::Sha256, "user", NONCE[..20].into())
}

#[test]
fn both_sides_say_what_the_rfc_does() {
    let ((client, first), (server, second)) = (client_first(), challenge(credential()));
    assert_eq!([&first, &second], [CLIENT_FIRST, &format!("r={NONCE},s={SALT},i=4096")]);
    let (expected, third) = client.on_challenge(second.as_bytes()).unwrap().prove(&salted("pencil"));
    assert_eq!(third, format!("c=biws,r={NONCE},p={PROOF}"));
    assert_eq!(server.verify(third.as_bytes()), Ok(("user".into(), SERVER_FINAL.into())));
    assert!(expected.matches(SERVER_FINAL.as_bytes()));
    assert!(!expected.matches(format!("v={PROOF}").as_bytes()) && !expected.matches(b"v="));
}

#[test]
fn a_wrong_password_and_a_decoy_fail_alike() {
    let decoy = ScramUsers::default().decoy(&ScramAccount { hash: Hash::Sha256, user: "user".into() }, &Key::random());
    for credential in [credential(), decoy] {
        let (server, second) = challenge(credential);
        let (_, third) = client_first().0.on_challenge(second.as_bytes()).unwrap().prove(&salted("pen"));
        assert_eq!(server.verify(third.as_bytes()), Err(AuthError::Credentials { user: "user".into() }));
    }
}

#[test]
fn a_proof_counts_only_in_its_own_exchange() {
    let mismatches = [
        format!("c=biws,r={NONCE}x,p={PROOF}"),
        format!("c=eSws,r={NONCE},p={PROOF}"),
        format!("c=biws,r={NONCE},p="),
        format!("c=biws,r={NONCE}"),
    ];
    for third in mismatches {
        assert!(matches!(challenge(credential()).0.verify(third.as_bytes()), Err(AuthError::Malformed(_))), "{third}");
    }
}

#[test]
fn names_are_unescaped_and_odd_claims_refused() {
    let user = |token: &str| ClientFirstMessage::parse(token.as_bytes()).map(|claim| claim.user);
    assert_eq!(user(&ClientFirst::new(Hash::Sha512, "CN=a,=2C", "x".into()).1), Ok("CN=a,=2C".into()));
    assert_eq!(user("n,a=bob,n=bob,r=x,more=1"), Ok("bob".into()));
    assert_eq!(user("n,a=root,n=bob,r=x"), Err(AuthError::Impersonation));
    for token in ["", "n,,", "n,,n=bob", "n,,n=,r=x", "n,,n=a=b,r=x", "n,,n=a,r=", "n,,m=1,n=a,r=x", "p=tls,,n=a,r=x"] {
        assert!(matches!(user(token), Err(AuthError::Malformed(_))), "{token}");
    }
}

#[test]
fn a_client_refuses_a_foreign_nonce_and_an_odd_count() {
    for (nonce, count) in [("other", 4096), (&NONCE[..20], 4096), (NONCE, 1), (NONCE, 1_000_000)] {
        assert!(client_first().0.on_challenge(format!("r={nonce},s={SALT},i={count}").as_bytes()).is_none());
    }
}

#[test]
fn a_decoy_is_stable_and_shaped_like_a_real_credential() {
    let (mut users, account) =
        (ScramUsers::default(), |user: &str| ScramAccount { hash: Hash::Sha256, user: user.into() });
    users.replay(ScramChange::DecoyKey(Key::random()));
    users.replay(ScramChange::Set((account("user"), Credential { iterations: 8192, ..credential() })));
    let [one, again, other] = ["eve", "eve", "mal"].map(|user| users.decoy(&account(user), &Key::random()));
    assert_eq!((one.salt.len(), one.iterations), (16, 8192));
    assert!(one == again && one.salt != other.salt);
}
