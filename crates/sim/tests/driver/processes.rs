//! Several processes on one machine.

use crate::support::*;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// Runs `body` in a child, which exits with the status that it returns.
fn fork(body: impl FnOnce() -> i32) -> i32 {
    // SAFETY: the only other threads are idle ones, of the test harness and the simulator.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).unwrap_or(101),
            ),
            pid => pid,
        }
    }
}

fn reap(pid: i32) -> i32 {
    let mut status = 0;
    // SAFETY: `status` is writable.
    unsafe { libc::waitpid(pid, &mut status, 0) };
    libc::WEXITSTATUS(status)
}

/// Children that are killed when this is dropped, also by a failing test.
struct Children(Vec<i32>);

impl Children {
    fn signal(&self, signal: i32) {
        for pid in &self.0 {
            // SAFETY: each is a child that has not been reaped.
            unsafe { libc::kill(*pid, signal) };
        }
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        self.0.iter().for_each(|pid| _ = reap(*pid));
    }
}

#[test]
fn three_hundred_processes_are_counted_and_their_memory_returns_when_they_are_killed() {
    passes(&[("CUSIM_DEVICES", "80GiB")], || {
        assert_eq!(used(), 0);
        let hold = || {
            start();
            loop {
                std::thread::park();
            }
        };
        let children = Children((0..300).map(|_| fork(hold)).collect());
        eventually(|| raw!(cusim_peak(0)) == 300 * CONTEXT);
        assert_eq!(raw!(cusim_process_used(0, children.0[7])), CONTEXT);
        drop(children);
        assert_eq!(used(), 0);
        start();
        assert_eq!([used(), raw!(cusim_peak(0))], [CONTEXT, 300 * CONTEXT]);
    });
}

#[test]
fn processes_stopped_or_killed_while_allocating_block_no_one_and_leak_nothing() {
    passes(&[], || {
        let churn = || {
            start();
            loop {
                ok!(cuMemFree_v2(get!(cuMemAlloc_v2(2 * MIB))));
            }
        };
        for _ in 0..20 {
            let children = Children((0..3).map(|_| fork(churn)).collect());
            eventually(|| used() >= 3 * CONTEXT);
            children.signal(libc::SIGSTOP);
            assert_eq!(reap(fork(|| i32::from(start() == 0))), 0);
        }
        assert_eq!(used(), 0);
        assert!(raw!(cusim_peak(0)) <= 4 * CONTEXT + 6 * MIB);
    });
}

#[test]
fn the_child_of_a_started_process_cannot_use_the_driver() {
    passes(&[], || {
        start();
        assert_eq!(
            [
                reap(fork(|| status!(cuCtxSynchronize()))),
                reap(fork(|| status!(cuInit(0))))
            ],
            [3, 3]
        );
        assert_eq!(used(), CONTEXT);
    });
}

#[test]
fn calls_after_the_driver_s_exit_handler_find_it_deinitialized() {
    extern "C" fn free_late() {
        let status = status!(cuMemFree_v2(0));
        // SAFETY: ending the process has no preconditions.
        unsafe { libc::_exit(status) }
    }
    passes(&[], || {
        let exit_after_start = || {
            // SAFETY: the handler is a plain function.
            unsafe { libc::atexit(free_late) };
            start();
            std::process::exit(0)
        };
        assert_eq!(reap(fork(exit_after_start)), 4);
    });
}

#[test]
fn legacy_ipc_shares_the_whole_block_and_it_outlives_its_exporter() {
    #[repr(C)]
    struct IpcHandle([[u8; 8]; 8]);
    passes(&[], || {
        let export = || {
            start();
            let [neighbour, data] = [512, 512].map(|size| get!(cuMemAlloc_v2(size)));
            ok!(cuMemcpyHtoD_v2(neighbour, [9_u32].as_ptr(), 4));
            let mut handle = [0_u8; 64];
            ok!(cuIpcGetMemHandle(&raw mut handle, data));
            std::fs::write("handle.new", handle)
                .and_then(|()| std::fs::rename("handle.new", "handle"))
                .unwrap();
            loop {
                std::thread::park();
            }
        };
        let exporter = Children(vec![fork(export)]);
        eventually(|| std::fs::exists("handle").unwrap());
        start();
        let handle = IpcHandle(
            std::fs::read("handle")
                .unwrap()
                .as_chunks()
                .0
                .try_into()
                .unwrap(),
        );
        type Open = extern "C" fn(&mut u64, IpcHandle, u32) -> i32;
        // SAFETY: that is the function's signature.
        let open = unsafe { std::mem::transmute::<u64, Open>(symbol("cuIpcOpenMemHandle_v2")) };
        let mut opened = 0;
        assert_eq!(open(&mut opened, handle, 1), 0);
        assert_eq!(used(), 2 * CONTEXT + 2 * MIB);
        drop(exporter);
        assert_eq!((word_at(opened - 512), used()), (9, CONTEXT + 2 * MIB));
        ok!(cuIpcCloseMemHandle(opened));
        assert_eq!(used(), CONTEXT);
    });
}

#[test]
fn an_imported_event_completes_with_its_exporter_s_work() {
    #[repr(C)]
    struct EventHandle([u8; 64]);
    static FLAG: AtomicU32 = AtomicU32::new(0);
    passes(&[], || {
        let export = || {
            start();
            let (event, mut handle) = (get!(cuEventCreate(6)), [0_u8; 64]);
            ok!(cuMemHostRegister_v2(FLAG.as_ptr(), 4, 2));
            launch(c"spin_until", 0, &[FLAG.as_ptr() as u64]);
            ok!(cuEventRecord(event, 0));
            ok!(cuIpcGetEventHandle(&raw mut handle, event));
            std::fs::write("handle.new", handle).unwrap();
            std::fs::rename("handle.new", "handle").unwrap();
            eventually(|| std::fs::exists("go").unwrap());
            FLAG.store(1, SeqCst);
            loop {
                std::thread::park();
            }
        };
        let _exporter = Children(vec![fork(export)]);
        eventually(|| std::fs::exists("handle").unwrap());
        start();
        let handle = EventHandle(std::fs::read("handle").unwrap().try_into().unwrap());
        type Open = extern "C" fn(&mut u64, EventHandle) -> i32;
        // SAFETY: that is the function's signature.
        let open = unsafe { std::mem::transmute::<u64, Open>(symbol("cuIpcOpenEventHandle")) };
        let mut event = 0;
        assert_eq!(open(&mut event, handle), 0);
        ok!(cuStreamWaitEvent(0, event, 0));
        let queries = || [status!(cuEventQuery(event)), status!(cuStreamQuery(0))];
        assert_eq!([(); 10].map(|()| queries()), [[NOT_READY; 2]; 10]);
        std::fs::write("go", "").unwrap();
        ok!(cuEventSynchronize(event));
        ok!(cuStreamSynchronize(0));
        assert_eq!(queries(), [0, 0]);
    });
}
