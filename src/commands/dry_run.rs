//! `--dry-run`: prints the command of each item, and starts and writes nothing.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;

use marla_common::text::{counted, grouped};
use marla_common::{IoContext, Result, UnitSet};
use marla_job_traits::Items;
use marla_master::Job;

use crate::console::Console;

/// Appends a word as a shell reads it. With `is_spelled_out`, control characters and bytes that are not text become
/// escapes, which keep the word on one line and harmless to a terminal. Not every `sh` reads those.
pub fn quote(line: &mut Vec<u8>, word: &[u8], is_first: bool, is_spelled_out: bool) {
    let is_plain =
        |byte: &u8| byte.is_ascii_alphanumeric() || b"_-./:,+@%".contains(byte) || *byte == b'=' && !is_first;
    let is_printable = || std::str::from_utf8(word).is_ok_and(|text| !text.contains(char::is_control));
    if word.first().is_some_and(|&first| first != b'=') && word.iter().all(is_plain) {
        line.extend_from_slice(word);
    } else if is_spelled_out && !is_printable() {
        line.extend(b"$'".iter().copied().chain(word.escape_ascii()).chain(*b"'"));
    } else {
        line.push(b'\'');
        line.extend(word.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..]));
        line.push(b'\'');
    }
}

/// The command of an item whose result is kept becomes a comment.
fn print_commands(items: &dyn Items, kept: &UnitSet) -> io::Result<()> {
    let is_terminal = io::stdout().is_terminal();
    let (mut stdout, mut line) = (BufWriter::new(io::stdout().lock()), Vec::new());
    for item in 0..items.count() {
        let is_kept = kept.contains(item);
        line.clear();
        line.extend_from_slice(if is_kept { b"# kept: " } else { b"" });
        for (place, word) in items.command(item).iter().enumerate() {
            line.extend((place > 0).then_some(b' '));
            quote(&mut line, word.as_bytes(), place == 0, is_terminal || is_kept);
        }
        line.push(b'\n');
        stdout.write_all(&line)?;
    }
    stdout.flush()
}

/// If the job would be refused, that error comes after the commands.
pub fn show(job: &Job, console: &Console) -> Result<()> {
    let Some(items) = job.items.as_deref() else { return Ok(()) };
    let kept = marla_master::kept_items(job);
    match print_commands(items, kept.as_ref().unwrap_or(&UnitSet::default())) {
        // The reader has closed the pipe, as `head` does. That is not a failure.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        printed => printed.doing("write to", "standard output")?,
    }
    let kept = kept.map_err(|error| error.at("the real run would be refused"))?.len();
    let to_run = counted(items.count() - kept, "item");
    console.say(&format!("{to_run} would run, and {} would be kept from an earlier run", grouped(kept)));
    Ok(())
}
