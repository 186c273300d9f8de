//! Members in containers.

use crate::harness::{Machine, eventually};

const GROUP: &str = "CUOTA_GROUP=g CUOTA_GROUP_MAX=100M";

pub fn members_with_the_same_pid_in_separate_namespaces_are_told_apart() {
    let unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"];
    let machine = Machine::new();
    let [first, mut second] =
        [30, 50].map(|count| machine.launch(&unshare, GROUP).joined().holding(count));
    assert_eq!(second.ask("room"), "20 MiB");
    let pids: Vec<_> = machine
        .snapshot()
        .members
        .iter()
        .map(|member| member.pid.unwrap())
        .collect();
    assert!(pids[0] != pids[1] && !pids.contains(&1), "{pids:?}");
    drop(first);
    eventually("the share comes back", || second.ask("room") == "50 MiB");
}
