//! Finds where a bash script's pipelines and their commands begin and end.
//!
//! This parser need not validate anything, since bash has already accepted the script. But it must agree with bash to
//! the byte on where each command ends. The crates that parse shell do not give that for commands with redirections.

use std::ops::Range;

/// The deepest nesting that is followed. No real command comes near it, and it keeps the parser from overflowing the
/// stack.
const DEEPEST: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    And,
    Or,
    /// `;`, `&`, a new line, or the end.
    Sequence,
}

#[derive(Debug)]
pub struct Pipeline {
    pub is_negated: bool,
    pub commands: Vec<ShellCommand>,
    /// The operator that follows the pipeline, and its offset.
    pub then: (Operator, usize),
}

/// The role of a list of pipelines that is nested in a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NestedRole {
    /// Its status is tested, as after `if` or `while`.
    Condition,
    /// Its status may become the command's.
    Body,
    /// `$(…)` or a function's body. Whether its status is tested cannot be told from here.
    Called,
    /// `<(…)` or `>(…)`, whose status bash drops.
    Substituted,
}

#[derive(Debug, Default)]
pub struct ShellCommand {
    pub span: Range<usize>,
    /// The words of a simple command, from its name on. A compound command has none, except for `[[`.
    pub words: Vec<Range<usize>>,
    /// The lists of pipelines that are nested in it, each with its role and its place in the script.
    pub parts: Vec<(NestedRole, Range<usize>, Vec<Pipeline>)>,
}

struct OutlineParser<'a> {
    text: &'a [u8],
    at: usize,
    /// The words that end the here-documents which begin on the next line.
    here_documents: Vec<Vec<u8>>,
    depth: u32,
}

/// `None` if the script has syntax that is not known here.
pub fn outline(script: &[u8]) -> Option<Vec<Pipeline>> {
    let mut reader = OutlineParser { text: script, at: 0, here_documents: Vec::new(), depth: 0 };
    reader.list().filter(|_| reader.at == script.len())
}

fn ends_word(byte: u8) -> bool {
    b" \t\n|&;<>()".contains(&byte)
}

impl OutlineParser<'_> {
    fn rest(&self) -> &[u8] {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn take(&mut self, text: &str) -> bool {
        let is_next = self.rest().starts_with(text.as_bytes());
        self.at += if is_next { text.len() } else { 0 };
        is_next
    }

    fn is_at_keyword(&self, keyword: &str) -> bool {
        self.rest()
            .strip_prefix(keyword.as_bytes())
            .is_some_and(|after| after.first().is_none_or(|&byte| ends_word(byte)))
    }

    fn take_keyword(&mut self, keyword: &str) -> bool {
        self.is_at_keyword(keyword) && self.take(keyword)
    }

    fn skip_line(&mut self) -> Range<usize> {
        let start = self.at;
        self.at += self.rest().iter().take_while(|&&byte| byte != b'\n').count();
        start..self.at
    }

    fn skip_blanks(&mut self) {
        while self.take(" ") || self.take("\t") || self.take("\\\n") {}
        if self.rest().starts_with(b"#") {
            self.skip_line();
        }
    }

    fn skip_lines(&mut self) {
        self.skip_blanks();
        while self.take("\n") {
            for end in std::mem::take(&mut self.here_documents) {
                loop {
                    let line = self.skip_line();
                    if !self.take("\n") || self.text[line].trim_ascii_start() == end {
                        break;
                    }
                }
            }
            self.skip_blanks();
        }
    }

    /// Reads pipelines up to the word or bracket that closes the enclosing command, or to the end of the script.
    fn list(&mut self) -> Option<Vec<Pipeline>> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth < DEEPEST)?;
        let mut pipelines = Vec::new();
        loop {
            self.skip_lines();
            let closers = ["}", "then", "elif", "else", "fi", "do", "done", "esac"];
            if matches!(self.rest(), [] | [b')' | b';', ..])
                || closers.iter().any(|word| self.is_at_keyword(word))
            {
                self.depth -= 1;
                return Some(pipelines);
            }
            pipelines.push(self.pipeline()?);
        }
    }

    fn pipeline(&mut self) -> Option<Pipeline> {
        let (mut is_negated, mut commands) = (false, Vec::new());
        loop {
            if self.take_keyword("!") {
                is_negated = true;
            } else if !self.take_keyword("time") && !self.take_keyword("-p") {
                break;
            }
            self.skip_blanks();
        }
        loop {
            commands.push(self.command()?);
            if self.rest().starts_with(b"||") || !self.take("|") {
                break;
            }
            self.take("&");
            self.skip_lines();
        }
        let place = self.at;
        let operator = match () {
            () if self.take("&&") => Operator::And,
            () if self.take("||") => Operator::Or,
            () => Operator::Sequence,
        };
        // `;;` and `;&` close a branch of `case`.
        if operator == Operator::Sequence
            && !matches!(self.rest(), [b';', b';' | b'&', ..])
            && !self.take(";")
        {
            self.take("&");
        }
        Some(Pipeline { is_negated, commands, then: (operator, place) })
    }

    fn part(&mut self, command: &mut ShellCommand, part: NestedRole) -> Option<()> {
        let start = self.at;
        let list = self.list()?;
        command.parts.push((part, start..self.at, list));
        Some(())
    }

    fn part_until(&mut self, command: &mut ShellCommand, part: NestedRole, closer: &str) -> Option<()> {
        self.part(command, part).filter(|()| self.take(closer))
    }

    fn command(&mut self) -> Option<ShellCommand> {
        let mut command = ShellCommand { span: self.at..self.at, ..ShellCommand::default() };
        let is_compound = self.compound(&mut command)?;
        loop {
            command.span.end = self.at;
            self.skip_blanks();
            if self.rest().starts_with(b"(") && !is_compound {
                return self.function(command);
            } else if self.redirection(&mut command)? {
                continue;
            }
            let word = self.word(&mut command)?;
            let is_number = self.text[word.clone()].iter().all(u8::is_ascii_digit)
                && matches!(self.rest(), [b'<' | b'>', ..]);
            let is_assignment = command.words.is_empty() && self.text[word.clone()].contains(&b'=');
            if word.is_empty() {
                return Some(command).filter(|command| !command.span.is_empty());
            } else if !is_compound && !is_number && !is_assignment {
                command.words.push(word);
            }
        }
    }

    /// Reads the rest of a function's definition, after its name.
    fn function(&mut self, mut command: ShellCommand) -> Option<ShellCommand> {
        if self.take("(") {
            self.skip_blanks();
            self.take(")");
        }
        self.skip_lines();
        let body = self.command()?;
        command.words.clear();
        command.span.end = body.span.end;
        let list =
            vec![Pipeline { is_negated: false, then: (Operator::Sequence, self.at), commands: vec![body] }];
        command.parts.push((NestedRole::Called, 0..0, list));
        Some(command)
    }

    /// Reads a compound command without its redirections, if one begins here.
    fn compound(&mut self, command: &mut ShellCommand) -> Option<bool> {
        if self.rest().starts_with(b"((") {
            self.parentheses(command)?;
        } else if self.take("(") {
            self.part_until(command, NestedRole::Body, ")")?;
        } else if self.take_keyword("{") {
            self.part_until(command, NestedRole::Body, "}")?;
        } else if self.take_keyword("[[") {
            command.words.push(self.at - 2..self.at);
            self.words_until(command, "]]")?;
        } else if self.take_keyword("if") {
            loop {
                self.part_until(command, NestedRole::Condition, "then")?;
                self.part(command, NestedRole::Body)?;
                if !self.take("elif") {
                    break;
                }
            }
            if self.take("else") {
                self.part(command, NestedRole::Body)?;
            }
            self.take("fi").then_some(())?;
        } else if self.take_keyword("while") || self.take_keyword("until") {
            self.part_until(command, NestedRole::Condition, "do")?;
            self.part_until(command, NestedRole::Body, "done")?;
        } else if self.take_keyword("for") || self.take_keyword("select") {
            self.words_until(command, "do")?;
            self.part_until(command, NestedRole::Body, "done")?;
        } else if self.take_keyword("case") {
            self.case(command)?;
        } else if self.take_keyword("function") {
            self.skip_blanks();
            self.word(command)?;
            self.skip_blanks();
            *command = self.function(std::mem::take(command))?;
            self.at = command.span.end;
        } else {
            return Some(false);
        }
        Some(true)
    }

    fn case(&mut self, command: &mut ShellCommand) -> Option<()> {
        self.words_until(command, "in")?;
        loop {
            self.skip_lines();
            if self.take_keyword("esac") {
                return Some(());
            }
            while !self.take(")") {
                self.word_or_byte(command)?;
            }
            self.part(command, NestedRole::Body)?;
            let _ = self.take(";;&") || self.take(";;") || self.take(";&");
        }
    }

    fn word_or_byte(&mut self, command: &mut ShellCommand) -> Option<()> {
        self.rest().first()?;
        let is_operator = self.word(command)?.is_empty();
        self.at += usize::from(is_operator);
        Some(())
    }

    /// Skips words and operators up to and including `keyword`.
    fn words_until(&mut self, command: &mut ShellCommand, keyword: &str) -> Option<()> {
        loop {
            self.skip_lines();
            if self.take_keyword(keyword) {
                return Some(());
            }
            self.word_or_byte(command)?;
        }
    }

    /// Reads a redirection if one begins here, and returns whether it did.
    fn redirection(&mut self, command: &mut ShellCommand) -> Option<bool> {
        if matches!(self.rest(), [b'<' | b'>', b'(', ..]) {
            return Some(false);
        }
        let operators = ["<<<", "<<-", "<<", "&>>", "&>", ">>", ">&", "<&", ">|", "<>", "<", ">"];
        let Some(operator) = operators.into_iter().find(|operator| self.take(operator)) else {
            return Some(false);
        };
        self.skip_blanks();
        let target = self.word(command)?;
        if matches!(operator, "<<" | "<<-") {
            self.here_documents
                .push(self.text[target].iter().copied().filter(|byte| !b"'\"\\".contains(byte)).collect());
        }
        Some(true)
    }

    /// Reads one word, and returns its place. The range is empty if an operator comes next.
    fn word(&mut self, command: &mut ShellCommand) -> Option<Range<usize>> {
        let start = self.at;
        while let Some(&byte) = self.rest().first() {
            let follows = |bytes: &[u8]| self.at > start && bytes.contains(&self.text[self.at - 1]);
            // An array's values, or an extended pattern.
            if byte == b'(' && follows(b"=@?*+!") {
                self.parentheses(command)?;
            } else if self.take("<(") || self.take(">(") {
                self.part_until(command, NestedRole::Substituted, ")")?;
            } else if ends_word(byte) {
                break;
            } else {
                self.quoted_or_byte(command)?;
            }
        }
        Some(start..self.at)
    }

    fn quoted_or_byte(&mut self, command: &mut ShellCommand) -> Option<()> {
        if self.take("$'") {
            self.escaped_until("'")
        } else if self.take("'") {
            self.at += self.rest().iter().position(|&byte| byte == b'\'')? + 1;
            Some(())
        } else if self.take("\"") {
            while !self.take("\"") {
                self.expansion_or_byte(command)?;
            }
            Some(())
        } else {
            self.expansion_or_byte(command)
        }
    }

    fn escaped_until(&mut self, closer: &str) -> Option<()> {
        while !self.take(closer) {
            self.at += if *self.rest().first()? == b'\\' { 2 } else { 1 };
        }
        Some(())
    }

    fn expansion_or_byte(&mut self, command: &mut ShellCommand) -> Option<()> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth < DEEPEST)?;
        if self.rest().starts_with(b"$((") {
            self.at += 1;
            self.parentheses(command)?;
        } else if self.take("$(") {
            self.part_until(command, NestedRole::Called, ")")?;
        } else if self.take("${") {
            while !self.take("}") {
                self.quoted_or_byte(command)?;
            }
        } else if self.take("`") {
            let start = self.at;
            self.escaped_until("`")?;
            // Backslashes mean something else between backticks, so such a command is left as it is.
            if !self.text[start..self.at].contains(&b'\\') {
                let mut inner = OutlineParser {
                    text: &self.text[..self.at - 1],
                    at: start,
                    here_documents: Vec::new(),
                    ..*self
                };
                inner.part(command, NestedRole::Called)?;
            }
        } else {
            let length = if *self.rest().first()? == b'\\' { 2 } else { 1 };
            self.at = self.text.len().min(self.at + length);
        }
        self.depth -= 1;
        Some(())
    }

    /// Skips from an opening parenthesis to just after the one that closes it.
    fn parentheses(&mut self, command: &mut ShellCommand) -> Option<()> {
        let mut open = 0;
        loop {
            if self.take("(") {
                open += 1;
            } else if self.take(")") {
                open -= 1;
            } else {
                self.quoted_or_byte(command)?;
            }
            if open == 0 {
                return Some(());
            }
        }
    }
}
