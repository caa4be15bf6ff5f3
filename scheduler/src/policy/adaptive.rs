//! The default: ActCap's ranks size the tasks, and work that proves to be in the wrong place is moved.

use marla_common::options::PolicyName;

use super::{Policy, actcap};

pub const POLICY: Policy = Policy { name: PolicyName::ADAPTIVE, adapts: true, ..actcap::POLICY };
