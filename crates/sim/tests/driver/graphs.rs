//! Inspecting and updating graphs, and the objects that they keep alive.

use crate::support::*;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// A graph that fills a word with `value` and then adds 1 to it `additions` times.
fn capture(data: u64, value: u64, additions: usize) -> u64 {
    let (stream, mut graph) = (get!(cuStreamCreate(1)), 0_u64);
    ok!(cuStreamBeginCapture_v2(stream, 2));
    launch(c"fill", stream, &[data, 1, value]);
    (0..additions).for_each(|_| launch(c"add_constant", stream, &[data, 1, 1]));
    ok!(cuStreamEndCapture(stream, &raw mut graph));
    graph
}

fn run(executable: u64, data: u64) -> u32 {
    ok!(cuGraphLaunch(executable, 0));
    word_at(data)
}

#[test]
fn an_update_changes_only_later_launches_of_the_executable_graph() {
    passes(&[], || {
        start();
        let data = get!(cuMemAlloc_v2(512));
        let graph = capture(data, 10, 1);
        let executable = get!(cuGraphInstantiateWithFlags(graph, 0));
        let (mut from, mut to, mut count) = ([9_u64; 2], [9_u64; 2], 2_usize);
        ok!(cuGraphGetEdges(
            graph,
            from.as_mut_ptr(),
            to.as_mut_ptr(),
            &raw mut count
        ));
        assert_eq!((count, from[1], to[1]), (1, 0, 0));

        let function = get!(cuModuleGetFunction(load(""), c"add_constant".as_ptr()));
        let (arguments, ones) = ([&data, &1, &5], 1 << 32 | 1);
        let call = [
            function,
            ones,
            ones,
            ones,
            0,
            arguments.as_ptr() as u64,
            0,
            0,
            0,
        ];
        ok!(cuGraphLaunch(executable, 0));
        ok!(cuGraphExecKernelNodeSetParams_v2(
            executable,
            to[0],
            call.as_ptr()
        ));
        assert_eq!([word_at(data), run(executable, data)], [11, 15]);
        assert_eq!(run(get!(cuGraphInstantiateWithFlags(graph, 0)), data), 11);

        let mut report = [9_u64; 3];
        assert_eq!(
            status!(cuGraphExecUpdate_v2(
                executable,
                capture(data, 20, 2),
                report.as_mut_ptr()
            )),
            910
        );
        assert_eq!((report, run(executable, data)), ([2, 0, 0], 15));
        ok!(cuGraphExecUpdate_v2(
            executable,
            capture(data, 20, 1),
            report.as_mut_ptr()
        ));
        assert_eq!((report, run(executable, data)), ([0; 3], 21));
    });
}

#[test]
fn a_user_object_lives_until_the_last_launch_of_its_graph_ends() {
    static DESTROYED: AtomicU32 = AtomicU32::new(0);
    extern "C" fn destroy(amount: usize) {
        DESTROYED.fetch_add(amount as u32, SeqCst);
    }
    passes(&[], || {
        start();
        let graph = capture(get!(cuMemAlloc_v2(512)), 0, 0);
        let object = get!(cuUserObjectCreate(3, destroy as *const (), 1, 1));
        ok!(cuGraphRetainUserObject(graph, object, 1, 1));
        assert_eq!(status!(cuUserObjectRelease(object, 1)), INVALID_VALUE);
        let executable = get!(cuGraphInstantiateWithFlags(graph, 0));
        ok!(cuGraphDestroy(graph));
        ok!(cuGraphLaunch(executable, 0));
        ok!(cuGraphExecDestroy(executable));
        // Only a living object can be retained.
        ok!(cuUserObjectRetain(object, 1));
        ok!(cuUserObjectRelease(object, 1));
        ok!(cuCtxSynchronize());
        assert_eq!(status!(cuUserObjectRetain(object, 1)), INVALID_VALUE);
        eventually(|| DESTROYED.load(SeqCst) == 3);
    });
}

#[test]
fn a_capture_s_next_node_follows_the_nodes_that_the_program_names() {
    const REPLACE: u32 = 1;
    passes(&[], || {
        start();
        let (stream, graph) = (get!(cuStreamCreate(1)), get!(cuGraphCreate(0)));
        let roots = [(); 3].map(|()| get!(cuGraphAddEmptyNode(graph, 0, 0)));
        ok!(cuStreamBeginCaptureToGraph(
            stream,
            graph,
            &raw const roots[0],
            0,
            1,
            2
        ));
        ok!(cuStreamUpdateCaptureDependencies(
            stream,
            &raw const roots[1],
            1,
            REPLACE
        ));
        ok!(cuStreamUpdateCaptureDependencies(
            stream,
            &raw const roots[2],
            1,
            0
        ));
        launch(c"empty", stream, &[]);
        ok!(cuStreamEndCapture(stream, [0_u64].as_mut_ptr()));
        let dependents = roots.map(|root| {
            let mut count = 9_usize;
            ok!(cuGraphNodeGetDependentNodes(root, 0, &raw mut count));
            count
        });
        assert_eq!(dependents, [0, 1, 1]);
    });
}
