//! The four element types, and how a stored value becomes one of them.

use marla_kernels::{Complex, Element};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dtype {
    pub is_complex: bool,
    pub is_double: bool,
    pub is_big_endian: bool,
}

impl Dtype {
    /// `code` is as in an .npy header: `<f4`.
    pub fn parse(code: &str) -> Option<Self> {
        let (is_complex, is_double) = match code.trim_start_matches(['<', '>', '=', '|']) {
            "f4" => (false, false),
            "f8" => (false, true),
            "c8" => (true, false),
            "c16" => (true, true),
            _ => return None,
        };
        Some(Self { is_complex, is_double, is_big_endian: code.starts_with('>') })
    }

    pub fn code(self) -> String {
        format!("<{}{}", if self.is_complex { 'c' } else { 'f' }, self.size())
    }

    pub fn size(self) -> usize {
        4 << (u8::from(self.is_complex) + u8::from(self.is_double))
    }

    /// numpy's type for the product.
    pub fn promoted(self, other: Self) -> Self {
        Self {
            is_complex: self.is_complex | other.is_complex,
            is_double: self.is_double | other.is_double,
            is_big_endian: false,
        }
    }

    /// Exact: every stored type fits.
    pub fn decode(self, bytes: &[u8]) -> Complex<f64> {
        let part = |bytes: &[u8]| match (self.is_double, bytes.first_chunk::<8>(), bytes.first_chunk::<4>()) {
            (true, Some(&word), _) => {
                if self.is_big_endian {
                    f64::from_be_bytes(word)
                } else {
                    f64::from_le_bytes(word)
                }
            }
            (_, _, Some(&word)) => {
                if self.is_big_endian { f32::from_be_bytes(word) } else { f32::from_le_bytes(word) }.into()
            }
            _ => 0.0,
        };
        Complex::new(part(bytes), if self.is_complex { part(&bytes[self.size() / 2..]) } else { 0.0 })
    }
}

/// numpy's name for a type that products do not take.
pub fn type_name(code: &str, item_size: u64) -> String {
    let bits = item_size * 8;
    match code.trim_start_matches(['<', '>', '=', '|']).chars().next() {
        Some('i') => format!("int{bits}"),
        Some('u') => format!("uint{bits}"),
        Some('f') => format!("float{bits}"),
        Some('c') => format!("complex{bits}"),
        Some('b') => "bool".into(),
        Some('S' | 'U' | 'a') => "strings".into(),
        Some('M' | 'm') => "times".into(),
        _ => "records".into(),
    }
}

pub trait Number: Element {
    const DTYPE: Dtype;
    /// The largest relative error of one rounding.
    const ROUNDOFF: f64;

    fn narrow(value: Complex<f64>) -> Self;
    fn widen(self) -> Complex<f64>;

    /// |re| + |im|, which is within √2 of the modulus and has no square to overflow.
    #[inline]
    fn magnitude(self) -> f64 {
        let wide = self.widen();
        if Self::DTYPE.is_complex { wide.re.abs() + wide.im.abs() } else { wide.re.abs() }
    }
}

macro_rules! numbers {
    ($real:ty) => {
        impl Number for $real {
            const DTYPE: Dtype =
                Dtype { is_complex: false, is_double: size_of::<$real>() == 8, is_big_endian: false };
            const ROUNDOFF: f64 = <$real>::EPSILON as f64 / 2.0;

            #[inline]
            fn narrow(value: Complex<f64>) -> Self {
                value.re as $real
            }

            #[inline]
            fn widen(self) -> Complex<f64> {
                Complex::new(self.into(), 0.0)
            }
        }

        impl Number for Complex<$real> {
            const DTYPE: Dtype = Dtype { is_complex: true, ..<$real>::DTYPE };
            const ROUNDOFF: f64 = <$real>::ROUNDOFF;

            #[inline]
            fn narrow(value: Complex<f64>) -> Self {
                Complex::new(value.re as $real, value.im as $real)
            }

            #[inline]
            fn widen(self) -> Complex<f64> {
                Complex::new(self.re.into(), self.im.into())
            }
        }
    };
}

numbers!(f32);
numbers!(f64);
