//! What a wait was for, and what to do about it.

use super::place::Place;
use crate::kind::Kind;

pub const LEAVE: &str = "Leave it.";

pub fn is_a_wait(heard: Kind, place: &Place) -> bool {
    heard != Kind::InJax || is_a_read_of_jaxs(place) || place.call.contains("block_until_ready")
}

fn is_a_read_of_jaxs(place: &Place) -> bool {
    place.library.as_ref().is_some_and(|inner| inner.function == "_value")
}

/// The `kind` of a row. What Python did with a tensor tells one download from another.
pub fn kind(heard: Kind, place: &Place) -> &'static str {
    match (heard, &*place.call) {
        (Kind::Item, _) => "item",
        (Kind::Download, "item" | "float" | "int" | "bool" | "complex" | "<condition>") => "item",
        (Kind::Download, "cpu" | "to" | "numpy") => "cpu",
        (Kind::Download, "tolist") => "tolist",
        (Kind::Download, "nonzero" | "argwhere" | "where") => "nonzero",
        (Kind::Download, "masked_select" | "<subscript>") => "mask",
        (Kind::Download | Kind::OtherCopy, _) => "copy",
        (Kind::InJax, _) if is_a_read_of_jaxs(place) => "copy",
        (Kind::Upload, _) => "upload",
        (Kind::Free, _) => "free",
        (Kind::Stream | Kind::Device | Kind::Event | Kind::Pending | Kind::InJax, _) => "sync",
    }
}

/// Each row has a condition and its advice, and the first that fits is taken. A condition is words that must all hold,
/// and a word holds if any of its parts between `|` does:
///
/// - `kind:`, `call:` and `is:` name the row's kind, the function that was called, and a fact of [`find`]. A `*` may end
///   a function's name.
/// - `in:` is a part of the path, the function or the text of the innermost line.
///
/// Run a remedy on a GPU before you list it.
#[rustfmt::skip]
const REMEDIES: &[(&str, &str)] = &[
    ("is:pending", "Leave it: the host is already running ahead."),
    ("call:run_backward", "An op's gradient waits: look for masks, nonzero() or item() in the forward pass."),

    ("in:transformers/trainer.py in:isnan|isinf|logging_nan_inf_filter",
     "Pass logging_nan_inf_filter=False to TrainingArguments."),
    ("kind:upload in:accelerate/utils/operations.py|transformers/trainer.py call:to",
     "Pass accelerator_config={\"non_blocking\": True} to TrainingArguments."),
    ("kind:item in:transformers/masking_utils.py|transformers/modeling_attn_mask_utils.py",
     "Transformers looks for padding here. If your batches have none, leave attention_mask out of them."),
    ("kind:item in:fabric/utilities/apply_func.py",
     "Lightning reads a logged value for its progress bar: call self.log without prog_bar=True."),
    ("kind:item in:torch/distributions/ in:valid",
     "Turn the checks off, with torch.distributions.Distribution.set_default_validate_args(False)."),
    ("call:_cuda_emptyCache|empty_cache", "Take empty_cache() out of the loop. PyTorch reuses what it has cached."),
    ("call:cholesky|inv|inverse|solve|lu_factor is:python",
     "Use the op's _ex form, such as torch.linalg.cholesky_ex, and check its info later."),
    ("call:repeat_interleave", "Give repeat_interleave its output_size, and keep its repeats on the device."),
    ("call:bincount", "bincount reads the largest value. If you know the size, use torch.zeros(size).index_add_(0, x, ones)."),
    ("call:unique*|_unique*", "There is no remedy: the size of unique's result depends on the values."),
    ("kind:item call:<subscript>", "An index that is a tensor with no dimensions is read. Index with i[None] instead."),
    ("kind:upload call:<subscript>",
     "The number or the index is uploaded each time. Set an element with v[3].fill_(1.0), and keep an index on the device."),

    ("kind:copy in:jax/_src/array.py", "Keep the array, and convert it a step later or after the loop."),
    ("is:python kind:item call:<condition>|bool", "Choose on the device with torch.where or cupy.where, or test only every few steps."),
    ("is:python kind:item is:close", "Read each with fvm.lazy_item, or read these values together with fvm.items."),
    ("is:python kind:item call:item|items|float|int|complex",
     "Read it with fvm.lazy_item, or start it with fvm.item_async and take its result a step later."),
    ("kind:mask call:<subscript>",
     "For a mask, keep the shape fixed with torch.where(condition, x, y). For a tensor with one index, use i[None]."),
    ("is:python kind:nonzero|mask",
     "Keep the shape fixed, with torch.where(condition, x, y), so that the host needs no count."),
    ("is:python kind:upload",
     "Upload with non_blocking=True, from a DataLoader with pin_memory=True, or once if it never changes."),
    ("is:python kind:cpu|tolist", LATER),
    ("is:python kind:copy call:copy_", LATER),
    ("is:python call:synchronize|_cuda_synchronize|block_until_ready|batched_block_until_ready", "Leave it if it times something or guards memory, and otherwise remove it."),
    ("is:python", "fvm knows no remedy for this wait, but to make the call less often."),

    ("call:cublas*",
     "Keep the result on the device, with cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE), and copy only what the host needs."),
    ("call:thrust::device_vector|thrust::~device_vector", "Make the vector once, outside the loop."),
    ("call:thrust::* kind:free", "Give Thrust an allocator that caches, as in thrust::cuda::par_nosync(allocator)."),
    ("call:thrust::reduce|thrust::transform_reduce|thrust::inner_product|thrust::count*",
     "It returns a value to the host. CUB's form of it, such as cub::DeviceReduce, leaves that on the device."),
    ("call:thrust::* kind:sync", "Pass thrust::cuda::par_nosync as the algorithm's first argument."),
    ("kind:free", "Allocate once, outside the loop, or use cudaMallocAsync and cudaFreeAsync."),
    ("kind:upload", "Use cudaMemcpyAsync, or cudaMemsetAsync to clear a flag."),
    ("kind:copy", "If the host need not have it at every step, copy it only every few steps."),
    ("", "Remove it if it only checks for errors: a stream keeps its kernels in order."),
];

const LATER: &str = "If the values can come later, copy them to pinned memory with non_blocking=True.";

pub fn find(heard: Kind, place: &Place, follows_a_read: bool) -> &'static str {
    let inner = place.library.as_ref().unwrap_or(&place.user);
    let holds = |word: &str| {
        let (subject, parts) = word.split_once(':').unwrap_or_default();
        parts.split('|').any(|part| match (subject, part) {
            ("kind", _) => kind(heard, place) == part,
            ("call", _) => part.strip_suffix('*').map_or(place.call == part, |start| place.call.starts_with(start)),
            ("in", _) => [&inner.file, &inner.function, &inner.source].iter().any(|text| text.contains(part)),
            ("is", "python") => place.address.is_none(),
            ("is", "pending") => heard == Kind::Pending,
            ("is", "close") => follows_a_read && place.call != "items",
            _ => unreachable!("{word} is no condition"),
        })
    };
    REMEDIES.iter().find(|(condition, _)| condition.split_whitespace().all(holds)).map_or(LEAVE, |row| row.1)
}

#[cfg(test)]
mod tests {
    use super::super::place::SourceLine;
    use super::*;

    #[test]
    fn a_wait_in_python_gets_the_remedy_of_its_op_or_its_library() {
        use Kind::*;
        let table = [
            (Download, "item", "", "item", "fvm.lazy_item"),
            (Item, "<condition>", "", "item", "torch.where"),
            (Download, "tolist", "", "tolist", "non_blocking=True"),
            (Download, "where", "", "nonzero", "shape fixed"),
            (Download, "<subscript>", "", "mask", "shape fixed"),
            (Item, "<subscript>", "", "item", "i[None]"),
            (Upload, "<subscript>", "", "upload", "fill_"),
            (Download, "_unique2", "torch/functional.py", "copy", "no remedy"),
            (Item, "bincount", "", "item", "index_add_"),
            (Item, "repeat_interleave", "", "item", "output_size"),
            (Item, "cholesky", "", "item", "cholesky_ex"),
            (Item, "cholesky_solve", "", "item", "no remedy"),
            (InJax, "block_until_ready", "", "sync", "remove it"),
            (Free, "_cuda_emptyCache", "torch/cuda/memory.py", "free", "empty_cache()"),
            (Item, "<condition>", "transformers/trainer.py torch.isnan(loss)", "item", "logging_nan_inf_filter"),
            (Upload, "to", "accelerate/utils/operations.py", "upload", "accelerator_config"),
            (Item, "item", "lightning/fabric/utilities/apply_func.py", "item", "prog_bar"),
            (Item, "<condition>", "torch/distributions/distribution.py valid.all()", "item", "validate_args"),
        ];
        for (heard, call, inner, expected, word) in table {
            let library = Some(SourceLine { source: inner.into(), ..SourceLine::default() });
            let place = Place { call: call.into(), library, ..Place::default() };
            assert_eq!((kind(heard, &place), find(heard, &place, false).contains(word)), (expected, true), "{call}");
        }
    }

    #[test]
    fn a_native_wait_gets_the_remedy_of_the_function_that_was_called() {
        let table = [
            (Kind::Stream, "cublasDdot_v2", "cublasSetPointerMode"),
            (Kind::Stream, "thrust::transform", "par_nosync as"),
            (Kind::Stream, "thrust::reduce", "cub::DeviceReduce"),
            (Kind::Free, "thrust::reduce", "allocator"),
            (Kind::Free, "cudaFree", "Allocate once"),
            (Kind::Device, "cudaDeviceSynchronize", "only checks for errors"),
        ];
        for (heard, call, word) in table {
            let place = Place { call: call.into(), address: Some(String::new()), ..Place::default() };
            assert!(find(heard, &place, false).contains(word), "{call}");
        }
    }
}
