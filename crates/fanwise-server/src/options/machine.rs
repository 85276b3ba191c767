//! How much memory and how many open files this process may use, from which the default limits follow.

use std::sync::LazyLock;

use anyhow::Context;
use rlimit::Resource;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The machine's memory, and the limit of this process's control group.
fn sizes() -> Option<[Option<u64>; 2]> {
    let (mut system, own) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[own]),
        false,
        ProcessRefreshKind::nothing(),
    );
    let group = system
        .process(own)
        .and_then(|process| process.cgroup_limits());
    Some([
        Some(system.total_memory()),
        group.map(|limits| limits.total_memory),
    ])
}

/// The least of the machine's memory, a container's limit and `ulimit -d`.
pub static MEMORY: LazyLock<u64> = LazyLock::new(|| {
    let caps = sizes()
        .into_iter()
        .flatten()
        .chain([Resource::DATA.get_soft().ok()]);
    caps.flatten()
        .filter(|it| *it > 0)
        .min()
        .unwrap_or(u64::MAX)
});

/// Raises the limit on open files, which is usually only 1,024, as far as it may go.
pub fn open_files() -> anyhow::Result<u64> {
    rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")
}
