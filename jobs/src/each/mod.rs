//! `each`: one run of a program for every item of a list, table, glob or grid, with its values as arguments and no shell.

mod columns;
mod execute;
mod grid;
mod items;
mod kind;
mod list;
mod made;
mod named_files;
mod plan;
mod scripts;
mod source;
mod study;
mod table;
mod template;
mod update;
mod word;

pub use grid::Grid;
pub use kind::Each;
pub use list::{Ending, is_piped, read_piped_items};
pub use plan::{add_all_named, check_command, prepare};
pub use source::{Rows, Source};
pub use template::Template;
