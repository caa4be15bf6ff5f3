//! What `-mapper`, `-combiner` and `-reducer` name: a program, or a class that marla stands in for.

use std::path::Path;

use marla_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::classes::{hadoop_class, unknown_class};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Handler {
    Identity,
    Aggregate,
    Program(Vec<String>),
}

/// At spaces and quotes, with no escapes: there is no shell. As in Hadoop, a quote also ends a word.
fn words(command: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    for character in command.chars() {
        match (quote, character) {
            (None, '"' | '\'') => quote = Some(character),
            (None, ' ') => {}
            (Some(open), _) if open == character => quote = None,
            _ => {
                word.push(character);
                continue;
            }
        }
        words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
    }
    words.extend((!word.is_empty()).then_some(word));
    words
}

impl Handler {
    /// `is_shipped` says whether a name will be in the task's folder.
    pub fn parse(flag: &str, command: Option<&str>, is_shipped: impl Fn(&str) -> bool) -> Result<Self> {
        let words = words(command.unwrap_or("IdentityMapper"));
        let looks_like_class = |word: &str| {
            let (package, name) = word.rsplit_once('.').unwrap_or_default();
            let is_name =
                name.starts_with(|c: char| c.is_ascii_uppercase()) && name.len() > 2 && !package.is_empty();
            is_name && !word.contains('/') && !is_shipped(word) && !Path::new(word).exists()
        };
        match &words[..] {
            [] => Err(Error::invalid(format!("{flag} is empty")).hint("give it a command, such as cat")),
            [word] => match hadoop_class(word) {
                "IdentityMapper" | "IdentityReducer" => Ok(Self::Identity),
                "aggregate" | "ValueAggregatorReducer" | "ValueAggregatorCombiner" if flag != "-mapper" => {
                    Ok(Self::Aggregate)
                }
                _ if looks_like_class(word) => Err(unknown_class(flag, word)),
                _ => Ok(Self::Program(words)),
            },
            _ => Ok(Self::Program(words)),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn commands_split_at_spaces_and_quotes_only() {
        assert_eq!(
            super::words(r#"awk  '{print "a b"}' c\ d"e"|f"#),
            ["awk", r#"{print "a b"}"#, r"c\", "d", "e", "|f"]
        );
    }
}
