//! The 8-bit floats. Every one of their values is exactly an `f64`.

/// This code and the next seven are the type codes of the 8-bit floats.
pub const FVM_DTYPE_FLOAT8_E3M4: u8 = 7;
pub const FVM_DTYPE_FLOAT8_E4M3: u8 = 8;
pub const FVM_DTYPE_FLOAT8_E4M3B11FNUZ: u8 = 9;
pub const FVM_DTYPE_FLOAT8_E4M3FN: u8 = 10;
pub const FVM_DTYPE_FLOAT8_E4M3FNUZ: u8 = 11;
pub const FVM_DTYPE_FLOAT8_E5M2: u8 = 12;
pub const FVM_DTYPE_FLOAT8_E5M2FNUZ: u8 = 13;
pub const FVM_DTYPE_FLOAT8_E8M0FNU: u8 = 14;

pub struct Fp8 {
    pub name: &'static str,
    mantissa_bits: u32,
    bias: i32,
    specials: Specials,
}

enum Specials {
    /// The top exponent holds the infinities and NaNs.
    Ieee,
    /// No infinity; all ones is NaN ("fn").
    Finite,
    /// No infinity; what would be negative zero is NaN ("fnuz").
    UnsignedZero,
    /// Only an exponent: no sign and no zero; all ones is NaN ("fnu").
    PowerOfTwo,
}

impl Fp8 {
    pub fn of(code: u8) -> Option<Self> {
        let (name, mantissa_bits, bias, specials) = match code {
            FVM_DTYPE_FLOAT8_E3M4 => ("e3m4", 4, 3, Specials::Ieee),
            FVM_DTYPE_FLOAT8_E4M3 => ("e4m3", 3, 7, Specials::Ieee),
            FVM_DTYPE_FLOAT8_E4M3B11FNUZ => ("e4m3b11fnuz", 3, 11, Specials::UnsignedZero),
            FVM_DTYPE_FLOAT8_E4M3FN => ("e4m3fn", 3, 7, Specials::Finite),
            FVM_DTYPE_FLOAT8_E4M3FNUZ => ("e4m3fnuz", 3, 8, Specials::UnsignedZero),
            FVM_DTYPE_FLOAT8_E5M2 => ("e5m2", 2, 15, Specials::Ieee),
            FVM_DTYPE_FLOAT8_E5M2FNUZ => ("e5m2fnuz", 2, 16, Specials::UnsignedZero),
            FVM_DTYPE_FLOAT8_E8M0FNU => ("e8m0fnu", 0, 127, Specials::PowerOfTwo),
            _ => return None,
        };
        Some(Self { name, mantissa_bits, bias, specials })
    }

    pub fn decode(&self, byte: u8) -> f64 {
        let power_of_two = |exponent: i32| f64::from_bits(((1023 + exponent - self.bias) as u64) << 52);
        let (unsigned, one) = (byte & 0x7f, 1 << self.mantissa_bits);
        let (exponent, mantissa) = (unsigned / one, unsigned % one);
        let fraction = f64::from(mantissa) / f64::from(one);
        let magnitude = match self.specials {
            Specials::PowerOfTwo => return if byte == 0xff { f64::NAN } else { power_of_two(byte.into()) },
            Specials::UnsignedZero if byte == 0x80 => return f64::NAN,
            Specials::Finite if unsigned == 0x7f => f64::NAN,
            Specials::Ieee if exponent == 0x7f / one && mantissa == 0 => f64::INFINITY,
            Specials::Ieee if exponent == 0x7f / one => f64::NAN,
            _ if exponent == 0 => fraction * power_of_two(1),
            _ => (1.0 + fraction) * power_of_two(exponent.into()),
        };
        if byte == unsigned { magnitude } else { -magnitude }
    }
}
