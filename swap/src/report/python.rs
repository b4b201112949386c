//! The report's side of the Python package, which names the line of Python behind each wait.
//!
//! `python/native/report/swap.h` declares the same table. It is private to one version of fvm.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use fvm_common::settings::report::checked_file;
use serde::Deserialize;
use serde_json::{Value, json};

use super::end::finish;
use super::state::{HAS_PYTHON, PROGRAM, WaitOrigin, now, start, state};
use super::summary::Description;
use super::tally::Waits;
use crate::driver::Stream;
use crate::kind::{Kind, Service};
use crate::{elf, lock};

/// Returns whether the package will count the wait, which it does on a thread that runs Python.
type Hear = extern "C" fn(kind: Kind, stream: Stream, ended: bool, service: Service) -> bool;

/// What takes the place of `PyEval_SaveThread` in JAX, and of `PyEval_RestoreThread` everywhere.
#[derive(Clone, Copy)]
#[repr(C)]
struct GilHooks {
    release_gil: usize,
    retake_gil: usize,
}

#[repr(C)]
pub struct ReportTable {
    attach: extern "C" fn(hear: Hear, hooks: GilHooks),
    add: extern "C" fn(site: u64, waits: &Waits),
    ask: unsafe extern "C" fn(request: *const c_char) -> *const c_char,
}

static PACKAGE: OnceLock<(Hear, GilHooks)> = OnceLock::new();

/// See `fvm_cudart.h`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fvm_cudart_report(version: *const c_char) -> Option<&'static ReportTable> {
    // SAFETY: the header's contract.
    let is_ours = !version.is_null() && unsafe { CStr::from_ptr(version) }.to_str() == Ok(env!("CARGO_PKG_VERSION"));
    is_ours.then_some(&ReportTable { attach, add, ask })
}

pub fn hook_new_modules() {
    PACKAGE.get().inspect(|package| hook_every_module(package.1));
}

/// Returns whether the package has taken the wait.
pub fn tell(kind: Kind, stream: Option<Stream>, ended: bool, service: Service) -> bool {
    let Some(&(hear, hooks)) = PACKAGE.get() else { return false };
    let is_taken = hear(kind, stream.unwrap_or(0), ended, service);
    if is_taken && ended {
        hook_every_module(hooks);
    }
    is_taken
}

/// A wait's line is found when its thread has the GIL again, in whichever extension module that happens. So each of
/// those gets the hooks, for good. This is quick if nothing has been loaded since.
fn hook_every_module(hooks: GilHooks) {
    /// The loader's counts of loads and unloads, and the base addresses of the objects that are done.
    static DONE: Mutex<((u64, u64), BTreeSet<usize>)> = Mutex::new(((0, 0), BTreeSet::new()));
    let mut done = lock(&DONE);
    let (before, bases) = (done.0, &mut done.1);
    let (mut now, mut is_first) = (before, true);
    elf::each_object(|changes, object| {
        now = changes;
        if now == before {
            return false;
        }
        if mem::take(&mut is_first) && now.1 != before.1 {
            bases.clear();
        }
        let object = object();
        if bases.insert(object.base) && object.segment_at(hooks.retake_gil).is_none() {
            let is_jaxs = object.path.to_string_lossy().contains("/jaxlib/");
            // SAFETY: no object is unloaded meanwhile.
            for import in unsafe { object.imports() } {
                let _ = match import.name.to_bytes() {
                    b"PyEval_RestoreThread" => object.write(import.slot, hooks.retake_gil),
                    b"PyEval_SaveThread" if is_jaxs => object.write(import.slot, hooks.release_gil),
                    _ => continue,
                };
            }
        }
        true
    });
    done.0 = now;
}

extern "C" fn attach(hear: Hear, hooks: GilHooks) {
    HAS_PYTHON.store(true, SeqCst);
    PACKAGE.get_or_init(|| (hear, hooks));
    hook_every_module(hooks);
}

extern "C" fn add(site: u64, waits: &Waits) {
    let service = if matches!(waits.kind, Kind::Item | Kind::Pending) { Service::Read } else { waits.service };
    // A forked child has not opened its own report yet.
    start();
    state().add(WaitOrigin::Python(site), &Waits { service, ..*waits });
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Query {
    /// Gives the file's absolute path, or why it cannot be written.
    Check(Vec<u8>),
    /// Opens the whole program's report, or else a block's, and gives its number.
    Open { is_program: bool },
    /// Gives the seconds since a report's start, or null before it.
    Elapsed(u64),
    /// Gives the report and its messages, or null.
    Finish(u64, Description),
}

/// Takes a [`Query`] and gives its answer, both as JSON. The answer lasts until the thread's next request.
unsafe extern "C" fn ask(request: *const c_char) -> *const c_char {
    thread_local!(static ANSWER: RefCell<CString> = RefCell::default());
    // SAFETY: the package passes a C string.
    let request = serde_json::from_slice(unsafe { CStr::from_ptr(request) }.to_bytes());
    let answer = request.map_or_else(|error| json!({"error": error.to_string()}), answer);
    ANSWER.set(CString::new(answer.to_string()).unwrap_or_default());
    ANSWER.with_borrow(|answer| answer.as_ptr())
}

fn answer(request: Query) -> Value {
    static BLOCKS: AtomicU64 = AtomicU64::new(PROGRAM);
    match request {
        Query::Check(name) => match checked_file(OsStr::from_bytes(&name).as_ref()) {
            Ok(path) => json!(path.as_os_str().as_bytes()),
            Err(error) => json!({"error": error.to_string(), "errno": error.raw_os_error()}),
        },
        Query::Open { is_program: true } => {
            start();
            json!(PROGRAM)
        }
        Query::Open { is_program: false } => {
            let number = BLOCKS.fetch_add(1, SeqCst) + 1;
            state().open(number, Some(now()));
            json!(number)
        }
        Query::Elapsed(number) => {
            json!(state().open.get(&number).and_then(|it| Some((now() - it.start?) as f64 / 1e9)))
        }
        Query::Finish(number, description) => json!(finish(number, &description)),
    }
}
