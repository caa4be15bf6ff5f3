//! `[set]`, `[grid]` and `[[upgrade]]`: the keys of every setting, each with its place in the file.

use marla_common::Result;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::de::{DeTable, DeValue};
use toml::{Spanned, Table, Value};

use super::keys::{Entries, Entry, texts};
use super::purpose::Purpose;
use crate::toml_file::{TomlFile, plain};

const UPGRADE: &str = "upgrade";

type Item<'a> = Spanned<DeValue<'a>>;

pub struct Axis {
    pub name: String,
    /// What plots call it: its name, unless the file gives a title.
    pub title: String,
    pub choices: Vec<Choice>,
}

pub struct Choice {
    pub label: String,
    entries: Entries,
}

pub struct Grid {
    fixed: Entries,
    pub axes: Vec<Axis>,
}

impl Axis {
    fn new(name: &str, choices: Vec<Choice>) -> Self {
        Self { name: name.to_owned(), title: name.to_owned(), choices }
    }

    pub fn choice(&self, label: &str) -> Result<usize, String> {
        self.choices.iter().position(|choice| choice.label == label).ok_or_else(|| {
            let labels: Vec<_> = self.choices.iter().map(|choice| choice.label.as_str()).collect();
            format!("{} has no `{label}`; it has {}", self.name, labels.join(", "))
        })
    }

    /// Whether its labels are values of the key with its name, and not names that the user has made up.
    pub fn lists_own_key(&self) -> bool {
        let is_own = |choice: &Choice| {
            choice.entries.get(&self.name).is_some_and(|own| label(&own.value) == choice.label)
        };
        self.choices.iter().all(is_own)
    }

    /// The keys that any of its choices sets.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.choices.iter().flat_map(|choice| choice.entries.keys())
    }

    /// What a plan compares if its file has no grid.
    fn of_policies() -> Self {
        let choice = |label: String, key: &str, value: Value| Choice {
            label,
            entries: [(key.to_owned(), Entry { value, offset: 0, varies: true })].into(),
        };
        let named = ["adaptive", "actcap", "static"].map(|name| choice(name.into(), "policy", name.into()));
        let equal = [1, 2, 3, 4, 8, 16]
            .map(|count| choice(format!("marla, {count} per node"), "tasks-per-node", count.into()));
        Self::new("policy", named.into_iter().chain(equal).collect())
    }
}

pub fn axis_index(axes: &[Axis], name: &str) -> Result<usize, String> {
    axes.iter().position(|axis| axis.name == name).ok_or_else(|| {
        let names: Vec<_> = axes.iter().map(|axis| axis.name.as_str()).collect();
        format!("the grid has no axis called {name}; it has [{}]", names.join(", "))
    })
}

/// Reads a table such as `{ nodes.fast = 0, size = [1, 2] }`, and gives each axis that it names with those choices.
pub fn chosen_values(axes: &[Axis], table: &Table) -> Result<Vec<(usize, Vec<usize>)>, String> {
    let (mut chosen, mut unread) =
        (Vec::new(), Vec::from_iter(table.iter().map(|(name, value)| (name.clone(), value))));
    while let Some((name, value)) = unread.pop() {
        if let Value::Table(inner) = value {
            unread.extend(inner.iter().map(|(part, value)| (format!("{name}.{part}"), value)));
        } else {
            let axis = axis_index(axes, &name)?;
            chosen.push((
                axis,
                texts(value)?.iter().map(|label| axes[axis].choice(label)).collect::<Result<_, _>>()?,
            ));
        }
    }
    chosen.sort();
    Ok(chosen)
}

/// A table's values under their dotted keys, in the order of the file.
fn leaves<'a, 'i>(file: &TomlFile, table: &'a Item<'i>) -> Result<Vec<(String, &'a Item<'i>)>> {
    let DeValue::Table(entries) = table.get_ref() else {
        return Err(file.error_at(table.span().start, "a table of keys belongs here"));
    };
    let mut found = Vec::new();
    for (key, item) in entries {
        let key = key.get_ref();
        match item.get_ref() {
            DeValue::Table(_) => {
                let inner = leaves(file, item)?.into_iter();
                found.extend(inner.map(|(inner, item)| (format!("{key}.{inner}"), item)));
            }
            _ => found.push((key.to_string(), item)),
        }
    }
    found.sort_by_key(|(_, item)| item.span().start);
    Ok(found)
}

fn entry(file: &TomlFile, item: &Item, varies: bool) -> Result<Entry> {
    let offset = item.span().start;
    let value = Value::deserialize(item.clone().into_deserializer());
    Ok(Entry { value: value.map_err(|error| file.error_at(offset, error.message()))?, offset, varies })
}

fn entries(file: &TomlFile, table: &Item, varies: bool) -> Result<Entries> {
    leaves(file, table)?.into_iter().map(|(key, item)| Ok((key, entry(file, item, varies)?))).collect()
}

fn label(value: &Value) -> String {
    match value {
        Value::Array(values) if values.is_empty() => "none".into(),
        Value::Array(values) => values.iter().map(plain).collect::<Vec<_>>().join(" "),
        _ => plain(value),
    }
}

/// Reads one value on an axis. It is either a value of the axis's own key, or a table of any keys with a label.
fn choice(file: &TomlFile, axis: &str, item: &Item) -> Result<Choice> {
    if !matches!(item.get_ref(), DeValue::Table(_)) {
        let entry = entry(file, item, true)?;
        return Ok(Choice { label: label(&entry.value), entries: [(axis.to_owned(), entry)].into() });
    }
    let mut entries = entries(file, item, true)?;
    let unlabelled = || file.error_at(item.span().start, "this table needs a name").hint("add label = \"…\"");
    Ok(Choice { label: label(&entries.remove("label").ok_or_else(unlabelled)?.value), entries })
}

fn axis(file: &TomlFile, name: &str, list: &Item, mut choices: Vec<Choice>) -> Result<Axis> {
    let items = list.get_ref().as_array().filter(|items| !items.is_empty()).ok_or_else(|| {
        file.error_at(list.span().start, &format!("{name} must list at least one value"))
            .hint("write an axis as key = [1, 2, 3]; a key with one value goes under [set]")
    })?;
    for item in items.iter() {
        let choice = choice(file, name, item)?;
        if choices.iter().any(|other| other.label == choice.label) {
            return Err(file
                .error_at(item.span().start, &format!("{name} lists `{}` twice", choice.label))
                .hint("to run a setting more often, raise repeats"));
        }
        choices.push(choice);
    }
    Ok(Axis::new(name, choices))
}

impl Grid {
    pub fn read(file: &TomlFile, purpose: Purpose) -> Result<Self> {
        let root = DeTable::parse(file.text()).map_err(|error| file.syntax_error(&error))?;
        let part = |name: &str| root.get_ref().get(name);
        let fixed = part("set").map(|set| entries(file, set, false)).transpose()?.unwrap_or_default();
        let mut axes: Vec<Axis> = Vec::new();
        for (name, list) in part("grid").map(|grid| leaves(file, grid)).transpose()?.unwrap_or_default() {
            let has_upgrades = purpose == Purpose::Plan || part(UPGRADE).is_some();
            if name == UPGRADE && has_upgrades || axis_index(&axes, &name).is_ok() {
                let message = format!("there is another axis called {name}");
                return Err(file.error_at(list.span().start, &message).hint("give the axis another name"));
            }
            axes.push(axis(file, &name, list, Vec::new())?);
        }
        if purpose == Purpose::Plan && axes.is_empty() {
            let is_chosen = ["policy", "tasks", "tasks-per-node"].iter().any(|key| fixed.contains_key(*key));
            axes.extend((!is_chosen).then(Axis::of_policies));
        }
        let unchanged = vec![Choice { label: "as it is".into(), entries: Entries::new() }];
        match part(UPGRADE) {
            Some(list) => axes.push(axis(file, UPGRADE, list, unchanged)?),
            None if purpose == Purpose::Plan => axes.push(Axis::new(UPGRADE, unchanged)),
            None => {}
        }
        Ok(Self { fixed, axes })
    }

    pub fn size(&self) -> u64 {
        self.axes.iter().fold(1, |size: u64, axis| size.saturating_mul(axis.choices.len() as u64))
    }

    /// For each setting, its choice on every axis and its keys. The last axis varies fastest, and a later axis's keys
    /// win.
    pub fn combinations(&self) -> impl Iterator<Item = (Vec<usize>, Entries)> {
        (0..self.size() as usize).map(|mut number| {
            let mut choices = vec![0; self.axes.len()];
            for (choice, axis) in choices.iter_mut().zip(&self.axes).rev() {
                (*choice, number) = (number % axis.choices.len(), number / axis.choices.len());
            }
            let chosen = self.axes.iter().zip(&choices).map(|(axis, &at)| axis.choices[at].entries.clone());
            let entries = self.fixed.clone().into_iter().chain(chosen.flatten()).collect();
            (choices, entries)
        })
    }
}
