//! The run options that bear on whether kept work is right, gathered over all of a job's runs.

use std::collections::BTreeSet;

use marla_common::options::RunOptions;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Conditions {
    /// Exit statuses that counted as success.
    pub ok_exits: BTreeSet<i32>,
    pub faults: BTreeSet<String>,
    /// Whether one of those faults makes results wrong.
    pub is_corrupted: bool,
    /// Whether the latest run was to verify the result.
    pub is_verified: bool,
}

impl Conditions {
    /// After one more run, with these options.
    #[must_use]
    pub fn with(mut self, options: &RunOptions) -> Self {
        self.faults.extend(options.faults.iter().map(|fault| fault.text.clone()));
        Self {
            is_corrupted: self.is_corrupted || options.corrupts_results,
            is_verified: options.verify,
            ..self.accepting(options)
        }
    }

    /// The user keeps the work, whatever statuses it was allowed.
    #[must_use]
    pub fn accepting(self, options: &RunOptions) -> Self {
        Self { ok_exits: options.ok_exits.iter().copied().collect(), ..self }
    }

    /// Kept runs may have ended with a status that would now be a failure.
    pub fn stricter_exit(&self, options: &RunOptions) -> Option<String> {
        let status =
            self.ok_exits.iter().find(|&status| *status != 0 && !options.ok_exits.contains(status))?;
        Some(format!("exit status {status} counted as success (--ok-exit), and no longer does"))
    }

    /// Why an unfinished job's work cannot be kept.
    pub fn reason_to_start_over(&self, options: &RunOptions) -> Option<String> {
        let is_wanted = options.verify || options.corrupts_results;
        (self.is_corrupted && !is_wanted).then(|| "an injected fault may have made its results wrong".into())
    }

    /// Why a finished job must run again.
    pub fn reason_to_repeat(&self, options: &RunOptions) -> Option<String> {
        let new_fault = options.faults.iter().find(|fault| !self.faults.contains(&fault.text));
        match new_fault {
            Some(fault) => Some(format!("it ran without --fault {}", fault.text)),
            None if self.is_verified => None,
            None if options.verify => Some("it ran without --verify".into()),
            None => self.reason_to_start_over(options),
        }
    }
}
