//! `each` on the master.

use std::path::Path;
use std::sync::Arc;

use marla_common::item_files::ItemFile;
use marla_common::stage::{MAP, SizedBy, Stage};
use marla_common::text::grouped;
use marla_common::{Result, Unit};
use marla_dependencies::Roots;
use marla_job_traits::{Items, JobKind, Plan, PlanContext, Prepared, Step};
use marla_storage::fs;
use marla_storage::input::InputFile;
use marla_storage::spec::{JobOptions, Output};

use super::kind::Each;
use super::list::{self, List, has_outer_space};
use super::named_files::NamedFiles;
use super::template::{Part, Template, Word};
use crate::assemble::{Arrangement, Assembled};
use crate::programs::Programs;
use crate::version_1::SpoilsUnfinished;

struct ListedItems {
    list: List,
    named_files: NamedFiles,
}

struct EachPlan {
    items: Arc<ListedItems>,
    /// `None` if the list came through a pipe.
    list_file: Option<InputFile>,
}

/// Refuses a command that cannot start, or that would run its items as code.
pub fn check_command(programs: &mut Programs, template: &Template) -> Result<()> {
    let command = &template.command;
    template.ensure_items_stay_text()?;
    if let Some(program) = command.first().filter(|_| template.words()[0].is_fixed()) {
        programs.add_program(&program.0).map_err(|error| template.with_shell_hint(error))?;
    }
    programs.add_scripts(command.iter().map(|word| &*word.0));
    Ok(())
}

/// For a sweep, which keeps no stamp for each item: adds what the command names, and the files of the first items.
pub fn add_all_named(roots: &mut Roots, template: &Template, list: Option<&InputFile>) -> Result<()> {
    const MOST_ITEMS: u64 = 1000;
    let (named_files, list) =
        (NamedFiles::new(template), list.map(List::read).transpose()?.unwrap_or_default());
    named_files.add_to(roots, &list);
    roots.known.clear();
    let files =
        (0..list.count().min(MOST_ITEMS)).flat_map(|unit| named_files.of_item(list.item(unit), unit + 1));
    roots.data.extend(files.map(|file| file.path.to_path_buf()));
    Ok(())
}

pub fn prepare(list: &Path, template: Template, output: Output, runs_here: bool) -> Result<Prepared> {
    let file = (!list::is_piped(list)).then(|| InputFile::find(list)).transpose().map_err(|error| {
        error.hint("the list is a file with an item on each line, as from: ls DIR/* > list; or - for a pipe")
    })?;
    let list = file.as_ref().map_or_else(|| List::read_piped(list), List::read)?;
    let mut programs = Programs::new(runs_here);
    check_command(&mut programs, &template)?;
    let (named_files, mut roots) = (NamedFiles::new(&template), programs.into_roots());
    named_files.add_to(&mut roots, &list);
    // The list is known by its bytes.
    roots.known.extend(file.iter().map(|file| file.path.to_path_buf()));
    let version_1_faults = has_odd_folders(&template, &list)
        .then(|| Arc::new(SpoilsUnfinished("gave {//} another meaning than GNU parallel does")) as _);
    let options = JobOptions { settings: (), commands: template, joining: () };
    let mut spec = Each.spec(&options, Vec::from_iter(file.clone()), output);
    spec.checksum = Some(list.checksum());
    let items = Arc::new(ListedItems { list, named_files });
    let plan = Assembled::new(EachPlan { items: items.clone(), list_file: file }, &spec.output);
    Ok(Prepared { roots, items: Some(items), version_1_faults, ..Prepared::new(&Each, spec, plan) })
}

/// Whether `{//}` is applied to an item that ends in a slash, or has two in a row.
fn has_odd_folders(template: &Template, list: &List) -> bool {
    let is_odd = |item: &[u8]| item.ends_with(b"/") || item.windows(2).any(|pair| pair == b"//");
    template.words().iter().flat_map(Word::parts).any(|part| part == Part::Folder)
        && (0..list.count()).any(|unit| is_odd(list.item(unit)))
}

impl Items for ListedItems {
    fn count(&self) -> u64 {
        self.list.count()
    }

    fn files(&self, item: Unit) -> Vec<ItemFile> {
        self.named_files.of_item(self.list.item(item), item + 1)
    }
}

impl Plan for EachPlan {
    type Stage = ();
    type End = Arrangement;

    fn next(&self, context: &PlanContext) -> Result<Step<(), Arrangement>> {
        if let Some(ran) = context.finished.first() {
            return Ok(Step::Done(Arrangement::of(ran)));
        }
        if self.list_file.is_none() {
            fs::replace(&list::copy_in(&context.scratch), self.items.list.text(), false)?;
        }
        let stage = Stage::new(MAP, self.items.count(), 0);
        Ok(Step::Run(Stage { may_skip: true, is_main: true, sized_by: SizedBy::Items, ..stage }, ()))
    }

    fn describe(&self, (): &(), unit: Unit) -> String {
        let list = self.list_file.as_ref().map_or(list::PIPED.into(), |file| file.path.to_string());
        let (item, number) = (String::from_utf8_lossy(self.items.list.item(unit)), grouped(unit + 1));
        if has_outer_space(&item) {
            format!("item {number} of {list} ({:?})", format!("{item:.300}"))
        } else {
            format!("item {number} of {list} ({item:.300})")
        }
    }
}
