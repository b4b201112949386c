//! The VM: streams of instructions, ordered by the tensors that they use.
//!
//! Every instruction has a *ticket*, its number on its stream. A storage remembers the tickets of its last write and
//! its last reads, which are what a new instruction must wait for. An instruction is *launched* once its callback has
//! returned, and *finished* once the device has run it.
//!
//! Each layer imports only from those before it in this table, so read them in that order.
//!
//! | layer | job |
//! |---|---|
//! | `order` | tickets, their events and their dependencies, and released objects that are still in use |
//! | `memory` | storage, views of it, and the built-in transfers |
//! | `exec` | an instruction's way from submit to launch |
//! | `read` | where a read runs, and running it |
//! | `host` | the handles that `ffi` calls |

mod exec {
    pub mod executor;
    pub mod nested;
    pub mod op;
    pub mod prefetch;
    pub mod queue;
    pub mod registry;
    pub mod request;
    pub mod turn;
    pub mod worker;
}

mod host {
    pub mod backlog;
    pub mod batch;
    pub mod copy;
    pub mod dlpack;
    pub mod machine;
    pub mod stream;
    pub mod tensor;
}

mod memory {
    pub mod layout;
    pub mod region;
    pub mod spans;
    pub mod storage;
    pub mod transfer;
    pub mod view;
}

mod order {
    pub mod aliases;
    pub mod callback;
    pub mod core;
    pub mod events;
    pub mod graveyard;
    pub mod hazards;
    pub mod journal;
    pub mod name;
    pub mod timeline;
}

mod read {
    pub mod fetch;
    pub mod lanes;
    pub mod placement;
}

pub use exec::op::{Effect, Operands, Submission};
pub use host::batch::Items;
pub use host::copy::{copy, fill, read, write};
pub use host::dlpack::{from_dlpack, from_legacy_dlpack};
pub use host::machine::Vm;
pub use host::stream::{Mode, Stream};
pub use host::tensor::{Handle, Tensor};
pub use memory::layout::{FVM_MAX_DIMS, Layout};
pub use memory::storage::Deleter;
pub(crate) use order::callback::MAX_FAILURE_MESSAGE;
pub use order::callback::{OpCall, TensorInfo, explain_failure};
pub use order::name::{FVM_MAX_NAME, Name};

#[cfg(all(test, not(loom)))]
mod tests;
