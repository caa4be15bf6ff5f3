//! MARLA's: equal tasks, several for each node, which the nodes pull as they free up.

use super::Policy;

pub const POLICY: Policy = Policy { name: "marla", equal_tasks_per_node: Some(4), ..Policy::PLAIN };
