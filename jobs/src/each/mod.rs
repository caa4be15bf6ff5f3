//! `each`: one run of a program for every line of a list, with the line as an argument and no shell.

mod list;
mod named_files;
mod scripts;
mod template;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use marla_common::counters::Counters;
use marla_common::item_files::ItemFile;
use marla_common::piece::Piece;
use marla_common::stage::{MAP, Stage, to_value};
use marla_common::text::{OsText, grouped};
use marla_common::{Error, ErrorKind, Result, Unit};
use marla_dependencies::{Roots, stamp_item_files};
use marla_job_traits::{Execute, FirstRelease, Plan, PlanContext, Produced, StageContext, Step, UnitContext};
use marla_storage::fs;
use marla_storage::input::InputFile;
use marla_storage::piece::Pieces;
use marla_storage::spec::{JobSpec, Output};

use crate::Prepared;
use crate::pipeline::assemble::{self, Arrangement};
use crate::programs::{Programs, Run};
use list::List;
use named_files::NamedFiles;
pub use template::Template;
use template::{Part, Word, command_line};

pub const KIND: &str = "each";

struct EachPlan {
    list: List,
    named_files: NamedFiles,
    spec: JobSpec,
}

/// Refuses a command that cannot start, or that would run its items as code.
pub fn check_command(programs: &mut Programs, template: &Template) -> Result<()> {
    let command = &template.command;
    template.ensure_items_stay_text()?;
    if let Some(program) = command.first().filter(|_| template.words()[0].is_fixed()) {
        programs.add_program(&program.0).map_err(|error| with_shell_hint(error, command))?;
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

fn with_shell_hint(error: Error, command: &[OsText]) -> Error {
    let is_one_string = command.first().is_some_and(|program| program.bytes().contains(&b' '));
    let has_operator = command.iter().any(|word| matches!(word.bytes(), b"|" | b">" | b">>" | b"<" | b"&&"));
    let advice = r#"each uses no shell: give each argument apart, or write -- sh -c 'PROGRAM "$1" > "$2"' _ {} {.}.out"#;
    if is_one_string || has_operator { error.hint(advice) } else { error }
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
    let spec = JobSpec {
        checksum: Some(list.checksum()),
        commands: to_value(&template),
        ..JobSpec::new(KIND, Vec::from_iter(file), &(), output)
    };
    Ok(Prepared { spec: spec.clone(), plan: Box::new(EachPlan { list, named_files, spec }), roots })
}

impl Plan for EachPlan {
    fn next(&self, context: &PlanContext) -> Result<Step> {
        match &context.finished[..] {
            [] => {
                if self.spec.inputs.is_empty() {
                    fs::replace(&list::copy_in(&context.scratch), self.list.text(), false)?;
                }
                Ok(Step::Run(Stage { may_skip: true, ..Stage::new(MAP, self.list.count(), 0) }))
            }
            [ran, assembled @ ..] => {
                assemble::next(context, &self.spec.output, ran, Arrangement::default(), assembled)
            }
        }
    }

    fn is_sound(&self, context: &PlanContext, stage: &Stage, unit: Unit, journalled: &Pieces) -> bool {
        assemble::is_sound(context, &self.spec.output, stage, unit, journalled)
    }

    fn is_in_output(&self, output: &Path, _: Unit, piece: Piece) -> bool {
        assemble::is_in(output, &self.spec.output, piece)
    }

    fn fault_of(&self, old: &FirstRelease<'_>) -> Option<String> {
        let words = self.spec.commands::<Template>().ok()?.words();
        let has_folder = words.iter().flat_map(Word::parts).any(|part| part == Part::Folder);
        let is_odd = |item: &[u8]| item.ends_with(b"/") || item.windows(2).any(|pair| pair == b"//");
        (has_folder && !old.is_finished && (0..self.list.count()).any(|unit| is_odd(self.list.item(unit))))
            .then(|| "gave {//} another meaning than GNU parallel does".into())
    }

    fn item_count(&self) -> Option<u64> {
        Some(self.list.count())
    }

    fn item_files(&self, item: Unit) -> Vec<ItemFile> {
        self.named_files.of_item(self.list.item(item), item + 1)
    }

    fn describe(&self, stage: &Stage, unit: Unit) -> String {
        if stage.name != MAP {
            return assemble::describe(&self.spec.output, unit);
        }
        let list = self.spec.inputs.first().map_or(list::PIPED.into(), |file| file.path.to_string());
        let (item, number) = (String::from_utf8_lossy(self.list.item(unit)), grouped(unit + 1));
        if has_outer_space(&item) {
            format!("item {number} of {list} ({:?})", format!("{item:.300}"))
        } else {
            format!("item {number} of {list} ({item:.300})")
        }
    }
}

/// Such a space belongs to the item, but is seldom meant, and cannot be seen.
fn has_outer_space(item: &str) -> bool {
    item.trim() != item
}

struct Each {
    stage: StageContext,
    list: List,
    template: Template,
    words: Vec<Word>,
    named_files: NamedFiles,
    roots: Roots,
}

pub fn executor(stage: StageContext) -> Result<Box<dyn Execute>> {
    if stage.manifest.stage.name != MAP {
        return assemble::executor(stage);
    }
    let (job, options) = (&stage.manifest.job, &stage.manifest.options);
    let piped = || List::of(fs::read_expected(&list::copy_in(&stage.scratch))?, list::PIPED);
    let (list, template): (_, Template) =
        (job.inputs.first().map_or_else(piped, List::read)?, job.commands()?);
    let (named_files, roots) =
        (NamedFiles::new(&template), Roots::default().of_job(job, options, &stage.job_dir));
    Ok(Box::new(Each { stage, list, words: template.words(), template, named_files, roots }))
}

impl Execute for Each {
    fn run(&self, unit: &UnitContext<'_>) -> Result<Produced> {
        let item = self.list.item(unit.unit);
        let words = command_line(&self.words, item, unit.unit + 1);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        let shown = shell_words::join(words.iter().map(|word| word.to_string_lossy()));
        let (mut piece, mut counters) = (unit.writer(), Counters::new());
        let run = Run::new("program", shown, command, OsStr::from_bytes(item), &self.stage, unit);
        run.finish(&self.stage, unit, &mut counters, None, &mut |bytes| piece.write(bytes)).map_err(
            |error| match String::from_utf8_lossy(item) {
                _ if error.kind != ErrorKind::Failed => error,
                text if has_outer_space(&text) => error.hint(format!(
                    "the item {:?} starts or ends with white space, which is part of it; remove that from the list",
                    format!("{text:.300}")
                )),
                _ => with_shell_hint(error, &self.template.command),
            },
        )?;
        let files = stamp_item_files(&self.named_files.of_item(item, unit.unit + 1), &self.roots);
        Ok(Produced { piece: piece.finish()?, bytes: 0, counters, files })
    }
}
