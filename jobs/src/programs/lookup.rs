//! Finding the programs and scripts that a command names, and saying at once why one cannot run.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use marla_common::input::InputFile;
use marla_common::system::{in_path, is_executable};
use marla_common::text::{OsText, shown};
use marla_common::{Error, Result};

const SCRIPT_EXTENSIONS: [&str; 16] =
    ["py", "sh", "bash", "r", "pl", "rb", "js", "jl", "lua", "awk", "sed", "jq", "jar", "m", "php", "tcl"];

/// What follows `#!` on the first line.
pub fn interpreter_line(path: &Path) -> Option<Vec<u8>> {
    let mut start = Vec::new();
    std::fs::File::open(path).ok()?.take(256).read_to_end(&mut start).ok()?;
    Some(start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?.to_vec())
}

pub fn check_interpreter(script: &Path) -> Result<()> {
    let (name, Some(line)) = (shown(script), interpreter_line(script)) else { return Ok(()) };
    if line.ends_with(b"\r") {
        return Err(Error::invalid(format!(
            "the #! line of {name} ends in CR (a carriage return), as when saved on Windows"
        ))
        .hint(format!("remove those: sed -i 's/\\r$//' {name}")));
    }
    let interpreter = line
        .trim_ascii()
        .split(u8::is_ascii_whitespace)
        .next()
        .map(|word| Path::new(OsStr::from_bytes(word)));
    match interpreter.filter(|interpreter| interpreter.is_absolute() && !interpreter.exists()) {
        Some(interpreter) => {
            Err(Error::invalid(format!("the interpreter {} of {name} was not found", interpreter.display()))
                .hint("correct its #! line"))
        }
        None => Ok(()),
    }
}

/// The file that running `name` in `folder` starts.
fn find_program(name: &OsStr, folder: &Path) -> Result<PathBuf> {
    let (local, text) = (folder.join(name), name.display());
    let path = if name.as_bytes().contains(&b'/') {
        Some(local.clone()).filter(|path| path.exists())
    } else {
        in_path(name)
    };
    match path {
        None if local.is_file() => Err(Error::invalid(format!("the program {text} was not found in PATH"))
            .hint(format!("write ./{text}"))),
        None => {
            Err(Error::invalid(format!("the program {text} was not found")).hint("check its name, and PATH"))
        }
        Some(path) if !is_executable(&path) => {
            Err(Error::invalid(format!("{text} is not executable")).hint(format!("chmod +x {text}")))
        }
        Some(path) => check_interpreter(&path).map(|()| path),
    }
}

/// On a worker this is a failure like any other: the program may be missing on this node alone.
pub fn explain_failure_to_start(command: &Command, cause: &io::Error) -> Error {
    let (program, folder) = (command.get_program(), command.get_current_dir().unwrap_or(Path::new("")));
    let error = match find_program(program, folder) {
        _ if !folder.is_dir() => {
            Error::failed(format!("this node does not see the folder {}", folder.display()))
        }
        Err(error) => error,
        Ok(_) if cause.raw_os_error() == Some(rustix::io::Errno::NOEXEC.raw_os_error()) => Error::failed(
            format!("{} is not executable: it is no program, and has no #! line", program.display()),
        ),
        Ok(_) => Error::io("start", Path::new(program), cause),
    };
    Error { hint: error.hint, ..Error::failed(error.message) }
}

/// The programs and scripts of a job. A change to one makes it another job.
pub struct Programs {
    /// Whether workers are on this machine, so that what is missing here is missing for them.
    runs_here: bool,
    files: Vec<InputFile>,
}

impl Programs {
    pub fn new(runs_here: bool) -> Self {
        Self { runs_here, files: Vec::new() }
    }

    pub fn into_files(self) -> Vec<InputFile> {
        self.files
    }

    pub fn add_file(&mut self, path: &Path) {
        self.files.extend(InputFile::find(path).ok().filter(|file| !self.files.contains(file)));
    }

    pub fn add_program(&mut self, name: &OsStr) -> Result<()> {
        match find_program(name, Path::new("")) {
            Ok(path) => self.add_file(&path),
            // A relative path is on the shared filesystem; the rest may be installed on the nodes alone.
            Err(error)
                if self.runs_here || name.as_bytes().contains(&b'/') && Path::new(name).is_relative() =>
            {
                return Err(error);
            }
            Err(_) => {}
        }
        Ok(())
    }

    /// Only what looks like a script: a command may also name a log that it appends to.
    pub fn add_scripts<'a>(&mut self, words: impl IntoIterator<Item = &'a OsStr>) {
        let mut previous = OsStr::new("");
        for word in words {
            let path = Path::new(word);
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

    /// Checks each program of a leading plain pipeline. What is more intricate is left to the shell.
    pub fn add_shell_command(&mut self, flag: &str, script: &OsText) -> Result<()> {
        if script.bytes().trim_ascii().is_empty() {
            return Err(Error::invalid(format!("{flag} is empty")).hint("give it a command, such as cat"));
        }
        let shell = |arguments: &[&OsStr]| {
            Command::new("/bin/sh")
                .args(arguments)
                .stdin(Stdio::null())
                .output()
                .ok()
                .filter(|ended| !ended.status.success())
        };
        if let Some(ended) = shell(&["-nc".as_ref(), &script.0]) {
            let why = String::from_utf8_lossy(&ended.stderr);
            return Err(Error::invalid(format!("{flag} is not a valid sh command: {}", why.trim()))
                .hint("for bash's syntax, write bash -c '…'"));
        }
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
            let is_built_in = || shell(&["-c", "command -v -- \"$0\"", program].map(OsStr::new)).is_none();
            if program.contains('/') || in_path(program.as_ref()).is_some() || !is_built_in() {
                self.add_program(program.as_ref()).map_err(|error| error.at(flag))?;
            }
            // A quoted bar is an argument, and after anything but a pipe the folder or PATH may have changed.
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
