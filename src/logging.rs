//! The debugging log, which `MARLA_LOG` switches on. Each `tracing` event becomes one line on stderr.

use std::fmt::Display;
use std::io::Write;

use marla_common::log_line::{PREFIX, VARIABLE};
use marla_common::{Error, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::console;

/// The start of the names of marla's crates. Other crates stay silent, because they do not know what is secret.
const OWN_CRATES: &str = "marla";
/// A longer event is cut, so that a launcher can always read it as one line.
const MOST_BYTES: usize = 16 << 10;

/// Switches the log on if there is a filter. Every line names `process`.
pub fn start(filter: Option<String>, process: impl Display) -> Result<()> {
    let Some(filter) = filter else { return Ok(()) };
    let prefix = format!("{PREFIX}{process}, pid {}] ", std::process::id());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(move || Line { prefix: prefix.clone(), text: Vec::new() });
    // This fails only if a program with Rust jobs has a subscriber of its own, which then gets marla's events.
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(lines).with(parse(&filter)?),
    );
    Ok(())
}

/// `Targets::from_str` would take a misspelt level for the name of a crate, and then log nothing.
fn parse(filter: &str) -> Result<Targets> {
    filter.split(',').map(str::trim).try_fold(Targets::new(), |targets, part| {
        let (target, level) = match part.split_once('=') {
            Some(pair) => pair,
            None if part.starts_with(OWN_CRATES) => (part, "trace"),
            None => (OWN_CRATES, part),
        };
        let why = match level.parse::<LevelFilter>() {
            _ if !target.starts_with(OWN_CRATES) => format!("`{target}` is not a part of marla"),
            Ok(parsed) if !level.is_empty() => {
                return Ok(targets.with_target(target.replace('-', "_"), parsed));
            }
            _ => format!("`{level}` is not a level"),
        };
        Err(Error::invalid(format!("{VARIABLE}={filter}: {why}")).hint(
            "give a level (off, error, warn, info, debug or trace), or a level for each part, as in \
             marla_master=info,marla_worker=debug",
        ))
    })
}

/// Collects the text of one event. When it is dropped it goes to the console, which never makes a master wait.
struct Line {
    prefix: String,
    text: Vec<u8>,
}

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.text.extend(bytes.iter().take(MOST_BYTES - self.text.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let text = String::from_utf8_lossy(self.text.trim_ascii_end()).replace('\n', "\\n");
        console::say(&format!("{}{text}", self.prefix));
    }
}
