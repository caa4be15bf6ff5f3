//! `place` on the master: the stages that carry out an assignment, and the placement that results.
//!
//! The placement's file changes in one step, after the new copies have been made and before any old one is deleted. So
//! it lists only copies that exist, whenever the job is killed and whoever reads it meanwhile.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::OnceLock;

use marla_common::stage::{Foreseen, Role, Stage};
use marla_common::text::{OsText, first_few};
use marla_common::{Error, Result, Unit};
use marla_job_traits::{Plan, PlanContext, Staged, Step};
use marla_storage::fs;
use marla_storage::piece::Pieces;
use marla_storage::placement::Placement;

use super::assign::{Assigned, Rule, assign};
use super::partners::Group;
use super::stage::{Detail, Replica, Work};

const STAGED: &str = "output";

pub struct PlacePlan {
    /// Every file, with the copies that it has so far.
    pub kept: Placement,
    /// What the first release placed, whether or not it is kept.
    pub inherited: Placement,
    pub groups: Vec<Group>,
    pub rule: Rule,
    pub pruning: Option<Pruning>,
    /// Made once, for the nodes that are there at the start.
    pub assigned: OnceLock<Assigned>,
}

pub struct Pruning {
    /// The placement that this job replaces, if there is one.
    pub replaced: Option<OsText>,
    /// The placements that lie beside it.
    pub others: Vec<OsText>,
}

impl PlacePlan {
    /// The copies that belong on the nodes that are there. Each node's come together, so that its tasks are few ranges.
    fn replicas(&self, Assigned { placement, present }: &Assigned) -> Vec<Replica> {
        let (mut replicas, present): (_, HashSet<_>) = (Vec::new(), present.iter().collect());
        for (file, (planned, kept)) in placement.files.iter().zip(&self.kept.files).enumerate() {
            for (block, (holders, old)) in (0..).zip(planned.blocks.iter().zip(&kept.blocks)) {
                let nodes = holders.iter().filter(|node| present.contains(node));
                replicas.extend(nodes.map(|&node| Replica {
                    file,
                    block,
                    node,
                    is_old: old.contains(&node),
                }));
            }
        }
        replicas.sort_by_key(|replica| replica.node);
        replicas
    }

    fn copy_stage(&self, assigned: &Assigned) -> Step<Detail> {
        let (replicas, placement) = (self.replicas(assigned), assigned.placement.clone());
        let sizes = replicas.iter().filter(|replica| !replica.is_old).map(|replica| {
            let bytes = placement.bytes_of(placement.files[replica.file].file.size(), replica.block);
            bytes.end - bytes.start
        });
        let stage = pinned("copy", replicas.len(), sizes.sum());
        Step::Run(stage, Detail { placement, work: Work::Copy { replicas, reads_old: self.rule.rebalances } })
    }

    /// The plan, without the copies that could not be made. Their blocks stay where they were.
    fn result(&self, assigned: &Assigned, copied: &Pieces) -> Result<Placement> {
        let (replicas, mut placement) = (self.replicas(assigned), assigned.placement.clone());
        let outcomes = replicas.iter().zip(copied.all());
        let failed: Vec<_> =
            outcomes.filter(|(_, kept)| kept.is_left_out()).map(|(replica, _)| replica).collect();
        if failed.len() == replicas.len() && !replicas.is_empty() {
            return Err(Error::failed(format!("no node could write a copy under {}", placement.cache_dir))
                .hint("check --cache-dir on the nodes"));
        }
        for &Replica { file, block, node, .. } in failed.into_iter().filter(|replica| !replica.is_old) {
            let holders = &mut placement.files[file].blocks[block as usize];
            holders.retain(|&holder| holder != node);
            let mut old = self.kept.files[file].blocks[block as usize].iter().copied();
            holders.extend(old.find(|node| assigned.present.contains(node) && !holders.contains(node)));
        }
        Ok(placement)
    }
}

fn pinned(name: &str, units: usize, bytes: u64) -> Stage {
    Stage { role: Role::Pinned, ..Stage::new(name, units as u64, bytes) }
}

/// As it is stored: without the names of nodes that are gone and hold nothing.
fn stored(mut placement: Placement, present: &[u32]) -> Vec<u8> {
    let holders = placement.files.iter().flat_map(|file| file.blocks.iter().flatten());
    let named: BTreeSet<u32> = holders.chain(present).copied().collect();
    let places: HashMap<u32, u32> = named.iter().copied().zip(0..).collect();
    placement.nodes = named.iter().map(|&node| placement.nodes[node as usize].clone()).collect();
    let holders = placement.files.iter_mut().flat_map(|file| file.blocks.iter_mut().flatten());
    holders.for_each(|node| *node = places[node]);
    serde_json::to_vec(&placement).expect("marla's stored types have string keys")
}

fn ensure_all_pruned(Assigned { placement, present }: &Assigned, pruned: &Pieces) -> Result<()> {
    let failed = present.iter().zip(pruned.all()).filter(|(_, kept)| kept.is_left_out());
    let names: Vec<_> = failed.map(|(&node, _)| &placement.nodes[node as usize]).collect();
    match names.is_empty() {
        true => Ok(()),
        false => Err(Error::failed(format!("could not prune on {}", first_few(names, 5, ", ")))),
    }
}

impl Plan for PlacePlan {
    type Stage = Detail;
    type End = Staged;

    fn next(&self, context: &PlanContext) -> Result<Step<Detail>> {
        let assigned = match self.assigned.get() {
            Some(assigned) => assigned,
            None => {
                let assigned = assign(&self.kept, &self.groups, &self.rule, &context.nodes)?;
                self.assigned.get_or_init(|| assigned)
            }
        };
        let nodes = assigned.present.clone();
        let (copied, pruned) = match &context.finished[..] {
            [] => {
                let stage = pinned("claim", nodes.len(), 0);
                let work = Work::Claim { nodes, inherited: self.inherited.clone() };
                return Ok(Step::Run(stage, Detail { placement: assigned.placement.clone(), work }));
            }
            [_] => return Ok(self.copy_stage(assigned)),
            [_, copied, rest @ ..] => (copied, rest.first()),
        };
        let placement = self.result(assigned, copied)?;
        let bytes = stored(placement.clone(), &nodes);
        if let Some(Pruning { replaced, others }) = self.pruning.as_ref().filter(|_| pruned.is_none()) {
            // The commit comes too late for this, since the workers have left by then.
            replaced.as_ref().map_or(Ok(()), |path| fs::save(path, &bytes))?;
            let stage = pinned("prune", nodes.len(), 0);
            return Ok(Step::Run(
                stage,
                Detail { placement, work: Work::Prune { nodes, others: others.clone() } },
            ));
        }
        pruned.map_or(Ok(()), |pruned| ensure_all_pruned(assigned, pruned))?;
        fs::save(&context.staging.join(STAGED), &bytes)?;
        Ok(Step::Done(Staged(STAGED.into())))
    }

    fn outline(&self, _: &PlanContext) -> Vec<Foreseen> {
        let prune = self.pruning.as_ref().map(|_| "prune");
        ["claim", "copy"].into_iter().chain(prune).map(Foreseen::moving).collect()
    }

    fn describe(&self, detail: &Detail, unit: Unit) -> String {
        let node = detail.node(unit);
        match &detail.work {
            Work::Copy { replicas, .. } => {
                let Replica { file, block, .. } = replicas[unit as usize];
                format!("block {block} of {} for {node}", detail.placement.files[file].file.path)
            }
            Work::Claim { .. } | Work::Prune { .. } => format!("{} on {node}", detail.placement.cache_dir),
        }
    }

    fn pin(&self, detail: &Detail, unit: Unit) -> Option<String> {
        Some(detail.node(unit).to_owned())
    }
}
