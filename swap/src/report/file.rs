//! Where a report's JSON goes, so that no process of a job overwrites another's.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;
use std::{env, process};

use super::summary::Report;

const RANKS: [&str; 5] = ["RANK", "LOCAL_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"];

/// Writes to `path` or beside it, and returns where. A file that was written after the time of day `since` is another
/// process's.
pub fn write(path: &Path, report: &Report, is_child: bool, since: f64) -> io::Result<PathBuf> {
    let text = serde_json::to_string_pretty(report)? + "\n";
    // Opened by name, these may lead to the job's log, which is not an earlier report to replace.
    match path.to_str() {
        Some("/dev/stdout") => return io::stdout().write_all(text.as_bytes()).map(|()| path.into()),
        Some("/dev/stderr") => return io::stderr().write_all(text.as_bytes()).map(|()| path.into()),
        _ => {}
    }
    let own = match RANKS.iter().find_map(|name| env::var(name).ok()?.parse::<u64>().ok()) {
        Some(rank) if is_child || rank > 0 => tagged(path, &format!("rank{rank}")),
        None if is_child => tagged(path, &format!("pid{}", process::id())),
        _ => path.into(),
    };
    let (mut candidate, mut number) = (own.clone(), 1);
    loop {
        let mut file = File::options().append(true).create(true).open(&candidate)?;
        // SAFETY: the file is open. Not every file system has locks, so a failure is ignored.
        unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) };
        let status = file.metadata()?;
        if status.is_file() && status.len() > 0 {
            if status.modified()?.duration_since(UNIX_EPOCH).is_ok_and(|time| time.as_secs_f64() >= since) {
                number += 1;
                candidate = tagged(&own, &number.to_string());
                continue;
            }
            file.set_len(0)?;
        }
        return file.write_all(text.as_bytes()).map(|()| candidate);
    }
}

fn tagged(path: &Path, tag: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".{tag}"));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}
