//! Three-valued logic, for what ringmill cannot evaluate or has not loaded yet.

use std::ops::Not;

/// An allow needs `Yes`, while a deny needs only `Unknown`. So what is unknown never grants access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    No,
    Unknown,
    Yes,
}

impl Truth {
    pub fn and(self, other: impl FnOnce() -> Self) -> Self {
        if self == Self::No { self } else { self.min(other()) }
    }

    pub fn or(self, other: impl FnOnce() -> Self) -> Self {
        if self == Self::Yes { self } else { self.max(other()) }
    }

    pub fn any<T>(items: impl IntoIterator<Item = T>, test: impl Fn(T) -> Self) -> Self {
        items.into_iter().fold(Self::No, |so_far, item| so_far.or(|| test(item)))
    }

    pub fn all<T>(items: impl IntoIterator<Item = T>, test: impl Fn(T) -> Self) -> Self {
        !Self::any(items, |item| !test(item))
    }
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

impl Not for Truth {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Unknown => Self::Unknown,
            Self::Yes => Self::No,
        }
    }
}
