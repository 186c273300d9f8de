//! Pending work, captures and graphs.

use crate::support::*;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

#[test]
fn work_stays_pending_until_it_is_waited_for() {
    passes(&[], || {
        start();
        let (data, stream, event) = (
            get!(cuMemAlloc_v2(4096)),
            get!(cuStreamCreate(1)),
            get!(cuEventCreate(0)),
        );
        launch(c"fill", stream, &[data, 4, 2]);
        launch(c"add_constant", stream, &[data, 4, 1]);
        launch(c"checksum", stream, &[data, 4, data + 512]);
        ok!(cuEventRecord(event, stream));
        assert_eq!(raw!(cusim_pending()), 3);
        assert_eq!(
            [(); 3].map(|()| status!(cuEventQuery(event))),
            [NOT_READY, NOT_READY, 0]
        );
        assert_eq!(word_at(data + 512), 3 * (1 + 2 + 3 + 4));
    });
}

#[test]
fn a_free_blocks_behind_a_spinning_kernel_while_other_threads_go_on() {
    static FLAG: AtomicU32 = AtomicU32::new(0);
    passes(&[], || {
        start();
        let (data, stream) = (get!(cuMemAlloc_v2(2 * MIB)), get!(cuStreamCreate(1)));
        ok!(cuMemHostRegister_v2(FLAG.as_ptr(), 4, 2));
        launch(c"spin_until", stream, &[FLAG.as_ptr() as u64]);
        let freeing = std::thread::spawn(move || (status!(cuMemFree_v2(data)), FLAG.load(SeqCst)));
        eventually(|| raw!(cusim_calls(c"cuMemFree".as_ptr())) == 1);
        assert_eq!(
            [(); 100].map(|()| status!(cuStreamQuery(stream))),
            [NOT_READY; 100]
        );
        get!(cuMemAlloc_v2(2 * MIB));
        assert_eq!(used(), CONTEXT + 4 * MIB);
        FLAG.store(1, SeqCst);
        assert_eq!(
            (freeing.join().unwrap(), used()),
            ((0, 1), CONTEXT + 2 * MIB)
        );
    });
}

#[test]
fn an_allocation_is_refused_by_capture_mode_and_thread() {
    passes(&[], || {
        let context = start();
        let allocate = || status!(cuMemAlloc_v2([0_u64].as_mut_ptr(), 512));
        let elsewhere = move || status!(cuCtxSetCurrent(context)) + allocate();
        let stream = get!(cuStreamCreate(1));
        for (mode, own, other) in [(0, 900, 900), (1, 900, 0), (2, 0, 0)] {
            ok!(cuStreamBeginCapture_v2(stream, mode));
            assert_eq!(
                (std::thread::spawn(elsewhere).join().unwrap(), allocate()),
                (other, own)
            );
            assert_eq!(
                status!(cuStreamEndCapture(stream, [0_u64].as_mut_ptr())),
                if own == 0 { 0 } else { 901 }
            );
        }
        ok!(cuStreamBeginCapture_v2(stream, 2));
        assert_eq!(status!(cuCtxSynchronize()), 900);
        assert_eq!(
            status!(cuStreamEndCapture(stream, [0_u64].as_mut_ptr())),
            901
        );
    });
}

#[test]
fn a_graph_takes_its_memory_at_launch_and_keeps_it_until_a_trim() {
    passes(&[], || {
        start();
        let (out, stream, mut graph) =
            (get!(cuMemAlloc_v2(2 * MIB)), get!(cuStreamCreate(0)), 0_u64);
        ok!(cuStreamBeginCapture_v2(stream, 0));
        let scratch = get!(cuMemAllocAsync(40 * MIB, stream));
        launch(c"fill", stream, &[scratch, 1, 21]);
        launch(c"checksum", stream, &[scratch, 1, out]);
        ok!(cuMemFreeAsync(scratch, stream));
        ok!(cuStreamEndCapture(stream, &raw mut graph));
        let executable = get!(cuGraphInstantiateWithFlags(graph, 0));
        assert_eq!(used(), CONTEXT + 2 * MIB);
        (0..2).for_each(|_| ok!(cuGraphLaunch(executable, stream)));
        assert_eq!((word_at(out), used()), (42, CONTEXT + 66 * MIB));
        ok!(cuDeviceGraphMemTrim(0));
        assert_eq!(used(), CONTEXT + 2 * MIB);
    });
}

#[test]
fn a_stream_s_priority_is_one_of_its_attributes_and_stays_in_range() {
    const PRIORITY: u32 = 8;
    passes(&[], || {
        start();
        let [first, second] = [(); 2].map(|()| get!(cuStreamCreate(0)));
        ok!(cuStreamSetAttribute(
            first,
            PRIORITY,
            [-100_i32; 16].as_ptr()
        ));
        ok!(cuStreamCopyAttributes(second, first));
        let (mut priority, mut attribute) = (0_i32, [0_i32; 16]);
        ok!(cuStreamGetPriority(second, &raw mut priority));
        ok!(cuStreamGetAttribute(
            second,
            PRIORITY,
            attribute.as_mut_ptr()
        ));
        assert_eq!([priority, attribute[0]], [-5, -5]);
    });
}
