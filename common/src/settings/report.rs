//! What `fvm run` or `python -m fvm.torch` tells every process of a program that is to print a report.

use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, process};

/// It holds the fields of a [`Job`] in their order, with spaces between. `python/_fvm_hooks.py` knows it too.
pub const JOB: &str = "FVM_REPORT_JOB";

pub struct Job {
    /// The process that was launched, and the time of day then, in seconds.
    launched: u32,
    pub since: f64,
    pub what_if: bool,
    /// For how long to watch. In the variable, 0 means until the exit.
    pub time: Option<Duration>,
    pub file: Option<PathBuf>,
}

impl Job {
    /// A job that this process launches.
    pub fn new() -> Self {
        let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        Self { launched: process::id(), since, what_if: false, time: None, file: None }
    }

    pub fn get() -> Option<Self> {
        let value = env::var_os(JOB)?;
        let mut words = value.as_bytes().splitn(5, |&byte| byte == b' ');
        let mut number = || str::from_utf8(words.next()?).ok()?.parse::<f64>().ok();
        let (launched, since, what_if) = (number()? as u32, number()?, number()? != 0.0);
        let time = Duration::try_from_secs_f64(number()?).ok().filter(|time| !time.is_zero());
        let file = words.next().filter(|name| !name.is_empty()).map(|name| OsStr::from_bytes(name).into());
        Some(Self { launched, since, what_if, time, file })
    }

    pub fn is_this_process(&self) -> bool {
        self.launched == process::id()
    }

    pub fn value(&self) -> OsString {
        let Self { launched, since, what_if, time, file } = self;
        let (what_if, seconds) = (u8::from(*what_if), time.unwrap_or_default().as_secs_f64());
        let mut value = OsString::from(format!("{launched} {since} {what_if} {seconds} "));
        value.extend(file.iter().map(|file| file.as_os_str()));
        value
    }
}

impl Default for Job {
    fn default() -> Self {
        Self::new()
    }
}

/// The absolute path of a report's file, or why that cannot be written. No file changes.
pub fn checked_file(name: &Path) -> io::Result<PathBuf> {
    // A shell does not expand the tilde in `--report-file=~/out.json`.
    let at_home = name.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest)));
    let path = path::absolute(at_home.as_deref().unwrap_or(name))?;
    if name.extension().is_some_and(|extension| extension == "py") || name.as_os_str().as_bytes().ends_with(b"/") {
        return Err(io::Error::other("it is named like a program or a folder, and not like FILE.json"));
    }
    // `--report-file ./solver input` must not replace the program, and `--report-file python x.py` lacks its file.
    let is_a_program = |path: &Path| fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    let folders = env::var_os("PATH").filter(|_| !name.as_os_str().as_bytes().contains(&b'/')).unwrap_or_default();
    if (is_a_program(&path) || env::split_paths(&folders).any(|folder| is_a_program(&folder.join(name))))
        && !name.to_string_lossy().ends_with(".json")
        && !path.starts_with("/dev")
    {
        return Err(io::Error::other("it is a program, and the file's name must come before the program's"));
    }
    match File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let target = fs::read_link(&path).map_or(path.clone(), |target| path.with_file_name(target));
            let folder = CString::new(target.parent().unwrap_or(&target).as_os_str().as_bytes())?;
            // SAFETY: the name is a C string.
            let is_writable = unsafe { libc::access(folder.as_ptr(), libc::W_OK | libc::X_OK) } == 0;
            if is_writable { Ok(path) } else { Err(io::Error::last_os_error()) }
        }
        opened => opened.map(|_| path),
    }
}
