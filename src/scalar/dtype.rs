//! The element types that fvm knows.

use std::fmt;

use super::fp8::Fp8;
use crate::error::Result;

/// The type code of signed integers of 8, 16, 32 or 64 bits. All type codes are the same as DLPack's.
pub const FVM_DTYPE_INT: u8 = 0;
/// The type code of unsigned integers of 8, 16, 32 or 64 bits.
pub const FVM_DTYPE_UINT: u8 = 1;
/// The type code of IEEE floats of 16, 32 or 64 bits.
pub const FVM_DTYPE_FLOAT: u8 = 2;
/// The type code of bfloat16.
pub const FVM_DTYPE_BFLOAT: u8 = 4;
/// The type code of complex numbers. Each is a pair of IEEE floats, with 32, 64 or 128 bits in all.
pub const FVM_DTYPE_COMPLEX: u8 = 5;
/// The type code of a bool of 8 bits.
pub const FVM_DTYPE_BOOL: u8 = 6;

/// An element type. It has the same layout as DLPack's `DLDataType`. For example, `float` is `{FVM_DTYPE_FLOAT, 32,
/// 1}`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DType {
    /// An `FVM_DTYPE_` constant.
    pub code: u8,
    /// The size of one element in bits.
    pub bits: u8,
    /// This must be 1.
    pub lanes: u16,
}

impl DType {
    pub(crate) const F32: Self = Self::new(FVM_DTYPE_FLOAT, 32);
    pub(crate) const F64: Self = Self::new(FVM_DTYPE_FLOAT, 64);
    pub(crate) const I32: Self = Self::new(FVM_DTYPE_INT, 32);
    pub(crate) const I64: Self = Self::new(FVM_DTYPE_INT, 64);
    pub(crate) const U64: Self = Self::new(FVM_DTYPE_UINT, 64);
    pub(crate) const BOOL: Self = Self::new(FVM_DTYPE_BOOL, 8);

    pub const fn new(code: u8, bits: u8) -> Self {
        Self { code, bits, lanes: 1 }
    }

    /// Refuses a type that fvm does not know.
    #[inline]
    pub fn check(self) -> Result<Self> {
        let Self { code, bits, lanes } = self;
        let known = match code {
            FVM_DTYPE_INT | FVM_DTYPE_UINT => matches!(bits, 8 | 16 | 32 | 64),
            FVM_DTYPE_FLOAT => matches!(bits, 16 | 32 | 64),
            FVM_DTYPE_BFLOAT => bits == 16,
            FVM_DTYPE_COMPLEX => matches!(bits, 32 | 64 | 128),
            FVM_DTYPE_BOOL => bits == 8,
            _ => bits == 8 && Fp8::of(code).is_some(),
        };
        ensure!(
            known && lanes == 1,
            FVM_ERR_UNSUPPORTED,
            "unknown element type (code {code}, bits {bits}, lanes {lanes}): see the FVM_DTYPE_ constants; lanes must be 1"
        );
        Ok(self)
    }

    /// Refuses a conversion that no value would survive, before anything is read for it.
    pub fn check_conversion(self, to: Self) -> Result<()> {
        ensure!(
            self == to || Fp8::of(to.check()?.code).is_none(),
            FVM_ERR_UNSUPPORTED,
            "cannot convert {self} to {to}: ask for a wider float"
        );
        Ok(())
    }

    pub const fn size(self) -> usize {
        self.bits as usize / 8
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let family = match self.code {
            FVM_DTYPE_INT => "int",
            FVM_DTYPE_UINT => "uint",
            FVM_DTYPE_FLOAT => "float",
            FVM_DTYPE_BFLOAT => "bfloat",
            FVM_DTYPE_COMPLEX => "complex",
            FVM_DTYPE_BOOL => return f.write_str("bool"),
            code => return write!(f, "float8_{}", Fp8::of(code).map_or("unknown", |format| format.name)),
        };
        write!(f, "{family}{}", self.bits)
    }
}
