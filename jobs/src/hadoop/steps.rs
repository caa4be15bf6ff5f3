//! Running a streaming job's mapper, combiner and reducer as Hadoop does.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use marla_common::{IoContext, Result};
use marla_shuffle::{Merge, Records};
use marla_splitter::Chunk;
use marla_storage::piece::PieceWriter;

use super::aggregate::Aggregate;
use super::command::Handler;
use super::keys::{KeyEnd, Keys};
use super::options::{Commands, Options, Settings};
use super::properties::Properties;
use super::shipping::{self, TaskFolder};
use super::text_input::{InputFormat, TextInput};
use crate::lines::Lines;
use crate::pipeline::{Steps, Work};
use crate::programs::lookup::interpreter_line;
use crate::programs::{Consume, Feed, Run, Shuffling, Stdin};

pub struct StreamingSteps {
    commands: Commands,
    settings: Settings,
    input_format: InputFormat,
    keys: Keys,
    /// How the last step's lines split, and what joins them again in the output.
    output_key_end: KeyEnd,
    output_separator: Vec<u8>,
    idle_limit: Option<Duration>,
    forgives_any_exit: bool,
    shuffling: Shuffling,
}

/// What a program is told of its task.
struct Task {
    is_map: bool,
    partition: u64,
    input: OsString,
    subject: String,
    properties: Properties,
}

impl StreamingSteps {
    pub fn new(Options { settings, commands, .. }: Options) -> Result<Self> {
        let properties = &settings.properties;
        let idle_millis = properties.parsed::<u64>("mapreduce.task.timeout")?.unwrap_or(600_000);
        Ok(Self {
            commands,
            input_format: InputFormat::of(properties)?,
            keys: Keys::of(properties, settings.reducers)?,
            output_key_end: KeyEnd::of(properties, if settings.reducers == 0 { "map" } else { "reduce" })?,
            output_separator: properties.separator("mapreduce.output.textoutputformat.separator"),
            idle_limit: (idle_millis > 0).then(|| Duration::from_millis(idle_millis)),
            forgives_any_exit: properties.parsed("stream.non.zero.exit.is.failure")? == Some(false),
            shuffling: Shuffling::default(),
            settings,
        })
    }

    fn run(
        &self,
        (role, words): (&str, &[String]),
        task: &Task,
        work: &mut Work<'_>,
        input: &mut dyn Read,
        output: Consume<'_>,
    ) -> Result<()> {
        let (stage, unit, shipped) = (work.stage, work.unit, &self.commands.shipped);
        let (job, prepared) =
            (&stage.manifest.job, shipping::folder(&stage.scratch, &stage.manifest.staging));
        let folder = TaskFolder::new(
            stage.scratch.join(format!("{role}-{}.{}", unit.unit, unit.attempt)),
            &prepared,
            shipped,
        )?;
        let mut command = command_for(&words[0], [&folder.0, &job.directory]);
        // With nothing shipped, the command can only mean the user's own folder, as in Hadoop's local mode.
        command.args(&words[1..]).current_dir(if shipped.is_empty() { &job.directory } else { &*folder.0 });
        let mut properties = task.properties.clone();
        let (kind, number) =
            (if task.is_map { 'm' } else { 'r' }, marla_common::checksum(0, job.output.path.bytes()) >> 24);
        let id = format!("{number}_0001_{kind}_{:06}", task.partition);
        properties.set("mapreduce.job.id", format!("job_{number}_0001"));
        properties.set("mapreduce.task.id", format!("task_{id}"));
        properties.set("mapreduce.task.attempt.id", format!("attempt_{id}_{}", unit.earlier_failures));
        properties.set("mapreduce.task.ismap", task.is_map);
        properties.set("mapreduce.task.partition", task.partition);
        properties.set("mapreduce.task.output.dir", folder.side_outputs().display());
        properties.set(
            "mapreduce.output.fileoutputformat.outputdir",
            format!("file://{}", job.output.path.display()),
        );
        command.envs(properties.environment()).envs(self.commands.cmdenv.iter().cloned());
        let mut run = Run::new(role, words.join(" "), command, &task.input, stage, unit);
        (run.subject, run.limits.idle, run.forgives_any_exit) =
            (task.subject.clone(), self.idle_limit, self.forgives_any_exit);
        run.finish(stage, unit, &mut work.counters, Some(Stdin::of(input)), output)?;
        folder.ensure_no_side_outputs()
    }

    fn write_pair(&self, (key, value): (&[u8], &[u8]), piece: &mut PieceWriter<'_>) -> Result<()> {
        [key, &self.output_separator, value, b"\n"].iter().try_for_each(|part| piece.write(part))
    }

    /// Every line of the last step becomes a key and a value, so one without a tab gains one.
    fn write_output(
        &self,
        piece: &mut PieceWriter<'_>,
        run: impl FnOnce(Consume<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut lines = Lines::as_in_hadoop();
        let mut write = |line: &[u8]| self.write_pair(self.output_key_end.split(line), piece);
        run(&mut |bytes| lines.feed(bytes, &mut write))?;
        lines.finish(write)
    }

    fn aggregate(&self, work: &Work<'_>, records: &mut Merge, piece: &mut PieceWriter<'_>) -> Result<()> {
        let pair =
            |records: &Merge| records.current().map(|(key, value)| self.keys.pair(key, value).0.to_vec());
        while let Some(key) = pair(records) {
            let (mut aggregate, name) = Aggregate::for_key(&key)?;
            while let Some((_, value)) =
                records.current().map(|(key, value)| self.keys.pair(key, value)).filter(|pair| pair.0 == key)
            {
                aggregate.add(value)?;
                records.advance().and_then(|()| work.unit.ensure_wanted())?;
            }
            self.write_pair((name, &aggregate.report()), piece)?;
        }
        Ok(())
    }
}

/// The folders are searched before PATH. A script without `#!` goes to the shell, as Java sends it.
fn command_for(program: &str, folders: [&Path; 2]) -> Command {
    let found: Option<PathBuf> =
        folders.iter().map(|folder| folder.join(program)).find(|path| path.is_file());
    let is_binary = |path: &Path| {
        let mut start = [0; 4];
        std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == *b"\x7fELF"
    };
    let mut command = Command::new(found.as_deref().unwrap_or(Path::new(program)));
    if let Some(script) = found.filter(|path| interpreter_line(path).is_none() && !is_binary(path)) {
        command = Command::new("/bin/sh");
        command.arg(script);
    }
    command
}

impl Steps for StreamingSteps {
    fn map(&self, work: &mut Work<'_>, chunk: Chunk, piece: &mut PieceWriter<'_>) -> Result<()> {
        let path = &work.stage.manifest.job.inputs[chunk.input].path;
        let mut properties = self.settings.properties.clone();
        properties.set("mapreduce.map.input.file", format!("file://{}", path.display()));
        properties.set("mapreduce.map.input.start", chunk.range.start);
        properties.set("mapreduce.map.input.length", chunk.range.end - chunk.range.start);
        let task = Task {
            is_map: true,
            partition: work.unit.unit,
            input: path.0.clone(),
            subject: chunk.describe(path),
            properties,
        };
        let mut input = TextInput::new(chunk, &self.input_format);
        let mut mapper = |work: &mut Work<'_>, output: Consume<'_>| match &self.commands.mapper {
            Handler::Program(words) => self.run(("mapper", words), &task, work, &mut input, output),
            _ => {
                while let Some(lines) = input.next_lines().doing("read", path)? {
                    work.unit.ensure_wanted().and_then(|()| output(lines))?;
                }
                Ok(())
            }
        };
        if self.settings.reducers == 0 {
            return self.write_output(piece, |output| mapper(work, output));
        }
        // An aggregate's combiner only saves time, so the reducer does all of that work.
        let Handler::Program(words) = &self.commands.combiner else {
            return self.shuffling.map(work, &self.keys, piece, &mut mapper, None);
        };
        let mut combiner = |work: &mut Work<'_>, records: &mut dyn Records, output: Consume<'_>| {
            self.run(("combiner", words), &task, work, &mut Feed::new(records, &self.keys), output)
        };
        self.shuffling.map(work, &self.keys, piece, &mut mapper, Some(&mut combiner))
    }

    fn reduce(
        &self,
        work: &mut Work<'_>,
        partition: u32,
        records: &mut Merge,
        piece: &mut PieceWriter<'_>,
    ) -> Result<()> {
        match &self.commands.reducer {
            _ if records.current().is_none() => Ok(()),
            Handler::Aggregate => self.aggregate(work, records, piece),
            Handler::Identity => {
                while let Some((key, value)) = records.current() {
                    self.write_pair(self.keys.pair(key, value), piece)?;
                    records.advance().and_then(|()| work.unit.ensure_wanted())?;
                }
                Ok(())
            }
            Handler::Program(words) => {
                let (properties, subject) =
                    (self.settings.properties.clone(), format!("partition {partition}"));
                let task = Task {
                    is_map: false,
                    partition: partition.into(),
                    input: OsString::new(),
                    subject,
                    properties,
                };
                self.write_output(piece, |output| {
                    self.run(("reducer", words), &task, work, &mut Feed::new(records, &self.keys), output)
                })
            }
        }
    }
}
