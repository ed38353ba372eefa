//! What the processes in a sandbox use, as `/proc` shows it.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;

/// The bytes in files that are open and have no name, so that no walk of a folder finds them.
#[derive(Default)]
pub struct Nameless {
    /// Made by `memfd_create`.
    pub in_memory: u64,
    /// Unlinked, or made with `O_TMPFILE`.
    pub on_disk: u64,
}

pub fn nameless_files(processes: &[i32]) -> Nameless {
    let descriptors = processes
        .iter()
        .flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/fd")));
    let mut seen = HashSet::new();
    let mut bytes = Nameless::default();
    for path in descriptors.flatten().flatten().map(|entry| entry.path()) {
        let Ok(file) = path.metadata() else { continue };
        if !file.is_file() || file.nlink() > 0 || !seen.insert((file.dev(), file.ino())) {
            continue;
        }
        let target = path.read_link().unwrap_or_default();
        if target.to_string_lossy().starts_with("/memfd:") {
            bytes.in_memory += file.blocks() * 512;
        } else {
            bytes.on_disk += file.blocks() * 512;
        }
    }
    bytes
}

/// Each process below `root`, parents first, and their threads and resident bytes together.
pub fn descendants(root: u32) -> (Vec<i32>, usize, u64) {
    let stat = |entry: std::fs::DirEntry| {
        let pid: i32 = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<u64> = stat
            .rsplit_once(") ")?
            .1
            .split(' ')
            .map(|field| field.parse().unwrap_or(0))
            .collect();
        Some((
            pid,
            *fields.get(1)? as i32,
            *fields.get(17)? as usize,
            *fields.get(21)?,
        ))
    };
    let all: Vec<_> = std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(stat)
        .collect();
    let page = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE)
        .ok()
        .flatten()
        .unwrap_or(4096) as u64;
    let mut found = vec![root.cast_signed()];
    let mut threads = 0;
    let mut bytes = 0;
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        for &(pid, _, its_threads, pages) in all.iter().filter(|process| process.1 == parent) {
            threads += its_threads;
            bytes += pages * page;
            found.push(pid);
        }
        next += 1;
    }
    (found.split_off(1), threads, bytes)
}
