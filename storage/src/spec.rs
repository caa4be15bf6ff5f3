//! What a job is: the facts that must stay the same for its finished work to be reused.

use std::collections::BTreeMap;
use std::path::PathBuf;

use marla_common::text::OsText;
use marla_common::{Error, Result, checksum};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::input::InputFile;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub path: OsText,
    pub is_folder: bool,
}

/// A job's own options, sorted by what a change to them means for its finished work. Each of the three is stored as an
/// object whose keys are the names of flags, so that a change can be told to the user in their own terms.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobOptions<Settings = (), Commands = (), Joining = ()> {
    /// Those that shape the units and the output. After a change, nothing can be kept.
    pub settings: Settings,
    /// The user's commands. After a change, `--resume` keeps the finished units.
    pub commands: Commands,
    /// Those that say how finished units are joined. After a change, the job itself knows what still holds.
    pub joining: Joining,
}

impl<Settings> JobOptions<Settings> {
    pub fn of_settings(settings: Settings) -> Self {
        Self { settings, commands: (), joining: () }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub kind: String,
    pub inputs: Vec<InputFile>,
    /// Inputs that are trees of files, which may be too many to list. Each unit stamps the files that it has read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub input_folders: Vec<OsText>,
    /// A checksum of the inputs' bytes, if the job has read them all. If it matches, their modification times do not
    /// matter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<u64>,
    // The three parts of the job's `JobOptions`. They are private because only the job knows what they mean.
    settings: Value,
    commands: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    joining: Value,
    pub output: Output,
    /// Where `marla run` was typed.
    pub directory: OsText,
}

/// One way in which a job differs from the one that came before it.
#[derive(Debug, PartialEq)]
pub struct Change {
    pub description: String,
    pub of: Changed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Changed {
    /// The job is cut into different units, so none of the finished ones can be kept.
    Units,
    /// `--resume` may keep finished units across this change.
    Command,
    /// Only the way of joining runs has changed. The job itself knows which finished units are still right.
    Joining,
}

impl JobSpec {
    /// `options` is a `JobOptions`.
    pub fn new(kind: &str, inputs: Vec<InputFile>, options: &impl Serialize, output: Output) -> Self {
        let stored = serde_json::to_value(options).expect("marla's stored types have string keys");
        let [settings, commands, joining] =
            ["settings", "commands", "joining"].map(|part| stored[part].clone());
        let directory = OsText::new(std::env::current_dir().unwrap_or_default());
        let (input_folders, checksum) = Default::default();
        Self {
            kind: kind.to_owned(),
            inputs,
            input_folders,
            checksum,
            settings,
            commands,
            joining,
            output,
            directory,
        }
    }

    /// The `JobOptions` that it was made with.
    pub fn options<T: DeserializeOwned>(&self) -> Result<T> {
        let Self { settings, commands, joining, .. } = self;
        serde_json::from_value(json!({ "settings": settings, "commands": commands, "joining": joining }))
            .map_err(|error| Error::failed(format!("the job's description is damaged: {error}")))
    }

    /// Whether both run the same commands, as the same kind of job, into the same output.
    pub fn has_same_commands(&self, other: &JobSpec) -> bool {
        (&self.kind, &self.commands, &self.output) == (&other.kind, &other.commands, &other.output)
    }

    /// Mixes the options for joining into a hash. `None` if there are none.
    pub fn hash_with_joining(&self, seed: u64) -> Option<u64> {
        (!self.joining.is_null()).then(|| checksum(seed, self.joining.to_string().as_bytes()))
    }

    pub fn changes_since(&self, old: &JobSpec) -> Vec<Change> {
        let change = |of| move |description| Change { description, of };
        if self.kind != old.kind {
            return vec![change(Changed::Units)(format!("the job was {}, not {}", old.kind, self.kind))];
        }
        let has_same_bytes = self.checksum.is_some() && self.checksum == old.checksum;
        let mut data = if has_same_bytes { Vec::new() } else { input_changes(&old.inputs, &self.inputs) };
        if data.is_empty() && self.checksum.zip(old.checksum).is_some_and(|(new, old)| new != old) {
            data.push("the list has changed".into());
        }
        if self.input_folders != old.input_folders {
            data.push("the input folders are others".into());
        }
        data.extend(value_changes(&old.settings, &self.settings));
        if self.output != old.output {
            data.push(format!("the output was the {} {}", old.output.noun(), old.output.path));
        }
        let mut commands = value_changes(&old.commands, &self.commands);

        if !self.commands.is_null() && self.directory != old.directory {
            commands.push(format!("the commands ran in {}", old.directory));
        }
        let joining = value_changes(&old.joining, &self.joining);
        [(data, Changed::Units), (commands, Changed::Command), (joining, Changed::Joining)]
            .into_iter()
            .flat_map(|(descriptions, of)| descriptions.into_iter().map(change(of)))
            .collect()
    }
}

impl Output {
    /// Where `--keep-going` puts an output from which some units were left out.
    pub fn partial_path(&self) -> PathBuf {
        let mut name = self.path.0.clone();
        name.push(".partial");
        name.into()
    }

    pub fn noun(&self) -> &'static str {
        if self.is_folder { "folder" } else { "file" }
    }
}

fn input_changes(old: &[InputFile], new: &[InputFile]) -> Vec<String> {
    let by_path =
        |files: &[InputFile]| -> BTreeMap<_, _> { files.iter().map(|f| (f.path.clone(), f.stamp)).collect() };
    let (before, after) = (by_path(old), by_path(new));
    let mut changes: Vec<_> = (after.iter())
        .filter_map(|(path, stamp)| match before.get(path) {
            None => Some(format!("the input {path} is new")),
            Some(old) if old.size != stamp.size => Some(format!("the input {path} has changed")),
            Some(old) => {
                (old != stamp).then(|| format!("the input {path} has changed (its time, not its size)"))
            }
        })
        .collect();
    let gone = before.keys().filter(|path| !after.contains_key(*path));
    changes.extend(gone.map(|path| format!("the input {path} is no longer used")));
    if changes.is_empty() && old != new {
        changes.push("the inputs are in another order".into());
    }
    changes
}

fn value_changes(old: &Value, new: &Value) -> Vec<String> {
    let keys: std::collections::BTreeSet<_> =
        [old, new].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys()).collect();
    let show = |value: &Value| if value.is_null() { "not given".to_owned() } else { value.to_string() };
    (keys.into_iter().filter(|key| old[key] != new[key]))
        .map(|key| {
            format!("{} was {} and is now {}", key.replace('_', "-"), show(&old[key]), show(&new[key]))
        })
        .collect()
}
