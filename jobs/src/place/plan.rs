//! `place` on the master: which node gets which block, and the placement that results.

use std::collections::HashMap;
use std::sync::OnceLock;

use marla_common::stage::{Role, Stage};
use marla_common::{Error, Result, Unit, checksum};
use marla_job_traits::{Plan, PlanContext, Staged, Step};
use marla_scheduler::actcap::ring::Ring;
use marla_storage::fs;
use marla_storage::input::InputFile;
use marla_storage::piece::Pieces;
use marla_storage::placement::{PlacedFile, Placement, identity};

use super::replicas::{Detail, Replica, Rule};

const STAGED: &str = "output";

pub struct PlacePlan {
    inputs: Vec<InputFile>,
    /// What is already placed and has not changed since.
    kept: Placement,
    rule: Rule,
    detail: OnceLock<Detail>,
}

impl PlacePlan {
    pub fn new(inputs: Vec<InputFile>, kept: Placement, rule: Rule) -> Self {
        Self { inputs, kept, rule, detail: OnceLock::new() }
    }

    fn assign(&self, context: &PlanContext) -> Result<Detail> {
        let mut nodes = context.nodes.clone();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let find = |name: &String| {
            let missing = || {
                Error::invalid(format!("--writer {name} is not among the nodes"))
                    .hint("name a node that joins the job")
            };
            nodes.iter().position(|node| node.name == *name).ok_or_else(missing)
        };
        let (writer, ring) = (
            self.rule.writer.as_ref().map(find).transpose()?,
            Ring::new(&nodes, self.rule.spare_all_incapable),
        );
        let mut placement = Placement { files: Vec::new(), ..self.kept.clone() };
        placement.nodes.extend(
            nodes.iter().map(|node| node.name.clone()).filter(|name| !self.kept.nodes.contains(name)),
        );
        let places: HashMap<_, _> = placement.nodes.iter().zip(0..).collect();
        let (mut replicas, mut placed): (_, std::collections::HashSet<_>) =
            (Vec::new(), self.kept.by_identity().into_keys().collect());
        for (input, file) in self.inputs.iter().enumerate().filter(|(_, file)| placed.insert(identity(file)))
        {
            for block in 0..file.size().div_ceil(placement.block_size) {
                let id = checksum(block, file.path.bytes());
                let positions = (0..self.rule.replicas)
                    .map(|replica| (checksum(id, &replica.to_le_bytes()) >> 11) as f64 / (1u64 << 53) as f64);
                replicas.extend(
                    ring.place(writer, positions)
                        .into_iter()
                        .map(|node| (input, block, places[&nodes[node].name])),
                );
            }
        }
        Ok(Detail { placement, replicas })
    }

    /// Lists the copies that were really made.
    fn result(&self, detail: &Detail, copied: &Pieces) -> Result<Placement> {
        let made = detail.replicas.iter().zip(copied.all()).filter(|(_, kept)| !kept.is_left_out());
        let mut files: std::collections::BTreeMap<usize, PlacedFile> = Default::default();
        for (&(input, block, node), _) in made {
            let file = &self.inputs[input];
            let blocks = || vec![Vec::new(); file.size().div_ceil(self.kept.block_size) as usize];
            files.entry(input).or_insert_with(|| PlacedFile { file: file.clone(), blocks: blocks() }).blocks
                [block as usize]
                .push(node);
        }
        if files.is_empty() && !detail.replicas.is_empty() {
            return Err(Error::failed(format!("no node could write a copy under {}", self.kept.cache_dir))
                .hint("check --cache-dir on the nodes"));
        }
        Ok(Placement {
            files: self.kept.files.iter().cloned().chain(files.into_values()).collect(),
            ..detail.placement.clone()
        })
    }
}

impl Plan for PlacePlan {
    type Stage = Detail;
    type End = Staged;

    fn next(&self, context: &PlanContext) -> Result<Step<Detail>> {
        if let Some((copied, detail)) = context.finished.first().zip(self.detail.get()) {
            fs::save(
                &context.staging.join(STAGED),
                &serde_json::to_vec(&self.result(detail, copied)?).unwrap_or_default(),
            )?;
            return Ok(Step::Done(Staged(STAGED.into())));
        }
        let assigned = self.assign(context)?;
        let detail = self.detail.get_or_init(|| assigned);
        let size = |&(input, block, _): &Replica| {
            (self.inputs[input].size() - block * self.kept.block_size).min(self.kept.block_size)
        };
        let stage = Stage::new("copy", detail.replicas.len() as u64, detail.replicas.iter().map(size).sum());
        // By way of a JSON value, whose keys are sorted: journals depend on this hash.
        let inputs_hash = checksum(0, serde_json::json!(detail).to_string().as_bytes());
        Ok(Step::Run(Stage { role: Role::Pinned, inputs_hash, ..stage }, detail.clone()))
    }

    /// The master cannot see a node's disk. Whoever reads a copy checks it.
    fn is_sound(&self, _: &PlanContext, _: &Detail, _: Unit, _: &Pieces) -> bool {
        true
    }

    fn describe(&self, detail: &Detail, unit: Unit) -> String {
        let (input, block, node) = detail.replicas[unit as usize];
        format!("block {block} of {} for {}", self.inputs[input].path, detail.placement.nodes[node as usize])
    }

    fn pin(&self, detail: &Detail, unit: Unit) -> Option<String> {
        let (.., node) = detail.replicas[unit as usize];
        Some(detail.placement.nodes[node as usize].clone())
    }
}
