//! Rewrites a bash script so that a real failure anywhere in its pipelines is reported, and a harmless status is not.
//!
//! bash's `pipefail` alone will not do. It forgets a failure as soon as another command follows. It also takes a grep
//! without a match, and a writer that `head` has cut off, for failures, so that `yes | head && next` would skip `next`.
//!
//! So each command of a pipeline is wrapped in a subshell that judges its status. It turns a harmless status into 0,
//! and reports any other to the worker. The user's commands themselves stay as they were typed.

use std::ops::Range;

use super::outline::{NestedRole, Operator, Pipeline, ShellCommand, outline};

/// The start of a failure report on stderr. The command's number, a space, its status and a line end follow.
pub const REPORT: &[u8] = b"\0marla-failed ";

/// The definitions that come before a rewritten script. They are on one line, so that the line numbers in bash's
/// messages stay right. Reports go to a copy of stderr, which the script's own redirections cannot affect.
///
/// `__marla_judge STATUS NUMBER KIND` runs when a wrapped command ends. NUMBER is `-` if the script handles the failure
/// itself, and KIND is `w` if another command reads this one's output.
///
/// When its reader has gone, a writer dies of SIGPIPE (141). In languages that ignore that signal, it ends with an
/// error: 1, Rust's 101 or Python's 120. These are forgiven if stdout really has no reader, which `read -t 0 -u 1`
/// tests.
const PRELUDE: &str = r#"set -o pipefail; exec {__marla_reports}>&2; __marla_no_match() { local status=$?; return $((status == 1 ? 0 : status)); }; __marla_judge() { case $3$1 in w1 | w101 | w120 | w141) if read -t 0 -u 1; then exit 0; fi ;; esac; [[ $1 = 0 || $2 = - ]] || printf '\0marla-failed %s %s\n' $2 $1 >&$__marla_reports; exit $1; }; "#;

/// Programs whose status 1 only says that they found nothing.
const SEARCHES: [&str; 14] = [
    "grep",
    "egrep",
    "fgrep",
    "zgrep",
    "zegrep",
    "zfgrep",
    "bzgrep",
    "xzgrep",
    "zstdgrep",
    "pcregrep",
    "pcre2grep",
    "ugrep",
    "rg",
    "ag",
];
/// Programs whose status 1 says that they found a difference. That is no failure if the next command of a pipeline
/// reads it.
const COMPARISONS: [&str; 2] = ["diff", "cmp"];
const TESTS: [&str; 3] = ["[", "[[", "test"];
/// Programs that run the rest of their words as a command.
const WRAPPERS: [&str; 7] = ["exec", "command", "env", "nice", "stdbuf", "timeout", "time"];

pub struct Guarded {
    pub script: Vec<u8>,
    /// The text of each command that may report, by its number.
    pub commands: Vec<String>,
}

/// What the script does with the exit status of a command, a pipeline or a list.
#[derive(Clone, Copy, Default)]
struct StatusUse {
    /// The status decides what runs next, so it must not be changed.
    is_tested: bool,
    /// The command is negated or stands to the left of `||`, so the script has its own plan for a failure.
    is_handled: bool,
    /// The status becomes that of the whole script, or of an enclosing command that is judged.
    is_result: bool,
    /// Another command reads this one's output.
    is_piped: bool,
}

struct Rewriter<'a> {
    script: &'a [u8],
    /// Each range of the script, with the text that replaces it. Edits at the same place apply in this order.
    edits: Vec<(Range<usize>, String)>,
    commands: Vec<String>,
}

pub fn guard(script: &[u8]) -> Guarded {
    let mut guard = Rewriter { script, edits: Vec::new(), commands: Vec::new() };
    match outline(script) {
        Some(list) => guard.list(&list, StatusUse { is_result: true, ..StatusUse::default() }),
        // The script has syntax that `outline` does not know. An empty edit still gives it the prelude, with
        // `pipefail`.
        None => guard.insert(0, ""),
    }
    // A script that needs no edits gets no prelude, so that bash can exec a lone command without a fork.
    let mut guarded = if guard.edits.is_empty() { Vec::new() } else { PRELUDE.as_bytes().to_vec() };
    guard.edits.sort_by_key(|(place, _)| place.start);
    let mut copied = 0;
    for (place, text) in &guard.edits {
        guarded.extend([&script[copied..place.start], text.as_bytes()].concat());
        copied = place.end;
    }
    guarded.extend(&script[copied..]);
    Guarded { script: guarded, commands: guard.commands }
}

impl Rewriter<'_> {
    fn insert(&mut self, place: usize, text: &str) {
        self.edits.push((place..place, text.to_owned()));
    }

    /// The program's base name, and its arguments.
    fn words(&self, command: &ShellCommand) -> Vec<String> {
        let word = |span: &Range<usize>| {
            String::from_utf8_lossy(&self.script[span.clone()]).replace(['"', '\'', '\\'], "")
        };
        let base = |word: &str| word.rsplit('/').next().unwrap_or_default().to_owned();
        let is_wrapping = |word: &String| {
            WRAPPERS.contains(&&*base(word))
                || word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
                || word.contains('=')
        };
        let mut words: Vec<_> = command.words.iter().map(word).skip_while(is_wrapping).collect();
        words.iter_mut().take(1).for_each(|name| *name = base(name));
        words
    }

    fn is_among(&self, command: &ShellCommand, names: &[&str]) -> bool {
        self.words(command).first().is_some_and(|name| names.contains(&name.as_str()))
    }

    /// Whether the command is a search that is run for its output. `grep -q` prints nothing, so its status is its
    /// result, and is not forgiven.
    fn is_search(&self, command: &ShellCommand) -> bool {
        let is_quiet = |word: &String| match word.strip_prefix('-') {
            Some("-quiet" | "-silent") => true,
            Some(letters) => {
                letters.contains('q') && letters.chars().all(|letter| letter.is_ascii_alphabetic())
            }
            None => false,
        };
        self.is_among(command, &SEARCHES) && !self.words(command).iter().any(is_quiet)
    }

    /// Whether the command's status is the answer to a question, and not a sign of failure.
    fn is_question(&self, command: &ShellCommand) -> bool {
        self.is_among(command, &TESTS)
            || self.is_among(command, &SEARCHES)
            || self.script[command.span.clone()].starts_with(b"((")
    }

    fn list(&mut self, list: &[Pipeline], of_list: StatusUse) {
        let ends_a_chain = |place: usize| list[place].then.0 == Operator::Sequence;
        for (place, pipeline) in list.iter().enumerate() {
            let (next, is_last) = (list.get(place + 1), place + 1 == list.len());
            let chain =
                &list[place..=(place..list.len()).find(|&place| ends_a_chain(place)).unwrap_or(place)];
            let reads_status = next.is_some_and(|next| {
                let text = String::from_utf8_lossy(&self.script[next.commands[0].span.clone()]);
                text.contains("$?") || text.contains("PIPESTATUS")
            });
            let is_handled = pipeline.is_negated || chain.iter().any(|link| link.then.0 == Operator::Or);
            let of_pipeline = StatusUse {
                is_tested: of_list.is_tested || is_handled || reads_status || !ends_a_chain(place),
                is_handled: of_list.is_handled || is_handled,
                is_result: of_list.is_result && is_last,
                is_piped: of_list.is_piped,
            };
            // `while read x; do [ $x = a ] && echo $x; done | sort` has not failed just because its last line is not
            // `a`. Such a `TEST && COMMAND` becomes `! TEST || COMMAND`, which does the same and has status 0 when the
            // test is false.
            let is_trailing_test = of_list.is_result
                && of_list.is_piped
                && place + 2 == list.len()
                && (place == 0 || ends_a_chain(place - 1))
                && pipeline.then.0 == Operator::And
                && !pipeline.is_negated
                && pipeline.commands.last().is_some_and(|last| self.is_question(last));
            if is_trailing_test {
                self.insert(pipeline.commands[0].span.start, "! ");
            }
            self.pipeline(pipeline, of_pipeline);
            if is_trailing_test {
                self.edits.push((pipeline.then.1..pipeline.then.1 + 2, "||".into()));
            }
        }
    }

    fn pipeline(&mut self, pipeline: &Pipeline, of_pipeline: StatusUse) {
        let Some((last, writers)) = pipeline.commands.split_last() else { return };
        // `program | grep x || true` is there to excuse the grep, and not the program.
        let is_handled = of_pipeline.is_handled && (writers.is_empty() || !self.is_among(last, &SEARCHES));
        let judged = StatusUse { is_tested: false, is_handled, is_result: true, is_piped: true };
        for writer in writers {
            self.judge(writer.span.clone(), (judged, true), |guard| guard.command(writer, judged));
        }
        if writers.is_empty() || of_pipeline.is_tested || of_pipeline.is_result {
            self.command(last, StatusUse { is_handled, ..of_pipeline });
        } else {
            self.judge(last.span.clone(), (judged, false), |guard| guard.command(last, judged));
        }
    }

    /// Wraps the command at `span` in a subshell that judges its status when it ends. `has_reader` says that another
    /// command reads its output, and may stop early. `inside` makes the edits within the command.
    fn judge(
        &mut self,
        span: Range<usize>,
        (usage, has_reader): (StatusUse, bool),
        inside: impl FnOnce(&mut Self),
    ) {
        let number = if usage.is_handled { "-".to_owned() } else { self.commands.len().to_string() };
        self.commands.push(String::from_utf8_lossy(self.script[span.clone()].trim_ascii()).into_owned());
        let kind = if has_reader { 'w' } else { 'r' };
        self.insert(span.start, &format!(" ( trap '__marla_judge $? {number} {kind}' EXIT; ( "));
        inside(self);
        self.insert(span.end, " ) ) ");
    }

    fn command(&mut self, command: &ShellCommand, usage: StatusUse) {
        let may_say_no = self.is_search(command) || usage.is_piped && self.is_among(command, &COMPARISONS);
        let is_forgiven = may_say_no && usage.is_result && !usage.is_tested;
        if is_forgiven {
            self.insert(command.span.start, " { ( ");
        }
        for (part, span, list) in &command.parts {
            let maybe_tested =
                StatusUse { is_tested: true, is_handled: usage.is_handled, ..StatusUse::default() };
            match part {
                NestedRole::Body => self.list(list, usage),
                NestedRole::Condition | NestedRole::Called => self.list(list, maybe_tested),
                NestedRole::Substituted if list.is_empty() => {}
                NestedRole::Substituted => {
                    let judged = StatusUse {
                        is_tested: false,
                        is_handled: usage.is_handled,
                        is_result: true,
                        is_piped: true,
                    };
                    self.judge(span.clone(), (judged, true), |guard| guard.list(list, judged));
                }
            }
        }
        if is_forgiven {
            self.insert(command.span.end, " ) || __marla_no_match; } ");
        }
    }
}
