//! Running an op, and recording its failure.
//!
//! An op that fails poisons the storage that it should have written, and the stream goes on. Later ops and reads that
//! use poisoned storage fail with the same error, until an op overwrites all of that storage.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use smallvec::SmallVec;

use crate::error::{FVM_ERR_OP_FAILED, Result, catch_panic};
use crate::trace;
use crate::vm::memory::transfer::Transfer;
use crate::vm::memory::view::View;
use crate::vm::order::aliases::{hull, overlap};
use crate::vm::order::callback::{self, OpCall, Run, Running};
use crate::vm::order::name::Name;
use crate::vm::order::timeline::Timeline;
use crate::wait::Waiter;

#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub reads: &'a [&'a View],
    pub writes: &'a [&'a View],
}

/// The description of an op, borrowed from the thread that submits it. The op keeps its own copy.
#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub name: &'a [u8],
    pub operands: Operands<'a>,
    pub args: &'a [u8],
    pub effect: Effect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The op also reads the tensors that it writes, so poison in those makes it fail.
    Updates,
    Overwrites,
    /// The op overwrites one of fvm's own temporaries. Its failure is reported only by whatever uses that temporary.
    Stages,
    /// The op is ordered like a write, but it changes no byte, and so it clears no poison.
    Orders,
}

/// Pointers to an instruction's views. They hold no reference count, because the submitter and the worker would then
/// share a cache line for each operand. A released tensor waits in the graveyard until its instructions have finished
/// instead.
#[derive(Default)]
pub struct Views(SmallVec<[*const View; 8]>);

// SAFETY: views are shared between threads.
unsafe impl Send for Views {}

impl Views {
    #[inline(always)]
    pub fn add(&mut self, views: &[&View]) {
        views.iter().for_each(|&view| self.0.push(view));
    }

    /// # Safety
    /// The instruction has its ticket, and has not been marked launched.
    #[inline]
    pub unsafe fn get(&self) -> &[&View] {
        // SAFETY: the pointers were references, and by the contract above the graveyard still keeps their tensors.
        unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len()) }
    }
}

pub enum Body {
    /// The host's callback. If the op has a `release_args`, its arguments are kept in the graveyard, at this address.
    Callback(Run, Option<*mut c_void>),
    Builtin(Transfer),
}

// SAFETY: kept arguments are this op's alone until it has finished.
unsafe impl Send for Body {}

pub struct Op {
    pub name: Name,
    effect: Effect,
    read_count: usize,
    body: Body,
    views: Views,
    /// The arguments, stored as `u128`s to give them the 16-byte alignment that the header promises.
    args: SmallVec<[u128; 4]>,
}

impl Op {
    /// An empty op, for [`Self::take_from`] to fill in once it is in its queue cell. Building a whole op and then
    /// moving it would double the cost of a submit.
    #[inline(always)]
    pub fn blank(body: Body) -> Self {
        let (views, args) = Default::default();
        Self { name: Name::new(b""), effect: Effect::Updates, read_count: 0, body, views, args }
    }

    #[inline(always)]
    pub fn take_from(&mut self, &Submission { name, operands, args, effect }: &Submission) {
        const { assert!(align_of::<u128>() == 16) };
        self.name.set(name);
        (self.effect, self.read_count) = (effect, operands.reads.len());
        [operands.reads, operands.writes].into_iter().for_each(|views| self.views.add(views));
        self.args.resize(args.len().div_ceil(16), 0);
        // SAFETY: the units hold all the bytes.
        unsafe { args.as_ptr().copy_to_nonoverlapping(self.args.as_mut_ptr().cast(), args.len()) };
    }

    /// A range of addresses that covers all the op's operands.
    ///
    /// # Safety
    /// The op has its ticket, and has not been marked launched.
    #[inline]
    pub unsafe fn addresses(&self) -> Range<usize> {
        // SAFETY: by the contract above.
        let views = unsafe { self.views.get() };
        views.iter().map(|view| view.storage.addresses()).reduce(|a, b| hull(&a, &b)).unwrap_or_default()
    }

    /// Whether the op writes host memory. A reader loads such memory as soon as the op has finished.
    ///
    /// # Safety
    /// The op has its ticket, and has not been marked launched.
    #[inline]
    pub unsafe fn writes_to_host(&self) -> bool {
        // SAFETY: by the contract above.
        let views = unsafe { self.views.get() };
        views[self.read_count..].iter().any(|view| view.is_on_host())
    }

    /// Runs the op. `inputs` is an error if a device fault keeps the op from running.
    ///
    /// A failure poisons the op's outputs and is noted on its stream. The only error that is returned is the timeout or
    /// cancellation of a wait inside a built-in op.
    ///
    /// # Safety
    /// It is this op's turn on `timeline`, which is entered, and its body suits its views.
    #[inline]
    pub unsafe fn run(&mut self, timeline: &Timeline, inputs: Result<()>, waiter: &mut Waiter) -> Result<()> {
        let _range = trace::range(&self.name);
        // SAFETY: it is this op's turn.
        let views = unsafe { self.views.get() };
        let ((reads, writes), name) = (views.split_at(self.read_count), &self.name);
        let outcome = catch_panic(|| {
            let abandoned = timeline.core.abandoned.load(Relaxed);
            ensure!(!abandoned, FVM_ERR_CLOSED, "op '{name}' never ran, because its VM was destroyed first");
            inputs?;
            View::check_poison(if self.effect == Effect::Updates { views } else { reads })?;
            let outcome = match &self.body {
                &Body::Callback(run, kept_args) => {
                    // An inline callback must run with the host's lock held if its submitter held it, so take the lock
                    // back first.
                    waiter.hooks.retake_lock();
                    let call = OpCall {
                        struct_size: size_of::<OpCall>(),
                        native_stream: timeline.native().map_or(ptr::null_mut(), |native| native.handle()),
                        reads: reads.as_ptr().cast(),
                        writes: writes.as_ptr().cast(),
                        args: kept_args.unwrap_or(self.args.as_mut_ptr().cast()),
                    };
                    let operands = || views.iter().map(|view| view.storage.addresses());
                    let op = Running {
                        vm: timeline.core.id(),
                        stream: timeline.target(),
                        timeline: ptr::from_ref(timeline).addr(),
                        operand_in: &|bytes| operands().find(|operand| overlap(operand, bytes)),
                    };
                    // SAFETY: by the contract above, and a view starts with its description.
                    unsafe { callback::call(op, run, call) }
                }
                // SAFETY: by the contract above.
                Body::Builtin(transfer) => unsafe { transfer.run(timeline.target(), reads, writes[0], waiter) },
            };
            outcome.map_err(|error| error.about(format_args!("op '{name}' failed on stream '{}'", timeline.name)))
        });
        match outcome {
            Ok(()) if self.effect == Effect::Orders => {}
            Ok(()) => writes.iter().filter(|view| view.covers_storage).for_each(|view| view.storage.clear_poison()),
            Err(error) if error.ended_a_wait() => return Err(error),
            Err(error) => {
                // A reader that fell back to its own copy would get the bytes that this op failed to replace.
                let is_staging = self.effect == Effect::Stages;
                let poison = if is_staging { error.clone() } else { error.clone().without_fallback(FVM_ERR_OP_FAILED) };
                writes.iter().for_each(|view| view.storage.poison(&poison));
                if !is_staging {
                    timeline.note_failure(error);
                }
            }
        }
        Ok(())
    }
}
