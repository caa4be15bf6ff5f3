//! Lines of comma-separated keys that are equal up to the last comma give `prefix⇥c,d` for each pair of last fields.

use super::fields::{content, split_last, write_line};
use crate::api::{Emitter, Job, MapReduce, Output, Result, Values};

pub fn job() -> Job {
    Job::new("self-join", "Pair the last fields of lines that agree in all the others", |_| Ok(SelfJoin))
}

struct SelfJoin;

impl MapReduce for SelfJoin {
    fn map(&self, line: &[u8], out: &mut Emitter<'_>) -> Result {
        let Some(line) = content(line)? else { return Ok(()) };
        let parts = split_last(line, b',').filter(|(prefix, last)| !prefix.is_empty() && !last.is_empty());
        let (prefix, last) = parts.ok_or("a line must be two or more keys, with commas between them")?;
        out.emit(prefix, last);
        Ok(())
    }

    fn reduce(&self, prefix: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        let mut lasts = Vec::new();
        while let Some((last, _)) = values.next_distinct() {
            lasts.push([last, b","].concat());
        }
        // The output must be sorted as whole lines, and a field may sort differently once its comma follows it: `a b,`
        // comes before `a,`.
        let mut firsts: Vec<_> = lasts.iter().zip(1..).collect();
        firsts.sort_unstable();
        for (first, later) in firsts {
            for second in &lasts[later..] {
                write_line(&[prefix, b"\t", first, &second[..second.len() - 1]], out);
            }
        }
        Ok(())
    }
}
