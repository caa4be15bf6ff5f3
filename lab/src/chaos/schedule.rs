//! Seeded schedules of faults, each of which a sound job survives.
//!
//! The kinds of fault are dealt like cards, so that a few runs cover them all. One node of each schedule is spared, and
//! can take over whatever the others fail or lose.

use std::collections::BTreeSet;
use std::time::Duration;

use marla_common::fault::{Fault, FaultKind, MASTER, StorageFault};
use marla_report::Report;
use rand::Rng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::Subject;

const MOST_FAULTS: usize = 3;
/// How many nodes get a certain retry in turn. A stage of one unit runs on only one of them.
const MOST_RETRIED_NODES: usize = 3;
/// A silence is to outlast the lease, but not for as long as a lease that is meant for real work.
const LONGEST_SILENCE: Duration = Duration::from_secs(8);

const OF_NODES: [&str; 12] = [
    "fail", "flaky", "crash", "hang", "slow", "corrupt", "drop", "mute", "io-error", "stale", "stall", "full",
];
const OF_MASTER: [&str; 8] = ["crash", "hang", "drop", "mute", "io-error", "stale", "stall", "full"];

#[derive(Clone, Default)]
pub struct Schedule(Vec<Fault>);

impl Schedule {
    pub fn faults(&self) -> &[Fault] {
        &self.0
    }

    pub fn has(&self, is_meant: impl Fn(FaultKind) -> bool) -> bool {
        self.0.iter().any(|fault| is_meant(fault.kind))
    }

    pub fn has_of_master(&self, kind: FaultKind) -> bool {
        self.0.iter().any(|fault| fault.node == MASTER && fault.kind == kind)
    }

    /// How many of its faults may each end one master.
    pub(super) fn most_resumes(&self) -> u32 {
        let ends_master = |fault: &&Fault| match fault.kind {
            FaultKind::Storage(StorageFault::Full) => true,
            _ => fault.node == MASTER && fault.is_once_per_job(),
        };
        self.0.iter().filter(ends_master).count() as u32
    }

    /// Every choice of `size` faults, among those whose places `may_keep` allows. Earlier faults come first.
    pub(super) fn parts(&self, size: usize, may_keep: impl Fn(usize) -> bool) -> Vec<Self> {
        let places = |mask: u32| Vec::from_iter((0..self.0.len()).filter(|place| mask >> place & 1 == 1));
        (0..1 << self.0.len())
            .map(places)
            .filter(|places| places.len() == size && places.iter().all(|&place| may_keep(place)))
            .map(|places| Self(places.iter().map(|&place| self.0[place].clone()).collect()))
            .collect()
    }
}

#[derive(Clone, Copy)]
enum Card {
    OfNode(&'static str),
    OfMaster(&'static str),
}

pub struct Dealer {
    random: ChaCha8Rng,
    deck: Vec<Card>,
    dealt: usize,
    nodes: BTreeSet<String>,
    silence: Duration,
    allows_two_masters: bool,
}

impl Dealer {
    pub fn new(seed: u64, subject: &dyn Subject) -> Self {
        Self {
            random: crate::random(seed, "chaos"),
            deck: Vec::new(),
            dealt: 0,
            nodes: BTreeSet::new(),
            silence: (subject.lease() * 3 / 2).min(LONGEST_SILENCE),
            allows_two_masters: subject.allows_two_masters(),
        }
    }

    /// Only a run shows which nodes a launcher gives. A batch system may give others each time, and the latest are then
    /// the best guess.
    pub fn learn(&mut self, report: &Report) {
        let joined = report.nodes.iter().filter(|node| node.cores > 0);
        let joined = BTreeSet::from_iter(joined.map(|node| node.name.clone()));
        if !joined.is_subset(&self.nodes) {
            self.nodes = joined;
        }
    }

    pub fn deal(&mut self) -> Schedule {
        let retry = self.certain_retry();
        self.dealt += 1;
        let mut nodes = Vec::from_iter(self.nodes.iter().cloned());
        nodes.shuffle(&mut self.random);
        // The node with the retry comes last in turn, and the first is spared.
        nodes.sort_by_key(|node| retry.as_ref().is_some_and(|(retried, _)| retried == node));
        let mut turns = nodes.iter().skip(usize::from(nodes.len() > 1)).cycle();
        let mut texts = Vec::from_iter(retry.iter().map(|(node, moment)| format!("{node}:flaky=1@{moment}")));
        for _ in 0..self.random.random_range(2..=MOST_FAULTS - texts.len()) {
            // The nodes take turns, so that one fault seldom hides another.
            texts.extend(match self.draw() {
                Card::OfNode(kind) => turns.next().map(|node| {
                    self.of_node(node, kind, retry.as_ref().is_some_and(|(retried, _)| retried == node))
                }),
                Card::OfMaster(kind) => Some(self.of_master(kind)),
            });
        }
        texts.dedup();
        Schedule(texts.iter().filter_map(|text| text.parse().ok()).collect())
    }

    /// In the first schedules, one node's runs do all their work and are then retried. That shows most defects, and does
    /// so every time. It strikes the node's first attempt, or, if others can take over, all that follow the map stage.
    fn certain_retry(&self) -> Option<(String, &'static str)> {
        let moments = ["attempt=1", "100%"].into_iter().take(self.nodes.len());
        let nodes = || self.nodes.iter().take(MOST_RETRIED_NODES).cloned();
        moments.flat_map(|moment| nodes().map(move |node| (node, moment))).nth(self.dealt)
    }

    fn draw(&mut self) -> Card {
        loop {
            match self.deck.pop() {
                Some(Card::OfNode("crash" | "hang")) if self.nodes.len() < 2 => {}
                Some(Card::OfMaster("hang")) if !self.allows_two_masters => {}
                Some(card) => return card,
                None => {
                    self.deck
                        .extend(OF_NODES.map(Card::OfNode).into_iter().chain(OF_MASTER.map(Card::OfMaster)));
                    self.deck.shuffle(&mut self.random);
                }
            }
        }
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())]
    }

    fn with_argument(&mut self, kind: &str) -> String {
        let silence = self.silence.as_secs_f64();
        match kind {
            "flaky" | "io-error" | "stale" => format!("{kind}={}", self.one_of(&[0.1, 0.3, 0.6, 1.0])),
            "drop" => format!("{kind}={}", self.one_of(&[0.2, 0.5])),
            "slow" => format!("{kind}={}", self.one_of(&[2, 4])),
            "mute" | "stall" => format!("{kind}={}s", self.one_of(&[0.2, silence])),
            _ => kind.into(),
        }
    }

    /// Moments are given by progress or by attempts, which depend less on the machine's load than times do.
    fn moment(&mut self) -> String {
        format!("@{}%", self.one_of(&[0, 10, 30, 50, 70, 90, 100]))
    }

    fn of_master(&mut self, kind: &str) -> String {
        // The master counts the attempts of all nodes.
        let moment = match self.random.random_bool(0.3) {
            true => format!("@attempt={}", self.random.random_range(2..=3 * self.nodes.len().max(1))),
            false => self.moment(),
        };
        format!("{MASTER}:{}{moment}", self.with_argument(kind))
    }

    /// If the node `has_retry`, this fault spares its first attempt, which would otherwise not get that far.
    fn of_node(&mut self, node: &str, kind: &str, has_retry: bool) -> String {
        // An early attempt is certain to come, and a later one reaches the later stages.
        let first = self.one_of(&[1, 1, 2, 2, 3, 4]);
        let (has_peers, may_last) = (self.nodes.len() > 1, self.random.random_bool(0.5));
        let moment = match kind {
            _ if has_retry => format!("@attempt={}", first.max(2)),
            _ if has_peers && may_last => self.moment(),
            "crash" | "hang" | "mute" | "stall" | "full" | "slow" | "drop" if may_last => self.moment(),
            _ => format!("@attempt={first}"),
        };
        format!("{node}:{}{moment}", self.with_argument(kind))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dealer(seed: u64, nodes: &[&str]) -> Dealer {
        let (random, nodes) = (crate::random(seed, "chaos"), nodes.iter().map(|&name| name.into()).collect());
        Dealer {
            random,
            deck: Vec::new(),
            dealt: 0,
            nodes,
            silence: LONGEST_SILENCE,
            allows_two_masters: true,
        }
    }

    #[test]
    fn eleven_schedules_have_every_kind_of_fault_and_each_spares_a_node() {
        for seed in 0..100 {
            let (mut dealer, mut kinds) = (dealer(seed, &["gpu-1.site", "n07"]), BTreeSet::new());
            for Schedule(faults) in (0..11).map(|_| dealer.deal()) {
                let hit =
                    BTreeSet::from_iter(faults.iter().map(|fault| &fault.node).filter(|it| *it != MASTER));
                assert!(hit.len() <= 1, "{faults:?}");
                let kind = |fault: &Fault| fault.text.split([':', '=', '@']).nth(1).unwrap().to_owned();
                kinds.extend(faults.iter().map(|fault| (fault.node == MASTER, kind(fault))));
            }
            assert_eq!(kinds.len(), 20, "{seed}");
        }
    }

    #[test]
    fn a_lone_node_is_never_lost_nor_broken_for_good() {
        let mut dealer = dealer(0, &["only"]);
        for fault in (0..200).flat_map(|_| dealer.deal().0).filter(|fault| fault.node != MASTER) {
            let fails =
                ["fail", "flaky", "corrupt", "io-error", "stale"].iter().any(|it| fault.text.contains(it));
            assert!(!matches!(fault.kind, FaultKind::Crash | FaultKind::Hang));
            assert!(!fails || fault.text.contains("@attempt="), "{}", fault.text);
        }
    }
}
