//! Graphs that allocate. Their memory is taken when they are uploaded or launched, which cannot be
//! undone, so it is claimed beforehand from the sizes of their allocation nodes.

use super::Call;
use crate::accounts::{Claim, GraphNeed};
use cudarc::driver::sys::CUgraphInstantiate_flags as Flags;
use cuota_driver::abi::{CuGraph, Handle, Outcome, Ptr};

pub fn uploads(flags: Ptr<u64>) -> bool {
    flags
        .get()
        .is_some_and(|flags| flags & u64::from(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD.0) != 0)
}

/// Makes a call that puts memory behind a graph's allocations. `executable` is zero while it is being made.
fn with_memory(call: &Call, executable: Handle, needs: &[GraphNeed]) -> Outcome {
    let graphs = &call.accounts.graphs;
    // Waking may need room too, and comes first.
    drop(call.enter()?);
    let claim = |need: &GraphNeed| {
        call.alloc_request(need.device, need.bytes)
            .retry_or_refuse(|| Ok(graphs.claim(executable, *need)?))
    };
    let claims: Vec<Claim> = needs.iter().map(claim).collect::<Outcome<_>>()?;
    let _inside = call.enter()?;
    let _changing: Vec<_> = needs.iter().map(|need| need.device.changing()).collect();
    let outcome = call.forward();
    for (need, claim) in needs.iter().zip(claims) {
        let ran = (outcome.is_ok() && executable != 0).then_some(executable);
        graphs.settle(need.device, claim, ran);
    }
    outcome
}

pub fn instantiate(call: &Call, out: Ptr<Handle>, graph: CuGraph, uploads: bool) -> Outcome {
    let needs = call.accounts.needs_of_graph(graph);
    match uploads {
        true => with_memory(call, 0, &needs)?,
        false => call.retry_if_full(|| call.forward())?,
    }
    let executable = out.get().unwrap_or_default();
    call.accounts.graphs.insert(executable, needs);
    Ok(())
}

pub fn launch(call: &Call, executable: Handle) -> Outcome {
    match call.accounts.graphs.needs(executable) {
        Some(needs) => with_memory(call, executable, &needs),
        None => call.submit(),
    }
}

pub fn destroy(call: &Call, executable: Handle) -> Outcome {
    call.accounts.graphs.remove(executable);
    call.forward()
}
