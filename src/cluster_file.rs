//! The file of `--cluster`: nodes to emulate, or real hosts with their racks.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::Path;

use marla_common::Result;
use marla_common::cluster::Cluster;
use marla_common::options::MOST_CORES;
use marla_lab::cluster_file::ClusterFile;
use marla_lab::toml_file::{TomlFile, plain};
use marla_launch::{Host, hosts_in};
use serde::Deserialize;
use toml::{Spanned, Table, Value};

pub enum Described {
    Emulated(Cluster),
    /// Real hosts, and the rack of each by its node's name.
    Real {
        hosts: Vec<Host>,
        racks: BTreeMap<String, String>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostsToml {
    hosts: Spanned<Vec<Spanned<HostGroupToml>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostGroupToml {
    names: String,
    cores: Option<NonZeroU16>,
    rack: Option<Value>,
}

pub fn load(path: &Path) -> Result<Described> {
    let file = TomlFile::read(path)?;
    if !file.parse::<Table>()?.contains_key("hosts") {
        return ClusterFile::parse(file)?.emulated().map(Described::Emulated);
    }
    let (written, mut hosts, mut racks) = (file.parse::<HostsToml>()?.hosts, Vec::new(), BTreeMap::new());
    for group in written.get_ref() {
        let (offset, HostGroupToml { names, cores, rack }) = (group.span().start, group.get_ref());
        let cores = cores.map(|cores| MOST_CORES.min(cores.get().into()));
        for host in hosts_in(names, cores).map_err(|error| file.blame(offset, error))? {
            if racks.insert(host.name().to_owned(), rack.as_ref().map(plain).unwrap_or_default()).is_some() {
                let error = file.error_at(offset, &format!("{} is named twice", host.name()));
                return Err(error.hint("a host is in one rack"));
            }
            hosts.push(host);
        }
    }
    if hosts.is_empty() {
        return Err(file
            .error_at(written.span().start, "there are no hosts")
            .hint("write names = \"node[01-16]\""));
    }
    Ok(Described::Real { hosts, racks })
}
