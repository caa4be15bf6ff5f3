//! Text that comes from users or goes to them.

mod cells;
mod escapes;
mod names;
mod quantities;
mod secrets;

pub use cells::escape_formula;
pub use escapes::{printable, printable_json};
pub use names::{OsText, shown};
pub use quantities::{counted, first_few, grouped, parse_size, parse_time, seconds, size, time};
pub use secrets::without_secrets;

/// UTF-8's byte order mark, which Windows programs put at the start of a file.
pub const BOM: &[u8] = b"\xef\xbb\xbf";
