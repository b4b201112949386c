//! The kinds of wait, and what the swap can do with one. This is the only list of either: a test writes the kinds to
//! `python/native/report/kinds.h`.

/// What a thread waited in. The first five are the header's `FVM_CUDART_WAIT_` constants, and only the report hears of
/// the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Kind {
    Download = 1,
    Upload = 2,
    Stream = 3,
    Device = 4,
    Event = 5,
    /// A read by `fvm.item` or by the PyTorch adapter.
    #[allow(dead_code, reason = "only the Python package's C code makes it")]
    Item,
    /// The result of a read that was started earlier.
    Pending,
    Free,
    /// A blocking copy in two or three dimensions.
    OtherCopy,
    /// A call in which JAX let go of the GIL. JAX waits for a result without calling the driver, so only the Python code
    /// shows whether this was a wait.
    InJax,
}

/// What the swap did with a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Service {
    Driver,
    /// The driver made it, since it is a download that does not fit a read.
    TooLarge,
    /// The driver made it, since PyTorch's own copy is faster than a read with a wait of the driver's behind it.
    ReadIsSlower,
    Read,
    PutOff,
    /// The driver made it, and lazy syncs would have put it off.
    CouldBePutOff,
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    #[test]
    fn the_python_modules_header_has_these_kinds() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut config = cbindgen::Config {
            language: cbindgen::Language::C,
            header: Some("// Written from swap/src/kind.rs by `UPDATE_HEADER=1 cargo test`.".into()),
            no_includes: true,
            pragma_once: true,
            documentation: false,
            ..Default::default()
        };
        config.export.include.push("Kind".into());
        config.export.rename.insert("Kind".into(), "wait_kind".into());
        config.enumeration.rename_variants = cbindgen::RenameRule::QualifiedScreamingSnakeCase;
        let mut generated = Vec::new();
        cbindgen::Builder::new()
            .with_config(config)
            .with_src(root.join("src/kind.rs"))
            .generate()
            .unwrap()
            .write(&mut generated);
        let header = root.join("../python/native/report/kinds.h");
        if std::env::var_os("UPDATE_HEADER").is_some() {
            std::fs::write(&header, &generated).unwrap();
        }
        assert!(std::fs::read(header).unwrap() == generated, "kinds.h is stale: run `UPDATE_HEADER=1 cargo test`");
    }
}
