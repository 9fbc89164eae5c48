//! The macro that turns a message's declaration into its struct, its defaults and its codec.

/// Declares structs that implement [`Wire`](super::Wire). Fields travel in the order of their declaration.
///
/// ```text
/// message! {
///     pub struct Example {
///         acks: i16,                                // in every version
///         log_start_offset: i64 [5..] = -1,         // from version 5, and -1 before
///         name: Option<String> [..] null [12..],    // before version 12, `None` is written as empty
///         epoch: i64 [3..] tag 1 = -1,              // tagged: left out when it has its default
///     }
/// }
/// ```
///
/// An `Option` defaults to `None`. Tags must ascend, and unknown ones are skipped.
macro_rules! message {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident {$(
            $(#[$field_meta:meta])*
            $field:ident: $ty:ty
                $([$versions:expr] $(null [$nullable:expr])? $(tag $tag:literal)?)?
                $(= $default:expr)?
        ),* $(,)?}
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        $vis struct $name {
            $($(#[$field_meta])* pub $field: $ty,)*
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                Self { $($field: $crate::protocol::wire::message!(@default $ty $(, $default)?),)* }
            }
        }

        impl $crate::protocol::wire::Wire for $name {
            #[inline]
            fn blank() -> Self {
                Self::default()
            }

            #[inline]
            fn encode(&self, writer: &mut $crate::protocol::wire::Writer) {
                $(if $crate::protocol::wire::message!(@untagged writer $([$versions] $($tag)?)?) {
                    $crate::protocol::wire::message!(@encode writer, &self.$field $($(, $nullable)?)?);
                })*
                if writer.is_flexible() {
                    #[allow(unused_variables, reason = "most structs have no tagged field")]
                    writer.tagged_fields(|tagged| {
                        $($crate::protocol::wire::message!(
                            @tagged tagged,
                            &self.$field,
                            $crate::protocol::wire::message!(@default $ty $(, $default)?)
                            $($(, $versions, $tag)?)?
                        );)*
                    });
                }
            }

            #[inline]
            fn decode(reader: &mut $crate::protocol::wire::Reader<'_>) -> Result<Self, $crate::protocol::wire::DecodeError> {
                #[allow(unused_mut, reason = "most structs have no tagged field")]
                let mut message = Self {$(
                    $field: if $crate::protocol::wire::message!(@untagged reader $([$versions] $($tag)?)?) {
                        $crate::protocol::wire::message!(@decode reader $($(, $nullable)?)?)
                    } else {
                        $crate::protocol::wire::message!(@default $ty $(, $default)?)
                    },
                )*};
                #[allow(unused_variables, reason = "most structs have no tagged field")]
                reader.tagged_fields(|tag, reader| {
                    $($($(if tag == $tag && reader.is_in($versions) {
                        message.$field = $crate::protocol::wire::Wire::decode(reader)?;
                    })?)?)*
                    Ok(())
                })?;
                Ok(message)
            }

            #[allow(unused_variables, reason = "most structs have no throttle time")]
            fn throttle(&mut self, millis: i32) {
                $($crate::protocol::wire::message!(@throttle $field, self.$field, millis);)*
            }

            #[allow(unused_variables, reason = "a struct may have no field")]
            fn for_each_error_code(&self, visit: &mut dyn FnMut(i16)) {
                $($crate::protocol::wire::message!(@error_code $field, self.$field, visit);)*
            }
        }

        // The `for` defers the bounds until a test needs them, so a field may have any type.
        #[cfg(test)]
        impl $crate::protocol::wire::arbitrary::Arbitrary for $name
        where
            $(for<'a> $ty: $crate::protocol::wire::arbitrary::Arbitrary,)*
        {
            #[allow(unused_variables, reason = "a struct may have no field")]
            fn arbitrary(rng: &mut fastrand::Rng) -> Self {
                let default = Self::default();
                Self { $($field: $crate::protocol::wire::arbitrary::or_default(rng, default.$field),)* }
            }
        }
    )*};

    (@throttle throttle_time_ms, $field:expr, $millis:ident) => { $field = $field.max($millis) };
    (@throttle $other:ident, $field:expr, $millis:ident) => {};

    (@error_code error_code, $field:expr, $visit:ident) => { $visit($field) };
    (@error_code $other:ident, $field:expr, $visit:ident) => { $crate::protocol::wire::Wire::for_each_error_code(&$field, $visit) };

    (@default $ty:ty) => { <$ty as $crate::protocol::wire::Wire>::blank() };
    (@default $ty:ty, $default:expr) => { $default };

    (@untagged $io:ident) => { true };
    (@untagged $io:ident [$versions:expr]) => { $io.is_in($versions) };
    (@untagged $io:ident [$versions:expr] $tag:literal) => { false };

    (@encode $writer:ident, $value:expr) => { $crate::protocol::wire::Wire::encode($value, $writer) };
    (@encode $writer:ident, $value:expr, $nullable:expr) => { $writer.nullable_in($nullable, $value) };

    (@decode $reader:ident) => { $crate::protocol::wire::Wire::decode($reader)? };
    (@decode $reader:ident, $nullable:expr) => { $reader.nullable_in($nullable)? };

    (@tagged $tagged:ident, $value:expr, $default:expr) => {};
    (@tagged $tagged:ident, $value:expr, $default:expr, $versions:expr, $tag:literal) => {
        $tagged.field($versions, $tag, $value, &$default)
    };
}

pub(crate) use message;

/// Lets a struct be null. The byte before it is 1, or else `null`: -1 in a plain field and 0 in a tagged one.
macro_rules! nullable {
    ($name:ty, null = $null:literal) => {
        impl $crate::protocol::wire::Wire for Option<$name> {
            fn blank() -> Self {
                None
            }

            fn encode(&self, writer: &mut $crate::protocol::wire::Writer) {
                i8::encode(&if self.is_some() { 1 } else { $null }, writer);
                self.iter().for_each(|value| value.encode(writer));
            }

            fn decode(
                reader: &mut $crate::protocol::wire::Reader<'_>,
            ) -> Result<Self, $crate::protocol::wire::DecodeError> {
                (i8::decode(reader)? > $null).then(|| <$name>::decode(reader)).transpose()
            }
        }
    };
}

pub(super) use nullable;
