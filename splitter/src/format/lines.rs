//! Plain lines. Each is a record, and there is no header unless the user gives `--header-lines`.

use super::Rules;

pub struct Lines;

impl Rules for Lines {
    fn name(&self) -> &'static str {
        "lines"
    }
}
