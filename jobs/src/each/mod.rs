//! `each`: one run of a program for every line of a list, with the line as an argument and no shell.

mod execute;
mod kind;
mod list;
mod named_files;
mod plan;
mod scripts;
mod template;

pub use kind::Each;
pub use plan::{add_all_named, check_command, prepare};
pub use template::Template;
