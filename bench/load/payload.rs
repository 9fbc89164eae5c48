//! The values of records. A seed gives every broker the same ones.

use std::io::Write;
use std::iter;

use fastrand::Rng;
use ringmill::internal::Codec;

/// Random bytes, which no layer below can shrink, or, for a codec to work on, events in JSON.
pub fn value(rng: &mut Rng, codec: Codec, bytes: usize) -> Vec<u8> {
    if codec == Codec::None {
        return iter::repeat_with(|| rng.u8(..)).take(bytes).collect();
    }
    let mut text = Vec::new();
    while text.len() < bytes {
        let event = ["view", "click", "add-to-cart", "purchase"][rng.usize(..4)];
        let (user, item, cents) = (rng.u32(..1_000_000), rng.u16(..), rng.u16(..10_000));
        _ = write!(text, r#"{{"event":"{event}","user":{user},"item":"sku-{item:04x}","price":{cents},"unit":"EUR"}}"#);
    }
    text.truncate(bytes);
    text
}
