//! The name of an op or a stream, held in place so that it needs no allocation.

use std::borrow::Cow;
use std::fmt::{self, Write};

/// fvm keeps this many bytes of the name of a stream or an op. An error message shows only whole UTF-8 characters of a
/// name, and escapes control characters.
pub const FVM_MAX_NAME: usize = 63;

/// The bytes and their count. This is not an `ArrayVec`, because that is cloned byte by byte.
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

/// Decodes text of the host's, which may have been cut at `limit` bytes in the middle of a character.
pub fn decode(bytes: &[u8], limit: usize) -> Cow<'_, str> {
    let cut = bytes.utf8_chunks().last().filter(|_| bytes.len() == limit).map_or(0, |last| last.invalid().len());
    String::from_utf8_lossy(&bytes[..bytes.len() - cut])
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = if self.is_empty() { "unnamed".into() } else { decode(&self.0[..self.1.into()], FVM_MAX_NAME) };
        // A name appears inside one line of a message, which a newline or a terminal escape sequence would break.
        text.chars()
            .try_for_each(|c| if c.is_control() { write!(f, "{}", c.escape_default()) } else { f.write_char(c) })
    }
}
