//! Graphs that allocate. Their memory is taken when they are uploaded or launched, which cannot be
//! undone, so it is claimed beforehand from the sizes of their allocation nodes.

use super::pools::claim_growth;
use crate::abi::{Handle, Outcome, Ptr};
use crate::account::{Claim, Device, Listing, Shortage, Source};
use crate::cuda;
use crate::dispatch::Call;
use crate::table::real;
use cudarc::driver::sys::CUgraphInstantiate_flags as Flags;
use cudarc::driver::sys::CUgraphNodeType::{
    CU_GRAPH_NODE_TYPE_GRAPH, CU_GRAPH_NODE_TYPE_MEM_ALLOC,
};
use cuota_policy::{Bytes, DeviceAddr, estimate};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
struct Need {
    device: &'static Device,
    bytes: Bytes,
}

#[derive(Default)]
pub struct Graphs {
    /// The needs of each executable graph that has any.
    needs: RwLock<FxHashMap<Handle, Vec<Need>>>,
    /// For each device, the last of them to run, and what was reserved then. It can run again in that.
    last: Mutex<FxHashMap<u32, (Handle, Bytes)>>,
}

pub fn uploads(flags: Ptr<u64>) -> bool {
    flags
        .get()
        .is_some_and(|flags| flags & u64::from(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD.0) != 0)
}

fn collect(graph: Handle, found: &mut BTreeMap<i32, Vec<(DeviceAddr, Bytes)>>) -> Outcome {
    let mut count = cuda::ask(|count| real::cuGraphGetNodes(graph, Ptr::NULL, count))?;
    let mut nodes = vec![0; count as usize];
    if count > 0 {
        real::cuGraphGetNodes(graph, Ptr::to_first(&mut nodes), (&mut count).into()).ok()?;
    }
    for node in nodes {
        let kind = cuda::ask(|out| real::cuGraphNodeGetType(node, out))?;
        if kind == CU_GRAPH_NODE_TYPE_GRAPH as u32 {
            collect(
                cuda::ask(|out| real::cuGraphChildGraphNodeGetGraph(node, out))?,
                found,
            )?;
        } else if kind == CU_GRAPH_NODE_TYPE_MEM_ALLOC as u32 {
            let node = cuda::ask(|out| real::cuGraphMemAllocNodeGetParams(node, out))?;
            if let Some(device) = node.pool.location.device() {
                found
                    .entry(device)
                    .or_default()
                    .push((DeviceAddr(node.addr), Bytes(node.size)));
            }
        }
    }
    Ok(())
}

fn needs_of(call: &Call, graph: Handle) -> Vec<Need> {
    let mut found = BTreeMap::new();
    // What a failure hides is still measured afterwards.
    let _partly = collect(graph, &mut found);
    let needs = found.into_iter().filter_map(|(ordinal, allocations)| {
        let device = call.shim.device(ordinal).ok()?;
        device.watch(Source::Graphs, Listing::Listed);
        Some(Need {
            device,
            bytes: estimate::graph(allocations),
        })
    });
    needs.collect()
}

impl Need {
    fn claim(&self, graphs: &Graphs, executable: Handle) -> Result<Claim, Shortage> {
        let (reserved, spare) = self.device.reserved_and_spare(Source::Graphs);
        let last = graphs.last.lock().get(&self.device.ordinal).copied();
        match last == Some((executable, reserved)) {
            true => Ok(self.device.no_claim()),
            false => claim_growth(self.device, spare, self.bytes),
        }
    }
}

/// Makes a call that puts memory behind a graph's allocations. `executable` is zero while it is being made.
fn backing(call: &Call, executable: Handle, needs: &[Need]) -> Outcome {
    let graphs = &call.shim.graphs;
    // Waking may need room too, and comes first.
    drop(call.enter()?);
    let claim = |need: &Need| {
        call.wish(need.device, need.bytes)
            .pursue(|| Ok(need.claim(graphs, executable)?))
    };
    let claims: Vec<Claim> = needs.iter().map(claim).collect::<Outcome<_>>()?;
    let _inside = call.enter()?;
    let _changing: Vec<_> = needs.iter().map(|need| need.device.changing()).collect();
    let outcome = call.forward();
    for (need, claim) in needs.iter().zip(claims) {
        let reserved = need.device.settle_reserve(Source::Graphs, claim);
        match outcome {
            Ok(()) if executable != 0 => graphs
                .last
                .lock()
                .insert(need.device.ordinal, (executable, reserved)),
            _ => graphs.last.lock().remove(&need.device.ordinal),
        };
        // This launch stands, but if it passed a limit, the next must not.
        need.device.overdraft();
    }
    outcome
}

pub fn instantiate(call: &Call, out: Ptr<Handle>, graph: Handle, uploads: bool) -> Outcome {
    let needs = if graph == 0 {
        Vec::new()
    } else {
        needs_of(call, graph)
    };
    match uploads {
        true => backing(call, 0, &needs)?,
        false => call.making_room(|| call.forward())?,
    }
    let (mut all, executable) = (
        call.shim.graphs.needs.write(),
        out.get().unwrap_or_default(),
    );
    match needs.is_empty() {
        true => all.remove(&executable),
        false => all.insert(executable, needs),
    };
    Ok(())
}

pub fn launch(call: &Call, executable: Handle) -> Outcome {
    let needs = call.shim.graphs.needs.read().get(&executable).cloned();
    match needs {
        Some(needs) => backing(call, executable, &needs),
        None => call.submit(),
    }
}

pub fn destroy(call: &Call, executable: Handle) -> Outcome {
    let graphs = &call.shim.graphs;
    graphs.needs.write().remove(&executable);
    graphs
        .last
        .lock()
        .retain(|_, (last, _)| *last != executable);
    call.forward()
}
