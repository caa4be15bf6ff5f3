//! What a job is: the facts that must stay the same for its finished work to be reused.

use std::collections::BTreeMap;
use std::path::PathBuf;

use marla_common::Result;
use marla_common::stage::{from_value, to_value};
use marla_common::text::OsText;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::input::InputFile;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub path: OsText,
    pub is_folder: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub kind: String,
    pub inputs: Vec<InputFile>,
    /// A checksum of the inputs' bytes, if the job has read them all. If it matches, their modification times do not
    /// matter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<u64>,
    /// The job's own options that shape its units and output, by flag name.
    pub settings: Value,
    /// The users' commands that it runs, by flag name.
    pub commands: Value,
    /// Its options that say how finished runs are joined, by flag name.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub joining: Value,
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
    pub fn new(kind: &str, inputs: Vec<InputFile>, settings: &impl Serialize, output: Output) -> Self {
        Self {
            kind: kind.to_owned(),
            inputs,
            checksum: None,
            settings: to_value(settings),
            commands: Value::Null,
            joining: Value::Null,
            output,
            directory: OsText::new(std::env::current_dir().unwrap_or_default()),
        }
    }

    pub fn settings<T: DeserializeOwned>(&self) -> Result<T> {
        from_value(&self.settings)
    }

    pub fn commands<T: DeserializeOwned>(&self) -> Result<T> {
        from_value(&self.commands)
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
