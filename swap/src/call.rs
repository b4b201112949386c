//! One call of a function that the swap stands in for.

use std::mem;

use cudarc::driver::sys::CUlaunchConfig;

use crate::arch::Arguments;
use crate::driver::{Code, LEGACY, PER_THREAD, Stream};
use crate::role::{Function, On, Role};

/// What a stub stands for.
pub struct Entry {
    pub name: Box<str>,
    pub function: Function,
    /// The address of the driver's function, or of the runtime's for a redirected library.
    pub original: usize,
    /// Takes each call. It returns the call's code, or `None` if the call must still go to the original.
    pub handler: fn(Call) -> Option<Code>,
}

/// Whoever builds one vouches that the arguments are the program's own, and that the role is not `Opaque`.
pub struct Call<'a> {
    pub entry: &'static Entry,
    pub arguments: &'a Arguments,
    pub return_address: usize,
    /// Only for a redirected library's call of the CUDA runtime.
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

impl Entry {
    /// # Safety
    /// The role is not `Opaque`, and the arguments are ones that the function takes.
    pub unsafe fn call(&self, arguments: &Arguments) -> Code {
        type U = usize;
        type Original = unsafe extern "C" fn(U, U, U, U, U, U, U, U, U, U, U, U) -> Code;
        let [a, b, c, d, e, f, g, h, i, j, k, l] = *arguments;
        // SAFETY: such a function takes only integers and pointers, and ignores those past its own.
        unsafe { mem::transmute::<usize, Original>(self.original)(a, b, c, d, e, f, g, h, i, j, k, l) }
    }
}

impl Call<'_> {
    pub fn role(&self) -> Role {
        self.entry.function.role
    }

    /// Makes the call as the program would have.
    pub fn forward(&self) -> Code {
        debug_assert!(!matches!(self.role(), Role::Opaque(_)));
        // SAFETY: by the type's contract.
        unsafe { self.entry.call(self.arguments) }
    }

    /// The stream that the call works on. The null stream is given by the handle of the stream that it stands for.
    pub fn stream(&self) -> Option<Stream> {
        let Function { on, per_thread, .. } = self.entry.function;
        let handle = match on {
            On::Nothing => return None,
            On::Default => 0,
            On::Argument(index) => self.arguments[usize::from(index)],
            On::Config => self.config()?.hStream as Stream,
        };
        Some(match handle {
            0 if per_thread => PER_THREAD,
            0 => LEGACY,
            _ => handle,
        })
    }

    /// Whether this is the form of a copy that takes a stream.
    pub fn is_async(&self) -> bool {
        self.entry.function.on != On::Default
    }

    /// The `CUlaunchAttributeID` of each attribute of a launch.
    pub fn launch_attributes(&self) -> impl Iterator<Item = u32> {
        let config = self.config().filter(|config| !config.attrs.is_null());
        config.into_iter().flat_map(|config| {
            // SAFETY: the program is handing the same array to the driver. The id is read as an integer, since a newer
            // CUDA's is not in cudarc's enum.
            (0..config.numAttrs as usize).map(|index| unsafe { *(&raw const (*config.attrs.add(index)).id).cast() })
        })
    }

    fn config(&self) -> Option<&CUlaunchConfig> {
        if self.entry.function.on != On::Config {
            return None;
        }
        // SAFETY: such a function's first argument is null, or a configuration that the program is handing to the driver.
        unsafe { (self.arguments[0] as *const CUlaunchConfig).as_ref() }
    }
}
