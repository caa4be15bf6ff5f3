//! `each`: one run of a program for every line of a list, with the line as an argument and no shell.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use marla_common::input::{InputFile, ReadAt};
use marla_common::job::{
    Counters, Execute, MAP, Plan, PlanContext, Produced, Stage, StageContext, Step, UnitContext,
};
use marla_common::piece::Pieces;
use marla_common::spec::{JobSpec, Output, to_value};
use marla_common::text::{BOM, OsText, grouped, size};
use marla_common::{Error, Result, Unit};
use marla_splitter::ensure_not_utf16;
use serde::{Deserialize, Serialize};

use crate::Prepared;
use crate::pipeline::assemble;
use crate::programs::Run;
use crate::programs::lookup::Programs;

pub const KIND: &str = "each";
const LARGEST_LIST: u64 = 2 << 30;
/// Linux's limit on one argument, less room for the name of a variable.
const LONGEST_ITEM: usize = (128 << 10) - 64;

#[derive(Serialize, Deserialize)]
struct Commands {
    command: Vec<OsText>,
}

struct List {
    text: Vec<u8>,
    items: Vec<Range<u32>>,
}

impl List {
    /// A BOM, the CR of any line end, and blank lines are not items. Other spaces belong to their item.
    fn read(file: &InputFile) -> Result<Self> {
        let name = file.path.to_string();
        if file.size() > LARGEST_LIST {
            return Err(Error::invalid(format!("the list {name} is larger than {}", size(LARGEST_LIST)))
                .hint("for data, use marla run stream"));
        }
        let mut text = vec![0; file.size() as usize];
        file.open(None)?.read_exact_at(&mut text, 0)?;
        ensure_not_utf16(&text[..text.len().min(4096)], &name)?;
        let (mut items, mut start) = (Vec::new(), if text.starts_with(BOM) { BOM.len() } else { 0 });
        for end in memchr::memchr2_iter(b'\n', b'\r', &text).chain([text.len()]) {
            let item = &text[start..end];
            if item.contains(&0) || item.len() > LONGEST_ITEM {
                let line = memchr::memchr_iter(b'\n', &text[..start]).count() + 1;
                let why = if item.contains(&0) { "holds a NUL byte" } else { "is longer than 128 KiB" };
                return Err(Error::invalid(format!("line {line} of {name} {why}, which no argument can"))
                    .hint("a list has one item on each line"));
            }
            items.extend((!item.trim_ascii().is_empty()).then_some(start as u32..end as u32));
            start = end + 1;
        }
        Ok(Self { text, items })
    }

    fn item(&self, unit: Unit) -> &[u8] {
        let Range { start, end } = self.items[unit as usize];
        &self.text[start as usize..end as usize]
    }
}

/// GNU parallel's replacement strings. `None` if `word` has none.
fn fill(word: &[u8], item: &[u8], number: u64) -> Option<Vec<u8>> {
    let slash = item.iter().rposition(|&byte| byte == b'/');
    let base = slash.map_or(0, |slash| slash + 1);
    let stem_end = item[base..].iter().rposition(|&byte| byte == b'.').map_or(item.len(), |dot| base + dot);
    let (folder, number) = (slash.map_or(&b"."[..], |slash| &item[..slash.max(1)]), number.to_string());
    let replacements: [(&[u8], &[u8]); 6] = [
        (b"{}", item),
        (b"{.}", &item[..stem_end]),
        (b"{/}", &item[base..]),
        (b"{//}", folder),
        (b"{/.}", &item[base..stem_end]),
        (b"{#}", number.as_bytes()),
    ];
    let (mut filled, mut rest, mut has_any) = (Vec::new(), word, false);
    while let [first, ..] = rest {
        let found = replacements.iter().find(|(pattern, _)| rest.starts_with(pattern));
        let (taken, text) =
            found.map_or((1, std::slice::from_ref(first)), |(pattern, text)| (pattern.len(), text));
        filled.extend_from_slice(text);
        (rest, has_any) = (&rest[taken..], has_any || found.is_some());
    }
    has_any.then_some(filled)
}

/// With no replacement string anywhere, the item goes last.
fn command_line(template: &[OsText], item: &[u8], number: u64) -> Vec<OsString> {
    let filled: Vec<_> = template.iter().map(|word| fill(word.bytes(), item, number)).collect();
    let appended = filled.iter().all(Option::is_none).then(|| item.to_vec());
    let words = filled
        .into_iter()
        .zip(template)
        .map(|(filled, word)| filled.unwrap_or_else(|| word.bytes().to_vec()));
    words.chain(appended).map(OsString::from_vec).collect()
}

struct EachPlan {
    list: List,
    spec: JobSpec,
}

pub fn prepare(list: &Path, command: Vec<OsText>, output: Output, runs_here: bool) -> Result<Prepared> {
    let file = InputFile::find(list)?;
    let list = List::read(&file)?;
    let mut programs = Programs::new(runs_here);
    if let Some(program) = command.first().filter(|program| fill(program.bytes(), b"", 0).is_none()) {
        let has_spaces = program.bytes().contains(&b' ');
        let advice = "each uses no shell: give the program and each argument apart, or write sh -c '…' _ {}";
        programs
            .add_program(&program.0)
            .map_err(|error| if has_spaces { error.hint(advice) } else { error })?;
    }
    programs.add_scripts(command.iter().map(|word| &*word.0));
    let spec = JobSpec {
        commands: to_value(&Commands { command }),
        programs: programs.into_files(),
        ..JobSpec::new(KIND, vec![file], &(), output)
    };
    Ok(Prepared { spec: spec.clone(), plan: Box::new(EachPlan { list, spec }) })
}

impl Plan for EachPlan {
    fn next(&self, context: &PlanContext) -> Result<Step> {
        match &context.finished[..] {
            [] => Ok(Step::Run(Stage { may_skip: true, ..Stage::new(MAP, self.list.items.len() as u64, 0) })),
            [ran, assembled @ ..] => assemble::next(context, &self.spec.output, ran, None, assembled),
        }
    }

    fn is_sound(&self, context: &PlanContext, stage: &Stage, unit: Unit, journalled: &Pieces) -> bool {
        assemble::is_sound(context, stage, unit, journalled)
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
        run.finish(&self.stage, unit, &mut counters, None, &mut |bytes| piece.write(bytes))?;
        Ok(Produced { piece: piece.finish()?, bytes: 0, counters })
    }
}
