//! An op: running it, and what its failure does to the storage that it writes.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use smallvec::{Array, SmallVec};

use super::machine::Vm;
use super::name::Name;
use super::scheduler::Operands;
use super::stream::Stream;
use super::tensor::{Tensor, TensorInfo};
use crate::error::{Error, FVM_ERR_OP_FAILED, Result};
use crate::trace;
use crate::wait::Waiter;

/// What an op's callback gets, valid until it returns. The stream's context is current, and one stream's callbacks
/// never overlap. On CUDA it launches on `native_stream`, and does not capture a graph there.
#[repr(C)]
pub struct OpCall {
    pub struct_size: usize,
    /// The `CUstream` to launch on, or null on the CPU.
    pub native_stream: *mut c_void,
    /// In the order of `fvm_op`'s.
    pub reads: *const *const TensorInfo,
    pub writes: *const *const TensorInfo,
    /// The op's own copy, aligned to 16.
    pub args: *mut c_void,
}

pub type Run = unsafe extern "C" fn(*const OpCall) -> i32;

/// The host's op, as it was submitted.
pub struct Callback<'a> {
    pub submission: Submission<'a>,
    pub run: Run,
    pub release_args: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// What an op copies from its submitter.
#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub name: &'a [u8],
    pub operands: Operands<'a>,
    pub args: &'a [u8],
    pub effect: Effect,
}

/// An instruction's tensors. They are not counted: a released tensor waits in the graveyard for its tickets instead,
/// which spares the submitter and the worker from sharing a cache line for each operand.
#[derive(Default)]
pub struct Tensors(SmallVec<[*const Tensor; 8]>);

// SAFETY: tensors are shared between threads.
unsafe impl Send for Tensors {}

impl Tensors {
    #[inline(always)]
    pub fn set(&mut self, Operands { reads, writes }: Operands) {
        // SAFETY: both lists together fill the room, and a reference has the layout of a pointer.
        unsafe {
            let room = resize(&mut self.0, reads.len() + writes.len());
            room.copy_from_nonoverlapping(reads.as_ptr().cast(), reads.len());
            room.add(reads.len()).copy_from_nonoverlapping(writes.as_ptr().cast(), writes.len());
        }
    }

    /// # Safety
    /// The instruction has its ticket, and has not been marked launched.
    #[inline]
    pub unsafe fn get(&self) -> &[&Tensor] {
        // SAFETY: the pointers were references, and by the contract above the graveyard still keeps their tensors.
        unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len()) }
    }
}

/// Makes room for `count` items in an empty list. Every submit does this, and `SmallVec`'s own ways are slower.
///
/// # Safety
/// The caller writes the items before any is read.
#[inline(always)]
unsafe fn resize<A: Array<Item: Copy>>(list: &mut SmallVec<A>, count: usize) -> *mut A::Item {
    if count > A::size() {
        list.grow(count);
    }
    // SAFETY: there is room, and the rest is by the contract above.
    unsafe { list.set_len(count) };
    list.as_mut_ptr()
}

pub type Builtin = Box<dyn FnOnce(&Stream, &[&Tensor], &mut Waiter) -> Result<()> + Send>;

pub enum Body {
    Callback(Run),
    /// The arguments wait in the graveyard, for `release_args`.
    CallbackWithKeptArgs(Run, *mut c_void),
    /// Gets the reads and then the writes. Taken when it runs.
    Builtin(Option<Builtin>),
}

// SAFETY: kept arguments are this op's alone until it has finished.
unsafe impl Send for Body {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It reads what it writes.
    Updates,
    Overwrites,
    /// It overwrites a tensor of fvm's own for a read. Only that read reports its failure.
    Stages,
}

/// Too large to move about cheaply: it is made blank, and filled in where it will stay.
pub struct Op {
    effect: Effect,
    read_count: u32,
    body: Body,
    tensors: Tensors,
    /// In units that have the alignment promised.
    args: SmallVec<[MaybeUninit<u128>; 4]>,
    pub name: Name,
}

impl Op {
    #[inline(always)]
    pub fn blank(body: Body) -> Self {
        Self {
            effect: Effect::Updates,
            read_count: 0,
            body,
            tensors: Tensors::default(),
            args: SmallVec::new(),
            name: Name::default(),
        }
    }

    #[inline(always)]
    pub fn fill_in(&mut self, &Submission { name, operands, args, effect }: &Submission) {
        const { assert!(align_of::<u128>() == 16) };
        (self.effect, self.read_count) = (effect, operands.reads.len() as u32);
        self.tensors.set(operands);
        self.name.set(name);
        // SAFETY: the units hold all the bytes, and they need no initialising.
        unsafe {
            args.as_ptr().copy_to_nonoverlapping(resize(&mut self.args, args.len().div_ceil(16)).cast(), args.len())
        };
    }

    /// Call in the op's turn. `inputs` is a device fault that keeps it from running.
    ///
    /// Its failure goes to its outputs and its stream. Only the end of a built-in op's wait goes to the caller.
    #[inline]
    pub fn run(&mut self, stream: &Stream, inputs: Result<()>, waiter: &mut Waiter) -> Result<()> {
        let _range = trace::range(&self.name);
        // SAFETY: it is this op's turn.
        let tensors = unsafe { self.tensors.get() };
        let (reads, writes) = tensors.split_at(self.read_count as usize);
        let (name, stream_name) = (&self.name, &stream.name);
        let mut run = || {
            ensure!(
                !stream.vm.abandoned.load(Relaxed),
                FVM_ERR_CLOSED,
                "op '{name}' never ran, because its VM was destroyed first"
            );
            inputs.clone()?;
            Tensor::check_poison(if self.effect == Effect::Updates { tensors } else { reads })?;
            let outcome = match &mut self.body {
                &mut Body::Callback(run) => {
                    call_back(stream, run, reads, writes, self.args.as_mut_ptr().cast(), waiter)
                }
                &mut Body::CallbackWithKeptArgs(run, args) => call_back(stream, run, reads, writes, args, waiter),
                Body::Builtin(run) => run.take().expect("an op runs once")(stream, tensors, waiter),
            };
            outcome.map_err(|error| error.about(format_args!("op '{name}' failed on stream '{stream_name}'")))
        };
        match run() {
            Ok(()) => {
                writes.iter().filter(|tensor| tensor.covers_storage).for_each(|tensor| tensor.storage.clear_poison())
            }
            Err(error) if error.ended_a_wait() => return Err(error),
            Err(error) => {
                writes.iter().for_each(|tensor| tensor.storage.poison(&error));
                if self.effect != Effect::Stages {
                    stream.note_failure(error);
                }
            }
        }
        Ok(())
    }
}

/// A callback that is running on this thread. Inline ops can nest.
struct Frame {
    vm: *const Vm,
    call: OpCall,
    message: Cell<Option<String>>,
    outer: *const Frame,
}

thread_local!(static INNERMOST: Cell<*const Frame> = const { Cell::new(ptr::null()) });

fn find_frame<T>(mut visit: impl FnMut(&Frame) -> Option<T>) -> Option<T> {
    // SAFETY: each frame is on this thread's stack, below the caller, until `call_back` unlinks it.
    unsafe { std::iter::successors(INNERMOST.get().as_ref(), |frame| frame.outer.as_ref()) }.find_map(&mut visit)
}

pub fn in_callback() -> bool {
    !INNERMOST.get().is_null()
}

#[inline]
pub fn in_callback_of(vm: &Vm) -> bool {
    find_frame(|frame| ptr::eq(frame.vm, vm).then_some(())).is_some()
}

/// `fvm_op_fail`. A call that is not running on this thread is ignored, and never dereferenced.
pub fn explain_failure(call: *const OpCall, message: &[u8]) {
    find_frame(|frame| {
        ptr::eq(&frame.call, call).then(|| frame.message.set(Some(String::from_utf8_lossy(message).into())))
    });
}

#[inline]
fn call_back(
    stream: &Stream,
    run: Run,
    reads: &[&Tensor],
    writes: &[&Tensor],
    args: *mut c_void,
    waiter: &mut Waiter,
) -> Result<()> {
    // An inline callback has the locks that its submitter had.
    waiter.hooks.retake_lock();
    let native_stream = stream.native().map_or(ptr::null_mut(), |native| native.handle());
    // A tensor starts with its description.
    let (reads, writes) = (reads.as_ptr().cast(), writes.as_ptr().cast());
    let call = OpCall { struct_size: size_of::<OpCall>(), native_stream, reads, writes, args };
    let frame = Frame { vm: &*stream.vm, call, message: Cell::new(None), outer: INNERMOST.get() };
    INNERMOST.set(&frame);
    // SAFETY: the host's callback, with what the header promises it.
    let code = unsafe { run(&frame.call) };
    INNERMOST.set(frame.outer);
    match frame.message.take().filter(|message| !message.is_empty()) {
        _ if code == 0 => Ok(()),
        Some(message) => Err(Error::new(FVM_ERR_OP_FAILED, code, format_args!("{message}"))),
        None => Err(Error::new(FVM_ERR_OP_FAILED, code, format_args!("its callback returned {code}"))),
    }
}
