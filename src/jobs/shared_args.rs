//! Arguments that several jobs have.

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, value_parser};
use marla_common::text::{OsText, parse_size};

use crate::run_options::Tolerance;

#[derive(Args)]
pub struct ChunkArg {
    /// About how much input each unit gets [default: by the input's size]
    #[arg(long, value_name = "SIZE", value_parser = parse_positive_size)]
    pub chunk_size: Option<u64>,
}

pub fn parse_positive_size(text: &str) -> Result<u64, String> {
    Some(parse_size(text)?).filter(|&size| size > 0).ok_or("it must be at least one byte".into())
}

pub fn os_text() -> impl TypedValueParser<Value = OsText> {
    OsStringValueParser::new().map(OsText)
}

#[derive(Args)]
pub struct ToleranceArgs {
    /// Run the rest when some fail: their output goes to OUT.partial, and the same command retries the others
    #[arg(long)]
    keep_going: bool,
    /// Exit statuses that count as success, besides 0
    #[arg(long, value_name = "0,1", value_delimiter = ',', value_parser = value_parser!(u8))]
    ok_exit: Vec<u8>,
}

impl ToleranceArgs {
    pub fn resolve(&self) -> Tolerance {
        Tolerance {
            keep_going: self.keep_going,
            ok_exits: self.ok_exit.iter().map(|&status| status.into()).collect(),
        }
    }
}
