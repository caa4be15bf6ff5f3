//! The cores, memory and clock speed that this machine has to offer.

use std::io::Read;

use crate::system::{host_name, variable};

fn number_in(path: &str) -> Option<u64> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The cores that this process may use, within the limits of its affinity, its cgroup and its Slurm job.
pub fn cores() -> u32 {
    (num_cpus::get() as u32).min(slurm_cores().unwrap_or(u32::MAX))
}

/// The cores that Slurm has given the job on this node. Not every site enforces this number.
pub fn slurm_cores() -> Option<u32> {
    std::env::var("SLURM_CPUS_ON_NODE").ok()?.parse().ok().filter(|&cores| cores > 0)
}

pub fn node_name() -> String {
    variable("SLURMD_NODENAME").unwrap_or_else(host_name)
}

/// The memory in bytes, within the limits of this process's cgroups.
pub fn memory() -> u64 {
    let info = rustix::system::sysinfo();
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = groups.lines().filter_map(|line| {
        let (root, file) = match line.split(':').nth(1)? {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let groups = std::path::Path::new(line.splitn(3, ':').nth(2)?).ancestors();
        groups.filter_map(|group| number_in(&format!("{root}{}/{file}", group.display()))).min()
    });
    #[allow(clippy::useless_conversion, reason = "the field is narrower on 32-bit systems")]
    limits.fold(u64::from(info.totalram) * u64::from(info.mem_unit), u64::min)
}

/// The processor's clock speed in GHz, or 1 if the system does not say.
pub fn clock() -> f64 {
    let from_cpuinfo = || {
        // Only the first processor is read, because the whole file takes milliseconds on a large machine.
        let mut start = String::new();
        std::fs::File::open("/proc/cpuinfo").ok()?.take(512).read_to_string(&mut start).ok()?;
        start.lines().find(|line| line.starts_with("cpu MHz"))?.split(':').nth(1)?.trim().parse::<f64>().ok()
    };
    let megahertz =
        number_in("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq").map(|khz| khz as f64 / 1e3);
    megahertz.or_else(from_cpuinfo).map_or(1.0, |megahertz| megahertz / 1e3)
}
