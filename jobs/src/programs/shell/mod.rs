//! Mappers, combiners and reducers run under bash, and fail if anything in their pipelines does.

mod guard;
mod outline;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use marla_common::text::OsText;
use marla_storage::system::in_path;

use guard::{Guarded, REPORT, guard};

/// `bash -c`, without the start-up file that bash reads when it believes that sshd started it.
pub fn bash() -> Command {
    static BASH: LazyLock<PathBuf> = LazyLock::new(|| in_path("bash".as_ref()).unwrap_or("/bin/bash".into()));
    let mut command = Command::new(&*BASH);
    command.args(["--norc", "-c"]);
    command
}

/// A user's shell command, rewritten so that it reports failures in its pipelines.
pub struct Script {
    pub shown: String,
    guarded: Guarded,
}

/// A command of a pipeline that has failed.
pub struct PipelineFailure {
    command: usize,
    pub status: i32,
}

impl Script {
    pub fn new(text: &OsText) -> Self {
        Self { shown: text.0.to_string_lossy().into_owned(), guarded: guard(text.bytes()) }
    }

    pub fn command(&self) -> Command {
        let mut command = bash();
        command.arg(OsString::from_vec(self.guarded.script.clone()));
        command
    }

    pub fn text_of(&self, report: &PipelineFailure) -> &str {
        self.guarded.commands.get(report.command).map_or("", String::as_str)
    }
}

/// Takes the guard's failure reports out of a part of stderr, and gives the rest to `keep`. A report is never split
/// between two parts, because it is written in one call and the pipe is emptied at each read.
pub fn take_failure_reports(
    mut stderr: &[u8],
    reports: &mut Vec<PipelineFailure>,
    mut keep: impl FnMut(&[u8]),
) {
    const MOST_KEPT: usize = 100;
    while let Some(start) = memchr::memmem::find(stderr, REPORT) {
        keep(&stderr[..start]);
        let mut lines = stderr[start + REPORT.len()..].splitn(2, |&byte| byte == b'\n');
        let fields = lines.next().and_then(|line| str::from_utf8(line).ok()?.split_once(' '));
        let report = fields.and_then(|(command, status)| {
            Some(PipelineFailure { command: command.parse().ok()?, status: status.parse().ok()? })
        });
        let is_new = |report: &PipelineFailure| {
            reports.len() < MOST_KEPT && reports.iter().all(|known| known.status != report.status)
        };
        reports.extend(report.filter(is_new));
        stderr = lines.next().unwrap_or_default();
    }
    keep(stderr);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the script's output, and the first command that failed. If only the exit status shows a failure, the
    /// whole script stands for that command.
    fn run(text: &str) -> (String, Option<String>) {
        let (script, folder, mut reports) =
            (Script::new(&OsText::new(text)), tempfile::tempdir().unwrap(), Vec::new());
        assert!(outline::outline(text.as_bytes()).is_some(), "{text}");
        let ended = script.command().current_dir(&folder).output().unwrap();
        take_failure_reports(&ended.stderr, &mut reports, |_| {});
        let failed = reports
            .first()
            .map(|report| script.text_of(report))
            .or((!ended.status.success()).then_some(text));
        (String::from_utf8(ended.stdout).unwrap(), failed.map(str::to_owned))
    }

    #[test]
    fn a_failure_anywhere_in_a_pipeline_is_named() {
        let places = [
            "@ | sort",
            "seq 3 | @ | sort",
            "@ | sort; echo done",
            "seq 3 | @; echo done",
            "@ | sort > file && cat file; true",
            "@ |& sort",
            "{ @ | sort; } 2>/dev/null; true",
            "echo $(@ | sort)",
            "echo \"`@ | sort`\"",
            "cat <(@)",
            "f() { @ | sort; }; f; true",
            "for x in a b; do @ | sort; done; true",
            "case a in (a|b) @ | sort;; *) ;; esac; true",
            "if @ | grep -q x; then :; fi",
            "@ | grep x || true",
            "@ | head -n 1",
            "set -e; @ | sort",
            "cat <<EOF | @ | sort\n)|'\nEOF\ntrue",
        ];
        for failing in [
            "false",
            "sh -c 'exit 3'",
            "exit 2",
            "exec false",
            "sh -c 'kill -9 $$'",
            "grep x /no/such/file",
            "no-such-program",
        ] {
            for place in places {
                let text = place.replace('@', failing);
                assert_eq!(run(&text).1.as_deref(), Some(failing), "{text}");
            }
        }
        for text in [
            "false",
            "seq 3 | false",
            "seq 3 | grep -q x",
            "false && grep x",
            "[ a = b ] && echo",
            "{ true && false; } | cat",
        ] {
            assert!(run(text).1.is_some(), "{text}");
        }
    }

    #[test]
    fn what_is_no_failure_runs_as_in_plain_bash() {
        let scripts = [
            "seq 3 | grep x | sort",
            "seq 3 | grep x",
            "grep x /dev/null",
            "seq 3 | LC_ALL=C /bin/grep -c x | cat",
            "seq 3 | env A=1 timeout 9 egrep x 2>/dev/null | wc -l",
            "cd . && grep x < /dev/null",
            "yes | head -n 2",
            "yes | cat | head -n 1 && echo next",
            "if seq 100000 | grep -q 1; then echo found; fi",
            "if seq 3 | grep x; then echo found; else echo none; fi",
            "seq 3 | grep x || echo none",
            "seq 3 | grep x; echo $?",
            "(trap '' PIPE; exec yes 2>/dev/null) | head -n 1",
            "head -n 1 <(yes)",
            "seq 3 | while read n; do [ $n = 2 ] && echo $n; done | sort",
            "seq 3 | while read n; do echo $n | grep -q 2 && echo $n; done | sort",
            "diff <(seq 2) <(seq 3) | wc -l",
            "{ false || true; } | cat",
            "false | cat || true",
            "! false | false",
            "false; echo 'a|b' \"c | $(echo d | tr d e) )\" $'f\\'|' ${x:-g|h} $((1 | 2)) \\| # i | j",
            "x=(a b); [[ a =~ (a|b) && 1 < 2 ]] && echo ${x[1]} | cat; ((1 | 2)) && echo $# ${#x}",
            "function f { echo $1 | cat; }; g () ( f $1 )\ng a |\n  cat >&1 2>&1 <&0",
            "cat <<-'A' <<B | tr a-z A-Z\n\tx | y\n\tA\nz $(echo w)\nB\necho end",
            "for ((i = 0; i < 2; i++)); do echo $i; done | cat; for w; do :; done; time -p true | cat",
            "case b in a) echo a;& b|c) echo b | cat;;& *) echo any; esac",
            "echo a | cat & wait; echo \\\n b | cat",
        ];
        for text in scripts {
            let folder = tempfile::tempdir().unwrap();
            let plain = bash().arg(text).current_dir(&folder).output().unwrap().stdout;
            assert_eq!(run(text), (String::from_utf8(plain).unwrap(), None), "{text}");
        }
    }

    #[test]
    fn no_text_makes_the_guard_panic_or_loop() {
        use rand::{Rng, SeedableRng};
        let pieces = "| || & ; ;; ( ) (( $( ${ } { ` \" ' \\ <( <<A \n # ! = if then fi case in esac for do done grep a function".split(' ');
        let (pieces, mut random) =
            (pieces.chain([" "; 9]).collect::<Vec<_>>(), rand_chacha::ChaCha8Rng::seed_from_u64(1));
        for _ in 0..200_000 {
            let text: String = (0..random.random_range(0..9))
                .map(|_| pieces[random.random_range(0..pieces.len())])
                .collect();
            assert!(guard(text.as_bytes()).script.len() >= text.len());
        }
        assert!(outline::outline("$(".repeat(50_000).as_bytes()).is_none());
    }
}
