//! How the lines that `MARLA_LOG` switches on are told from anything else that a worker prints.

/// The environment variable that switches the log on.
pub const VARIABLE: &str = "MARLA_LOG";

/// Every line of the log starts with this, so that a launcher can pass it on untouched.
pub const PREFIX: &str = "[marla ";
