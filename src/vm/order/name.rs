//! The name of an op or a stream, held in place so that it needs no allocation.

use std::fmt;

use arrayvec::ArrayVec;

/// The most bytes of a name that are kept.
pub const FVM_MAX_NAME: usize = 63;

#[derive(Clone, Default)]
pub struct Name(ArrayVec<u8, FVM_MAX_NAME>);

impl Name {
    #[inline]
    pub fn new(text: &[u8]) -> Self {
        let mut bytes = ArrayVec::new();
        bytes.try_extend_from_slice(&text[..text.len().min(FVM_MAX_NAME)]).expect("it was cut to fit");
        Self(bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&if self.is_empty() { "unnamed".into() } else { String::from_utf8_lossy(&self.0) })
    }
}
