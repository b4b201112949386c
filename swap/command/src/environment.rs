//! The variables that the program is given. They reach its children too.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::arguments::RunOptions;
use crate::failure::Failure;
use crate::library;

/// The dynamic loader splits `LD_PRELOAD` at these bytes, and has no way to quote them.
const SEPARATORS: &[u8] = b": ";

pub fn prepare(options: &RunOptions) -> Result<(), Failure> {
    if options.lazy_syncs {
        set(fvm_common::settings::LAZY_SYNCS.name, "1");
    }
    if let Some(job) = &options.report {
        set(fvm_common::settings::REPORT.name, "1");
        set(fvm_common::settings::report::JOB, job.value());
    }
    check_variables()?;
    preload(&library::find()?)?;
    let_address_sanitizer_start();
    Ok(())
}

/// The swap itself could only warn of a bad value, perhaps long after the start. Other tools use the prefix `FVM_` too,
/// so an unknown name is refused only if it is one slip away from a known one.
fn check_variables() -> Result<(), Failure> {
    let names = env::vars_os().flat_map(|(name, _)| name.into_string());
    let typed: Vec<_> = names.filter(|name| name.starts_with("FVM_")).collect();
    for (name, bad) in fvm_common::settings::check_all() {
        if let Some(bad) = bad {
            return Err(Failure::own(bad.to_string()));
        } else if let Some(typed) = typed.iter().find(|typed| strsim::damerau_levenshtein(typed, name) == 1) {
            return Err(Failure::own(format!("there is no variable {typed:?}. Did you mean {name}?")));
        }
    }
    Ok(())
}

/// Puts the swap in front, where it sees every `dlsym` and passes each on to the libraries that were there before.
/// The shim for OneFlow follows it, and does nothing until OneFlow calls it.
fn preload(swap: &Path) -> Result<(), Failure> {
    if let Some(obstacle) = obstacle_in(swap) {
        return Err(Failure::own(format!(
            "LD_PRELOAD cannot name {swap:?}, because that path contains {obstacle:?}. Move fvm to a folder whose path \
             does not."
        )));
    }
    let before = env::var_os("LD_PRELOAD").unwrap_or_default();
    let entries = before.as_bytes().split(|byte| SEPARATORS.contains(byte)).map(OsStr::from_bytes);
    // A swap that is there already is dropped, even that of another installation: two would serve each call twice.
    let others = entries.filter(|entry| !entry.is_empty() && !library::is_a_swap(Path::new(entry)));
    let shim = library::oneflow_shim(swap);
    let ours = [swap].into_iter().chain(shim.as_deref()).map(Path::as_os_str);
    set("LD_PRELOAD", ours.chain(others).collect::<Vec<_>>().join(OsStr::new(":")));
    Ok(())
}

/// Returns a part of the path that the dynamic loader would split at or substitute.
fn obstacle_in(path: &Path) -> Option<&'static str> {
    let path = path.to_string_lossy();
    [" ", ":", "$ORIGIN", "${ORIGIN}", "$LIB", "${LIB}", "$PLATFORM", "${PLATFORM}"]
        .into_iter()
        .find(|obstacle| path.contains(obstacle))
}

/// AddressSanitizer refuses to start behind a preloaded library, in case that library replaces `malloc`. The swap does
/// not, and says so through `__asan_default_options`, but a program's own function of that name would hide the swap's.
/// The user's options come last, so they win.
fn let_address_sanitizer_start() {
    let before = env::var_os("ASAN_OPTIONS").unwrap_or_default();
    if !before.to_string_lossy().contains("verify_asan_link_order") {
        let mut options = OsString::from("verify_asan_link_order=0");
        if !before.is_empty() {
            options.push(":");
            options.push(before);
        }
        set("ASAN_OPTIONS", options);
    }
}

fn set(name: &str, value: impl AsRef<OsStr>) {
    // SAFETY: this command starts no thread, so nothing else is reading the environment.
    unsafe { env::set_var(name, value) }
}
