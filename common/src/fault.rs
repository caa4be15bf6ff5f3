//! Faults that users inject: `NODE:KIND[=ARG][@WHEN]`.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::name_ranges::{self, MOST_NAMES};
use crate::text::parse_time;
use crate::{StageIndex, Unit, checksum};

pub const MASTER: &str = "master";
/// The error of a run that `fail` or `flaky` has failed.
pub const INJECTED_FAILURE: &str = "an injected fault failed it";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FaultKind {
    /// Attempts fail.
    Fail,
    /// This share of runs fails, each after it has done its work.
    Flaky(f64),
    /// The process is killed.
    Crash,
    /// The process stays, and neither works nor speaks again.
    Hang,
    /// Units take this many times as long.
    Slow(f64),
    /// Written bytes are wrong.
    Corrupt,
    /// This share of requests is lost, on the way there or back.
    Drop(f64),
    /// Nothing is sent for this long.
    Mute(Duration),
    Storage(StorageFault),
}

/// What the shared filesystem answers to one node.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StorageFault {
    /// This share of calls fails with EIO.
    IoError(f64),
    /// This share of calls fails with ESTALE.
    Stale(f64),
    /// Writes fail with ENOSPC.
    Full,
    /// No call returns for this long.
    Stall(Duration),
}

/// The source of a fault's chance. It depends on the fault's text alone, so that a command can be repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seed(pub u64);

impl Seed {
    /// True for this share of all occasions, and always the same for one of them.
    pub fn happens(self, share: f64, occasion: &[u64]) -> bool {
        let draw = checksum(self.0, bytemuck::cast_slice(occasion)) >> 11;
        (draw as f64) < share * (1u64 << 53) as f64
    }
}

/// Decides which runs the `flaky` faults of one node fail.
#[derive(Default)]
pub struct Flakiness {
    /// A failure in an outage is not counted against its unit. Without this count, the retry would be the same occasion
    /// again, and fail for ever.
    failures: BTreeMap<(Seed, [u64; 3]), u64>,
}

impl Flakiness {
    /// A run is known by its stage, its unit and that unit's earlier failures. So the same runs fail, whichever node gets
    /// them.
    pub fn fails(&mut self, seed: Seed, share: f64, (stage, unit, earlier): (StageIndex, Unit, u32)) -> bool {
        let run = [stage.index() as u64, unit, earlier.into()];
        let repeats = self.failures.get(&(seed, run)).copied().unwrap_or(0);
        let fails = seed.happens(share, &[run[0], run[1], run[2], repeats]);
        if fails {
            self.failures.insert((seed, run), repeats + 1);
        }
        fails
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum When {
    /// From this long after the job's first task.
    After(Duration),
    /// From when this share of the map stage is finished.
    Progress(f64),
    /// During the node's attempts `first` to `last`, counted from 1.
    Attempts { first: u64, last: u64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// With the name of its one node.
    pub text: String,
    /// As the user wrote it, which may be with a range of nodes.
    pub written: String,
    pub node: String,
    pub kind: FaultKind,
    pub when: When,
}

impl Fault {
    /// It leaves the node out, so that one fault on several nodes picks the same runs on each.
    pub fn seed(&self) -> Seed {
        Seed(checksum(0, &self.text.as_bytes()[self.node.len()..]))
    }

    /// A fault that ends a process or the run is not injected again when the job resumes, or the job could never finish.
    pub fn is_once_per_job(&self) -> bool {
        match self.kind {
            FaultKind::Crash | FaultKind::Hang | FaultKind::Storage(StorageFault::Full) => true,
            FaultKind::Storage(_) => self.node == MASTER,
            _ => false,
        }
    }
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (node, rest) = (text.rsplit_once(':').filter(|(node, _)| !node.is_empty()))
            .ok_or("write a fault as NODE:KIND[=ARG][@WHEN], such as w1:crash@40%")?;
        let (kind, when) = match rest.split_once('@') {
            Some((kind, when)) => (parse_kind(kind)?, parse_when(when)?),
            None => (parse_kind(rest)?, When::Attempts { first: 1, last: u64::MAX }),
        };
        let acts_on_runs =
            matches!(kind, FaultKind::Fail | FaultKind::Flaky(_) | FaultKind::Corrupt | FaultKind::Slow(_));
        if node == MASTER && acts_on_runs {
            return Err(
                "the master runs no tasks; its faults are crash, hang, drop, mute, io-error, stale, stall \
                and full"
                    .into(),
            );
        }
        Ok(Self { text: text.to_owned(), written: text.to_owned(), node: node.to_owned(), kind, when })
    }
}

/// `w[0-2]:crash` is a crash of w0, w1 and w2.
pub fn parse_faults(text: &str) -> Result<Vec<Fault>, String> {
    let faults = name_ranges::expand(text, MOST_NAMES)
        .map_err(|why| format!("it {why}; write a range of nodes as w[0-5]"))?;
    faults.iter().map(|fault| Ok(Fault { written: text.to_owned(), ..fault.parse()? })).collect()
}

fn parse_kind(text: &str) -> Result<FaultKind, String> {
    let (name, argument) =
        text.split_once('=').map_or((text, None), |(name, argument)| (name, Some(argument)));
    let number = |default, allowed: std::ops::Range<f64>, rule: &str| {
        let value = argument.map_or(Ok(default), str::parse::<f64>).ok();
        value.filter(|value| allowed.contains(value)).ok_or_else(|| format!("{name} takes {rule}"))
    };
    let share = |default| {
        number(default, 0.0..1.0f64.next_up(), &format!("a share from 0 to 1, such as {name}={default}"))
    };
    let time = || parse_time(argument.unwrap_or("3s"));
    match (name, argument) {
        ("fail", None) => Ok(FaultKind::Fail),
        ("crash", None) => Ok(FaultKind::Crash),
        ("hang", None) => Ok(FaultKind::Hang),
        ("corrupt", None) => Ok(FaultKind::Corrupt),
        ("slow", _) => number(4.0, 1.0..1e6, "a factor of at least 1, such as slow=4").map(FaultKind::Slow),
        ("flaky", _) => share(0.1).map(FaultKind::Flaky),
        ("drop", _) => share(0.2).map(FaultKind::Drop),
        ("mute", _) => time().map(FaultKind::Mute),
        ("io-error", _) => share(0.1).map(StorageFault::IoError).map(FaultKind::Storage),
        ("stale", _) => share(0.1).map(StorageFault::Stale).map(FaultKind::Storage),
        ("stall", _) => time().map(StorageFault::Stall).map(FaultKind::Storage),
        ("full", None) => Ok(FaultKind::Storage(StorageFault::Full)),
        _ => Err(format!(
            "`{text}` is no fault; use fail, flaky=0.1, crash, hang, slow=4, corrupt, drop=0.2, mute=3s, \
             io-error=0.1, stale=0.1, stall=3s or full"
        )),
    }
}

fn parse_when(text: &str) -> Result<When, String> {
    let when = if let Some(numbers) = text.strip_prefix("attempt=") {
        let (first, last) = numbers.split_once('-').unwrap_or((numbers, numbers));
        let bounds = first.parse().ok().zip(last.parse().ok());
        bounds
            .filter(|&(first, last)| 1 <= first && first <= last)
            .map(|(first, last)| When::Attempts { first, last })
    } else if let Some(percent) = text.strip_suffix('%') {
        percent.parse().ok().filter(|p| (0.0..=100.0).contains(p)).map(|p: f64| When::Progress(p / 100.0))
    } else {
        parse_time(text).ok().map(When::After)
    };
    when.ok_or_else(|| format!("`{text}` is no moment; use 2s, 40%, attempt=2 or attempt=1-3"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_parses() {
        let parse = |text: &str| text.parse::<Fault>().map(|fault| (fault.kind, fault.when)).unwrap();
        assert_eq!(parse("w1:fail"), (FaultKind::Fail, When::Attempts { first: 1, last: u64::MAX }));
        assert_eq!(
            parse("w1:slow=8@attempt=1-3"),
            (FaultKind::Slow(8.0), When::Attempts { first: 1, last: 3 })
        );
        assert_eq!(parse("master:crash@40%"), (FaultKind::Crash, When::Progress(0.4)));
        assert_eq!(parse("w0:drop=1@2s"), (FaultKind::Drop(1.0), When::After(Duration::from_secs(2))));
    }

    #[test]
    fn nodes_are_named_as_in_a_list_of_hosts() {
        let faults = parse_faults("r[1-2]n[09-10,3]:crash@attempt=1-3").unwrap();
        let nodes: Vec<_> = faults.iter().map(|fault| fault.node.as_str()).collect();
        assert_eq!(nodes, ["r1n09", "r1n10", "r1n3", "r2n09", "r2n10", "r2n3"]);
        for text in ["w[0-:crash", "w[]:crash", "w[2-1]:crash", "w[0-4000000000]:crash"] {
            assert!(parse_faults(text).unwrap_err().contains("w[0-5]"), "{text}");
        }
    }

    #[test]
    fn a_flaky_fault_fails_its_share_of_runs_and_none_of_them_for_ever() {
        let (seed, mut flakiness) = ("w0:flaky".parse::<Fault>().unwrap().seed(), Flakiness::default());
        let mut fails = |unit| flakiness.fails(seed, 0.25, (StageIndex(0), unit, 0));
        let failed = Vec::from_iter((0..10_000).filter(|&unit| fails(unit)));
        assert!((2350..2650).contains(&failed.len()), "{}", failed.len());
        assert!(failed.into_iter().all(|unit| (0..20).any(|_| !fails(unit))));
    }

    #[test]
    fn mistakes_are_refused() {
        let mistakes = ["w1", ":fail", "w1:melt", "w1:fail=2", "w1:slow=0.5", "w1:drop=2", "w1:drop=nan"];
        let moments =
            ["w1:fail@", "w1:fail@120%", "w1:fail@attempt=0", "w1:fail@attempt=3-2", "master:corrupt"];
        let others = ["w1:flaky=2", "master:flaky", "w1:io-error=-1", "w1:stall=soon", "w1:full=1"];
        for text in mistakes.into_iter().chain(moments).chain(others) {
            assert!(text.parse::<Fault>().is_err(), "{text}");
        }
    }
}
