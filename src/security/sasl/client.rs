//! The client side of SASL, which a node uses when it connects to another.

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;

use bytes::Bytes;

use super::plain;
use super::scram::{ClientFirst, Hash, Key, random_text};
use crate::config::{Login, Mechanism, SASL_FRAME_BYTES_MAX};
use crate::host::{Host, Socket};
use crate::protocol::wire::sasl::{SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::protocol::wire::{self, DecodeError, Request, Writer};
use crate::security::handshake_io;

/// How many derived keys are cached. Once the user is in the metadata, all nodes have the same salt.
const CACHED_KEYS_MAX: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("its response is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("it does not take {0} on that listener, but {1:?}")]
    Mechanism(Mechanism, Vec<String>),
    #[error("it refuses the user {user:?}: {message:?}")]
    Refused { user: String, message: String },
    #[error("its SCRAM server signature is wrong, so it lacks the user's credential")]
    BadServerSignature,
}

/// A user name and password, with the keys derived from them.
pub struct SaslClient {
    login: Login,
    derived: Mutex<VecDeque<(Vec<u8>, u32, Key)>>,
}

impl SaslClient {
    pub fn new(login: Login) -> Self {
        Self { login, derived: Mutex::default() }
    }

    /// It has no timeout of its own, and reads nothing beyond the last response.
    pub async fn authenticate(&self, host: &Host, socket: &mut dyn Socket) -> Result<(), LoginError> {
        let Login { mechanism, user, password } = &self.login;
        let chosen = call(socket, &SaslHandshakeRequest { mechanism: mechanism.name().into() }).await?;
        if chosen.error_code != 0 {
            return Err(LoginError::Mechanism(*mechanism, chosen.mechanisms));
        }
        let Some(hash) = Hash::of(*mechanism) else {
            return self.exchange(socket, plain::token(user, password)).await.map(drop);
        };
        let (first, client_first) = ClientFirst::new(hash, user, random_text());
        let challenged =
            first.on_challenge(&self.exchange(socket, client_first).await?).ok_or(LoginError::BadServerSignature)?;
        let key = self.salted_password(host, hash, challenged.salt.clone(), challenged.iterations).await;
        let (expected, proof) = challenged.prove(&key);
        if expected.matches(&self.exchange(socket, proof).await?) {
            Ok(())
        } else {
            Err(LoginError::BadServerSignature)
        }
    }

    async fn exchange(&self, socket: &mut dyn Socket, token: impl Into<Bytes>) -> Result<Bytes, LoginError> {
        let response = call(socket, &SaslAuthenticateRequest { auth_bytes: token.into() }).await?;
        if response.error_code != 0 {
            let (user, message) = (self.login.user.clone(), response.error_message.unwrap_or_default());
            return Err(LoginError::Refused { user, message });
        }
        Ok(response.auth_bytes)
    }

    async fn salted_password(&self, host: &Host, hash: Hash, salt: Vec<u8>, iterations: u32) -> Key {
        let derived = || self.derived.lock().expect("a panic aborts");
        if let Some((.., key)) = derived().iter().find(|known| known.0 == salt && known.1 == iterations) {
            return key.clone();
        }
        let (password, its_salt) = (self.login.password.clone(), salt.clone());
        let key = host.spawn_blocking(move || hash.salted_password(password.expose(), &its_salt, iterations)).await;
        let mut derived = derived();
        derived.truncate(CACHED_KEYS_MAX - 1);
        derived.push_front((salt, iterations, key.clone()));
        key
    }
}

async fn call<R: Request>(socket: &mut dyn Socket, request: &R) -> Result<R::Response, LoginError> {
    let (mut frame, version) = (Writer::default(), *R::VERSIONS.end());
    wire::encode_request(&mut frame, version, 0, "", request);
    handshake_io::send(socket, frame).await?;
    Ok(wire::decode_response::<R>(&handshake_io::receive(socket, SASL_FRAME_BYTES_MAX).await?, version)?.1)
}
