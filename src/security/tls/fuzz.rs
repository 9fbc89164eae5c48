//! Records for the fuzz target `peers`, and mapping rules for `properties`.

use std::io::{self, IoSlice};
use std::task::{Context, Poll, Waker};

use bytes::BytesMut;
use rustls::ConnectionTrafficSecrets::{Aes256Gcm, Chacha20Poly1305};

use super::cipher::{ALERT, CONTENT_MAX, Cipher, DATA, HANDSHAKE, KeySchedule};
use super::incoming::{Incoming, KEY_UPDATE};
use super::principal::Rules;
use crate::host::Socket;
use crate::testing::fuzz::{Part, joined, pieces};

/// As a record's content type, this sends the bytes unencrypted.
const UNSEALED: u8 = 255;

/// Keys that count up.
#[derive(Clone, Copy)]
struct Keys {
    count: u8,
    is_tls13: bool,
    is_gcm: bool,
    is_client: bool,
}

impl Keys {
    fn next(&mut self) -> Cipher {
        self.count = self.count.wrapping_add(1);
        let (key, iv) = ([self.count; 32].into(), [0; 12].into());
        Cipher::new((0, if self.is_gcm { Aes256Gcm { key, iv } } else { Chacha20Poly1305 { key, iv } }), self.is_tls13)
    }
}

impl KeySchedule for Keys {
    fn next_for_sending(&mut self) -> io::Result<Cipher> {
        unreachable!("it only receives")
    }

    fn next_for_receiving(&mut self) -> io::Result<Cipher> {
        Ok(self.next())
    }

    fn is_client(&self) -> bool {
        self.is_client
    }
}

/// Delivers a fixed number of bytes per read.
struct Trickle<'a>(&'a [u8], usize);

impl Socket for Trickle<'_> {
    fn poll_read(&mut self, _: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        assert!(!into.is_empty(), "a read needs room");
        let len = into.len().min(self.1);
        Poll::Ready(io::Read::read(&mut self.0, &mut into[..len]))
    }

    fn poll_write(&mut self, _: &mut Context<'_>, _: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        unreachable!("it is only read")
    }
}

/// Each piece is a record's kind, how often its content repeats, and that content. Returns the stream and its data.
fn seal(mut keys: Keys, records: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let (mut cipher, mut stream, mut data) = (keys.next(), Vec::new(), Vec::new());
    for piece in pieces(records).take(64) {
        let &[kind, repeats, ref content @ ..] = piece else { continue };
        let mut content = content.repeat(repeats.into());
        content.truncate(CONTENT_MAX);
        if kind == UNSEALED {
            stream.extend(content);
            continue;
        }
        cipher.seal(kind, &mut stream, |out| out.extend_from_slice(&content));
        // In TLS 1.3 zeros are padding, and the kind comes before them.
        let mut kind = kind;
        while kind == 0 && keys.is_tls13 && !content.is_empty() {
            kind = content.pop().expect("it is not empty");
        }
        match (kind, &content[..]) {
            (DATA, content) => data.extend_from_slice(content),
            (HANDSHAKE, [KEY_UPDATE, 0, 0, 1, _]) => cipher = keys.next(),
            _ => {}
        }
    }
    (stream, data)
}

/// Three input bytes choose the keys and the read sizes. The bytes delivered must be the data, or a prefix of it.
pub fn records() -> Part {
    let seeds = || {
        let (text, close) = (vec![DATA, 200, b'a', b'b'], vec![ALERT, 1, 1, 0]);
        let (update, ticket) = (vec![HANDSHAKE, 1, KEY_UPDATE, 0, 0, 1, 1], vec![HANDSHAKE, 1, 4, 0, 0, 2, 7, 7]);
        let new = joined([&ticket, &text, &update, &vec![0, 1, b'c', DATA, 0], &close]);
        vec![[&[7, 9, 200], &new[..]].concat(), [&[2, 255, 1], &joined([&text, &text, &close])[..]].concat()]
    };
    Part::new("TLS records", seeds, |input| {
        let &[bits, step, room, ref records @ ..] = input else { return false };
        let mut keys = Keys { count: 0, is_tls13: bits & 1 != 0, is_gcm: bits & 2 != 0, is_client: bits & 4 != 0 };
        let ((stream, data), size) = (seal(keys, records), |byte: u8| 1 + usize::from(byte).pow(2));
        // A long stream takes longer steps, so that an input stays quick.
        let least = stream.len() / 256;
        let (mut socket, room) = (Trickle(&stream, size(step).max(least)), size(room).max(least));
        let (mut incoming, mut delivered) = (Incoming::new(keys.next(), Vec::new()), Vec::new());
        let cx = &mut Context::from_waker(Waker::noop());
        loop {
            let mut buffer = if bits & 8 == 0 { BytesMut::with_capacity(room) } else { BytesMut::zeroed(room) };
            let read = match buffer.is_empty() {
                true => incoming.poll_append(cx, &mut socket, &mut keys, &mut buffer),
                false => incoming.poll_read(cx, &mut socket, &mut keys, &mut buffer),
            };
            let Poll::Ready(Ok(len @ 1..)) = read else {
                assert!(read.is_ready() && data.starts_with(&delivered));
                return matches!(read, Poll::Ready(Ok(0))) && delivered == data;
            };
            delivered.extend_from_slice(&buffer[..len]);
        }
    })
}

/// The rules, and then the subjects that they are applied to.
pub fn mapping_rules() -> Part {
    let seeds = || {
        let rules = [r"RULE:^CN=(.*?),OU=(\w+).*$/$1@$2/L, DEFAULT", r"RULE:(?<n>[a-z\/]+)\d{2}/${n}\$\//U,RULE:.*/x/"];
        rules.map(|rules| joined([rules, "CN=Carol,OU=ops,O=Zürich", "a/b12"])).into()
    };
    Part::new("mapping rules", seeds, |input| {
        let mut texts = pieces(input).map(String::from_utf8_lossy);
        let Ok(rules) = Rules::parse(&texts.next().unwrap_or_default()) else { return false };
        texts.all(|subject| rules.apply(&subject).is_some())
    })
}
