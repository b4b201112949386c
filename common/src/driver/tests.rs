//! Writes `python/adapter/driver.h`, since a machine with PyTorch need not have `cuda.h`.

use std::fs;

use cudarc::driver::sys::*;

use super::SIGNATURES;

/// The functions that the Python module and the PyTorch adapter call.
const CALLS: &str = "cuCtxGetCurrent cuCtxGetDevice cuCtxGetLimit cuCtxPopCurrent_v2 cuCtxPushCurrent_v2 cuCtxSetLimit
    cuDeviceGet cuDeviceGetDefaultMemPool cuDevicePrimaryCtxGetState cuDevicePrimaryCtxRetain cuEventCreate
    cuEventSynchronize cuLaunchKernel cuMemHostAlloc cuMemPoolGetAttribute cuModuleGetFunction cuModuleLoadData
    cuStreamIsCapturing cuStreamQuery cuThreadExchangeStreamCaptureMode";

macro_rules! constants {
    ($($constant:path),* $(,)?) => { &[$((stringify!($constant), $constant as i64)),*] };
}

const CONSTANTS: &[(&str, i64)] = constants![
    CUresult::CUDA_SUCCESS,
    CUresult::CUDA_ERROR_INVALID_VALUE,
    CUevent_flags::CU_EVENT_DISABLE_TIMING,
    CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE,
    CU_MEMHOSTALLOC_DEVICEMAP,
    CU_MEMHOSTALLOC_PORTABLE,
    CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
    CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
    CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
    CUstream_flags::CU_STREAM_NON_BLOCKING,
];

/// A function's name, and the Rust types of its parameters.
pub type Signature = (&'static str, &'static [&'static str]);

macro_rules! signatures {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => { &[$((stringify!($name), &[$(stringify!($type)),*])),*] };
}
pub(super) use signatures;

fn c_type(rust: &str) -> String {
    let pointer_to = |target| format!("{} *", c_type(target)).replace("* *", "**");
    match rust.split_once(' ').unwrap_or((rust, "")) {
        ("*mut", target) => pointer_to(target),
        ("*const", target) => format!("const {}", pointer_to(target)),
        ("CUcontext" | "CUevent" | "CUfunction" | "CUmemoryPool" | "CUmodule" | "CUstream", _) => "void *".into(),
        ("i32" | "CUdevice" | "CUlimit" | "CUmemPool_attribute", _) => "int".into(),
        ("u32", _) => "unsigned".into(),
        ("u64", _) => "uint64_t".into(),
        ("usize", _) => "size_t".into(),
        ("c_char", _) => "char".into(),
        ("c_void", _) => "void".into(),
        _ => panic!("add the C type for {rust}"),
    }
}

#[test]
fn the_python_packages_header_has_these_declarations() {
    let constant = |(path, value): &(&str, i64)| format!("  FVM_{} = {value},\n", path.rsplit(':').next().unwrap());
    let call = |name| {
        let (_, types) = SIGNATURES.iter().find(|signature| signature.0 == name).expect(name);
        format!(" \\\n  X({name}, {})", types.iter().map(|rust| c_type(rust)).collect::<Vec<_>>().join(", "))
    };
    let generated = format!(
        "// What the Python package needs of cuda.h. Written from common/src/driver by `UPDATE_HEADER=1 cargo test`.\n\
         #pragma once\n\n#include <stddef.h>\n#include <stdint.h>\n\nenum {{\n{}}};\n\n\
         // Each function's name and parameters. All return a CUresult, as an int.\n#define FVM_DRIVER_CALLS(X){}\n",
        CONSTANTS.iter().map(constant).collect::<String>(),
        CALLS.split_whitespace().map(call).collect::<String>(),
    );
    let header = concat!(env!("CARGO_MANIFEST_DIR"), "/../python/adapter/driver.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        fs::write(header, &generated).unwrap();
    }
    assert!(fs::read_to_string(header).unwrap() == generated, "driver.h is stale: run `UPDATE_HEADER=1 cargo test`");
}
