//! The policies: how large tasks are, and how much each node is trusted with. Each is one file in this folder and one
//! line in the table below. `sizing.rs` turns a policy's answers into a number of units.

use marla_common::options::{PolicyName, Rules};
use marla_common::ranks::{Ranked, weight};

macro_rules! table {
    ($($policy:ident,)*) => {
        $(pub mod $policy;)*

        pub const ALL: &[&Policy] = &[$(&$policy::POLICY),*];
    };
}

table! {
    adaptive,
    marla,
    static_shares,
    actcap,
    one_actcap,
    cpu_ratio,
    profile,
}

pub struct Policy {
    /// As `--policy` and the report have it.
    pub name: &'static str,
    /// Whether work may still move after it has been given out. A node's cores then share one cursor, the next task is
    /// fetched ahead, an idle node may split a running task, and the job need not wait for all its nodes to start.
    /// If not, a node runs one task at a time, in equal subtasks.
    pub adapts: bool,
    /// Cuts each stage into equal tasks, this many for each node unless the user gives a number. With `None`, tasks
    /// shrink toward the end of the stage, and follow the node's weight.
    pub equal_tasks_per_node: Option<u64>,
    /// Whether all tasks are dealt out to the nodes at the start of the stage, instead of going to whoever asks.
    pub deals_in_advance: bool,
    /// The node's new weight, given what has just been learned about it. `None` keeps the one that it has, at first 1.
    pub weigh: fn(Clue) -> Option<Weight>,
}

/// Something that has been learned about a node.
#[derive(Clone, Copy)]
pub enum Clue {
    /// The file of `--ranks` lists it.
    StoredRank(Ranked),
    /// Its worker has joined. The capacity is its cores times its clock.
    Capacity(f64),
    /// It has been seen at work for the `count`th time, at `speed` times the mean. That has brought it to this rank.
    Observed { count: usize, speed: f64, ranked: Ranked },
}

/// A node's share of the work, relative to the others'.
#[derive(Clone, Copy)]
pub struct Weight {
    pub share: f64,
    /// ActCap gives such a node still smaller tasks.
    pub incapable: bool,
}

impl Weight {
    fn of(share: f64) -> Self {
        Self { share, incapable: false }
    }

    fn of_rank(Ranked { rank, incapable }: Ranked) -> Self {
        Self { share: weight(rank), incapable }
    }
}

impl Policy {
    /// What a policy is, apart from its name, unless it says otherwise.
    const PLAIN: Self = Self {
        name: "",
        adapts: false,
        equal_tasks_per_node: None,
        deals_in_advance: false,
        weigh: |_| None,
    };

    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().copied().find(|policy| policy.name.eq_ignore_ascii_case(name.trim()))
    }

    pub fn of(rules: &Rules) -> &'static Self {
        Self::named(&rules.policy.0).expect("the rules name a policy of this build")
    }

    pub fn to_name(&self) -> PolicyName {
        PolicyName(self.name.into())
    }
}
