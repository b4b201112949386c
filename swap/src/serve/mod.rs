//! What the swap does with a call, whichever way it came in.
//!
//! Only success is ever the swap's own answer. Whatever fvm refuses or fails at goes to the driver, which gives its own
//! code. The runtime above then sets its last error as it always does.

mod copy;
mod plan;
mod query;
pub mod short;
mod sync;

use fvm_common::threads::without_cancellation;

use crate::call::Call;
use crate::context::{self, Context};
use crate::driver::{Code, Driver, Memory, SUCCESS};
use crate::lazy::{self, Reason};
use crate::libfvm::Libfvm;
use crate::role::{Opaque, Role};
use crate::thread::Thread;
use crate::unfinished::StreamWork;
use crate::unseen::{self, Power};
use crate::{captures, company, events, ledger, pools, printing, process, pytorch, report};

/// Whether calls with this role could go straight to the driver from now on, since [`run_plain`] would do nothing.
#[inline]
pub fn has_no_more_use_for(role: Role) -> bool {
    match role {
        Role::Question => !lazy::is_on(),
        Role::Launch | Role::DeviceWork | Role::Record => short::is_nothing_tracked(),
        _ => false,
    }
}

/// Takes a question, or a call that only enqueues work on the device. Returns as [`run`] does.
#[inline]
pub fn run_plain(call: &Call, thread: &Thread) -> Option<Code> {
    if call.role() != Role::Question {
        let context = current_context(thread);
        lazy::before(call, thread, context);
        ledger::add(
            thread,
            context,
            call.stream(),
            if call.role() == Role::Launch { StreamWork::KERNEL } else { StreamWork::PLAIN },
        );
    }
    // While syncs may be put off, or a report rehearses that, the thread stays inside the swap. A signal handler's clock
    // then cannot pay from within the driver, and the driver's own `setjmp` does not count as the program's.
    (lazy::is_owed() || lazy::is_possible()).then(|| checked(thread, call.forward()))
}

/// Takes any other call. Returns its code, or `None` if the caller must still pass it on.
pub fn run(call: &Call, thread: &Thread) -> Option<Code> {
    let pair = call.redirect.and_then(|_| sync::take_pair());
    let is_set_aside = call.redirect.is_some_and(|redirect| redirect.stands_aside);
    let context = || current_context(thread);
    Some(match call.role() {
        Role::Untouched | Role::Lookup => return None,
        Role::Opaque(opaque) => {
            before_opaque(call, thread, opaque);
            return None;
        }
        Role::Start => start(call, thread),
        Role::Copy(_) | Role::Sync(_) if is_set_aside => call.forward(),
        Role::Copy(direction) => copy::run(call, thread, context(), direction),
        Role::Sync(scope) => sync::run(call, thread, context(), scope, pair),
        Role::EndContext => end_context(call, thread),
        _ => {
            let context = context();
            lazy::before(call, thread, context);
            pass_on(call, thread, context)
        }
    })
}

/// The thread's context, which is prepared when the swap first meets it.
#[inline]
fn current_context(thread: &Thread) -> Option<Context> {
    thread.context.get().filter(Context::seems_current).or_else(|| without_cancellation(|| change_context(thread)))
}

#[cold]
fn change_context(thread: &Thread) -> Option<Context> {
    let is_its_first = thread.context.replace(Driver::get().and_then(Context::current)).is_none();
    thread.context.get().inspect(|&context| {
        report::start();
        process::retire_forked_children();
        // Lazy syncs need the ledger, and so does a report that rehearses them.
        if is_its_first && pytorch::look_for_it() && !lazy::is_on() {
            ledger::close();
        }
        ledger::meet(context);
    })
}

/// A call that fails during a debt may have met a fault, which must not stay hidden.
fn checked(thread: &Thread, code: Code) -> Code {
    if code != SUCCESS {
        lazy::pay(thread);
    }
    code
}

/// Makes a call that is the driver's in any case, and notes what it does.
fn pass_on(call: &Call, thread: &Thread, context: Option<Context>) -> Code {
    let (stream, [first, second, ..]) = (call.stream(), *call.arguments);
    let enqueue = |work| {
        if stream.is_some() {
            ledger::add(thread, context, stream, work);
        }
        call.forward()
    };
    let code = match call.role() {
        Role::GraphLaunch => enqueue(StreamWork::KERNEL),
        Role::Allocate => match enqueue(StreamWork::PLAIN) {
            // The sync that was put off might have given memory back.
            code if code != SUCCESS && lazy::pay(thread) => call.forward(),
            code => code,
        },
        Role::OtherCopy => enqueue(if call.is_async() { StreamWork::HOST_MEMORY } else { StreamWork::PLAIN }),
        Role::PoolFree => {
            stream.into_iter().for_each(pools::note_free);
            enqueue(StreamWork::POOL_FREE)
        }
        Role::StreamQuery => query::run(call, context),
        Role::Capture => match context.zip(stream) {
            Some((context, stream)) => captures::track(thread, context, stream, || call.forward()),
            None => call.forward(),
        },
        Role::Limit => printing::while_nobody_asks(|| call.forward()),
        Role::Variable => {
            let code = call.forward();
            // SAFETY: the driver has just written the variable's address there, unless the program did not ask for it.
            let address = if code == SUCCESS { unsafe { (first as *const usize).as_ref() } } else { None };
            if lazy::is_on() && context.zip(address).is_some_and(|(it, &at)| it.memory(at, 1) == Memory::Managed) {
                lazy::end(thread, Reason::Call(Opaque::ManagedMemory), Some(call.entry));
            }
            code
        }
        Role::NewEvent => {
            let code = call.forward();
            if code == SUCCESS {
                // SAFETY: the driver has just written the new event there.
                events::note(unsafe { *(first as *const usize) }, second as u32);
            }
            code
        }
        Role::EndEvent => {
            events::forget(first);
            call.forward()
        }
        Role::EndStream => {
            captures::forget(stream);
            ledger::forget_stream(stream);
            call.forward()
        }
        _ => call.forward(),
    };
    checked(thread, code)
}

/// The swap loads `libfvm` here, where the driver itself loads libraries, and so clears `dlerror` under stock too.
fn start(call: &Call, thread: &Thread) -> Code {
    lazy::before(call, thread, None);
    lazy::note_the_driver(call.entry.original);
    company::check_that_threads_are_seen();
    let code = call.forward();
    // If the program uses `libfvm` itself, this may be that library's own call.
    if code == SUCCESS && !unseen::can(Power::UsesLibfvm) {
        Libfvm::get().inspect(|libfvm| libfvm.bind_the_driver());
    }
    code
}

fn before_opaque(call: &Call, thread: &Thread, opaque: Opaque) {
    let context = current_context(thread);
    lazy::before(call, thread, context);
    match opaque {
        Opaque::Launch => unseen::note_everything(),
        Opaque::HostFunction => company::note(),
        Opaque::Unknown => ledger::add(thread, context, None, StreamWork::PLAIN),
        Opaque::PinnedMemory | Opaque::ManagedMemory | Opaque::SharedMemory => {}
    }
}

fn end_context(call: &Call, thread: &Thread) -> Code {
    lazy::before(call, thread, None);
    let before = Driver::get().and_then(Context::current);
    let was_its_argument = before.is_some_and(|context| context.handle == call.arguments[0]);
    captures::forget(None);
    ledger::forget_stream(None);
    let code = process::evacuated(|| call.forward());
    context::forget_all();
    // A primary context outlives a release if it is still retained. A destroyed one must not be asked about.
    let is_dead = |context: &Context| was_its_argument || context.driver.current_context_id() != Some(context.id);
    if let Some(dead) = before.filter(|context| code == SUCCESS && is_dead(context)) {
        captures::forget_context(dead);
        ledger::forget_context(dead);
    }
    code
}
