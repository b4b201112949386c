//! The command line. Options end at the program's name, and all that follows belongs to the program.

use std::ffi::OsString;
use std::fmt::Display;

use lexopt::Arg::{Long, Short, Value};
use lexopt::Parser;

use crate::failure::Failure;

const USAGE: &str = "fvm run [--lazy-syncs] [--] PROGRAM [ARGUMENT]...";

pub enum Request {
    Help,
    Version,
    Run(Run),
}

pub struct Run {
    pub options: Options,
    pub program: OsString,
    pub arguments: Vec<OsString>,
}

#[derive(Default)]
pub struct Options {
    pub lazy_syncs: bool,
}

pub fn parse() -> Result<Request, Failure> {
    let mut parser = Parser::from_env();
    match parser.next()? {
        Some(Value(command)) if command == "run" => parse_run(parser),
        Some(Value(command)) if command == "help" => Ok(Request::Help),
        Some(Short('h') | Long("help")) => Ok(Request::Help),
        Some(Short('V') | Long("version")) => Ok(Request::Version),
        Some(Value(command)) => {
            Err(misuse(format_args!("{command:?} is not a command, and a program goes after `run`")))
        }
        Some(option) => Err(misuse(format_args!("{} before `run`", option.unexpected()))),
        None => Err(misuse("no command was given")),
    }
}

fn parse_run(mut parser: Parser) -> Result<Request, Failure> {
    let mut options = Options::default();
    loop {
        match parser.next()? {
            Some(Long("lazy-syncs")) => options.lazy_syncs = true,
            Some(Short('h') | Long("help")) => return Ok(Request::Help),
            Some(Short('V') | Long("version")) => return Ok(Request::Version),
            Some(Value(program)) => {
                return Ok(Request::Run(Run { options, program, arguments: parser.raw_args()?.collect() }));
            }
            Some(option) => return Err(option.unexpected().into()),
            None => return Err(misuse("no program was given")),
        }
    }
}

fn misuse(problem: impl Display) -> Failure {
    Failure::own(format!("{problem}. Type `{USAGE}`, or see `fvm --help`."))
}

impl From<lexopt::Error> for Failure {
    fn from(error: lexopt::Error) -> Self {
        misuse(error)
    }
}
