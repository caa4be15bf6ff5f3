//! The file of `--cluster`.

use std::path::Path;

use marla_common::Result;
use marla_common::cluster::Cluster;
use marla_lab::cluster_file::ClusterFile;

pub fn load(path: &Path) -> Result<Cluster> {
    ClusterFile::read(path)?.emulated()
}
