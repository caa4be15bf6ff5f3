//! `each`: one run of a program for every line of a list, with the line as an argument and no shell.

mod list;
mod template;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use marla_common::input::InputFile;
use marla_common::job::{
    Counters, Execute, MAP, Plan, PlanContext, Produced, Stage, StageContext, Step, UnitContext,
};
use marla_common::piece::Pieces;
use marla_common::spec::{JobSpec, Output, to_value};
use marla_common::text::{OsText, grouped};
use marla_common::{Error, ErrorKind, Result, Unit};
use serde::{Deserialize, Serialize};

use crate::Prepared;
use crate::pipeline::assemble;
use crate::programs::{Programs, Run};
use list::List;
use template::{command_line, fill};

pub const KIND: &str = "each";

#[derive(Serialize, Deserialize)]
struct Commands {
    command: Vec<OsText>,
}

struct EachPlan {
    list: List,
    spec: JobSpec,
}

pub fn add_programs(programs: &mut Programs, command: &[OsText]) -> Result<()> {
    if let Some(program) = command.first().filter(|program| fill(program.bytes(), b"", 0).is_none()) {
        programs.add_program(&program.0).map_err(|error| with_shell_hint(error, command))?;
    }
    programs.add_scripts(command.iter().map(|word| &*word.0));
    Ok(())
}

fn with_shell_hint(error: Error, command: &[OsText]) -> Error {
    let is_one_string = command.first().is_some_and(|program| program.bytes().contains(&b' '));
    let has_operator = command.iter().any(|word| matches!(word.bytes(), b"|" | b">" | b">>" | b"<" | b"&&"));
    let advice = r#"each uses no shell: give each argument apart, or write -- sh -c 'PROGRAM "$1" > "$2"' _ {} {.}.out"#;
    if is_one_string || has_operator { error.hint(advice) } else { error }
}

pub fn prepare(list: &Path, command: Vec<OsText>, output: Output, runs_here: bool) -> Result<Prepared> {
    let file = InputFile::find(list).map_err(|error| {
        error.hint("the list is a file with an item on each line, as from: ls DIR/* > list")
    })?;
    let list = List::read(&file)?;
    let mut programs = Programs::new(runs_here);
    add_programs(&mut programs, &command)?;
    let spec = JobSpec {
        checksum: Some(list.checksum()),
        commands: to_value(&Commands { command }),
        programs: programs.into_files(),
        ..JobSpec::new(KIND, vec![file], &(), output)
    };
    Ok(Prepared { spec: spec.clone(), plan: Box::new(EachPlan { list, spec }) })
}

impl Plan for EachPlan {
    fn next(&self, context: &PlanContext) -> Result<Step> {
        match &context.finished[..] {
            [] => Ok(Step::Run(Stage { may_skip: true, ..Stage::new(MAP, self.list.count(), 0) })),
            [ran, assembled @ ..] => assemble::next(context, &self.spec.output, ran, None, assembled),
        }
    }

    fn is_sound(&self, context: &PlanContext, stage: &Stage, unit: Unit, journalled: &Pieces) -> bool {
        assemble::is_sound(context, &self.spec.output, stage, unit, journalled)
    }

    fn describe(&self, stage: &Stage, unit: Unit) -> String {
        if stage.name != MAP {
            return assemble::describe(&self.spec.output, unit);
        }
        format!(
            "item {} of {} ({:.300})",
            grouped(unit + 1),
            self.spec.inputs[0].path,
            String::from_utf8_lossy(self.list.item(unit))
        )
    }
}

struct Each {
    stage: StageContext,
    list: List,
    template: Vec<OsText>,
}

pub fn executor(stage: StageContext) -> Result<Box<dyn Execute>> {
    if stage.manifest.stage.name != MAP {
        return assemble::executor(stage);
    }
    let (list, Commands { command }) =
        (List::read(&stage.manifest.job.inputs[0])?, stage.manifest.job.commands()?);
    Ok(Box::new(Each { stage, list, template: command }))
}

impl Execute for Each {
    fn run(&self, unit: &UnitContext<'_>) -> Result<Produced> {
        let item = self.list.item(unit.unit);
        let words = command_line(&self.template, item, unit.unit + 1);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        let shown = shell_words::join(words.iter().map(|word| word.to_string_lossy()));
        let (mut piece, mut counters) = (unit.writer(), Counters::new());
        let run = Run::new("program", shown, command, OsStr::from_bytes(item), &self.stage, unit);
        run.finish(&self.stage, unit, &mut counters, None, &mut |bytes| piece.write(bytes)).map_err(
            |error| {
                if error.kind == ErrorKind::Failed { with_shell_hint(error, &self.template) } else { error }
            },
        )?;
        Ok(Produced { piece: piece.finish()?, bytes: 0, counters })
    }
}
