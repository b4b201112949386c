//! From tallies to a report: its rows, its loop and its verdict. The field names are those of the JSON file.

use std::collections::{BTreeMap, HashSet};
use std::ptr;

use serde::{Deserialize, Serialize};

use super::place::{Place, SourceLine};
use super::tally::{Loop, Tally};
use super::{advice, words};
use crate::kind::{Kind, Service};
use crate::settings;

/// A gain or a share below this is not worth a change.
const NEGLIGIBLE: f64 = 0.01;
/// The same for all of a loop's waits.
const NOT_WORTH_A_LOOK: f64 = 0.02;
/// About how long the GPU idles after a wait, in seconds, even if the host has its next launch ready.
const RESTART: f64 = 20e-6;

/// What is known of a report besides its tallies. The Python package sends one as JSON.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Description {
    pub subject: String,
    pub sites: BTreeMap<u64, Place>,
    pub has_pytorch: bool,
    pub what_if: bool,
    /// The gain if none of the loop's lines waited and its remark, if that was tried.
    pub together: Option<(Option<f64>, String)>,
    /// The nanoseconds that the experiment has added to the run.
    pub added: f64,
    /// A block's own file, and the time of day at which the block began.
    pub file: Option<Vec<u8>>,
    pub since: f64,
}

#[derive(Serialize)]
pub struct Report {
    version: u32,
    pub verdict: String,
    #[serde(rename = "loop")]
    pub the_loop: Option<LoopFigures>,
    pub lines: Vec<Line>,
    gain_together: Option<f64>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct LoopFigures {
    seconds: f64,
    steps: u64,
    step_seconds: f64,
    share: f64,
}

/// The waits of one kind at one of the user's lines.
#[derive(Default, Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub user: SourceLine,
    pub library: Option<SourceLine>,
    pub kind: &'static str,
    pub calls: u64,
    pub waited_seconds: f64,
    pub share: f64,
    /// `None` for what happens once.
    pub loop_share: Option<f64>,
    pub gain: Option<f64>,
    pub remark: String,
    pub advice: String,
    pub call: String,
    pub address: Option<String>,
    pub reads: u64,
    pub service: String,
    /// The syncs that lazy syncs could have put off, and their share of the loop.
    #[serde(skip)]
    could_be_put_off: (u64, f64),
    /// Whether lazy syncs did put off most of its calls.
    #[serde(skip)]
    is_put_off: bool,
}

type Site<'a> = (&'a Place, Kind, &'a Tally);

impl Report {
    /// `elapsed` is in nanoseconds.
    pub fn new(mut sites: Vec<Site>, elapsed: i64, description: &Description) -> Self {
        sites.retain(|&(place, heard, _)| advice::is_a_wait(heard, place));
        // CuPy's download is a copy and then a sync, at one site.
        let downloads: HashSet<_> =
            sites.iter().filter(|it| it.1 == Kind::Download).map(|it| ptr::from_ref(it.0)).collect();
        for (_, heard, _) in
            sites.iter_mut().filter(|it| it.1 == Kind::Stream && downloads.contains(&ptr::from_ref(it.0)))
        {
            *heard = Kind::Download;
        }
        // `Module.to` uploads hundreds of weights, which is no loop even if nothing else repeats.
        let moves_a_module = |place: &Place| place.library.iter().any(|it| it.file.ends_with("nn/modules/module.py"));
        // A framework's own threads repeat their waits while they compile and tune, so lines of Python come first.
        let find = |is_native: bool| {
            let sites = sites.iter().filter(|site| site.0.address.is_some() == is_native && !moves_a_module(site.0));
            Loop::find(sites.filter_map(|site| site.2.span()).collect())
        };
        let found = find(false).or_else(|| find(true));
        let without_experiment = |time: f64| (time - description.added).max(time / 10.0).max(1.0);
        let (gain_together, remark) = description.together.clone().unwrap_or_default();
        let context = Whole {
            the_loop: found.as_ref().map(|found| (found, without_experiment(found.length()))),
            elapsed: without_experiment(elapsed as f64),
            helps_together: is_worthwhile(gain_together, &remark),
            may_help_together: description.together.is_some() && gain_together.is_none(),
        };

        let mut groups = BTreeMap::<_, Vec<Site>>::new();
        for site @ (place, heard, _) in sites {
            let call = place.address.is_some().then_some(&place.call);
            // One call of cuBLAS or Thrust both copies and syncs.
            let is_a_librarys = call.is_some_and(|call| !call.starts_with("cuda")) && heard != Kind::Free;
            let kind = (!is_a_librarys).then(|| advice::kind(heard, place));
            groups.entry((place.key(), &place.library, kind, call)).or_default().push(site);
        }
        let mut lines: Vec<_> = groups.into_values().map(|sites| context.line(sites)).collect();
        lines.sort_by(|one, other| other.waited_seconds.total_cmp(&one.waited_seconds));

        let the_loop = context.the_loop.map(|(found, length)| LoopFigures {
            seconds: length / 1e9,
            steps: found.steps,
            step_seconds: found.step * length / found.length() / 1e9,
            share: lines.iter().filter_map(|line| line.loop_share).sum(),
        });
        let mut report = Self { version: 1, verdict: String::new(), the_loop, lines, gain_together, notes: Vec::new() };
        report.verdict = match &report.the_loop {
            None if report.lines.is_empty() => "It did not wait for a GPU.".into(),
            None => "No wait repeats, so there is no loop to speed up.".into(),
            Some(it) => format!(
                "A step of the loop takes {}, and waits for {:.0}% of that ({} steps in {}).\n{}",
                words::time(it.step_seconds),
                100.0 * it.share,
                it.steps,
                words::time(it.seconds),
                report.what_to_do(it, description, context.helps_together),
            ),
        };
        report
    }

    /// The loop's rows, those that waited longest first. Without a loop, all rows.
    pub fn rows(&self) -> Vec<&Line> {
        let mut rows: Vec<_> =
            self.lines.iter().filter(|line| line.loop_share.is_some() == self.the_loop.is_some()).collect();
        rows.sort_by(|one, other| other.loop_share.unwrap_or(0.0).total_cmp(&one.loop_share.unwrap_or(0.0)));
        rows
    }

    fn what_to_do(&self, the_loop: &LoopFigures, description: &Description, helps_together: bool) -> String {
        let rows = self.rows();
        let worthwhile = rows.iter().filter(|row| is_worthwhile(row.gain, &row.remark));
        let best = worthwhile.filter_map(|row| Some((row.gain?, row))).max_by(|one, other| one.0.total_cmp(&other.0));
        let together = self.gain_together.filter(|_| helps_together);
        let (syncs, lazy_share) =
            rows.iter().fold((0, 0.0), |sum, row| (sum.0 + row.could_be_put_off.0, sum.1 + row.could_be_put_off.1));
        let calls: u64 = rows.iter().map(|row| row.calls).sum();
        // The GPU can be idle only while the host is not waiting, and for a moment after each wait.
        let most_gain = 1.0 - the_loop.share + calls as f64 * RESTART / the_loop.seconds;

        match (best, together) {
            (Some((gain, _)), _) if matches!(description.together, Some((None, _))) => format!(
                "One line alone would gain {:.0}%. All together may gain far more, but measuring that needs a longer run.",
                100.0 * gain
            ),
            (Some((gain, row)), _) if together.is_none_or(|together| together < gain + NOT_WORTH_A_LOOK) => {
                let inner = words::position(row.library.as_ref().unwrap_or(&row.user));
                format!("Without the wait at {inner} it would take {:.0}% less time. {}", 100.0 * gain, row.advice)
            }
            (_, Some(gain)) => format!(
                "Without the waits of the {} lines below it would take {:.0}% less time. They have to go together.",
                rows.len(),
                100.0 * gain
            ),
            _ if the_loop.share < NOT_WORTH_A_LOOK => {
                "Waits are under 2% of the loop, so nothing is to be gained here.".into()
            }
            _ if rows[0].gain.is_some() && (rows.len() == 1 || self.gain_together.is_some()) => {
                "Nothing is to be gained here: without its waits the loop was not measurably faster.".into()
            }
            _ if rows[0].is_put_off => {
                "Lazy syncs put off most syncs of the first row. The others wait for the GPU's own work.".into()
            }
            _ if lazy_share >= 5.0 * NEGLIGIBLE => format!(
                "`fvm run --lazy-syncs` could put off {syncs} syncs, which took {:.0}% of the loop.",
                100.0 * lazy_share
            ),
            _ if (0.0..5.0 * NEGLIGIBLE).contains(&most_gain) => {
                format!("The GPU sets the pace: without any wait it could gain at most {:.0}%.", 100.0 * most_gain)
            }
            _ if description.what_if => "The experiment gave no figure. Each row says why.".into(),
            _ if description.has_pytorch => {
                "Time waited is not time lost: --what-if measures what each line would gain.".into()
            }
            _ => "Start with the first row. Its share includes the GPU's own work, so the gain will be smaller.".into(),
        }
    }
}

/// What a row needs to know of the whole. Times are nanoseconds, without what the experiment has added.
struct Whole<'a> {
    the_loop: Option<(&'a Loop, f64)>,
    elapsed: f64,
    helps_together: bool,
    /// All lines were tried together, but that gave no figure.
    may_help_together: bool,
}

impl Whole<'_> {
    fn line(&self, mut sites: Vec<Site>) -> Line {
        sites.sort_by(|one, other| other.2.waited().total_cmp(&one.2.waited()));
        let (place, heard, tally) = sites[0];
        let served = |service| sites.iter().map(|site| site.2.served(service)).sum::<u64>();
        // A site's copy and its sync are one call.
        let mut calls = BTreeMap::<_, u64>::new();
        for (place, _, tally) in &sites {
            let most = calls.entry(ptr::from_ref(*place)).or_default();
            *most = tally.calls().max(*most);
        }
        let calls = calls.values().sum();
        let waited: f64 = sites.iter().map(|site| site.2.waited()).sum();
        let loop_share = self.the_loop.and_then(|(found, length)| {
            let spans = sites.iter().filter_map(|site| site.2.span()).filter(|span| found.holds(span));
            spans.map(|span| span.waited / length).reduce(|sum, share| sum + share)
        });

        let remedy = advice::find(heard, place, tally.follows_a_read());
        // A read right behind another waits little only as long as that one does.
        let counts_with_others = self.helps_together || self.may_help_together;
        let is_minor = |share| share < NEGLIGIBLE && !tally.follows_a_read() && !counts_with_others;
        let is_put_off = 2 * served(Service::PutOff) > calls;
        let advice = match place.gain {
            _ if is_put_off => advice::LEAVE.into(),
            None if loop_share.is_none_or(is_minor) => advice::LEAVE.into(),
            Some(_) if !is_worthwhile(place.gain, &place.remark) => match counts_with_others {
                true => format!("{remedy} It can gain only along with the other waits."),
                false => advice::LEAVE.into(),
            },
            _ => remedy.into(),
        };
        let could = served(Service::CouldBePutOff);
        Line {
            user: place.user.clone(),
            library: place.library.clone(),
            kind: advice::kind(heard, place),
            calls,
            waited_seconds: waited / 1e9,
            share: waited / self.elapsed,
            loop_share,
            gain: place.gain,
            remark: place.remark.clone(),
            advice,
            call: place.call.clone(),
            address: place.address.clone(),
            reads: served(Service::Read),
            service: service(heard, served),
            is_put_off,
            could_be_put_off: (could, loop_share.unwrap_or(0.0) * could as f64 / calls as f64),
        }
    }
}

/// What fvm did with a row's waits, or why it did nothing.
fn service(heard: Kind, served: impl Fn(Service) -> u64) -> String {
    match (served(Service::PutOff), served(Service::CouldBePutOff), heard) {
        _ if served(Service::Read) > 0 => "fvm reads it",
        _ if !settings::get().swap => "left to the driver, since FVM_SWAP is 0",
        (count @ 1.., ..) => return format!("fvm put off {count}"),
        (_, count @ 1.., _) => return format!("--lazy-syncs could put off {count}"),
        _ if served(Service::TooLarge) > 0 => "left to the driver, as it is too large for a read",
        _ if served(Service::ReadIsSlower) > 0 => "left to PyTorch, whose copy is faster than a read with a sync",
        (.., Kind::Download) => "left to the driver, for its kind of memory, a scheduling flag or a free to a pool",
        _ => "left to the driver, as fvm cannot shorten it",
    }
    .into()
}

fn is_worthwhile(gain: Option<f64>, remark: &str) -> bool {
    gain.is_some_and(|gain| gain >= NEGLIGIBLE) && remark != "it may be noise"
}
