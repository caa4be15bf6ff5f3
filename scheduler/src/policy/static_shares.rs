//! Hadoop's: one equal task for each of the nodes that are there at the start.

use super::Policy;

pub const POLICY: Policy =
    Policy { name: "static", equal_tasks_per_node: Some(1), deals_in_advance: true, ..Policy::PLAIN };
