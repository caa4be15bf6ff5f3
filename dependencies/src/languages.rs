//! The little that the search knows of languages: which files are scripts, and how their words are to be read.

use std::path::Path;

/// How a text names files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    /// Any word may be a file or a program.
    Shell,
    /// Files are named in quotes, and modules on lines that import them.
    Quoting,
    /// Like `Quoting`, but any word may be a module: as in MATLAB, a function is called by the name of its file, with
    /// no import.
    Calling,
    /// A settings file. It is data and not a program, but any word in it may name another file.
    Settings,
}

#[derive(Debug)]
pub struct Language {
    /// The extensions of its scripts. A script can import only files that have one of these.
    pub extensions: &'static [&'static str],
    pub syntax: Syntax,
}

pub const SHELL: Language =
    Language { extensions: &["sh", "bash", "zsh", "ksh", "csh"], syntax: Syntax::Shell };

const fn quoting(extensions: &'static [&'static str]) -> Language {
    Language { extensions, syntax: Syntax::Quoting }
}

/// Each language, after the names of its interpreters without their version numbers.
const LANGUAGES: [(&[&str], Language); 12] = [
    (&["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"], SHELL),
    (&["python", "pypy"], quoting(&["py", "pyx"])),
    (&["Rscript"], quoting(&["r"])),
    (&["perl"], quoting(&["pl", "pm"])),
    (&["ruby"], quoting(&["rb"])),
    (&["node"], quoting(&["js", "mjs", "cjs", "ts"])),
    (&["julia"], quoting(&["jl"])),
    (&["lua"], quoting(&["lua"])),
    (&["php"], quoting(&["php"])),
    (&["awk", "gawk", "mawk", "sed", "jq", "tclsh"], quoting(&["awk", "sed", "jq", "tcl"])),
    (&["octave"], Language { extensions: &["m"], syntax: Syntax::Calling }),
    (
        &[],
        Language {
            extensions: &["yaml", "yml", "json", "toml", "ini", "cfg", "conf", "env"],
            syntax: Syntax::Settings,
        },
    ),
];

/// Extensions of compiled code, which counts as a program but has no text to search.
const COMPILED: [&str; 3] = ["jar", "class", "so"];

pub fn has_extension(path: &Path, among: &[&str]) -> bool {
    path.extension().is_some_and(|found| among.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

pub fn by_extension(path: &Path) -> Option<&'static Language> {
    LANGUAGES.iter().map(|(_, language)| language).find(|language| has_extension(path, language.extensions))
}

/// `word` may be a path, and may end in a version, as `/usr/bin/python3.11` does.
pub fn by_interpreter(word: &[u8]) -> Option<&'static Language> {
    let name = str::from_utf8(word.rsplit(|&byte| byte == b'/').next()?).ok()?;
    let name = name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
    LANGUAGES.iter().find(|(interpreters, _)| interpreters.contains(&name)).map(|(_, language)| language)
}

/// The language of a script, by its `#!` line. If the interpreter is unknown, the script is read as a shell script,
/// since that reading misses the fewest names.
pub fn by_first_line(text: &[u8]) -> Option<&'static Language> {
    let line = text.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    Some(line.split(u8::is_ascii_whitespace).find_map(by_interpreter).unwrap_or(&SHELL))
}

pub fn is_script_name(path: &Path) -> bool {
    by_extension(path).is_some_and(|language| language.syntax != Syntax::Settings)
}

pub fn is_compiled(path: &Path, start: &[u8]) -> bool {
    start.starts_with(b"\x7fELF") || has_extension(path, &COMPILED)
}
