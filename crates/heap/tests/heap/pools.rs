//! What both kinds of pool must do. `random.rs` and `failures.rs` also run against both.

use crate::program::{BOTH_POOLS, LONG, Program, limited};
use cuota_heap::model::Machine;
use cuota_policy::Bytes;
use cuota_policy::alloc::{GRANULE, Trim};

#[test]
fn earlier_blocks_cost_later_ones_no_room_once_they_are_freed() {
    for options in BOTH_POOLS {
        // The size in KiB, how many the driver would fit, and how many arrive before the earlier ones go.
        for (size, count, overlapping) in [
            (64 << 10, 15, 0),
            (64 << 10, 15, 1),
            ((64 << 10) - 100, 15, 1),
            (2 << 10, 40, 1),
            (4000, 32, 1),
            (4000, 3, 0),
        ] {
            let size = Bytes::kib(size);
            let program = Program::new(limited(size.round_up(GRANULE).scaled(count, 1)), options);
            let (thread, home) = (&program.gate.register(), program.open(0));
            let alloc = |size| program.alloc(thread, home, size).ok();
            let earlier = [Bytes::kib(3000), Bytes(4096)].map(|size| alloc(size).unwrap());
            (0..overlapping).for_each(|_| _ = alloc(size).unwrap());
            program.free_all(thread, earlier);
            let fitted = std::iter::from_fn(|| alloc(size)).count() as u64 + overlapping;
            assert!(fitted >= count, "{options:?}: {fitted} of {size}");
        }
    }
}

/// Makes `membarrier` fail on the calling thread, as a program that confines itself does.
fn deny_membarrier() {
    use libc::*;
    let step = |code: u32, jf, k| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, SYS_membarrier as u32),
        step(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | EPERM as u32),
        step(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW),
    ];
    let program = sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: the kernel copies the filter before the call returns.
    unsafe {
        assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
    }
}

#[test]
fn the_cache_is_still_reclaimed_once_membarrier_is_denied() {
    for options in BOTH_POOLS {
        let program = Program::new(Machine::default(), options);
        let (thread, home) = (&program.gate.register(), program.open(0));
        program.free_all(thread, program.alloc(thread, home, Bytes::mib(4)));
        let confined_trim = || {
            deny_membarrier();
            program.heap.trim(thread, 0, Trim::ALL, LONG)
        };
        let released = std::thread::scope(|scope| scope.spawn(confined_trim).join().unwrap());
        assert_eq!(released, Some(Bytes::mib(4)));
        // The way in that has no fence must stay shut.
        assert!(program.gate.try_enter(thread).is_none());
    }
}
