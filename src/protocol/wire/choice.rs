//! Enums, pairs and results, which Kafka's messages lack and our own use.

use super::{DecodeError, Reader, Wire, Writer};

/// Declares an enum that implements [`Wire`]: the variant's number in one byte, then its value if it has one. The first
/// variant is the [`Wire::blank`] value.
macro_rules! choice {
    ($(
        $(#[$meta:meta])*
        $vis:vis enum $name:ident {
            $($(#[$variant_meta:meta])* $variant:ident $(($ty:ty))? = $number:literal),* $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        $vis enum $name {
            $($(#[$variant_meta])* $variant $(($ty))?,)*
        }

        impl $crate::protocol::wire::Wire for $name {
            fn blank() -> Self {
                let [first, ..] = [$(Self::$variant $((<$ty as $crate::protocol::wire::Wire>::blank()))?),*];
                first
            }

            fn encode(&self, writer: &mut $crate::protocol::wire::Writer) {
                match self {$(
                    Self::$variant $(($crate::protocol::wire::choice!(@bind value $ty)))? => {
                        <i8 as $crate::protocol::wire::Wire>::encode(&$number, writer);
                        $(<$ty as $crate::protocol::wire::Wire>::encode(value, writer);)?
                    }
                )*}
            }

            fn decode(reader: &mut $crate::protocol::wire::Reader<'_>) -> Result<Self, $crate::protocol::wire::DecodeError> {
                match <i8 as $crate::protocol::wire::Wire>::decode(reader)? {
                    $($number => Ok(Self::$variant $((<$ty as $crate::protocol::wire::Wire>::decode(reader)?))?),)*
                    number => Err($crate::protocol::wire::DecodeError::Variant { of: stringify!($name), number }),
                }
            }
        }
    )*};

    (@bind $value:ident $ty:ty) => { $value };
}

pub(crate) use choice;

impl Wire for () {
    fn blank() {}

    fn encode(&self, _: &mut Writer) {}

    fn decode(_: &mut Reader<'_>) -> Result<(), DecodeError> {
        Ok(())
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn blank() -> Self {
        (A::blank(), B::blank())
    }

    fn encode(&self, writer: &mut Writer) {
        self.0.encode(writer);
        self.1.encode(writer);
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok((A::decode(reader)?, B::decode(reader)?))
    }
}

impl<T: Wire, E: Wire> Wire for Result<T, E> {
    fn blank() -> Self {
        Ok(T::blank())
    }

    fn encode(&self, writer: &mut Writer) {
        self.is_ok().encode(writer);
        match self {
            Ok(value) => value.encode(writer),
            Err(error) => error.encode(writer),
        }
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(if bool::decode(reader)? { Ok(T::decode(reader)?) } else { Err(E::decode(reader)?) })
    }
}

/// `Option` for types that have no length to encode null: a flag, and then the value if there is one.
macro_rules! flagged {
    ($($type:ty),*) => {$(
        impl Wire for Option<$type> {
            fn blank() -> Self {
                None
            }

            fn encode(&self, writer: &mut Writer) {
                self.ok_or(()).encode(writer);
            }

            fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                <Result<$type, ()>>::decode(reader).map(Result::ok)
            }
        }
    )*};
}

flagged!(bool, i32, i64, crate::model::BrokerEpoch, crate::model::Uuid);
