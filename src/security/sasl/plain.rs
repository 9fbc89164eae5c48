//! PLAIN (RFC 4616): one token with a name and a password.

use std::collections::BTreeMap;

use super::AuthError;
use crate::config::Secret;

pub fn token(user: &str, password: &Secret) -> Vec<u8> {
    format!("\0{user}\0{}", password.expose()).into()
}

/// Returns the user name if the password is right.
pub fn verify<'a>(token: &'a [u8], users: &BTreeMap<String, Secret>) -> Result<&'a str, AuthError> {
    let text = str::from_utf8(token).map_err(|_| AuthError::Malformed("a PLAIN token is not UTF-8"))?;
    let [acting_as, user, password] = text.splitn(4, '\0').collect::<Vec<_>>()[..] else {
        return Err(AuthError::Malformed("a PLAIN token needs three parts"));
    };
    if user.is_empty() {
        return Err(AuthError::Malformed("username not specified"));
    }
    if password.is_empty() {
        return Err(AuthError::Malformed("password not specified"));
    }
    // An unknown user takes as long as any other. It is compared with the empty password, which was rejected above.
    if !users.get(user).unwrap_or(&Secret::default()).matches(password.as_bytes()) {
        return Err(AuthError::Credentials { user: user.into() });
    }
    if acting_as.is_empty() || acting_as == user { Ok(user) } else { Err(AuthError::Impersonation) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_users_own_password_lets_them_in_as_themselves() {
        let users = BTreeMap::from([("alice".into(), Secret::new("a")), ("open".into(), Secret::new(""))]);
        let verify = |token: &[u8]| verify(token, &users).map(String::from);
        assert_eq!(verify(&token("alice", &Secret::new("a"))), Ok("alice".into()));
        assert_eq!(verify(b"alice\0alice\0a"), Ok("alice".into()));
        assert_eq!(verify(b"root\0alice\0a"), Err(AuthError::Impersonation));
        assert_eq!(verify(b"\0alice\0aa"), Err(AuthError::Credentials { user: "alice".into() }));
        assert_eq!(verify(b"\0eve\0a"), Err(AuthError::Credentials { user: "eve".into() }));
        for token in [&b""[..], b"\0open\0", b"\0eve\0", b"\0\0a", b"\0alice\0a\0", b"alice\0a", b"\0alice\0\xff"] {
            assert!(matches!(verify(token), Err(AuthError::Malformed(_))), "{token:?}");
        }
    }
}
