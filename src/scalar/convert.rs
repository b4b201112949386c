//! Checked conversion of one value. A value's bytes are held as a little-endian `u128`.

use std::ptr::NonNull;
use std::{fmt, slice};

use half::{bf16, f16};

use super::dtype::*;
use super::fp8::Fp8;
use crate::error::Result;
use crate::floats;

/// The bytes of one value. They are held as an integer so that they stay in registers. With an array, the load would
/// stall on the stores that had just filled it.
#[derive(Clone, Copy, Default)]
pub struct Scalar {
    bits: u128,
    size: usize,
}

impl Scalar {
    /// `bytes` is one value of a checked type.
    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        let bits = match *bytes {
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]).into(),
            _ => bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte)),
        };
        Self { bits, size: bytes.len() }
    }

    /// # Safety
    /// `out` has room for the value.
    #[inline]
    pub unsafe fn store(self, out: NonNull<u8>) {
        // SAFETY: by the contract above. The usual sizes spare a call to `memcpy`.
        unsafe {
            match self.size {
                4 => out.cast().write_unaligned(self.bits as u32),
                8 => out.cast().write_unaligned(self.bits as u64),
                _ => out.as_ptr().copy_from_nonoverlapping(self.bits.to_le_bytes().as_ptr(), self.size),
            }
        }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: no type has over 16 bytes, and the target is little-endian.
        unsafe { slice::from_raw_parts((&raw const self.bits).cast(), self.size) }
    }

    /// Converts a value of the checked type `from` by the rules of `fvm_convert`.
    #[inline(always)]
    pub fn convert(self, from: DType, to: DType) -> Result<Self> {
        // A bool's byte may be 2, which C's `bool` must not hold.
        if from == to && from != DType::BOOL { Ok(self) } else { convert(self.bits, from, to) }
    }
}

#[inline(never)]
fn convert(bits: u128, from: DType, to: DType) -> Result<Scalar> {
    from.check_conversion(to)?;
    let bits = floats::in_default_environment(|| {
        let value = Value::decode(from, bits);
        value.encode(to).ok_or_else(|| {
            error!(FVM_ERR_OUT_OF_RANGE, "the {from} value {value} does not fit in {to}: ask for a type that holds it")
        })
    })?;
    Ok(Scalar { bits, size: to.size() })
}

/// Holds a value of any type exactly.
#[derive(Clone, Copy)]
enum Value {
    Integer(i128),
    Real(f64),
    Complex(f64, f64),
}

impl Value {
    fn decode(dtype: DType, raw: u128) -> Self {
        let unused = 128 - u32::from(dtype.bits);
        let float = |bits: u8, raw: u128| match bits {
            16 => f16::from_bits(raw as u16).to_f64(),
            32 => f32::from_bits(raw as u32).into(),
            _ => f64::from_bits(raw as u64),
        };
        match dtype.code {
            FVM_DTYPE_INT => Self::Integer((raw as i128) << unused >> unused),
            FVM_DTYPE_UINT => Self::Integer(raw as i128),
            FVM_DTYPE_BOOL => Self::Integer((raw != 0).into()),
            FVM_DTYPE_FLOAT => Self::Real(float(dtype.bits, raw)),
            FVM_DTYPE_BFLOAT => Self::Real(bf16::from_bits(raw as u16).to_f64()),
            FVM_DTYPE_COMPLEX => {
                Self::Complex(float(dtype.bits / 2, raw), float(dtype.bits / 2, raw >> (dtype.bits / 2)))
            }
            code => Self::Real(Fp8::of(code).expect("the type was checked").decode(raw as u8)),
        }
    }

    /// `None` if the value does not fit.
    fn encode(self, dtype: DType) -> Option<u128> {
        let (real, imaginary) = match self {
            Self::Complex(real, imaginary) => (Self::Real(real), imaginary),
            _ => (self, 0.0),
        };
        match dtype.code {
            FVM_DTYPE_BOOL => Some((real.to_f64() != 0.0 || imaginary != 0.0).into()),
            FVM_DTYPE_COMPLEX => {
                let part = DType::new(FVM_DTYPE_FLOAT, dtype.bits / 2);
                Some(real.encode(part)? | Self::Real(imaginary).encode(part)? << part.bits)
            }
            _ if imaginary != 0.0 => None,
            FVM_DTYPE_INT => real.to_integer(-1 << (dtype.bits - 1)..1 << (dtype.bits - 1)),
            FVM_DTYPE_UINT => real.to_integer(0..1 << dtype.bits),
            _ => real.to_float(dtype),
        }
    }

    fn to_integer(self, range: std::ops::Range<i128>) -> Option<u128> {
        let integer = match self {
            Self::Integer(integer) => integer,
            // The cast truncates, and saturates far outside every range.
            _ => Some(self.to_f64()).filter(|real| !real.is_nan())? as i128,
        };
        range.contains(&integer).then_some(integer as u128)
    }

    fn to_float(self, dtype: DType) -> Option<u128> {
        let (raw, finite) = match (dtype.code, dtype.bits) {
            (_, 64) => return Some(self.to_f64().to_bits().into()),
            (_, 32) => (self.to_f32().to_bits(), self.to_f32().is_finite()),
            (FVM_DTYPE_BFLOAT, _) => {
                let rounded = bf16::from_f32(self.to_odd_f32());
                (rounded.to_bits().into(), rounded.is_finite())
            }
            _ => {
                let rounded = f16::from_f32(self.to_odd_f32());
                (rounded.to_bits().into(), rounded.is_finite())
            }
        };
        (finite == self.to_f64().is_finite()).then_some(raw.into())
    }

    fn to_f64(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Real(real) | Self::Complex(real, _) => real,
        }
    }

    fn to_f32(self) -> f32 {
        match self {
            Self::Integer(integer) => integer as f32,
            _ => self.to_f64() as f32,
        }
    }

    /// Rounds an inexact value to its odd neighbour, so that rounding it again to 16 bits equals rounding once.
    fn to_odd_f32(self) -> f32 {
        let nearest = self.to_f32();
        let error = match self {
            Self::Integer(integer) => (integer - nearest as i128) as f64,
            _ => self.to_f64() - f64::from(nearest),
        };
        match error {
            _ if nearest.to_bits() & 1 == 1 => nearest,
            _ if error > 0.0 => nearest.next_up(),
            _ if error < 0.0 => nearest.next_down(),
            _ => nearest,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Integer(integer) => write!(f, "{integer}"),
            Self::Real(real) => write!(f, "{real:?}"),
            Self::Complex(real, imaginary) => write!(f, "{real:?}{imaginary:+?}i"),
        }
    }
}
