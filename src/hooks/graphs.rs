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
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
struct Need {
    device: &'static Device,
    bytes: Bytes,
    /// What graphs had reserved after this one last ran. Until that shrinks, it needs no more.
    met_by: Option<Bytes>,
}

/// The needs of each executable graph that has any.
#[derive(Default)]
pub struct Graphs(RwLock<FxHashMap<Handle, Vec<Need>>>);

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
            met_by: None,
        })
    });
    needs.collect()
}

impl Need {
    fn claim(&self) -> Result<Claim, Shortage> {
        let (reserved, _) = self.device.reserved_and_spare(Source::Graphs);
        match self.met_by.is_some_and(|met_by| reserved >= met_by) {
            true => Ok(self.device.no_claim()),
            false => claim_growth(self.device, Source::Graphs, self.bytes),
        }
    }
}

/// Makes a call that puts memory behind a graph's allocations.
fn backing(call: &Call, needs: &mut [Need]) -> Outcome {
    // Waking may need room too, and comes first.
    drop(call.enter()?);
    let claims = needs.iter().map(|need| {
        call.wish(need.device, need.bytes)
            .pursue(|| Ok(need.claim()?))
    });
    let claims: Vec<Claim> = claims.collect::<Outcome<_>>()?;
    let _inside = call.enter()?;
    let _changing: Vec<_> = needs.iter().map(|need| need.device.changing()).collect();
    let outcome = call.forward();
    for (need, claim) in needs.iter_mut().zip(claims) {
        need.device.settle_reserves(claim);
        need.met_by = outcome
            .ok()
            .map(|()| need.device.reserved_and_spare(Source::Graphs).0);
    }
    outcome
}

pub fn instantiate(call: &Call, out: Ptr<Handle>, graph: Handle, uploads: bool) -> Outcome {
    let mut needs = if graph == 0 {
        Vec::new()
    } else {
        needs_of(call, graph)
    };
    match uploads {
        true => backing(call, &mut needs)?,
        false => call.forward()?,
    }
    let (mut graphs, executable) = (call.shim.graphs.0.write(), out.get().unwrap_or_default());
    match needs.is_empty() {
        true => graphs.remove(&executable),
        false => graphs.insert(executable, needs),
    };
    Ok(())
}

pub fn launch(call: &Call, executable: Handle) -> Outcome {
    let Some(mut needs) = call.shim.graphs.0.read().get(&executable).cloned() else {
        let _inside = call.enter()?;
        return call.forward();
    };
    backing(call, &mut needs)?;
    call.shim
        .graphs
        .0
        .write()
        .entry(executable)
        .and_modify(|known| *known = needs);
    Ok(())
}

pub fn destroy(call: &Call, executable: Handle) -> Outcome {
    call.shim.graphs.0.write().remove(&executable);
    call.forward()
}
