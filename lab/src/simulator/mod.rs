//! One run in virtual time, of one job or of several in a pool. The scheduler, the worker machine and the pool's machine
//! are the real ones. Units, the network and faults are models.

mod faults;
mod network;
mod placement;
pub mod pool;
mod scene;
mod surroundings;
mod tarazu;
mod world;

use std::time::Duration;

use marla_common::Result;
use marla_common::cluster::{Cluster, EmulatedNode};
use marla_common::options::{DEFAULT_WAIT, Quorum, Rules, RunOptions};
use marla_common::ranks::Ranked;
use marla_report::Report;

use crate::cluster_file::class_of;
use crate::experiment::model::Model;
use crate::experiment::setting::{Place, Setting};
use crate::experiment::workload::Shape;
use placement::Blocks;
use scene::Scene;
use world::World;

pub use faults::is_modelled;
pub use network::bounded_duration;
pub use world::{CoreUse, Simulated};

pub fn run(setting: &Setting, cluster: &Cluster, seed: u64) -> Result<Simulated> {
    let scene = scene_of(setting, cluster, seed)?;
    match setting.model.allocation {
        Some(_) => World::run_alone(&Scene { cluster: &with_twins(cluster), ..scene }),
        None => World::run_alone(&scene),
    }
}

/// The report of the setting's units alone: with no faults, limits, chance, or cost for tasks and the network.
pub fn undisturbed(setting: &Setting, cluster: &Cluster, model: &Model) -> Result<Report> {
    let Model { rate, unit_cost, shuffle, .. } = *model;
    let model = Model { rate, unit_cost, shuffle, task_cost: Duration::ZERO, ..Model::default() };
    let options = RunOptions { faults: Vec::new(), ..simulated_options(setting) };
    let scene = Scene { cluster, options, model, shape: setting.shape, blocks: None, ranks: None, seed: 0 };
    World::run_alone(&scene).map(|simulated| simulated.report)
}

fn simulated_options(setting: &Setting) -> RunOptions {
    let mut options = setting.options.clone();
    options.rules.wait.get_or_insert(DEFAULT_WAIT);
    options.rules.quorum = Quorum::AllStarted;
    options
}

/// The job with its input placed.
fn scene_of<'a>(setting: &Setting, cluster: &'a Cluster, seed: u64) -> Result<Scene<'a>> {
    let (model, shape, options) = (setting.model, setting.shape, simulated_options(setting));
    let mut scene = Scene { cluster, options, model, shape, blocks: None, ranks: None, seed };
    let placed =
        |ranks: Option<&[Ranked]>| Blocks::place(cluster, ranks, shape.units, setting.replicas, seed);
    match setting.place {
        None => {}
        Some(Place::Even) => scene.blocks = Some(placed(None)),
        Some(Place::Ranks) => {
            let ranks = pilot(&scene)?;
            (scene.blocks, scene.ranks) = (Some(placed(Some(&ranks))), Some(ranks));
        }
        Some(Place::Tarazu) => {
            let (mut blocks, ranks) = (placed(None), tarazu::two_classes(&pilot(&scene)?));
            tarazu::rebind(&mut blocks, &ranks, &scene);
            (scene.blocks, scene.ranks) = (Some(blocks), Some(ranks));
        }
    }
    Ok(scene)
}

/// The nodes, and then a twin of each, on which every other allocation runs.
fn with_twins(cluster: &Cluster) -> Cluster {
    let twin = |(number, node): (usize, &EmulatedNode)| EmulatedNode {
        name: format!("{}{number}", class_of(&node.name)),
        ..node.clone()
    };
    let twins = (cluster.nodes.len()..).zip(&cluster.nodes).map(twin);
    Cluster { nodes: cluster.nodes.iter().cloned().chain(twins).collect() }
}

/// The ranks from a run of the map stage under `adaptive`, with no faults and no limit on the network.
fn pilot(scene: &Scene) -> Result<Vec<Ranked>> {
    let rules = Rules { quorum: Quorum::AllStarted, ..Rules::default() };
    let options = RunOptions { rules, faults: Vec::new(), ..scene.options.clone() };
    let model =
        Model { file_server: f64::INFINITY, rack_link: f64::INFINITY, allocation: None, ..scene.model };
    let shape = Shape { reducers: 0, ..scene.shape };
    World::run_alone(&Scene { options, model, shape, blocks: None, ranks: None, ..*scene })
        .map(|simulated| simulated.ranks)
}

/// The least time, in seconds, that each resource needs for its part of a job.
pub struct Bounds {
    pub cores: f64,
    pub file_server: f64,
    pub rack_links: f64,
}

pub fn bounds(setting: &Setting, cluster: &Cluster) -> Bounds {
    let (model, shape) = (&setting.model, &setting.shape);
    let bytes = shape.bytes as f64;
    let shuffled = if shape.reducers > 0 { bytes * model.shuffle } else { 0.0 };
    let unplaced = if setting.place.is_some() { 0.0 } else { 1.0 };
    let traffic =
        bytes * (unplaced + shape.other_traffic + model.shuffle) + network::REDUCE_TRAFFIC * shuffled;
    let cores: f64 = cluster.nodes.iter().map(|node| f64::from(node.cores)).sum();
    Bounds {
        cores: cluster.ideal_seconds(bytes + shuffled * model.reduce_effort)
            + model.unit_cost.as_secs_f64() * shape.units as f64 / cores,
        file_server: traffic / model.file_server,
        rack_links: traffic / model.rack_link / network::racks(cluster).1 as f64,
    }
}
