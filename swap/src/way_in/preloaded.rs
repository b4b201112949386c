//! `LD_PRELOAD`: the runtime's names, exported without a version, which the loader takes for any.

use std::ffi::{CStr, CString};
use std::mem;
use std::ops::Range;
use std::sync::OnceLock;

use super::trampoline;
use crate::elf::Object;
use crate::function::{Call, Code, Function, Original, Role, Symbols, with_functions};
use crate::lookup::{self, Scope};
use crate::swap;

/// What the runtime gives where CUDA cannot be used at all.
const INSUFFICIENT_DRIVER: Code = 35;
const PAGE_BYTES: usize = 4096;

macro_rules! export {
    ($($name:ident: $role:ident,)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            trampoline!(enter, Function::$name)
        }
    )*};
}
with_functions!(export);

extern "C" fn enter(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    caller: usize,
    function: Function,
) -> Code {
    let client = Client::at(caller);
    // There is none if a program without a runtime has found this function by `dlsym`.
    let Some(original) = client.original(function) else { return INSUFFICIENT_DRIVER };
    let symbols = matches!(function.role(), Role::FromSymbol | Role::FromSymbolAsync).then(|| client.symbols());
    let arguments = [a, b, c, d, e, f];
    swap::run(&Call { function, arguments, caller, original, symbols: symbols.flatten(), redirect: None })
}

/// Code that calls the runtime, with the functions that it means. The clients form a list that only grows.
///
/// The loader is asked outside every cell: a library's constructor may come here while it holds the loader's lock.
struct Client {
    code: Range<usize>,
    object: Option<Object>,
    originals: [OnceLock<Original>; Function::COUNT],
    symbols: OnceLock<Symbols>,
    next: OnceLock<Box<Client>>,
}

impl Client {
    fn at(caller: usize) -> &'static Self {
        static FIRST: OnceLock<Box<Client>> = OnceLock::new();
        let mut link = &FIRST;
        loop {
            match link.get() {
                Some(client) if client.code.contains(&caller) => return client,
                Some(client) => link = &client.next,
                None => drop(link.set(Self::new(caller))),
            }
        }
    }

    fn new(caller: usize) -> Box<Self> {
        let object = Object::at(caller);
        // Generated code belongs to no object.
        let page = caller / PAGE_BYTES * PAGE_BYTES;
        let code = object.as_ref().and_then(|object| object.segment_at(caller)).unwrap_or(page..page + PAGE_BYTES);
        let originals = [const { OnceLock::new() }; Function::COUNT];
        Box::new(Self { code, object, originals, symbols: OnceLock::new(), next: OnceLock::new() })
    }

    fn original(&self, function: Function) -> Option<Original> {
        remember(&self.originals[function as usize], || self.find(&CString::new(function.name()).ok()?))
    }

    fn symbols(&self) -> Option<Symbols> {
        remember(&self.symbols, || {
            Some(Symbols { address: self.find(c"cudaGetSymbolAddress")?, size: self.find(c"cudaGetSymbolSize")? })
        })
    }

    fn find(&self, name: &CStr) -> Option<Original> {
        let address = lookup::original(name, self.object.as_ref(), Scope::AfterTheSwap)?;
        // SAFETY: it is one of the runtime's functions.
        Some(unsafe { mem::transmute::<usize, Original>(address) })
    }
}

fn remember<T: Copy>(cell: &OnceLock<T>, find: impl FnOnce() -> Option<T>) -> Option<T> {
    cell.get().copied().or_else(|| find().map(|found| *cell.get_or_init(|| found)))
}
