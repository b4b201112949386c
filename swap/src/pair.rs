//! Recognises PyTorch's blocking copy: `cudaMemcpyAsync` and `cudaStreamSynchronize` in one inlined helper.
//!
//! The copy must be known for a blocking one before the sync is called. Nearness would only be a guess, so this reads
//! the code that the copy returns to. It is a pair only if that runs straight into the sync, with no branch, and calls
//! nothing on the way but PyTorch's error check. Only PyTorch's own libraries are read, since only their helper is known to
//! sync the stream that it copied on. Other processors than x86-64 have no pairs.

use std::collections::BTreeMap;
use std::slice;
use std::sync::{PoisonError, RwLock};

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use crate::elf::Object;
use crate::pytorch;

const MOST_BYTES: usize = 256;
/// Room for a stub's `endbr64` and jump.
const STUB_BYTES: usize = 16;
const SYNCS: [&[u8]; 2] = [b"cudaStreamSynchronize", b"cudaStreamSynchronize_ptsz"];
/// How the names start that `C10_CUDA_CHECK` calls. After a success they enqueue nothing.
const CHECKS: [&[u8]; 2] = [b"_ZN3c104cuda29c10_cuda_check_implementationE", b"_ZN3c104cuda19CUDAErrorLogCaptureC"];

/// For the return address of a `cudaMemcpyAsync`, that of the sync which it is paired with.
///
/// # Safety
/// The call came from a library that stays loaded for good.
pub unsafe fn sync_after(copy: usize) -> Option<usize> {
    static SITES: RwLock<BTreeMap<usize, Option<usize>>> = RwLock::new(BTreeMap::new());
    if let Some(&known) = SITES.read().unwrap_or_else(PoisonError::into_inner).get(&copy) {
        return known;
    }
    let library = Object::at(copy).filter(|at| cfg!(target_arch = "x86_64") && at.is_named(&pytorch::LIBRARIES));
    // SAFETY: by the contract above.
    let sync = library.and_then(|library| unsafe { follow(&library, copy) });
    SITES.write().unwrap_or_else(PoisonError::into_inner).insert(copy, sync);
    sync
}

unsafe fn follow(library: &Object, start: usize) -> Option<usize> {
    for instruction in decode(library, start, MOST_BYTES)? {
        let slot = match instruction.flow_control() {
            FlowControl::Next => continue,
            FlowControl::IndirectCall => slot_of(&instruction)?,
            FlowControl::Call => {
                let mut stub = decode(library, instruction.near_branch_target() as usize, STUB_BYTES)?;
                let jump = stub.find(|first| first.mnemonic() != Mnemonic::Endbr64)?;
                slot_of(&jump).filter(|_| jump.flow_control() == FlowControl::IndirectBranch)?
            }
            _ => return None,
        };
        // SAFETY: by the contract of `sync_after`.
        let name = unsafe { library.imports() }.find(|import| import.slot.as_ptr() as usize == slot)?.name.to_bytes();
        if SYNCS.contains(&name) {
            return Some(instruction.next_ip() as usize);
        }
        if !CHECKS.iter().any(|check| name.starts_with(check)) {
            return None;
        }
    }
    None
}

fn slot_of(instruction: &Instruction) -> Option<usize> {
    instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address() as usize)
}

fn decode(library: &Object, start: usize, most: usize) -> Option<impl Iterator<Item = Instruction>> {
    let bytes = most.min(library.segment_at(start)?.end - start);
    // SAFETY: the bytes lie inside a segment that is mapped.
    let code = unsafe { slice::from_raw_parts(start as *const u8, bytes) };
    Some(Decoder::with_ip(64, code, start as u64, DecoderOptions::NONE).into_iter())
}
