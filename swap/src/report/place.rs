//! Names the place in the program from which a call reached the driver, past the CUDA runtime and NVIDIA's libraries.

use std::fmt::Write;

use crate::elf::Object;

const MOST_FRAMES: usize = 32;
/// A static runtime's own frames lie between the swap and the function that the program called.
const MOST_RUNTIME_FRAMES: usize = 8;
/// A template's name can fill a screen.
const MOST_CHARACTERS: usize = 100;
#[rustfmt::skip]
const CUDAS_LIBRARIES: [&str; 10] = [
    "libcudart", "libcublas", "libcusparse", "libcusolver", "libcufft", "libcurand", "libcudnn", "libcutensor",
    "libnccl", "libnpp",
];

/// Return addresses, innermost first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Stack(Vec<usize>);

impl Stack {
    pub fn here() -> Self {
        let mut addresses = Vec::with_capacity(MOST_FRAMES);
        // SAFETY: on Linux this is the C++ unwinder, which any number of threads may use at once.
        unsafe {
            backtrace::trace_unsynchronized(|frame| {
                addresses.push(frame.ip() as usize);
                addresses.len() < MOST_FRAMES
            });
        }
        Self(addresses)
    }
}

/// A stack without fvm's frames, with the file of each frame, taken while that file is sure to be loaded.
#[derive(Default)]
pub struct Trace(Vec<Frame>);

struct Frame {
    return_address: usize,
    /// The file and the offset of the call in it, as `addr2line` takes them.
    offset: String,
    is_cudas: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The function of CUDA's that the program called.
    pub call: String,
    pub site: String,
}

impl Trace {
    pub fn of(stack: &Stack) -> Self {
        let objects = Object::all();
        let frames = stack.0.iter().filter_map(|&return_address| {
            // One byte back is inside the call itself, and so on its line.
            let address = return_address.checked_sub(1)?;
            match objects.iter().find(|object| object.segment_at(address).is_some()) {
                Some(object) if object.is_fvms() => None,
                Some(object) => {
                    let offset = format!("{}+{:#x}", object.file_name(), address - object.base);
                    Some(Frame { return_address, offset, is_cudas: object.is_named(&CUDAS_LIBRARIES) })
                }
                None => Some(Frame { return_address, offset: format!("{address:#x}"), is_cudas: false }),
            }
        });
        Self(frames.collect())
    }

    /// `entry` is the name of the function in which the swap got the call. This reads symbol tables, which is slow.
    pub fn place(&self, entry: &str) -> Place {
        let is_runtimes =
            |frame: &Frame| matches!(frame.function().as_bytes(), [b'c', b'u', b'd', b'a', b'A'..=b'Z', ..]);
        let depth = if entry.starts_with("cuda") { 0 } else { MOST_RUNTIME_FRAMES };
        let past_runtime = self.0.iter().take(depth).position(is_runtimes).map_or(0, |index| index + 1);
        let inner = past_runtime + self.0[past_runtime..].iter().take_while(|frame| frame.is_cudas).count();
        let call = self.0[..inner].last().map(Frame::function).filter(|name| name.starts_with("cu"));
        let site = self.0.get(inner).or(self.0.last()).map(Frame::site).unwrap_or_default();
        Place { call: printable(call.as_deref().unwrap_or(entry)), site: printable(&site) }
    }
}

impl Frame {
    /// The symbol that the frame is in, not demangled, or nothing.
    fn function(&self) -> String {
        let mut text = String::new();
        // Inlined functions come first, and the one that holds them last.
        backtrace::resolve(self.return_address as *mut _, |symbol| {
            text = symbol.name().and_then(|name| name.as_str()).unwrap_or_default().into();
        });
        text
    }

    /// The offset, the function, and with debug information its line. Of inlined functions it gives the innermost that
    /// does not come from an `include` folder, as CUDA's wrappers do.
    fn site(&self) -> String {
        let (mut text, mut found) = (String::new(), false);
        backtrace::resolve(self.return_address as *mut _, |symbol| {
            let (false, Some(name)) = (found, symbol.name()) else { return };
            let name = name.to_string();
            text = format!(
                "  {name:.MOST_CHARACTERS$}{}",
                if name.chars().count() > MOST_CHARACTERS { "..." } else { "" }
            );
            if let Some((path, line)) = symbol.filename().zip(symbol.lineno()) {
                let _ = write!(text, " at {}:{line}", path.file_name().unwrap_or_default().display());
                found = !path.iter().any(|folder| folder == "include");
            }
        });
        format!("{}{text}", self.offset)
    }
}

pub fn program() -> String {
    printable(&std::env::current_exe().unwrap_or_default().file_name().unwrap_or_default().to_string_lossy())
}

/// Names come from files, and must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}
