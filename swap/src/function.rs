//! The runtime's functions that the swap stands in for, and one call of them.

use std::ffi::CStr;

/// Each function takes at most six integers or pointers, which are passed in registers. So one type serves for all.
pub type Original = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> Code;
/// A `cudaError_t`.
pub type Code = i32;
pub const SUCCESS: Code = 0;

/// A `cudaStream_t`, which is also the driver's handle.
pub type Stream = usize;
const PER_THREAD: Stream = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Copy,
    CopyAsync,
    FromSymbol,
    FromSymbolAsync,
    StreamSync,
    StreamQuery,
    DeviceSync,
    EventSync,
    /// Begins or ends one.
    Capture,
    Allocate,
}

/// Invokes the macro `$with` on the list of functions. `wrap.c` has the same list.
macro_rules! with_functions {
    ($with:ident) => {
        $with! {
            cudaMemcpy: Copy,
            cudaMemcpy_ptds: Copy,
            cudaMemcpyAsync: CopyAsync,
            cudaMemcpyAsync_ptsz: CopyAsync,
            cudaMemcpyFromSymbol: FromSymbol,
            cudaMemcpyFromSymbol_ptds: FromSymbol,
            cudaMemcpyFromSymbolAsync: FromSymbolAsync,
            cudaMemcpyFromSymbolAsync_ptsz: FromSymbolAsync,
            cudaStreamSynchronize: StreamSync,
            cudaStreamSynchronize_ptsz: StreamSync,
            cudaStreamQuery: StreamQuery,
            cudaStreamQuery_ptsz: StreamQuery,
            cudaDeviceSynchronize: DeviceSync,
            cudaEventSynchronize: EventSync,
            cudaStreamBeginCapture: Capture,
            cudaStreamBeginCapture_ptsz: Capture,
            cudaStreamBeginCaptureToGraph: Capture,
            cudaStreamBeginCaptureToGraph_ptsz: Capture,
            cudaStreamEndCapture: Capture,
            cudaStreamEndCapture_ptsz: Capture,
            cudaMalloc: Allocate,
            cudaMallocAsync: Allocate,
            cudaMallocAsync_ptsz: Allocate,
            cudaMallocHost: Allocate,
            cudaMallocManaged: Allocate,
            cudaMallocPitch: Allocate,
            cudaHostAlloc: Allocate,
        }
    };
}
pub(crate) use with_functions;

macro_rules! declare {
    ($($name:ident: $role:ident,)*) => {
        #[allow(non_camel_case_types, clippy::enum_variant_names)]
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(usize)]
        pub enum Function {
            $($name,)*
        }

        impl Function {
            pub const COUNT: usize = [$(Self::$name,)*].len();

            pub fn named(name: &CStr) -> Option<Self> {
                match name.to_bytes() {
                    $(name if name == stringify!($name).as_bytes() => Some(Self::$name),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                [$(stringify!($name),)*][self as usize]
            }

            pub fn role(self) -> Role {
                [$(Role::$role,)*][self as usize]
            }
        }
    };
}
with_functions!(declare);

/// The same runtime's `cudaGetSymbolAddress` and `cudaGetSymbolSize`.
#[derive(Clone, Copy)]
pub struct Symbols {
    pub address: Original,
    pub size: Original,
}

/// A call that the program is making. Whoever builds one vouches that `original` is `function`, and that the
/// arguments are the program's own.
pub struct Call {
    pub function: Function,
    pub arguments: [usize; 6],
    /// The return address.
    pub caller: usize,
    pub original: Original,
    pub symbols: Option<Symbols>,
    /// Only for a redirected library.
    pub redirect: Option<Redirect>,
}

#[derive(Clone, Copy)]
pub struct Redirect {
    /// Counts redirections, so that nothing learned under one is trusted under the next.
    pub epoch: usize,
    pub uploads_wait: bool,
    /// The host wants this call left to the runtime.
    pub stands_aside: bool,
}

impl Call {
    /// Makes the call as the program would have.
    pub fn forward(&self) -> Code {
        let [a, b, c, d, e, f] = self.arguments;
        // SAFETY: by the type's contract.
        unsafe { (self.original)(a, b, c, d, e, f) }
    }

    /// The stream that `handle` means to this function.
    pub fn stream(&self, handle: Stream) -> Stream {
        let name = self.function.name();
        if handle == 0 && (name.ends_with("_ptds") || name.ends_with("_ptsz")) { PER_THREAD } else { handle }
    }

    /// Where `bytes` at `offset` in a `__device__` variable are, if they are inside it.
    pub fn locate_symbol(&self, symbol: usize, offset: usize, bytes: usize) -> Option<usize> {
        let symbols = self.symbols?;
        let ask = |function: Original| {
            let mut answer = 0usize;
            // SAFETY: the output is a local. A bad symbol sets the last error, as the copy then does again.
            (unsafe { function(&raw mut answer as usize, symbol, 0, 0, 0, 0) } == SUCCESS).then_some(answer)
        };
        if offset.checked_add(bytes)? <= ask(symbols.size)? { Some(ask(symbols.address)? + offset) } else { None }
    }
}
