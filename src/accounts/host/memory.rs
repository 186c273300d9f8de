//! How much host memory the process may have: the machine's, or its tightest control group's.

use cuota_policy::Bytes;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub total: Bytes,
    pub available: Bytes,
}

/// The names in one version of control groups.
struct Hierarchy {
    /// As `/proc/self/cgroup` lists it.
    controller: &'static str,
    mount: &'static str,
    /// A file, and the start of the line in it.
    limit: (&'static str, &'static str),
    usage: &'static str,
    /// The line of `memory.stat` for page cache that the kernel would drop first.
    droppable: &'static str,
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: "memory",
        mount: "sys/fs/cgroup/memory",
        // Unlike `memory.limit_in_bytes`, it includes the groups above a container's own.
        limit: ("memory.stat", "hierarchical_memory_limit "),
        usage: "memory.usage_in_bytes",
        droppable: "total_inactive_file ",
    },
    Hierarchy {
        controller: "",
        mount: "sys/fs/cgroup",
        limit: ("memory.max", ""),
        usage: "memory.current",
        droppable: "inactive_file ",
    },
];

impl Memory {
    /// `root` holds `proc` and `sys`.
    pub fn read(root: &Path) -> Self {
        let machine = text(&root.join("proc/meminfo"));
        let kib = |name| Bytes::kib(number(&machine, name).unwrap_or_default());
        let mut memory = Self {
            total: kib("MemTotal:"),
            available: kib("MemAvailable:"),
        };
        let memberships = text(&root.join("proc/self/cgroup"));
        for hierarchy in &HIERARCHIES {
            // In a container the mount may be the process's own group, whose path then does not exist.
            let own = hierarchy.own_group(&memberships).unwrap_or_default();
            let mount = root.join(hierarchy.mount);
            let groups = Path::new(own).ancestors();
            for group in groups.filter_map(|group| hierarchy.memory(&mount.join(group))) {
                memory.total = memory.total.min(group.total);
                memory.available = memory.available.min(group.available);
            }
        }
        memory
    }
}

impl Hierarchy {
    /// Each line of `memberships` is `ID:CONTROLLERS:/PATH`.
    fn own_group<'a>(&self, memberships: &'a str) -> Option<&'a str> {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            let mut controllers = controllers.split(',');
            controllers
                .any(|name| name == self.controller)
                .then_some(path)
        })
    }

    /// `None` if the group has no limit.
    fn memory(&self, group: &Path) -> Option<Memory> {
        let figure = |file, line| number(&text(&group.join(file)), line).map(Bytes);
        let total = figure(self.limit.0, self.limit.1)?;
        let droppable = figure("memory.stat", self.droppable).unwrap_or_default();
        let available = total + droppable - figure(self.usage, "")?;
        Some(Memory { total, available })
    }
}

fn text(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

/// The number that follows `start` on the first line that begins so.
fn number(text: &str, start: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(start))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Total and available, on a machine of 102,400 bytes with half of them available.
    fn read(memberships: &str, files: &[(&str, &str)]) -> (u64, u64) {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write("proc/meminfo", "MemTotal: 100 kB\nMemAvailable: 50 kB\n");
        write("proc/self/cgroup", memberships);
        for (path, text) in files {
            write(&format!("sys/fs/cgroup/{path}"), text);
        }
        let memory = Memory::read(root.path());
        (memory.total.0, memory.available.0)
    }

    const STAT: &str = "inactive_file 1\nhierarchical_memory_limit 8000\ntotal_inactive_file 500\n";

    #[test]
    fn a_version_1_limit_counts() {
        let files = [
            ("memory/slurm/job/memory.stat", STAT),
            ("memory/slurm/job/memory.usage_in_bytes", "3000\n"),
        ];
        let memberships = "5:cpu:/other\n4:memory,hugetlb:/slurm/job\n0::/\n";
        assert_eq!(read(memberships, &files), (8000, 5500));
    }

    #[test]
    fn a_container_finds_its_version_1_limit_at_the_mount() {
        let files = [
            ("memory/memory.stat", STAT),
            ("memory/memory.usage_in_bytes", "3000\n"),
        ];
        assert_eq!(read("4:memory:/docker/1f2e\n", &files), (8000, 5500));
    }

    #[test]
    fn a_version_2_limit_above_the_own_group_counts() {
        let files = [
            ("pod/app/memory.max", "max\n"),
            ("pod/app/memory.current", "100\n"),
            ("pod/memory.max", "8000\n"),
            ("pod/memory.current", "3000\n"),
            ("pod/memory.stat", "anon 9\ninactive_file 500\n"),
        ];
        assert_eq!(read("0::/pod/app\n", &files), (8000, 5500));
    }

    #[test]
    fn without_a_limit_the_machine_is_the_bound() {
        let files = [
            (
                "memory/memory.stat",
                "hierarchical_memory_limit 9223372036854771712\n",
            ),
            ("memory/memory.usage_in_bytes", "3000\n"),
        ];
        assert_eq!(read("4:memory:/\n", &files), (102_400, 51_200));
    }
}
