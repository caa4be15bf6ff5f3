//! Lists each node's neighbours. It reads edges `p,q`, and writes lines `node⇥from{…}:to{…}` with the neighbours in
//! byte order.

use super::fields::{content, split_first};
use crate::api::{Emitter, Job, MapReduce, Output, Result, Values};

/// A value's first byte gives the edge's direction. Values arrive sorted, so a reducer gets all incoming edges before
/// the outgoing ones.
const FROM: u8 = 0;
const TO: u8 = 1;

pub fn job() -> Job {
    Job::new("adjacency-list", "List each node's neighbours, from a list of edges", |_| Ok(AdjacencyList))
}

struct AdjacencyList;

impl MapReduce for AdjacencyList {
    fn map(&self, line: &[u8], out: &mut Emitter<'_>) -> Result {
        let Some(line) = content(line)? else { return Ok(()) };
        let ends = split_first(line, b',').map(|(p, q)| (p.trim_ascii(), q.trim_ascii()));
        let ends = ends.filter(|(p, q)| !p.is_empty() && !q.is_empty() && !q.contains(&b','));
        let (p, q) = ends.ok_or("a line must be two nodes with a comma between them")?;
        out.emit(p, &[&[TO], q].concat());
        out.emit(q, &[&[FROM], p].concat());
        Ok(())
    }

    fn reduce(&self, node: &[u8], neighbours: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        out.write(node);
        out.write(b"\tfrom{");
        let mut last = None;
        while let Some((&direction, neighbour)) = neighbours.next().and_then(<[u8]>::split_first) {
            if last == Some(direction) {
                out.write(b",");
            } else if direction == TO {
                out.write(b"}:to{");
            }
            out.write(neighbour);
            last = Some(direction);
        }
        out.write(if last == Some(TO) { b"}\n" } else { b"}:to{}\n" });
        Ok(())
    }
}
