//! From `place`'s command line to a job.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use marla_common::text::{OsText, first_few, shown, size};
use marla_common::{Error, IoContext, Result};
use marla_job_traits::{JobKind, Prepared};
use marla_splitter::{Selection, find_inputs};
use marla_storage::fs;
use marla_storage::input::InputFile;
use marla_storage::placement::{FRAME, PlacedFile, Placement, identity};
use marla_storage::spec::{JobOptions, Output};

use super::assign::{MOST_COPIES, Rule, too_many_copies};
use super::kind::Place;
use super::partners::{self, Group, Partners};
use super::plan::{PlacePlan, Pruning};

const EVERYWHERE_UP_TO: u64 = 1 << 30;
/// Before the nodes are known, an array that goes to all of them counts as this many copies.
const USUAL_NODES: u64 = 16;

/// What is left out stays as the placement has it.
pub struct Request {
    pub inputs: Vec<PathBuf>,
    pub cache_dir: Option<PathBuf>,
    pub block_size: Option<u64>,
    pub replicas: Option<u32>,
    pub everywhere_up_to: Option<u64>,
    pub writer: Option<String>,
    pub spare_all_incapable: bool,
    /// Whether the files of an existing placement stay in it.
    pub extends: bool,
    pub rebalances: bool,
    pub prunes: bool,
}

pub fn is_placement(path: &Path) -> bool {
    fs::refreshed(path).is_file() && Placement::load(path).is_ok()
}

/// The other placements in the same folder. One that was copied, or made by the first release, is not known on the nodes.
fn placements_beside(output: &Path) -> Result<Vec<OsText>> {
    const FIRST_KEY: &[u8] = b"\"cache_dir\"";
    let starts_like_one = |path: &Path| {
        let mut start = Vec::new();
        path.is_file()
            && std::fs::File::open(path).and_then(|file| file.take(256).read_to_end(&mut start)).is_ok()
            && memchr::memmem::find(&start, FIRST_KEY).is_some()
    };
    let folder = output.parent().unwrap_or(output);
    let paths = folder.read_dir().doing("read", folder)?.flatten().map(|entry| entry.path());
    let is_other = |path: &PathBuf| path.canonicalize().is_ok_and(|real| real != output);
    Ok(paths
        .filter(|path| starts_like_one(path) && is_other(path) && is_placement(path))
        .map(OsText::new)
        .collect())
}

/// Blocks are parts of files, so naming an array places all of its file.
fn file_of(given: &Path) -> Result<PathBuf> {
    let (path, name) = marla_arrays::split_name(given);
    if marla_arrays::is_store(path) {
        return Err(Error::invalid(format!(
            "{} is a Zarr store, whose chunks marla does not place",
            shown(path)
        ))
        .hint("leave it out; jobs then read it from the shared filesystem"));
    }
    name.map(|_| marla_arrays::find(given)).transpose().map(|_| path.to_owned())
}

/// Thousands of blocks, so that each node's share can be met closely.
fn usual_block_size(groups: &[Group]) -> u64 {
    let copies = |group: &Group| if group.is_everywhere { USUAL_NODES } else { 1 };
    let total: u64 =
        groups.iter().flat_map(|group| group.parts.iter().map(|part| part.size() * copies(group))).sum();
    (total >> 13).next_power_of_two().clamp(FRAME as u64, 64 << 20)
}

impl Request {
    fn cache_dir(&self, earlier: Option<&Placement>, output: &Path) -> Result<OsText> {
        let lacks =
            |what: &str| Error::invalid(format!("{} is not a placement yet, and {what}", shown(output)));
        if earlier.is_none() && self.inputs.is_empty() && self.rebalances {
            return Err(lacks("there is nothing to rebalance").hint("check -o, or name the files to place"));
        } else if !self.extends && self.inputs.is_empty() {
            return Err(Error::invalid("--fresh forgets the placement's files, and none are named")
                .hint("name the files to place"));
        }
        match (&self.cache_dir, earlier) {
            (Some(given), _) => std::path::absolute(given).doing("use", given).map(OsText::new),
            (None, Some(earlier)) => Ok(earlier.cache_dir.clone()),
            (None, None) => {
                Err(lacks("--cache-dir is missing").hint("name a folder on each node's own disk"))
            }
        }
    }

    /// The files that are kept, and then the new ones, which have no blocks yet.
    fn files(&self, earlier: Vec<PlacedFile>, remarks: &mut Vec<String>) -> Result<Vec<PlacedFile>> {
        let given = self.inputs.iter().map(|given| file_of(given)).collect::<Result<Vec<_>>>()?;
        let named = find_inputs(&given, Selection::Data)?.files;
        let paths: HashSet<_> = named.iter().map(|file| file.path.clone()).collect();
        let (mut files, mut dropped) = (Vec::new(), Vec::new());
        for placed in earlier {
            if placed.file.is_unchanged()? {
                files.push(placed);
            } else if !paths.contains(&placed.file.path) {
                dropped.push(placed.file.path);
            }
        }
        if !dropped.is_empty() {
            let names = first_few(dropped.iter().map(OsText::to_string), 3, ", ");
            remarks.push(format!("no longer placed, since changed or gone: {names}"));
        }
        let asked = self.replicas.filter(|_| self.rebalances);
        files.iter_mut().for_each(|placed| placed.replicas = asked.or(Some(placed.wanted_replicas())));
        let replicas = self.replicas.or(files.last().and_then(|placed| placed.replicas)).or(Some(1));
        let mut known: HashSet<_> = files.iter().map(|placed| identity(&placed.file)).collect();
        let new = named.into_iter().filter(|file| known.insert(identity(file)));
        files.extend(new.map(|file| PlacedFile { file, replicas, blocks: Vec::new() }));
        Ok(files)
    }
}

pub fn prepare(request: Request, output: Output) -> Result<Prepared> {
    if output.is_folder {
        return Err(Error::invalid("a placement is a file, not a folder").hint("leave out the final / of -o"));
    }
    let replaced = is_placement(&output.path).then(|| Placement::load(&output.path)).transpose()?;
    let cache_dir = request.cache_dir(replaced.as_ref(), &output.path)?;
    let earlier = replaced.clone().filter(|_| request.extends);
    let (mut kept, mut remarks) =
        (earlier.clone().unwrap_or(Placement::new(cache_dir.clone(), 1)), Vec::new());
    kept.files = request.files(kept.files, &mut remarks)?;
    kept.spare_all_incapable |= request.spare_all_incapable;
    kept.everywhere_up_to = request.everywhere_up_to.or(kept.everywhere_up_to);

    let inputs: Vec<InputFile> = kept.files.iter().map(|placed| placed.file.clone()).collect();
    let room = kept.everywhere_up_to.unwrap_or(EVERYWHERE_UP_TO);
    let Partners { groups, too_large } = partners::find(&inputs, room);
    if !too_large.is_empty() && room > 0 {
        let names = first_few(too_large.iter().map(|&file| inputs[file].path.to_string()), 3, ", ");
        remarks.push(format!(
            "every node of a product would read all of {names}, but each gets only a part; --everywhere-up-to allows {}",
            size(room)
        ));
    }
    let usual = earlier.as_ref().map_or_else(|| usual_block_size(&groups), |earlier| earlier.block_size);
    kept.block_size = request.block_size.unwrap_or(usual);
    if let Some(earlier) =
        earlier.filter(|it| (&it.cache_dir, it.block_size) != (&cache_dir, kept.block_size))
    {
        let Placement { block_size, cache_dir, .. } = earlier;
        return Err(Error::invalid(format!(
            "{} has blocks of {block_size} bytes in {cache_dir}",
            output.path
        ))
        .hint("give the same --cache-dir and --block-size, or place everything anew with --fresh"));
    }
    let blocks = |placed: &PlacedFile| placed.file.size().div_ceil(kept.block_size);
    let copies =
        kept.files.iter().map(|placed| blocks(placed).saturating_mul(placed.wanted_replicas().into()));
    if copies.fold(0, u64::saturating_add) > MOST_COPIES {
        return Err(too_many_copies());
    }
    let counts: Vec<_> = kept.files.iter().map(blocks).collect();
    kept.files
        .iter_mut()
        .zip(counts)
        .for_each(|(placed, count)| placed.blocks.resize(count as usize, Vec::new()));

    let others = request.prunes.then(|| placements_beside(&output.path)).transpose()?;
    let pruning =
        others.map(|others| Pruning { replaced: replaced.is_some().then(|| output.path.clone()), others });
    let mut inherited =
        replaced.filter(|it| it.cache_dir == cache_dir).unwrap_or(Placement::new(cache_dir, 1));
    inherited.files.retain(PlacedFile::is_of_version_1);
    let rule = Rule { writer: request.writer, rebalances: request.rebalances };
    let plan = PlacePlan { kept, inherited, groups, rule, pruning, assigned: Default::default() };
    Ok(Prepared {
        remarks,
        ..Prepared::new(&Place, Place.spec(&JobOptions::default(), inputs, output), plan)
    })
}
