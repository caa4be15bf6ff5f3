//! Collects the programs and scripts that a job's commands name, and checks before the job starts that they can run.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use marla_common::text::OsText;
use marla_common::{Error, Result};
use marla_dependencies::Roots;
use marla_storage::input::InputFile;
use marla_storage::system::{in_path, is_executable};

use super::lookup::{find_program, interpreter_line};
use super::shell::bash;

const SCRIPT_EXTENSIONS: [&str; 16] =
    ["py", "sh", "bash", "r", "pl", "rb", "js", "jl", "lua", "awk", "sed", "jq", "jar", "m", "php", "tcl"];

pub struct Programs {
    /// Whether the workers run on this machine. Only then does a program that is missing here prove to be missing for
    /// them.
    runs_here: bool,
    /// Where the commands will run.
    folder: PathBuf,
    files: Vec<InputFile>,
    shell_scripts: Vec<OsText>,
}

impl Programs {
    pub fn new(runs_here: bool) -> Self {
        Self::in_folder(Path::new(""), runs_here)
    }

    pub fn in_folder(folder: &Path, runs_here: bool) -> Self {
        Self { runs_here, folder: folder.to_owned(), files: Vec::new(), shell_scripts: Vec::new() }
    }

    /// The files, in the order in which they were named. That order must stay, because the ids of a sweep's settings
    /// are computed from it.
    pub fn files(&self) -> &[InputFile] {
        &self.files
    }

    pub fn into_roots(self) -> Roots {
        let programs = self.files.iter().map(|file| file.path.to_path_buf()).collect();
        Roots { programs, shell_scripts: self.shell_scripts, ..Roots::default() }
    }

    fn add_file(&mut self, path: &Path) {
        self.files.extend(InputFile::find(path).ok().filter(|file| !self.files.contains(file)));
    }

    pub fn add_program(&mut self, name: &OsStr) -> Result<()> {
        match find_program(name, &self.folder) {
            Ok(path) => self.add_file(&path),
            // A relative path is on the shared filesystem, so it must exist here too. Any other program may be
            // installed only on the compute nodes.
            Err(error)
                if self.runs_here || name.as_bytes().contains(&b'/') && Path::new(name).is_relative() =>
            {
                return Err(error);
            }
            Err(_) => {}
        }
        Ok(())
    }

    /// Adds the words that name scripts. Other files are left out, since a command may also name a log that it appends
    /// to.
    pub fn add_scripts<'a>(&mut self, words: impl IntoIterator<Item = &'a OsStr>) {
        let mut previous = OsStr::new("");
        for word in words {
            let path = &self.folder.join(word);
            let has_extension = path
                .extension()
                .is_some_and(|found| SCRIPT_EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)));
            let follows_interpreter =
                ["sh", "bash", "python", "python3", "perl", "Rscript"].iter().any(|name| previous == *name);
            let is_script = || {
                has_extension
                    || follows_interpreter
                    || interpreter_line(path).is_some()
                    || is_executable(path) && path.extension().is_none()
            };
            if !previous.as_bytes().ends_with(b">") && path.is_file() && is_script() {
                self.add_file(path);
            }
            previous = word;
        }
    }

    /// Checks a shell command's syntax. If it starts with a simple pipeline, each program of that must exist. Anything
    /// more intricate is left for the shell to report when it runs.
    pub fn add_shell_command(&mut self, flag: &str, script: &OsText) -> Result<()> {
        if script.bytes().trim_ascii().is_empty() {
            return Err(Error::invalid(format!("{flag} is empty")).hint("give it a command, such as cat"));
        }
        let shell = |arguments: &[&OsStr]| {
            bash().args(arguments).stdin(Stdio::null()).output().ok().filter(|ended| !ended.status.success())
        };
        if let Some(ended) = shell(&["-n".as_ref(), "--".as_ref(), &script.0]) {
            let why = String::from_utf8_lossy(&ended.stderr);
            return Err(Error::invalid(format!("{flag} is not a valid bash command: {}", why.trim()))
                .hint("check its quotes and brackets"));
        }
        self.shell_scripts.push(script.clone());
        let Some((text, words)) =
            script.to_str().and_then(|text| Some((text, shell_words::split(text).ok()?)))
        else {
            return Ok(());
        };
        let is_plain = |word: &str| !word.contains(|c: char| "$`|&;<>(){}[]*?~=!\n".contains(c));
        let mut rest = &words[..];
        while let [program, arguments @ ..] = rest
            && is_plain(program)
            && !text.contains("()")
        {
            let is_built_in = || shell(&["command -v -- \"$0\"", program].map(OsStr::new)).is_none();
            if program.contains('/') || in_path(program.as_ref()).is_some() || !is_built_in() {
                self.add_program(program.as_ref()).map_err(|error| error.at(flag))?;
            }
            // Go on to the next program only if each `|` surely is a pipe, and nothing before it can have changed the
            // folder or PATH.
            let is_certain = !text.contains(['\n', '\\', ';', '&', '$', '`'])
                && !text.contains("'|'")
                && !text.contains("\"|\"");
            rest = arguments
                .iter()
                .position(|word| word == "|")
                .filter(|_| is_certain)
                .map_or(&[], |bar| &arguments[bar + 1..]);
        }
        self.add_scripts(words.iter().map(|word| OsStr::new(word.trim_end_matches(';'))));
        Ok(())
    }
}
