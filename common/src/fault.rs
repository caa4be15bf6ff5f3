//! Faults that users inject: `NODE:KIND[=ARG][@WHEN]`.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::name_ranges::{self, MOST_NAMES};
use crate::text::parse_time;

pub const MASTER: &str = "master";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FaultKind {
    /// Attempts fail.
    Fail,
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
    pub text: String,
    pub node: String,
    pub kind: FaultKind,
    pub when: When,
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
        if node == MASTER && matches!(kind, FaultKind::Fail | FaultKind::Corrupt | FaultKind::Slow(_)) {
            return Err("the master runs no tasks; its faults are crash, hang, drop and mute".into());
        }
        Ok(Self { text: text.to_owned(), node: node.to_owned(), kind, when })
    }
}

/// `w[0-2]:crash` is a crash of w0, w1 and w2.
pub fn parse_faults(text: &str) -> Result<Vec<Fault>, String> {
    let faults = name_ranges::expand(text, MOST_NAMES)
        .map_err(|why| format!("it {why}; write a range of nodes as w[0-5]"))?;
    faults.iter().map(|fault| fault.parse()).collect()
}

fn parse_kind(text: &str) -> Result<FaultKind, String> {
    let (name, argument) =
        text.split_once('=').map_or((text, None), |(name, argument)| (name, Some(argument)));
    let number = |default, allowed: std::ops::Range<f64>, rule: &str| {
        let value = argument.map_or(Ok(default), str::parse::<f64>).ok();
        value.filter(|value| allowed.contains(value)).ok_or_else(|| format!("{name} takes {rule}"))
    };
    match (name, argument) {
        ("fail", None) => Ok(FaultKind::Fail),
        ("crash", None) => Ok(FaultKind::Crash),
        ("hang", None) => Ok(FaultKind::Hang),
        ("corrupt", None) => Ok(FaultKind::Corrupt),
        ("slow", _) => number(4.0, 1.0..1e6, "a factor of at least 1, such as slow=4").map(FaultKind::Slow),
        ("drop", _) => {
            number(0.2, 0.0..1.0f64.next_up(), "a share from 0 to 1, such as drop=0.2").map(FaultKind::Drop)
        }
        ("mute", _) => parse_time(argument.unwrap_or("3s")).map(FaultKind::Mute),
        _ => {
            Err(format!("`{text}` is no fault; use fail, crash, hang, slow=4, corrupt, drop=0.2 or mute=3s"))
        }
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
    fn mistakes_are_refused() {
        let mistakes = ["w1", ":fail", "w1:melt", "w1:fail=2", "w1:slow=0.5", "w1:drop=2", "w1:drop=nan"];
        let moments =
            ["w1:fail@", "w1:fail@120%", "w1:fail@attempt=0", "w1:fail@attempt=3-2", "master:corrupt"];
        for text in mistakes.into_iter().chain(moments) {
            assert!(text.parse::<Fault>().is_err(), "{text}");
        }
    }
}
