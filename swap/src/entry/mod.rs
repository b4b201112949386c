//! The ways in which a call reaches the swap.
//!
//! [`exports`] overrides `dlsym`, and [`lookup`] answers it and `cuGetProcAddress` with [`stubs`]. For a process that is
//! running already, [`redirect`] writes stubs into one library's imports of the CUDA runtime.

mod exports;
mod lookup;
mod redirect;
mod stubs;

use crate::arch::{self, Exit, Frame};
use crate::call::{Call, Entry};
use crate::role::Role;
use crate::{observe, process, serve, thread};

#[unsafe(naked)]
unsafe extern "C" fn pool() {
    arch::stub_pool!(enter)
}

/// The address of a stub that stands for `entry`, or `None` if there is no room for another.
fn stub_for(entry: Entry) -> Option<usize> {
    stubs::index_of(entry).map(|index| pool as *const () as usize + index * arch::STUB_BYTES)
}

/// What the stub at `address` stands for, if there is one there.
fn entry_at(address: usize) -> Option<&'static Entry> {
    stubs::entry(address.checked_sub(pool as *const () as usize)? / arch::STUB_BYTES)
}

/// Every stub comes here.
extern "C" fn enter(frame: &Frame, index: usize) -> Exit {
    let entry = stubs::entry(index).expect("a stub is handed out only once it has an entry");
    let mut call = Call { entry, arguments: &frame.arguments, return_address: frame.return_address, redirect: None };
    let code = match call.role() {
        Role::Lookup => Some(lookup::get_proc_address(&call)),
        _ if process::is_retired() => None,
        // These are most of a program's calls, and the swap adds no cancellation point to them.
        Role::Question | Role::Launch | Role::DeviceWork | Role::Record => {
            thread::enter(|thread| serve::run_plain(&call, thread)).flatten()
        }
        _ => thread::enter(|thread| {
            if entry.name.starts_with("cuda") {
                call.redirect = Some(redirect::for_this_call());
            }
            process::uncancellable(|| observe::around(&call, || serve::run(&call, thread)))
        })
        .flatten(),
    };
    code.map_or(Exit::jump(entry.original), |code| Exit::with(code as usize))
}
