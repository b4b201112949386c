//! The name of an op or a stream, held in place so that it needs no allocation.

use std::fmt;

/// The most bytes of a name that are kept.
pub const FVM_MAX_NAME: usize = 63;

/// Not an `ArrayVec`, which is cloned byte by byte.
#[derive(Clone, Copy)]
pub struct Name([u8; FVM_MAX_NAME], u8);

impl Name {
    #[inline]
    pub fn new(text: &[u8]) -> Self {
        let mut name = Self([0; FVM_MAX_NAME], 0);
        name.set(text);
        name
    }

    #[inline]
    pub fn set(&mut self, text: &[u8]) {
        let length = text.len().min(FVM_MAX_NAME);
        self.0[..length].copy_from_slice(&text[..length]);
        self.1 = length as u8;
    }

    pub fn is_empty(&self) -> bool {
        self.1 == 0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&if self.is_empty() { "unnamed".into() } else { String::from_utf8_lossy(&self.0[..self.1.into()]) })
    }
}
