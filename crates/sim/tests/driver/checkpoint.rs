//! The checkpoint calls, and the link to the host.

use crate::support::*;
use std::thread;
use std::time::{Duration, Instant};

const ILLEGAL_STATE: i32 = 401;
const OPERATING_SYSTEM: i32 = 304;

fn pid() -> u32 {
    std::process::id()
}

fn state() -> u32 {
    let mut state = 9_u32;
    ok!(cuCheckpointProcessGetState(pid(), &raw mut state));
    state
}

#[test]
fn a_checkpoint_frees_the_device_blocks_every_call_and_keeps_the_bytes() {
    passes(&[], || {
        start();
        let block = get!(cuMemAlloc_v2(8 * MIB));
        ok!(cuMemsetD32_v2(block, 7, 1));
        assert_eq!(
            status!(cuCheckpointProcessCheckpoint(pid(), 0)),
            ILLEGAL_STATE
        );
        ok!(cuCheckpointProcessLock(pid(), 0));
        assert_eq!(status!(cuCheckpointProcessRestore(pid(), 0)), ILLEGAL_STATE);
        ok!(cuCheckpointProcessCheckpoint(pid(), 0));
        assert_eq!(status!(cuCheckpointProcessUnlock(pid(), 0)), ILLEGAL_STATE);
        assert_eq!((state(), used()), (2, 0));
        assert_eq!(raw!(cusim_used(-1_i64)), CONTEXT + 8 * MIB);

        let query = thread::spawn(|| get!(cuCtxGetCurrent()));
        thread::sleep(Duration::from_millis(50));
        ok!(cuCheckpointProcessRestore(pid(), 0));
        assert_eq!((state(), used()), (1, CONTEXT + 8 * MIB));
        assert!(!query.is_finished());
        ok!(cuCheckpointProcessUnlock(pid(), 0));
        query.join().unwrap();
        assert_eq!((word_at(block), raw!(cusim_used(-1_i64))), (7, 0));
    });
}

#[test]
fn a_lock_times_out_on_a_kernel_that_does_not_end() {
    passes(&[], || {
        start();
        launch(c"spin_until", 0, &[get!(cuMemAllocHost_v2(4))]);
        let mut arguments = [0_u32; 16];
        arguments[0] = 5;
        assert_eq!(
            status!(cuCheckpointProcessLock(pid(), arguments.as_ptr())),
            NOT_READY
        );
        assert_eq!(state(), 0);
        get!(cuCtxGetCurrent());
    });
}

#[test]
fn managed_memory_fails_a_checkpoint_and_breaks_the_process() {
    passes(&[], || {
        start();
        get!(cuMemAllocManaged(MIB, 1));
        ok!(cuCheckpointProcessLock(pid(), 0));
        assert_eq!(
            status!(cuCheckpointProcessCheckpoint(pid(), 0)),
            NOT_SUPPORTED
        );
        assert_eq!((state(), status!(cuCtxSynchronize())), (3, ILLEGAL_STATE));
    });
}

#[test]
fn a_restore_that_finds_no_room_can_never_be_repeated() {
    passes(&[("CUSIM_DEVICES", "100MiB")], || {
        let mut go = [0; 2];
        // SAFETY: the array has room for both ends, and the child only uses the driver and sleeps.
        let neighbour = unsafe {
            libc::pipe(go.as_mut_ptr());
            let neighbour = libc::fork();
            if neighbour == 0 {
                libc::alarm(60);
                libc::read(go[0], [0_u8].as_mut_ptr().cast(), 1);
                start();
                libc::pause();
            }
            neighbour
        };
        start();
        ok!(cuCheckpointProcessLock(pid(), 0));
        ok!(cuCheckpointProcessCheckpoint(pid(), 0));
        // SAFETY: the byte is readable.
        unsafe { libc::write(go[1], [0_u8].as_ptr().cast(), 1) };
        eventually(|| used() == CONTEXT);
        let first = status!(cuCheckpointProcessRestore(pid(), 0));
        // SAFETY: it is a child that has not been reaped.
        unsafe { libc::kill(neighbour, libc::SIGKILL) };
        eventually(|| used() == 0);
        let second = status!(cuCheckpointProcessRestore(pid(), 0));
        assert_eq!(
            (first, second, state()),
            (OUT_OF_MEMORY, OPERATING_SYSTEM, 2)
        );
    });
}

#[test]
fn a_copy_takes_at_least_its_time_on_the_link() {
    passes(&[("CUSIM_LINK_SPEED", "100MiB")], || {
        start();
        let (device, host) = (get!(cuMemAlloc_v2(MIB)), get!(cuMemAllocHost_v2(MIB)));
        let began = Instant::now();
        for _ in 0..5 {
            ok!(cuMemcpyDtoHAsync_v2(host, device, MIB, 0));
        }
        ok!(cuCtxSynchronize());
        assert!(began.elapsed() >= Duration::from_millis(49));
    });
}
