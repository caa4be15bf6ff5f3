//! How the command ends: the message, and the exit status.

use std::process::ExitCode;

use marla_common::{Error, ErrorKind};

use crate::console;

/// The reason for a stop by Ctrl-C, which has an exit status of its own.
pub const CTRL_C: &str = "interrupted";

/// Ends the process by SIGINT. A shell stops its script after Ctrl-C only if the command died of that signal, and not
/// if it exited.
pub fn by_interrupt() -> ! {
    let _ = signal_hook::low_level::emulate_default_handler(signal_hook::consts::SIGINT);
    std::process::exit(Failure::INTERRUPTED.into())
}

pub struct Failure {
    /// `None` if the command has already said all that there is to say.
    error: Option<Box<Error>>,
    status: u8,
    label: String,
}

impl Failure {
    const FAILED: u8 = 1;
    const BAD_USAGE: u8 = 2;
    const RESUMABLE: u8 = 75;
    const INTERRUPTED: u8 = 130;

    fn new(error: Error, otherwise: u8) -> Self {
        let status = match error.kind {
            ErrorKind::Stopped if error.message == CTRL_C => Self::INTERRUPTED,
            ErrorKind::Stopped => Self::RESUMABLE,
            _ => otherwise,
        };
        Self { error: Some(error.into()), status, label: String::new() }
    }

    pub fn before_start(error: Error) -> Self {
        Self::new(error, Self::BAD_USAGE)
    }

    pub fn after_start(error: Error) -> Self {
        Self::new(error, Self::FAILED)
    }

    /// For a command whose own last words must stay the last.
    pub fn already_explained() -> Self {
        Self { error: None, status: Self::FAILED, label: String::new() }
    }

    /// Puts `label` in front of each line.
    pub fn labelled(self, label: String) -> Self {
        Self { label, ..self }
    }

    pub fn report(self) -> ExitCode {
        if let Some(Error { message, hint, .. }) = self.error.map(|error| *error) {
            console::say(&format!("{}error: {message}", self.label));
            hint.inspect(|hint| console::say(&format!("{}hint: {hint}", self.label)));
        }
        if self.status == Self::INTERRUPTED {
            by_interrupt();
        }
        self.status.into()
    }
}
