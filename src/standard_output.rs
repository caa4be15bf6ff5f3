//! Output to stdout, with `-o -`. The job writes a file as usual, in a private folder of its own, and the file is
//! printed once it is complete. The folder stays until then, so that the same command resumes.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use marla_common::{Error, IoContext, Result, checksum};
use marla_storage::fs;
use marla_storage::job_dir::{home_in, is_home};
use serde::Serialize;

const FOLDER_PREFIX: &str = ".stdout-";
const NAMES: [&str; 4] = ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];

pub fn is_meant_by(path: &Path) -> bool {
    NAMES.iter().any(|name| path.as_os_str() == *name)
}

/// Makes the folder and returns the file's path. Its name is a hash of `job`, so jobs that print from the same folder
/// do not collide.
pub fn file_for(job: &impl Serialize) -> Result<PathBuf> {
    let name = PathBuf::from(format!(
        "{FOLDER_PREFIX}{:016x}",
        checksum(0, &serde_json::to_vec(job).unwrap_or_default())
    ));
    let folder = home_in(Path::new("."), &name).join(name);
    let hint = "with -o -, the result is first written in the current folder, which the workers must share";
    if fs::make_private_folder(&folder).map_err(|error| error.hint(hint))? && fs::is_own(&folder) {
        return Ok(folder.join("output"));
    }
    Err(Error::invalid(format!("cannot keep other users out of {}", folder.display())).hint(hint))
}

/// The private folder, if `output` came from `file_for`.
pub fn folder_of(output: &Path) -> Option<&Path> {
    output.parent().filter(|folder| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(FOLDER_PREFIX) && folder.parent().is_some_and(is_home)
    })
}

/// If the output is meant for stdout, sends it there and removes the job.
pub fn deliver(output: &Path) -> Result<()> {
    let Some(folder) = folder_of(output) else { return Ok(()) };
    let (mut file, mut stdout) = (File::open(output).doing("read", output)?, io::stdout().lock());
    match io::copy(&mut file, &mut stdout).and_then(|_| stdout.flush()) {
        // The reader has closed the pipe, as `head` does. That is not a failure.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        copied => copied.doing("write to", "standard output")?,
    }
    // NFS cannot remove a file that is open.
    drop(file);
    fs::discard(folder);
    Ok(())
}
