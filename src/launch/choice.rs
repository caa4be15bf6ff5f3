//! Which launcher a command line, and the allocation that it runs in, ask for.

use std::ffi::OsString;

use clap::{Args, value_parser};
use marla_common::{Error, Result};
use marla_storage::system::variable;

use super::host_list::{self, Host};
use super::{LocalWorker, Workers, sbatch, srun, ssh};

#[derive(Args)]
pub struct LaunchArgs {
    /// Start a worker by ssh on each of these hosts: names, ranges such as node[01-16], or a file
    #[arg(long, value_name = "LIST", help_heading = "Workers")]
    hosts: Option<OsString>,
    /// What reaches a host; it is run as `CMD HOST sh` [default: ssh -T -o BatchMode=yes -o LogLevel=ERROR]
    #[arg(long, value_name = "CMD", help_heading = "Workers")]
    ssh: Option<String>,
    /// Submit allocations for workers with these arguments to sbatch, and cancel them at the end
    #[arg(long, value_name = "SBATCH ARGS", allow_hyphen_values = true, conflicts_with = "hosts")]
    #[arg(help_heading = "Workers")]
    slurm: Option<String>,
    /// How many allocations --slurm keeps queued or running [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000), help_heading = "Workers")]
    allocations: Option<u32>,
    /// How many allocations that have ended --slurm may replace, in all [default: 20]
    #[arg(long, value_name = "N", help_heading = "Workers")]
    replacements: Option<u32>,
}

fn words(flag: &str, text: &str) -> Result<Vec<String>> {
    shell_words::split(text).map_err(|error| {
        Error::invalid(format!("{flag} `{text}`: {error}")).hint("quote its words as in a shell")
    })
}

impl LaunchArgs {
    /// Without a flag: every node of the allocation that marla is in, else one local worker.
    pub fn choose(&self) -> Result<Workers> {
        if let Some(arguments) = &self.slurm {
            let (at_once, replacements) = (self.allocations.unwrap_or(1), self.replacements.unwrap_or(20));
            return sbatch::Request::new(words("--slurm", arguments)?, at_once, replacements)
                .map(Workers::Sbatch);
        }
        if self.allocations.is_some() {
            return Err(Error::invalid("--allocations counts what --slurm submits, and there is no --slurm")
                .hint("add --slurm \"SBATCH ARGS\", or leave it out"));
        }
        if let Some(list) = &self.hosts {
            return self.over_ssh(host_list::given(list)?);
        }

        // A job that a worker's program starts has that program's share of the allocation, not all of it.
        if variable("MARLA_NODE").is_none() {
            if let Some(allocation) = srun::Allocation::find(variable)? {
                return Ok(allocation.only_this_node(variable).map_or(Workers::Srun(allocation), alone));
            }
            match host_list::of_allocation(variable)?.as_deref() {
                Some([host]) if host.is_this_one() => return Ok(alone(host.clone())),
                Some(hosts) => return self.over_ssh(hosts.to_vec()),
                None => {}
            }
        }
        Ok(Workers::Local(LocalWorker::sharing_cores(1)))
    }

    pub fn over_ssh(&self, hosts: Vec<Host>) -> Result<Workers> {
        ssh::Hosts::new(words("--ssh", self.ssh.as_deref().unwrap_or(ssh::COMMAND))?, hosts).map(Workers::Ssh)
    }
}

/// An allocation of just this node needs neither a launcher nor a port that others can reach.
fn alone(host: Host) -> Workers {
    let cores = host.cores.unwrap_or_else(crate::machine::cores);
    Workers::Local(vec![LocalWorker { name: host.name().to_owned(), cores }])
}
