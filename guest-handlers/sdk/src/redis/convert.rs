use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{Reply, Scalar};
use crate::{Result, retry, sql::Decimal};

/// A Redis argument, a payload, or an HTTP body or header value: text, bytes, a number or JSON.
pub trait Arg {
    fn to_bytes(&self) -> Vec<u8>;

    /// The value if it is NaN or infinite, so that callers can refuse it.
    fn non_finite(&self) -> Option<f64> {
        None
    }
}

/// Encodes a payload, a body or a header value, refusing NaN and infinity.
pub(crate) fn finite_bytes(arg: impl Arg) -> Result<Vec<u8>> {
    refuse_non_finite(arg.non_finite()).map(|()| arg.to_bytes())
}

pub(super) fn refuse_non_finite(float: Option<f64>) -> Result<()> {
    float.map_or(Ok(()), |float| Err(retry(format!("{float} is not a finite number"))))
}

macro_rules! displayed {
    ($($type:ty),+) => {$(
        impl Arg for $type {
            fn to_bytes(&self) -> Vec<u8> {
                self.to_string().into()
            }
        }
    )+};
}

displayed!(str, String, i32, i64, u32, u64, usize, Decimal);
displayed!(serde_json::Value, RawValue, Box<RawValue>);

impl Arg for f64 {
    fn to_bytes(&self) -> Vec<u8> {
        self.to_string().into()
    }

    fn non_finite(&self) -> Option<f64> {
        Some(*self).filter(|float| !float.is_finite())
    }
}

impl Arg for [u8] {
    fn to_bytes(&self) -> Vec<u8> {
        self.into()
    }
}

impl Arg for Vec<u8> {
    fn to_bytes(&self) -> Vec<u8> {
        self.clone()
    }
}

impl<T: Arg + ?Sized> Arg for &T {
    fn to_bytes(&self) -> Vec<u8> {
        T::to_bytes(self)
    }

    fn non_finite(&self) -> Option<f64> {
        T::non_finite(self)
    }
}

/// A tuple of arguments, or a vector of them.
pub trait Args {
    fn to_args(&self) -> Vec<Vec<u8>>;

    /// The arguments that are NaN or infinite.
    fn non_finite(&self) -> Vec<f64> {
        Vec::new()
    }
}

impl<T: Arg> Args for Vec<T> {
    fn to_args(&self) -> Vec<Vec<u8>> {
        self.iter().map(T::to_bytes).collect()
    }

    fn non_finite(&self) -> Vec<f64> {
        self.iter().filter_map(T::non_finite).collect()
    }
}

macro_rules! tuple {
    ($($type:ident $index:tt),+) => {
        impl<$($type: Arg),+> Args for ($($type,)+) {
            fn to_args(&self) -> Vec<Vec<u8>> {
                vec![$(self.$index.to_bytes()),+]
            }

            fn non_finite(&self) -> Vec<f64> {
                [$(self.$index.non_finite()),+].into_iter().flatten().collect()
            }
        }
    };
}

tuple!(A 0);
tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);

pub trait FromReply: Sized {
    /// Returns `None` if the reply cannot be converted to this type.
    fn from_reply(reply: Reply) -> Option<Self>;
}

impl FromReply for Reply {
    fn from_reply(reply: Reply) -> Option<Self> {
        Some(reply)
    }
}

impl FromReply for String {
    fn from_reply(reply: Reply) -> Option<Self> {
        match reply {
            Reply::One(Scalar::Bytes(bytes)) => String::from_utf8(bytes).ok(),
            Reply::One(Scalar::Integer(integer)) => Some(integer.to_string()),
            _ => None,
        }
    }
}

impl FromReply for i64 {
    fn from_reply(reply: Reply) -> Option<Self> {
        String::from_reply(reply)?.parse().ok()
    }
}

impl FromReply for f64 {
    fn from_reply(reply: Reply) -> Option<Self> {
        String::from_reply(reply)?.parse().ok()
    }
}

impl FromReply for bool {
    fn from_reply(reply: Reply) -> Option<Self> {
        Some(i64::from_reply(reply)? != 0)
    }
}

impl<T: FromReply> FromReply for Option<T> {
    fn from_reply(reply: Reply) -> Option<Self> {
        match reply {
            Reply::One(Scalar::Nil) => Some(None),
            reply => T::from_reply(reply).map(Some),
        }
    }
}

impl<T: FromReply> FromReply for Vec<T> {
    fn from_reply(reply: Reply) -> Option<Self> {
        match reply {
            Reply::Many(items) => {
                items.into_iter().map(|item| T::from_reply(Reply::One(item))).collect()
            }
            Reply::Nested(items) => {
                items.into_iter().map(|item| T::from_reply(Reply::Many(item))).collect()
            }
            Reply::One(_) => None,
        }
    }
}

impl FromReply for BTreeMap<String, String> {
    fn from_reply(reply: Reply) -> Option<Self> {
        let mut items = Vec::<String>::from_reply(reply)?.into_iter();
        Some(std::iter::from_fn(|| items.next().zip(items.next())).collect())
    }
}
