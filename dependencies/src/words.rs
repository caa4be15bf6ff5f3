//! Extracts the words that may name files from a command or script.
//!
//! No language is really parsed. A needless word costs only one look into a cached listing, while a missed word can
//! cost a stale result. So a text is cut in every way that might give a name.

use std::collections::BTreeSet;

use crate::languages::{self, Syntax};

/// How a word may name a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Naming {
    /// The word is the file's path, or the name of a program in PATH.
    Exact,
    /// The word is a module's name: a script's path without its extension, with dots for slashes.
    Module,
    /// The word is the common start of several files' names, which is how aligners and BLAST name an index.
    Prefix,
    /// The word is a glob.
    Pattern,
    /// The word is what an interpreter is told to run, so it is a script whatever its extension.
    Script,
    /// The word is the target of a redirection.
    Written,
}

/// The words of one text, each with a way in which it may name a file.
#[derive(Default)]
pub struct Mentions(pub BTreeSet<(Vec<u8>, Naming)>);

/// Gives the value of a variable, if it is known.
pub type VariableLookup<'a> = &'a dyn Fn(&str) -> Option<Vec<u8>>;

/// Quotes within quotes, and variables within variables, are followed this deep.
const DEEPEST: u32 = 3;
const LONGEST_PATH: usize = 4096;
const IMPORTING_WORDS: [&[u8]; 10] = [
    b"import",
    b"from",
    b"require",
    b"require_relative",
    b"use",
    b"using",
    b"include",
    b"source",
    b"load",
    b"library",
];

pub struct ShellWord {
    pub text: Vec<u8>,
    /// Whether it begins a command.
    is_first: bool,
    /// Whether it follows `>`.
    is_written: bool,
}

/// Cuts at spaces and operators outside quotes, and takes the quotes away.
pub fn shell_words(line: &[u8]) -> Vec<ShellWord> {
    let (mut words, mut text, mut quote) = (Vec::new(), Vec::new(), None);
    let (mut is_first, mut is_written) = (true, false);
    let mut bytes = line.iter().copied().chain([b' ']).peekable();
    while let Some(byte) = bytes.next() {
        match (quote.filter(|_| bytes.peek().is_some()), byte) {
            (Some(open), _) if open == byte => quote = None,
            (None, b'\\') => text.extend(bytes.next_if(|_| true)),
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, _) if byte.is_ascii_whitespace() || b"|&;<>()`".contains(&byte) => {
                if !text.is_empty() {
                    words.push(ShellWord { text: std::mem::take(&mut text), is_first, is_written });
                    (is_first, is_written) = (false, false);
                }
                is_first |= b"|&;(`\n".contains(&byte);
                is_written = byte == b'>' || is_written && b" \t|".contains(&byte);
            }
            _ => text.push(byte),
        }
    }
    words
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// Whatever may be the name of a variable or a function.
pub fn identifiers(text: &[u8]) -> impl Iterator<Item = &str> {
    text.split(|byte| !is_in_name(byte))
        .filter(|name| !name.is_empty())
        .filter_map(|name| str::from_utf8(name).ok())
}

/// Splits the text at the characters that paths seldom have.
fn paths_in(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| byte.is_ascii() && !is_in_name(byte) && !b"./-+~".contains(byte))
        .filter(|run| !run.is_empty())
}

/// Expands `~`, `$NAME` and `${NAME…}`. An unknown variable becomes a lone `$`, at which `paths_in` later splits the
/// word.
fn expand(word: &[u8], values: VariableLookup<'_>) -> Vec<u8> {
    let (mut expanded, mut rest) = (Vec::new(), word);
    while let Some((&byte, after)) = rest.split_first() {
        let is_home =
            byte == b'~' && after.starts_with(b"/") && matches!(expanded.last(), None | Some(b'=' | b':'));
        let braced = after.strip_prefix(b"{").filter(|_| byte == b'$');
        let name = braced.unwrap_or(after);
        let (name, beyond) = name.split_at(name.iter().take_while(|byte| is_in_name(byte)).count());
        let value = || values(&String::from_utf8_lossy(name));
        rest = after;
        if is_home {
            expanded.extend(values("HOME").unwrap_or_default());
        } else if byte != b'$' {
            expanded.push(byte);
        } else if let Some(end) = braced.and_then(|_| beyond.iter().position(|&byte| byte == b'}')) {
            let default = beyond[..end].strip_prefix(b":-").map(<[u8]>::to_vec);
            expanded.extend(value().or(default).unwrap_or(vec![b'$']));
            rest = &beyond[end + 1..];
        } else {
            expanded.extend(value().unwrap_or(vec![b'$']));
            rest = beyond;
        }
    }
    expanded
}

/// `refs/*` and `*.fa` are patterns. A lone `*`, or `a*b`, is more likely arithmetic or a regular expression.
fn is_pattern(word: &[u8]) -> bool {
    let has_wildcard =
        word.iter().any(|byte| b"*?[".contains(byte)) || word.contains(&b'{') && word.contains(&b',');
    let has_extension = word.windows(2).any(|pair| pair[0] == b'.' && pair[1].is_ascii_alphabetic());
    let has_folder = word.windows(2).any(|pair| is_in_name(&pair[0]) && pair[1] == b'/');
    has_wildcard && (has_extension || has_folder) && !word.iter().any(|byte| b" $\\^(".contains(byte))
}

fn is_comment(line: &[u8]) -> bool {
    let line = line.trim_ascii_start();
    line.starts_with(b"#") && !line.starts_with(b"#!") || line.starts_with(b"//")
}

fn imports(line: &[u8]) -> bool {
    identifiers(line).any(|word| IMPORTING_WORDS.contains(&word.as_bytes()))
}

impl Mentions {
    fn add(&mut self, word: &[u8], naming: Naming) {
        if (1..LONGEST_PATH).contains(&word.len()) && !word.contains(&0) {
            self.0.insert((word.to_vec(), naming));
        }
    }

    /// The arguments of a program that is started without a shell.
    pub fn add_arguments(&mut self, arguments: &[Vec<u8>], values: VariableLookup<'_>) {
        let word = |(place, text): (usize, &Vec<u8>)| ShellWord {
            text: text.clone(),
            is_first: place == 0,
            is_written: false,
        };
        self.add_command(&arguments.iter().enumerate().map(word).collect::<Vec<_>>(), values, 0);
    }

    pub fn add_text(&mut self, text: &[u8], syntax: Syntax, values: VariableLookup<'_>) {
        self.add_nested_text(text, syntax, values, 0);
    }

    fn add_nested_text(&mut self, text: &[u8], syntax: Syntax, values: VariableLookup<'_>, depth: u32) {
        let mut is_importing = false;
        for line in text.split(|&byte| byte == b'\n').filter(|line| !is_comment(line)) {
            if let Some(interpreter) = line.strip_prefix(b"#!") {
                paths_in(interpreter).for_each(|word| self.add(word, Naming::Exact));
                continue;
            }
            // A list of modules may go on over several lines.
            let is_list = line.iter().all(|byte| is_in_name(byte) || b" \t\r,)\\".contains(byte));
            is_importing = imports(line) || is_importing && is_list && line.contains(&b',');
            if is_importing || syntax == Syntax::Calling {
                let dotted = String::from_utf8_lossy(line).replace("::", ".");
                paths_in(dotted.as_bytes()).for_each(|word| self.add(word, Naming::Module));
            }
            if syntax == Syntax::Shell {
                self.add_command(&shell_words(line), values, depth);
            } else {
                self.add_quoting_line(line, syntax, values);
            }
        }
    }

    fn add_quoting_line(&mut self, line: &[u8], syntax: Syntax, values: VariableLookup<'_>) {
        // A bare `log` or `data` is a variable, whatever files lie nearby.
        let may_be_file = |word: &&[u8]| syntax == Syntax::Settings || word.contains(&b'.');
        paths_in(line).filter(may_be_file).for_each(|word| self.add(word, Naming::Exact));
        for quote in [b'"', b'\''] {
            for quoted in line.split(|&byte| byte == quote).skip(1).step_by(2) {
                self.add_word(&expand(quoted, values));
                self.add(quoted, Naming::Module);
            }
        }
    }

    fn add_command(&mut self, words: &[ShellWord], values: VariableLookup<'_>, depth: u32) {
        let mut interpreter = None;
        let mut previous: &[u8] = b"";
        for ShellWord { text, is_first, is_written } in words {
            let word = expand(text, values);
            let is_flag = word.starts_with(b"-");
            let is_inline_script = previous.starts_with(b"-") && matches!(previous.last(), Some(b'c' | b'e'));
            interpreter = interpreter.filter(|_| !is_first);
            if *is_written {
                self.add(&word, Naming::Written);
            } else {
                self.add_word(&word);
                match interpreter.take_if(|_| !is_flag).map(|language: &languages::Language| language.syntax)
                {
                    Some(_) if previous == b"-m" => self.add(&word, Naming::Module),
                    Some(syntax) if is_inline_script && depth < DEEPEST => {
                        self.add_nested_text(text, syntax, values, depth + 1);
                    }
                    Some(_) => self.add(&word, Naming::Script),
                    None => {}
                }
                self.add_inner_words(&word, values, depth);
                if !is_first && !is_flag && word.len() >= 3 && word.iter().any(u8::is_ascii_alphabetic) {
                    self.add(&word, Naming::Prefix);
                }
            }
            let is_sourcing = *is_first && matches!(&word[..], b"." | b"source");
            interpreter =
                interpreter.or(languages::by_interpreter(&word)).or(is_sourcing.then_some(&languages::SHELL));
            previous = text;
        }
    }

    /// A word with spaces or operators may be a command for something else to run. Whether its `>` redirects is not
    /// known, so nothing in it counts as written.
    fn add_inner_words(&mut self, word: &[u8], values: VariableLookup<'_>, depth: u32) {
        let mut inner = shell_words(word);
        if inner.len() > 1 && depth < DEEPEST {
            inner.iter_mut().for_each(|word| word.is_written = false);
            self.add_command(&inner, values, depth + 1);
        }
    }

    /// Adds the word itself, the value of `--flag=VALUE` or `-fVALUE`, and each path within the word.
    fn add_word(&mut self, word: &[u8]) {
        let value = word.iter().position(|&byte| byte == b'=').map(|sign| &word[sign + 1..]);
        let attached =
            word.strip_prefix(b"-").filter(|rest| !rest.starts_with(b"-")).and_then(|rest| rest.get(1..));
        // `-gt` could be the flag `-g` with the file `t`. Putting `./` before it keeps `t` from also being looked for
        // in PATH.
        let attached = attached
            .filter(|rest| !rest.is_empty())
            .map(|rest| [if rest.starts_with(b"/") { &b""[..] } else { b"./" }, rest].concat());
        for whole in [word].into_iter().chain(value).chain(attached.as_deref()) {
            self.add(whole, if is_pattern(whole) { Naming::Pattern } else { Naming::Exact });
        }
        if !is_pattern(word) {
            paths_in(word).for_each(|path| self.add(path, Naming::Exact));
        }
    }
}
