//! `each` on the master.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use marla_common::stage::{Foreseen, MAP, SizedBy, Stage};
use marla_common::text::grouped;
use marla_common::{IoContext, Result, Unit, UnitSet};
use marla_dependencies::{MadeByItems, Roots};
use marla_job_traits::{History, JobKind, KeptRun, Makes, Plan, PlanContext, Prepared, Step, Updates};
use marla_storage::fs;
use marla_storage::input::InputFile;
use marla_storage::job_dir::JobDir;
use marla_storage::piece::Pieces;
use marla_storage::spec::{JobOptions, Output};

use super::columns::Columns;
use super::items::ItemSet;
use super::kind::{Each, EachStage};
use super::list::{Ending, List};
use super::made::{MadeEarlier, Survey};
use super::named_files::NamedFiles;
use super::source::{Found, Rows, Source};
use super::study::Study;
use super::template::{Template, names_in};
use super::update;
use super::word::{Part, Word};
use crate::assemble::{Arrangement, Assembled};
use crate::programs::Programs;
use crate::version_1::SpoilsUnfinished;

#[derive(Clone)]
struct EachPlan {
    study: Arc<Study>,
    /// Set if the items make files.
    survey: Option<Arc<Survey>>,
    /// What messages call the items' source.
    source: String,
}

/// Refuses a command that cannot start, or that would run its items as code.
fn checked_words(programs: &mut Programs, template: &Template, columns: &Columns) -> Result<Vec<Word>> {
    let (command, words) = (&template.command, template.words(columns)?);
    if let Some(program) = command.first().filter(|_| words[0].is_fixed()) {
        programs.add_program(&program.0).map_err(|error| template.with_shell_hint(error))?;
    }
    programs.add_scripts(command.iter().map(|word| &*word.0));
    Ok(words)
}

/// For a sweep, whose items are those of a list.
pub fn check_command(programs: &mut Programs, template: &Template) -> Result<()> {
    checked_words(programs, template, &Columns::of_list()).map(drop)
}

/// For a sweep, which keeps no stamp for each item: adds what the command names, and the files of the first items.
pub fn add_all_named(roots: &mut Roots, template: &Template, list: Option<&InputFile>) -> Result<()> {
    const MOST_ITEMS: u64 = 1000;
    let set =
        ItemSet::of_list(list.map(|file| List::read(file, Ending::Line)).transpose()?.unwrap_or_default())?;
    let named_files = NamedFiles::new(&template.words(set.columns())?, set.columns());
    named_files.add_to(roots, &set);
    roots.known.clear();
    let files = (0..set.count().min(MOST_ITEMS)).flat_map(|unit| named_files.of_item(&set.item(unit)));
    roots.data.extend(files.map(|file| file.path.to_path_buf()));
    Ok(())
}

pub fn prepare(
    source: Source,
    template: Template,
    output: Output,
    job_dir: &JobDir,
    runs_here: bool,
) -> Result<Prepared> {
    let used_names = names_in(template.command.iter().chain(&template.makes).chain(&template.needs));
    let is_glob = matches!(source.rows, Some(Rows::Glob(_)));
    let Found { items: mut set, file, name, remarks } = source.read(used_names, &output)?;
    let mut programs = Programs::new(runs_here);
    let words = checked_words(&mut programs, &template, set.columns())?;
    let version_1_faults = has_odd_folders(&words, &set)
        .then(|| Arc::new(SpoilsUnfinished("gave {//} another meaning than GNU parallel does")) as _);
    let options = JobOptions { settings: (), commands: template, joining: () };
    let mut spec = Each.spec(&options, Vec::from_iter(file), output);
    let mut roots = programs.into_roots();
    if !options.commands.makes.is_empty() {
        let makes = options.commands.paths(&options.commands.makes, set.columns())?;
        let earlier = MadeEarlier::load(&makes, &spec.directory, job_dir)?;
        if is_glob {
            set = set.keeping_lines(|line| !earlier.contains(Path::new(OsStr::from_bytes(line))))?;
        }
        roots.made_before = Some(Arc::new(earlier));
    }
    spec.checksum = Some(set.checksum());

    let mut study = Study::new(&options.commands, set, &spec.directory)?;
    study.named_files.add_to(&mut roots, &study.set);
    let (list, needs) =
        (Vec::from_iter(spec.inputs.iter().map(|file| file.path.to_path_buf())), study.shared_needs());
    for path in &needs {
        fs::refreshed(path).metadata().doing("find the needed file", path)?;
    }
    roots.needed.extend_from_slice(&needs);
    let mut survey = None;
    if !study.makes.is_empty() {
        let (paths, found) =
            Survey::take(&study, &spec.directory, &[list, needs, roots.programs.clone()].concat())?;
        let paths = Arc::new(paths);
        (study.made, roots.made, survey) = (Some(paths.clone()), Some(paths as _), Some(Arc::new(found)));
    }

    let plan = EachPlan { study: Arc::new(study), survey, source: name };
    let (items, updates) = (Some(plan.study.clone() as _), Some(Arc::new(plan.clone()) as _));
    let makes = plan.survey.is_some().then(|| Arc::new(plan.clone()) as _);
    let plan = Assembled::new(plan, &spec.output);
    Ok(Prepared {
        roots,
        items,
        makes,
        updates,
        remarks,
        version_1_faults,
        ..Prepared::new(&Each, spec, plan)
    })
}

/// Whether `{//}` is applied to an item that ends in a slash, or has two in a row.
fn has_odd_folders(words: &[Word], set: &ItemSet) -> bool {
    let is_odd = |item: &[u8]| item.ends_with(b"/") || item.windows(2).any(|pair| pair == b"//");
    words.iter().flat_map(Word::values).any(|(_, part)| part == Part::Folder) && set.texts().any(is_odd)
}

impl Makes for EachPlan {
    fn paths(&self, item: Unit) -> Vec<PathBuf> {
        self.study.made.as_ref().map_or(Vec::new(), |made| made.of_item(&self.study.set.item(item)))
    }

    fn occupied(&self) -> UnitSet {
        self.survey.as_deref().map(Survey::occupied).unwrap_or_default()
    }

    fn is_named(&self, path: &Path) -> bool {
        self.survey.as_ref().is_some_and(|survey| survey.is_named(path))
    }

    fn overlaps(&self, path: &Path) -> bool {
        self.survey
            .as_ref()
            .zip(self.study.made.as_ref())
            .is_some_and(|(survey, made)| survey.overlaps(made, path))
    }
}

impl Updates for EachPlan {
    fn kept(&self, checked: &Arc<Pieces>) -> Result<Vec<KeptRun>> {
        update::kept(checked)
    }

    fn would_keep(&self, history: &History, roots: &Roots) -> UnitSet {
        update::would_keep(&self.study, self.survey.as_deref(), history, roots)
    }
}

impl Plan for EachPlan {
    type Stage = EachStage;
    type End = Arrangement;

    fn next(&self, context: &PlanContext) -> Result<Step<EachStage, Arrangement>> {
        match (&context.history, &context.finished[..]) {
            (Some(history), []) => {
                let (stage, detail) =
                    update::plan_check(&self.study, self.survey.as_deref(), history, context)?;
                Ok(Step::Run(stage, EachStage::Check(detail)))
            }
            (None, []) | (Some(_), [_]) => {
                let stage = Stage::new(MAP, self.study.set.count(), 0);
                let stage = Stage { may_skip: true, is_main: true, sized_by: SizedBy::Items, ..stage };
                Ok(Step::Run(stage, EachStage::Run(self.study.share(context)?)))
            }
            (_, [.., ran]) => Ok(Step::Done(Arrangement::of(ran))),
        }
    }

    fn outline(&self, context: &PlanContext) -> Vec<Foreseen> {
        let check = context.history.as_ref().map(|_| Foreseen::moving(update::CHECK));
        check.into_iter().chain([Foreseen::computing(MAP)]).collect()
    }

    fn describe(&self, stage: &EachStage, unit: Unit) -> String {
        let set = &self.study.set;
        match stage {
            EachStage::Check(_) => "the check of some earlier runs".into(),
            EachStage::Run(_) => {
                format!("item {} of {} ({})", grouped(unit + 1), self.source, set.label(&set.item(unit)))
            }
        }
    }
}
