//! The command line. Options end at the program's name, and all that follows belongs to the program.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use fvm_common::settings::report::{Job, checked_file};
use lexopt::Arg::{Long, Short, Value};
use lexopt::Parser;

use crate::failure::Failure;

const USAGE: &str = "fvm run [OPTIONS] [--] PROGRAM [ARGUMENT]...";
const OPTIONS: [&str; 5] = ["lazy-syncs", "report", "report-file", "report-for", "what-if"];

pub enum Action {
    Help,
    Version,
    Run(Invocation),
}

pub struct Invocation {
    pub options: RunOptions,
    pub program: OsString,
    pub arguments: Vec<OsString>,
}

#[derive(Default)]
pub struct RunOptions {
    pub lazy_syncs: bool,
    pub report: Option<Job>,
}

pub fn parse() -> Result<Action, Failure> {
    let mut parser = Parser::from_env();
    match parser.next()? {
        Some(Value(command)) if command == "run" => parse_run(parser),
        Some(Value(command)) if command == "help" => Ok(Action::Help),
        Some(Short('h') | Long("help")) => Ok(Action::Help),
        Some(Short('V') | Long("version")) => Ok(Action::Version),
        Some(Value(command)) => {
            Err(misuse(format_args!("{command:?} is not a command, and a program goes after `run`")))
        }
        Some(option) => Err(misuse(format_args!("{} before `run`", option.unexpected()))),
        None => Err(misuse("no command was given")),
    }
}

fn parse_run(mut parser: Parser) -> Result<Action, Failure> {
    let mut options = RunOptions::default();
    loop {
        match parser.next()? {
            Some(Short('h') | Long("help")) => return Ok(Action::Help),
            Some(Short('V') | Long("version")) => return Ok(Action::Version),
            Some(Long(name)) => options.take(name.to_owned(), &mut parser)?,
            Some(Value(file)) if options.report.is_some() && is_json(&file) => {
                return Err(Failure::own(format!("{file:?} is no program. To write it, type --report-file {file:?}.")));
            }
            Some(Value(program)) => {
                return Ok(Action::Run(Invocation { options, program, arguments: parser.raw_args()?.collect() }));
            }
            // The only options of one letter are above, so this is a word with one hyphen, as in `-report`.
            Some(Short(first)) => match parser.optional_value() {
                Some(rest) => options.take(format!("{first}{}", rest.display()), &mut parser)?,
                None => return Err(Short(first).unexpected().into()),
            },
            None => return Err(misuse("no program was given")),
        }
    }
}

impl RunOptions {
    /// Takes the option `--name`. Case, hyphens and underscores do not matter in it.
    fn take(&mut self, name: String, parser: &mut Parser) -> Result<(), Failure> {
        match &*name.to_lowercase().replace(['-', '_'], "") {
            "lazysyncs" => self.lazy_syncs = true,
            "whatif" => self.report.get_or_insert_default().what_if = true,
            "report" => match parser.optional_value() {
                None => _ = self.report.get_or_insert_default(),
                Some(file) if is_json(&file) => self.take_file(&file)?,
                Some(_) => return Err(misuse("--report takes no value, and --report-file FILE.json names a file")),
            },
            "reportfile" => self.take_file(&parser.value()?)?,
            "reportfor" => {
                let text = parser.value()?;
                let seconds = text.to_str().and_then(|text| text.trim_end_matches('s').parse().ok());
                let time = seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).filter(|time| !time.is_zero());
                let bad = || Failure::own(format!("--report-for needs a number of seconds above 0, but got {text:?}"));
                self.report.get_or_insert_default().time = Some(time.ok_or_else(bad)?);
            }
            typed => {
                let distance = |option: &str| strsim::damerau_levenshtein(typed, &option.replace('-', ""));
                return Err(match OPTIONS.map(|option| (distance(option), option)).into_iter().min() {
                    Some((..=2, option)) => {
                        Failure::own(format!("{}. Did you mean --{option}?", Long(&name).unexpected()))
                    }
                    _ => Long(&name).unexpected().into(),
                });
            }
        }
        Ok(())
    }

    fn take_file(&mut self, name: &OsString) -> Result<(), Failure> {
        if name.is_empty() || name.as_encoded_bytes().starts_with(b"-") {
            return Err(misuse("--report-file needs the name of a file"));
        }
        let refuse = |error: &dyn Display| Failure::own(format!("--report-file {name:?} cannot be written: {error}"));
        self.report.get_or_insert_default().file = Some(checked_file(Path::new(name)).map_err(|error| refuse(&error))?);
        Ok(())
    }
}

fn is_json(name: &OsString) -> bool {
    name.as_encoded_bytes().ends_with(b".json")
}

fn misuse(problem: impl Display) -> Failure {
    Failure::own(format!("{problem}. Type `{USAGE}`, or see `fvm --help`."))
}

impl From<lexopt::Error> for Failure {
    fn from(error: lexopt::Error) -> Self {
        misuse(error)
    }
}
