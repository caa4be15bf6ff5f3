//! `marla streaming`: Hadoop Streaming's meaning, with the quirks that alter data.

mod aggregate;
mod classes;
mod command;
mod fields;
mod keys;
mod kind;
mod options;
mod prepare;
mod properties;
mod shipping;
mod steps;
mod text_input;
mod unsupported;

pub use kind::Streaming;
pub use prepare::{Request, local_path, prepare};
