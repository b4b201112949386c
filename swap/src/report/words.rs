//! How times, places and the user's own text are written.

use std::env;

use super::place::SourceLine;

const MOST_CHARACTERS: usize = 80;

pub fn time(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{:.1} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

/// A file and a line, without the current folder or the way to site-packages. Without a line, the function.
pub fn position(source: &SourceLine) -> String {
    let folder = env::current_dir().map(|folder| format!("{}/", folder.display())).unwrap_or_default();
    let file = source.file.rsplit("-packages/").next().unwrap_or_default();
    match (source.line, &*source.function) {
        (0, "") => file.into(),
        (0, function) => cut(function),
        // A compiler records the path that it was given, which is often long.
        (line, _) if source.source.is_empty() => format!("{}:{line}", file.rsplit('/').next().unwrap_or(file)),
        (line, _) => format!("{}:{line}", file.strip_prefix(&folder).unwrap_or(file)),
    }
}

pub fn quote(source: &SourceLine) -> String {
    let words = if source.source.is_empty() { &source.function } else { &source.source };
    if source.line == 0 { position(source) } else { format!("{}  {}", position(source), cut(words)) }
}

fn cut(text: &str) -> String {
    format!("{text:.MOST_CHARACTERS$}{}", if text.chars().count() > MOST_CHARACTERS { "..." } else { "" })
}

/// Names and source come from files, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    // Behind a letter, only what cannot be printed is escaped, and not an accent.
    let is_printable = |each: char| each.is_ascii_graphic() || format!("a{each}").escape_debug().count() == 2;
    let escape = |each: char| match each as u32 {
        _ if is_printable(each) => each.into(),
        code @ ..0x100 => format!("\\x{code:02x}"),
        code => format!("\\u{code:04x}"),
    };
    text.chars().map(escape).collect()
}
