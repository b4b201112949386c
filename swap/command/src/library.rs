//! Finds the libraries that were installed with this command: the swap, and the shim for OneFlow.
//!
//! The search starts from the command's own file, with every symbolic link resolved. So it works from any folder,
//! through a link, and after the installation has been moved.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::failure::Failure;

const NAME: &str = "libfvm_cudart.so";
const ONEFLOW_SHIM: &str = "libfvm_oneflow.so";

pub fn find() -> Result<PathBuf, Failure> {
    let command = env::current_exe()
        .map_err(|error| Failure::own(format!("cannot find the command's own file through /proc: {error}")))?;
    let folder = command.parent().unwrap_or(&command);
    let prefix = folder.parent().unwrap_or(folder);

    // pip puts the command on the PATH, and a whole installation inside the package. Several Pythons may share one
    // bin/, each with its own version of fvm, so the right package is the one whose command is the same as this one.
    let package = python_packages(prefix).find(|package| same_content(&package.join("bin/fvm"), &command));
    let lib = package.as_deref().unwrap_or(prefix).join("lib");

    [folder, &lib].into_iter().map(|folder| folder.join(NAME)).find(|swap| swap.is_file()).ok_or_else(|| {
        Failure::own(format!(
            "{NAME} is neither in {lib:?} nor beside {command:?}. Leave the command where it was installed, and make a \
             symbolic link to it if you want it elsewhere."
        ))
    })
}

/// The shim is built only for x86-64, and only where there is a C++ compiler.
pub fn oneflow_shim(swap: &Path) -> Option<PathBuf> {
    Some(swap.with_file_name(ONEFLOW_SHIM)).filter(|shim| shim.is_file())
}

/// Whether an entry of `LD_PRELOAD` names the swap or the shim of any installation, directly or through a link.
pub fn is_a_swap(entry: &Path) -> bool {
    let is_ours = |file: &Path| file.ends_with(NAME) || file.ends_with(ONEFLOW_SHIM);
    is_ours(entry) || (entry.is_absolute() && entry.canonicalize().is_ok_and(|file| is_ours(&file)))
}

/// Lists the folders where pip may have put the package, when it put the command in `prefix/bin`. The first is that of
/// `pip install --target`.
fn python_packages(prefix: &Path) -> impl Iterator<Item = PathBuf> {
    let pythons = ["lib", "lib64"]
        .into_iter()
        .flat_map(|lib| fs::read_dir(prefix.join(lib)).into_iter().flatten().flatten())
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python"));
    let sites = pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.path().join(site)));
    [prefix.to_owned()].into_iter().chain(sites).map(|site| site.join("fvm"))
}

fn same_content(one: &Path, other: &Path) -> bool {
    fs::read(one).is_ok_and(|one| fs::read(other).is_ok_and(|other| one == other))
}
