//! From a command with placeholders to the command for one item.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use marla_common::text::OsText;
use marla_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::scripts::inline_scripts;

#[derive(Clone, Serialize, Deserialize)]
pub struct Template {
    pub command: Vec<OsText>,
    /// The only placeholder, if the user has chosen one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placeholder: Option<OsText>,
}

/// What a placeholder stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Item,
    Stem,
    Base,
    Folder,
    BaseStem,
    Number,
}

/// GNU parallel's.
const PLACEHOLDERS: [(&[u8], Part); 6] = [
    (b"{}", Part::Item),
    (b"{.}", Part::Stem),
    (b"{/}", Part::Base),
    (b"{//}", Part::Folder),
    (b"{/.}", Part::BaseStem),
    (b"{#}", Part::Number),
];

#[derive(Clone)]
pub enum Segment {
    Text(Vec<u8>),
    Part(Part),
}

/// A word of the command, cut at its placeholders.
#[derive(Clone)]
pub struct Word(pub Vec<Segment>);

/// As `dirname` has it: slashes at the end do not count.
fn folder_of(item: &[u8]) -> &[u8] {
    let without_slashes =
        |end: usize| item[..end].iter().rposition(|&byte| byte != b'/').map_or(end.min(1), |last| last + 1);
    let slash = item[..without_slashes(item.len())].iter().rposition(|&byte| byte == b'/');
    slash.map_or(b".", |slash| &item[..without_slashes(slash + 1)])
}

impl Part {
    fn of(self, item: &[u8], number: u64) -> Vec<u8> {
        let slash = item.iter().rposition(|&byte| byte == b'/');
        let base = slash.map_or(0, |slash| slash + 1);
        let stem_end =
            item[base..].iter().rposition(|&byte| byte == b'.').map_or(item.len(), |dot| base + dot);
        match self {
            Self::Item => item.to_vec(),
            Self::Stem => item[..stem_end].to_vec(),
            Self::Base => item[base..].to_vec(),
            Self::Folder => folder_of(item).to_vec(),
            Self::BaseStem => item[base..stem_end].to_vec(),
            Self::Number => number.to_string().into_bytes(),
        }
    }
}

impl Word {
    pub fn parts(&self) -> impl Iterator<Item = Part> {
        self.0.iter().filter_map(|segment| if let Segment::Part(part) = segment { Some(*part) } else { None })
    }

    pub fn is_fixed(&self) -> bool {
        self.parts().next().is_none()
    }

    pub fn fill(&self, item: &[u8], number: u64) -> Vec<u8> {
        let filled = |segment: &Segment| match segment {
            Segment::Text(text) => text.clone(),
            Segment::Part(part) => part.of(item, number),
        };
        self.0.iter().flat_map(filled).collect()
    }
}

impl Template {
    /// If the command looks as if it was written for a shell, says so in the error.
    pub fn with_shell_hint(&self, error: Error) -> Error {
        let command = &self.command;
        let is_one_string = command.first().is_some_and(|program| program.bytes().contains(&b' '));
        let has_operator =
            command.iter().any(|word| matches!(word.bytes(), b"|" | b">" | b">>" | b"<" | b"&&"));
        let advice = r#"each uses no shell: give each argument apart, or write -- sh -c 'PROGRAM "$1" > "$2"' _ {} {.}.out"#;
        if is_one_string || has_operator { error.hint(advice) } else { error }
    }

    fn cut(&self, word: &[u8]) -> Word {
        let chosen = self.placeholder.as_ref().map(|mark| [(mark.bytes(), Part::Item)]);
        let placeholders = chosen.as_ref().map_or(&PLACEHOLDERS[..], |chosen| chosen);
        let (mut segments, mut rest) = (Vec::new(), word);
        while let Some((&byte, after)) = rest.split_first() {
            let found = placeholders.iter().find(|(mark, _)| rest.starts_with(mark));
            match (found, segments.last_mut()) {
                (Some((_, part)), _) => segments.push(Segment::Part(*part)),
                (None, Some(Segment::Text(text))) => text.push(byte),
                (None, _) => segments.push(Segment::Text(vec![byte])),
            }
            rest = found.map_or(after, |(mark, _)| &rest[mark.len()..]);
        }
        Word(segments)
    }

    /// With no placeholder anywhere, the item goes last.
    pub fn words(&self) -> Vec<Word> {
        let mut words: Vec<_> = self.command.iter().map(|word| self.cut(word.bytes())).collect();
        if words.iter().all(Word::is_fixed) {
            words.push(Word(vec![Segment::Part(Part::Item)]));
        }
        words
    }

    /// Refuses to paste an item into code. An item that is the whole script is meant as code, and a number is harmless,
    /// unless its placeholder is really the shell's `${#}`.
    pub fn ensure_items_stay_text(&self) -> Result<()> {
        for script in inline_scripts(&self.command) {
            let text = &self.command[script.place];
            let word = self.cut(text.bytes());
            let is_pasted = word.0.len() > 1 && word.parts().any(|part| part != Part::Number);
            if is_pasted || !word.is_fixed() && text.bytes().windows(4).any(|four| four == b"${#}") {
                let message = format!(
                    "the script `{:.200}` holds a placeholder, so each item would run as code",
                    text.0.display()
                );
                return Err(Error::invalid(message).hint(format!(
                    "hand the script its item apart, as with {}; if the braces are the script's own, choose another \
                     placeholder with -I, as in -I %%",
                    script.safe_form
                )));
            }
        }
        Ok(())
    }
}

pub fn command_line(words: &[Word], item: &[u8], number: u64) -> Vec<OsString> {
    words.iter().map(|word| OsString::from_vec(word.fill(item, number))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_refused(command: &str) -> bool {
        let command = shell_words::split(command).unwrap().into_iter().map(OsText::new).collect();
        Template { command, placeholder: None }.ensure_items_stay_text().is_err()
    }

    #[test]
    fn a_placeholder_is_refused_inside_a_script_and_nowhere_else() {
        let pasted = [
            "sh -c 'cat {}'",
            "/bin/bash -euo pipefail -c 'cat {.}.txt'",
            "bash -lc 'echo ${#}' _ {}",
            "timeout 5 env A=1 python3.11 -u -W ignore -c 'print(\"{}\".format(5))' {}",
            "python '-cprint({})'",
            "perl -Mstrict -lane 'print {}'",
            "perl -e 'a;' -e 'print {}'",
            "Rscript --vanilla -e 'f({/})'",
            "node '--eval=f({})'",
            "matlab -nodisplay -batch 'f({})'",
            "awk -v a=1 'BEGIN { print \"{}\" }'",
        ];
        let apart = [
            "sh -c 'cat \"$1\"' _ {} {.}.out",
            "sh -c 'echo $0' -c x{}",
            "sh -c {}",
            "sh -c 'echo {#}'",
            "sh -e run-{}.sh",
            "python s.py -c x{}",
            "python -m tool -c x{}",
            "python -Werror x{}.py",
            "perl -Mfeature x{}.pl",
            "awk -v item=x{} '{ print item }' x{}",
            "awk -f x{}.awk",
            "grep -e x{} file",
        ];
        pasted.iter().for_each(|command| assert!(is_refused(command), "{command}"));
        apart.iter().for_each(|command| assert!(!is_refused(command), "{command}"));
    }
}
