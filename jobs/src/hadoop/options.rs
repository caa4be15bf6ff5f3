//! The options of `marla streaming`, as its spec stores them.

use marla_storage::spec::JobOptions;
use serde::{Deserialize, Serialize};

use super::command::Handler;
use super::properties::Properties;
use super::shipping::Shipped;

pub type Options = JobOptions<Settings, Commands>;

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub chunk_size: u64,
    pub reducers: u32,
    pub properties: Properties,
}

#[derive(Serialize, Deserialize)]
pub struct Commands {
    pub mapper: Handler,
    pub combiner: Handler,
    pub reducer: Handler,
    pub shipped: Vec<Shipped>,
    pub cmdenv: Vec<(String, String)>,
}
