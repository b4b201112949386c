//! The kinds of wait, and what the swap can do with one.

/// What a thread waited in. The first five are the header's `FVM_CUDART_WAIT_` constants, and only the report hears of
/// the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Kind {
    Download = 1,
    Upload = 2,
    Stream = 3,
    Device = 4,
    Event = 5,
    /// A read by `fvm.item` or by the PyTorch adapter.
    #[allow(dead_code, reason = "only the Python package's C code makes it")]
    Item,
    /// The result of a read that was started earlier.
    Pending,
    Free,
    /// A blocking copy in two or three dimensions.
    OtherCopy,
    /// A call in which JAX let go of the GIL. JAX waits for a result without calling the driver, so only the Python code
    /// shows whether this was a wait.
    InJax,
}

/// What the swap did with a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Service {
    Driver,
    /// The driver made it, since it is a download that does not fit a read.
    TooLarge,
    Read,
    PutOff,
    /// The driver made it, and lazy syncs would have put it off.
    CouldBePutOff,
}
