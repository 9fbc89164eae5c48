//! Random messages for tests.

use bytes::Bytes;
use fastrand::Rng;

use super::fetch::Records;
use crate::model::{Timestamp, Uuid};

pub trait Arbitrary {
    fn arbitrary(rng: &mut Rng) -> Self;
}

/// Sometimes the default, which is what makes a tagged field absent.
pub fn or_default<T: Arbitrary>(rng: &mut Rng, default: T) -> T {
    if rng.u8(..5) == 0 { default } else { T::arbitrary(rng) }
}

macro_rules! integers {
    ($($integer:ident),*) => {$(
        impl Arbitrary for $integer {
            fn arbitrary(rng: &mut Rng) -> Self {
                rng.$integer(..)
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, u16, u32, u64);

impl Arbitrary for bool {
    fn arbitrary(rng: &mut Rng) -> Self {
        rng.bool()
    }
}

impl Arbitrary for f64 {
    fn arbitrary(rng: &mut Rng) -> Self {
        (rng.f64() - 0.5) * 1e12
    }
}

impl Arbitrary for Timestamp {
    fn arbitrary(rng: &mut Rng) -> Self {
        Self(rng.i64(..))
    }
}

impl Arbitrary for Uuid {
    fn arbitrary(rng: &mut Rng) -> Self {
        Self(rng.u128(..).to_be_bytes())
    }
}

/// Some are long enough for a compact length of two bytes.
impl Arbitrary for String {
    fn arbitrary(rng: &mut Rng) -> Self {
        let length = if rng.u8(..8) == 0 { rng.usize(120..140) } else { rng.usize(..8) };
        (0..length).map(|_| if rng.u8(..16) == 0 { 'é' } else { rng.alphanumeric() }).collect()
    }
}

impl Arbitrary for Bytes {
    fn arbitrary(rng: &mut Rng) -> Self {
        String::arbitrary(rng).into()
    }
}

impl Arbitrary for Records {
    fn arbitrary(rng: &mut Rng) -> Self {
        Self::Inline(Bytes::arbitrary(rng))
    }
}

impl<T: Arbitrary> Arbitrary for Option<T> {
    fn arbitrary(rng: &mut Rng) -> Self {
        (rng.u8(..4) > 0).then(|| T::arbitrary(rng))
    }
}

impl<T: Arbitrary> Arbitrary for Vec<T> {
    fn arbitrary(rng: &mut Rng) -> Self {
        (0..rng.u8(..4)).map(|_| T::arbitrary(rng)).collect()
    }
}
