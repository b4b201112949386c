//! Sets how `libfvm_cudart.so` is linked.

fn main() {
    // The functions that the swap hands out and its exit handler outlive a `dlclose`, hence `nodelete`.
    for flag in ["-soname,libfvm_cudart.so", "-z,nodelete", "--exclude-libs,ALL"] {
        println!("cargo::rustc-cdylib-link-arg=-Wl,{flag}");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
