//! Which variables a result depends on.

use std::ffi::OsString;

/// Where interpreters look for modules. They count whether or not anything names them.
pub const SEARCH_PATHS: [&str; 14] = [
    "PYTHONPATH",
    "PYTHONHOME",
    "PERL5LIB",
    "R_LIBS",
    "R_LIBS_USER",
    "RUBYLIB",
    "NODE_PATH",
    "JULIA_LOAD_PATH",
    "JULIA_PROJECT",
    "LUA_PATH",
    "CLASSPATH",
    "MATLABPATH",
    "OCTAVE_PATH",
    "AWKPATH",
];

/// Variables that describe the node, the login or the allocation. They differ when a job resumes elsewhere, so they
/// never count. PATH is among them because the programs that it leads to are checked themselves. A `*` matches any
/// start or end of a name.
const SESSION_VARIABLES: &str = "_ PATH LD_LIBRARY_PATH MANPATH HOME PWD OLDPWD SHLVL SHELL USER LOGNAME MAIL LANG HOST \
    HOSTNAME TMP TEMP TMPDIR DISPLAY COLUMNS LINES EDITOR PAGER STY WINDOW KRB5CCNAME ENVIRONMENT QUEUE NQUEUES NCPUS \
    NSLOTS NHOSTS JOB_ID JOB_NAME RESTARTED GPU_DEVICE_ORDINAL MARLA_* SLURM* SBATCH_* SRUN_* PBS_* LSB_* LSF_* SGE_* \
    PE_* FLUX_* OMPI_* PMI* SSH_* XDG_* DBUS_* TERM* TMUX* *_VISIBLE_DEVICES *_NUM_THREADS *_TOKEN *_PROXY *_proxy";

fn describes_the_session(name: &str) -> bool {
    SESSION_VARIABLES.split(' ').any(|pattern| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), _) => name.ends_with(end),
        (_, Some(start)) => name.starts_with(start),
        _ => name == pattern,
    })
}

/// The variables that a result may depend on, if something names them.
pub fn candidates() -> impl Iterator<Item = (String, OsString)> {
    let named = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    named.filter(|(name, _)| !describes_the_session(name))
}

/// The variable in which bash's `export -f NAME` keeps the function.
pub fn exported_function(name: &str) -> String {
    format!("BASH_FUNC_{name}%%")
}
