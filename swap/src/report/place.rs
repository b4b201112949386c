//! Where a wait was, in the user's words. For a native stack that is the innermost line which is not CUDA's, Thrust's
//! or the standard library's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::stack::{Stack, StackFrame};
use crate::elf::Object;

/// A static runtime's own frames, which may have no names, lie between the swap and the function that was called.
const MOST_RUNTIME_FRAMES: usize = 8;
#[rustfmt::skip]
const LIBRARIES: [&str; 13] = [
    "libcudart", "libcublas", "libcusparse", "libcusolver", "libcufft", "libcurand", "libcudnn", "libcutensor",
    "libnccl", "libnpp", "libstdc++", "libc++", "libc.so",
];
/// Namespaces, as a mangled name starts and as the user knows them.
const NAMESPACES: [(&str, &str); 5] =
    [("6thrust", "thrust"), ("3cub", "cub"), ("4cuda", "cuda"), ("St", "std"), ("9__gnu_cxx", "std")];
const HEADERS: [&str; 6] = ["/thrust/", "/cub/", "/include/cuda/", "/cccl/", "/include/c++/", "/cuda_runtime.h"];

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceLine {
    /// Without debug information this is the executable or library, and `line` is 0.
    pub file: String,
    pub line: u32,
    pub source: String,
    pub function: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Place {
    pub user: SourceLine,
    /// The line of a library or a small helper that waited on the user's behalf.
    pub library: Option<SourceLine>,
    /// The function that was called there. For Python it may also be `<condition>`, `<subscript>` or empty.
    pub call: String,
    /// Only for native code: the file and the offset, as `addr2line` takes them.
    pub address: Option<String>,
    /// Only under `--what-if`.
    pub gain: Option<f64>,
    pub remark: String,
}

/// One function of a frame. A frame has several if some were inlined.
#[derive(Clone)]
struct FrameFunction {
    source: SourceLine,
    address: String,
    is_a_librarys: bool,
}

/// Names each stack. This reads symbol tables, which is slow.
pub fn name_all(stacks: &[Arc<Stack>]) -> Vec<Place> {
    let (objects, mut cache) = (Object::all(), BTreeMap::new());
    let named: Vec<_> = stacks.iter().map(|stack| name(stack, &objects, &mut cache)).collect();
    // A small helper waits at one or two lines, and is called from several.
    let mut uses = BTreeMap::<_, (BTreeSet<_>, BTreeSet<_>)>::new();
    for (place, caller) in &named {
        let (lines, callers) = uses.entry((&place.user.file, &place.user.function)).or_default();
        lines.insert(place.key());
        callers.extend(caller.as_ref().map(Place::key));
    }
    let choose = |(place, caller): &(Place, Option<Place>)| {
        let (lines, callers) = &uses[&(&place.user.file, &place.user.function)];
        match caller {
            Some(caller) if lines.len() <= 2 && callers.len() > 1 && !place.user.function.is_empty() => {
                Place { library: Some(place.user.clone()), ..caller.clone() }
            }
            _ => place.clone(),
        }
    };
    named.iter().map(choose).collect()
}

/// The user's innermost place, and the one that called it.
fn name<'a>(
    stack: &'a Stack,
    objects: &[Object],
    cache: &mut BTreeMap<&'a StackFrame, Vec<FrameFunction>>,
) -> (Place, Option<Place>) {
    let mut resolved = |frame: &'a StackFrame| cache.entry(frame).or_insert_with(|| functions(frame, objects)).clone();
    // The symbols of CUDA's libraries are many, and only the outermost frame's is needed.
    let frames = &stack.frames[stack.frames.iter().take_while(|frame| is_in_a_library(frame)).count().max(1) - 1..];
    let is_runtimes = |frame| resolved(frame).last().is_some_and(|it| is_runtime_call(&it.source.function));
    let runtime = frames.iter().take(MOST_RUNTIME_FRAMES).position(is_runtimes);

    let (mut call, mut users) = (stack.entry.to_owned(), Vec::new());
    for function in frames[runtime.unwrap_or(0)..].iter().flat_map(resolved) {
        let name = &function.source.function;
        if !function.is_a_librarys {
            users.push(function);
        } else if users.is_empty() && ["cu", "nccl", "npp", "thrust::"].iter().any(|start| name.starts_with(start)) {
            call.clone_from(name);
        }
        if users.len() == 2 {
            break;
        }
    }
    let place = |it: FrameFunction| Place {
        user: it.source,
        call: call.clone(),
        address: Some(it.address),
        ..Place::default()
    };
    let mut places = users.into_iter().map(place);
    let nowhere = || Place { call: call.clone(), address: Some(String::new()), ..Place::default() };
    (places.next().unwrap_or_else(nowhere), places.next())
}

/// Innermost first.
fn functions(frame: &StackFrame, objects: &[Object]) -> Vec<FrameFunction> {
    let address = format!("{}+{:#x}", frame.file, frame.offset);
    let function = |symbol: &str, path: Option<String>, line: Option<u32>| {
        let (name, is_in_a_namespace) = short_name(symbol);
        let is_in_a_header = path.as_ref().is_some_and(|path| HEADERS.iter().any(|header| path.contains(header)));
        let is_a_librarys = is_in_a_library(frame) || is_in_a_namespace || is_in_a_header || is_runtime_call(&name);
        let (file, line) = path.zip(line).unwrap_or_else(|| (frame.file.clone(), 0));
        FrameFunction {
            source: SourceLine { file, line, function: name, ..SourceLine::default() },
            address: address.clone(),
            is_a_librarys,
        }
    };
    if !frame.is_still_in(objects) {
        return vec![function("", None, None)];
    }
    let mut found = Vec::new();
    backtrace::resolve(frame.return_address as *mut _, |symbol| {
        let path = symbol.filename().map(|path| path.to_string_lossy().into_owned());
        found.push(function(symbol.name().and_then(|name| name.as_str()).unwrap_or_default(), path, symbol.lineno()));
    });
    if found.is_empty() { vec![function("", None, None)] } else { found }
}

fn is_runtime_call(name: &str) -> bool {
    matches!(name.as_bytes(), [b'c', b'u', b'd', b'a', b'A'..=b'Z', ..])
}

/// A name without parameters and template arguments, and whether it is in one of [`NAMESPACES`].
fn short_name(symbol: &str) -> (String, bool) {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let demangled = cpp_demangle::Symbol::new(symbol).ok().and_then(|it| it.demangle_with_options(&options).ok());
    let (mut name, mut depth) = (String::new(), 0usize);
    // A C function's name, such as `f`, must not be taken for that of a type.
    for character in demangled.as_deref().filter(|_| symbol.starts_with("_Z")).unwrap_or(symbol).chars() {
        match character {
            '<' => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => name.push(character),
            _ => {}
        }
    }
    let outermost = symbol.strip_prefix("_Z").unwrap_or_default().trim_start_matches(['Z', 'N', 'K']);
    match NAMESPACES.iter().find(|(mangled, _)| outermost.starts_with(mangled)) {
        // Thrust's inner namespaces hold its version and the GPU's.
        Some((_, namespace)) => (format!("{namespace}::{}", name.rsplit_once("::").map_or("?", |it| it.1)), true),
        None => (name, false),
    }
}

fn is_in_a_library(frame: &StackFrame) -> bool {
    LIBRARIES.iter().any(|library| frame.file.starts_with(library))
}

impl Place {
    /// What tells one of the user's lines from another. Without debug information, that is the call's address.
    pub fn key(&self) -> (&SourceLine, Option<&String>) {
        (&self.user, self.address.as_ref().filter(|_| self.user.line == 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_short_and_libraries_are_known_by_their_namespace() {
        let table = [
            ("main", "main", false),
            ("f", "f", false),
            ("_ZN6solver4stepIfEEvPT_", "solver::step", false),
            ("_ZN6thrust23THRUST_300001_SM_900_NS6reduceIPfEEfT_S3_", "thrust::reduce", true),
            ("_ZNSt6vectorIiSaIiEE5clearEv", "std::clear", true),
            ("_ZN6thrust???", "thrust::?", true),
        ];
        for (symbol, name, is_a_librarys) in table {
            assert_eq!(short_name(symbol), (name.into(), is_a_librarys));
        }
    }
}
