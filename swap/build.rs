//! Links `libfvm_cudart.so` so that it finds `libfvm` in its own folder.

fn main() {
    // Redirected imports and the exit handler outlive a `dlclose`, hence `nodelete`.
    for flag in ["-soname,libfvm_cudart.so", "-rpath,$ORIGIN", "-z,nodelete", "--exclude-libs,ALL"] {
        println!("cargo::rustc-cdylib-link-arg=-Wl,{flag}");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
