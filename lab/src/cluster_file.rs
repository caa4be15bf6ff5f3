//! The file that describes a cluster's nodes, to emulate or to simulate them.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

use marla_common::Result;
use marla_common::cluster::{Cluster, EmulatedNode, Pace};
use marla_common::fault::MASTER;
use marla_common::options::{MOST_CORES, MOST_LOCAL_WORKERS};
use marla_common::text::{grouped, parse_size, parse_time};
use serde::Deserialize;
use toml::{Spanned, Table, Value};

use crate::toml_file::{TomlFile, plain};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ClusterToml {
    /// Bytes per second, for one core at 1 GHz and speed 1.
    rate: Option<Spanned<Value>>,
    nodes: Vec<Spanned<GroupToml>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupToml {
    name: String,
    count: Option<Value>,
    cores: Option<Value>,
    clock: Option<Value>,
    speed: Option<Value>,
    rack: Option<Value>,
    #[serde(default)]
    changes: Vec<SpeedChangeToml>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SpeedChangeToml {
    at: Value,
    speed: Value,
}

/// A group of equal nodes. If it has a count, its nodes are numbered. If not, it is a single node.
#[derive(Clone)]
pub(crate) struct NodeGroup {
    pub node: EmulatedNode,
    pub count: Option<u64>,
    /// Where the group starts in the file, for errors.
    offset: usize,
}

pub struct ClusterFile {
    pub(crate) file: TomlFile,
    pub(crate) groups: Vec<NodeGroup>,
}

/// The class of a node, which is its name without its number.
pub(crate) fn class_of(name: &str) -> &str {
    name.trim_end_matches(|character: char| character.is_ascii_digit())
}

fn positive(what: &str, value: f64) -> Result<f64, String> {
    if (1e-6..=1e15).contains(&value) {
        Ok(value)
    } else {
        Err(format!("{what} must be above 0, not {value}"))
    }
}

/// Reads a positive number, which may be in quotes. The default is 1.
fn number(what: &str, value: Option<&Value>) -> Result<f64, String> {
    let text = value.map_or("1".into(), plain);
    positive(what, text.trim().parse().map_err(|_| format!("{what} must be a number, not `{text}`"))?)
}

fn whole_number(what: &str, value: &Value) -> Result<u16, String> {
    let text = plain(value);
    text.trim().parse().map_err(|_| format!("{what} must be a whole number up to 65,535, not `{text}`"))
}

/// Bytes per second, from `6MB`, `6MB/s` or `50Mbit/s`.
pub(crate) fn parse_rate(text: &str) -> Result<f64, String> {
    let amount = text.trim_end_matches("/s");
    let (size, bits) = amount.strip_suffix("bit").map_or((amount, 1.0), |size| (size, 8.0));
    positive("a rate", parse_size(size)? as f64 / bits)
}

impl GroupToml {
    fn node(&self, rate: f64) -> Result<EmulatedNode, String> {
        if self.name.trim().is_empty() {
            return Err("the name is empty; give the nodes one, as in name = \"w\"".into());
        }
        let clock = number("clock", self.clock.as_ref())?;
        let cores = self.cores.as_ref().map_or(Ok(1), |cores| whole_number("cores", cores))?;
        let cores = positive("cores", cores.into())? as u32;
        let mut speeds = vec![(Duration::ZERO, number("speed", self.speed.as_ref())?)];
        for change in &self.changes {
            speeds.push((parse_time(&plain(&change.at))?, number("speed", Some(&change.speed))?));
        }
        speeds.sort_by_key(|&(at, _)| at);
        let rack = self.rack.as_ref().map(plain).unwrap_or_default();
        let pace = Pace { bytes_per_second: rate * clock, speeds };
        Ok(EmulatedNode { name: self.name.clone(), rack, cores: cores.min(MOST_CORES), clock, pace })
    }
}

impl ClusterFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(TomlFile::read(path)?)
    }

    pub fn parse(file: TomlFile) -> Result<Self> {
        let ClusterToml { rate, nodes } = file.parse()?;
        let rate = rate.map_or(Ok(1e6), |rate| {
            parse_rate(&plain(rate.get_ref())).map_err(|why| file.error_at(rate.span().start, &why))
        })?;
        let group = |written: &Spanned<GroupToml>| {
            let offset = written.span().start;
            let node = written.get_ref().node(rate).map_err(|why| file.error_at(offset, &why))?;
            let count =
                written.get_ref().count.as_ref().map(|count| whole_number("count", count)).transpose();
            Ok(NodeGroup {
                node,
                count: count.map_err(|why| file.error_at(offset, &why))?.map(u64::from),
                offset,
            })
        };
        let groups = nodes.iter().map(group).collect::<Result<_>>()?;
        Ok(Self { file, groups })
    }

    /// The nodes as the file has them.
    pub fn emulated(&self) -> Result<Cluster> {
        self.expand(&self.groups, MOST_LOCAL_WORKERS as usize)
    }

    pub(crate) fn expand(&self, groups: &[NodeGroup], most: usize) -> Result<Cluster> {
        let (mut nodes, mut numbers) = (Vec::new(), HashMap::new());
        let mut names = BTreeSet::from([MASTER.to_owned()]);
        for NodeGroup { node, count, offset } in groups {
            let mistake = |why: String| self.file.error_at(*offset, &why);
            for _ in 0..count.unwrap_or(1) {
                // A group continues the numbers of earlier groups with the same name, so that a class can span racks.
                let number = numbers.entry(&node.name).and_modify(|number| *number += 1).or_insert(0);
                let name = if count.is_some() { format!("{}{number}", node.name) } else { node.name.clone() };
                if !names.insert(name.clone()) {
                    return Err(mistake(format!("the name `{name}` is taken"))
                        .hint("give each node its own name, or a count"));
                } else if nodes.len() == most {
                    return Err(mistake(format!("a cluster has at most {} nodes", grouped(most as u64))));
                }
                nodes.push(EmulatedNode { name, ..node.clone() });
            }
        }
        if nodes.is_empty() {
            Err(self.file.error_at(0, "there are no nodes").hint("add a [[nodes]] table"))
        } else {
            Ok(Cluster { nodes })
        }
    }
}

/// The text of a cluster file for `cluster`, with every node `faster` times as fast.
pub(crate) fn to_toml(cluster: &Cluster, faster: f64) -> String {
    let table = |entries: Vec<(&str, Value)>| -> Table {
        entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    };
    let node = |node: &EmulatedNode| {
        let change = |&(at, speed): &(Duration, f64)| {
            table(vec![("at", at.as_secs_f64().into()), ("speed", (speed * faster).into())])
        };
        table(vec![
            ("name", node.name.as_str().into()),
            ("rack", node.rack.as_str().into()),
            ("cores", node.cores.into()),
            ("clock", node.clock.into()),
            ("changes", node.pace.speeds.iter().map(change).collect::<Vec<_>>().into()),
        ])
    };
    let rate = cluster.nodes.first().map_or(1.0, |node| node.pace.bytes_per_second / node.clock);
    let nodes: Vec<_> = cluster.nodes.iter().map(node).collect();
    table(vec![("rate", (rate.round() as i64).into()), ("nodes", nodes.into())]).to_string()
}
