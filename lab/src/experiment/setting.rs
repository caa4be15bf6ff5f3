//! One cell of the grid, checked and ready to run.

use std::path::PathBuf;

use marla_common::cluster::{Cluster, Pace};
use marla_common::options::RunOptions;
use marla_dependencies::Roots;

use super::baseline::Work;
use super::mix::InMix;
use super::model::Model;
use super::nodes::OutsideLoad;
use super::workload::{Shape, Workload};
use crate::cluster_file::class_of;
use crate::fit::Fitting;

/// How the input's blocks are put on the nodes before the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Even,
    /// According to the ranks that a trial run finds first.
    Ranks,
    /// Evenly. The tasks are then assigned to nodes as the Tarazu paper does.
    Tarazu,
}

pub struct Setting {
    /// A hash of everything that its results depend on. Stored runs are found by it.
    pub id: String,
    /// The index of its value on each axis.
    pub choices: Vec<usize>,
    pub workload: Workload,
    /// A hash of the job, its own options and its input. Settings that share it should give the same output.
    pub computation: u64,
    pub work: Work,
    /// With a cluster, the summed speeds of the cores that the job can use. Real nodes are known only once they have run.
    pub capacity: Option<f64>,
    pub flags: Vec<String>,
    pub options: RunOptions,
    /// Where the search for the files that it depends on starts.
    pub roots: Roots,
    pub ranks: Option<PathBuf>,
    pub place: Option<Place>,
    pub replicas: usize,
    /// Two classes whose ratio of speeds is followed through the run.
    pub watch: Option<[String; 2]>,
    /// Only a simulation reads these four.
    pub fitting: Option<Fitting>,
    pub mix: Option<InMix>,
    pub model: Model,
    pub shape: Shape,
    pub(super) cluster: Option<Cluster>,
    pub(super) load: Option<OutsideLoad>,
}

impl Setting {
    /// The emulated or simulated nodes, with the outside load for this seed. `None` if the nodes are real.
    pub fn cluster(&self, seed: u64) -> Option<Cluster> {
        let mut cluster = self.cluster.clone()?;
        self.load.inspect(|load| load.put_on(&mut cluster, seed));
        Some(cluster)
    }

    /// The simulated nodes, at this model's rate, and each at its first speed for good.
    pub(crate) fn steady_cluster(&self, model: &Model) -> Option<Cluster> {
        let mut cluster = self.cluster.clone()?;
        for Pace { speeds, .. } in cluster.nodes.iter_mut().map(|node| &mut node.pace) {
            speeds.retain(|(at, _)| at.is_zero());
        }
        model.set_rates(&mut cluster);
        Some(cluster)
    }

    pub(super) fn simulate_with(&mut self, model: Model) {
        self.model = model;
        self.cluster.iter_mut().for_each(|cluster| model.set_rates(cluster));
    }

    /// Whether some node may be of this class. Real nodes may have any name.
    pub fn may_have_class(&self, class: &str) -> bool {
        let has = |cluster: &Cluster| cluster.nodes.iter().any(|node| class_of(&node.name) == class);
        self.cluster.as_ref().is_none_or(has)
    }

    /// The arguments of `marla`, with these inputs and options.
    pub fn arguments<T: From<String>>(&self, inputs: Vec<T>, options: Vec<T>) -> Vec<T> {
        let Workload { job, command, .. } = &self.workload;
        let own = |words: &[String]| words.iter().cloned().map(T::from).collect();
        let dashes = if command.is_empty() { Vec::new() } else { vec!["--".into()] };
        let parts = [own(&["run".into(), job.clone()]), inputs, options, own(&dashes), own(command)];
        parts.into_iter().flatten().collect()
    }
}
