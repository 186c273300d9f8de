//! The memory that each executable graph needs, from the sizes of its allocation nodes.

use super::{Accounts, Claim, Device, NvmlScope, Shortage, Source};
use cudarc::driver::sys::CUgraphNodeType::{
    CU_GRAPH_NODE_TYPE_GRAPH, CU_GRAPH_NODE_TYPE_MEM_ALLOC,
};
use cuota_driver::abi::{CuGraph, Handle, Outcome, ask};
use cuota_driver::{cuda, real};
use cuota_policy::{Bytes, DeviceAddr, estimate};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct GraphNeed {
    pub device: &'static Device,
    pub bytes: Bytes,
}

#[derive(Default)]
pub struct Graphs {
    /// The needs of each executable graph that has any.
    needs: RwLock<FxHashMap<Handle, Vec<GraphNeed>>>,
    /// For each device, the last graph to run and what was reserved then. It can run again in that much.
    last: Mutex<FxHashMap<u32, (Handle, Bytes)>>,
}

impl Graphs {
    pub fn needs(&self, executable: Handle) -> Option<Vec<GraphNeed>> {
        self.needs.read().get(&executable).cloned()
    }

    pub fn insert(&self, executable: Handle, needs: Vec<GraphNeed>) {
        match needs.is_empty() {
            true => self.needs.write().remove(&executable),
            false => self.needs.write().insert(executable, needs),
        };
    }

    pub fn remove(&self, executable: Handle) {
        self.needs.write().remove(&executable);
        self.last.lock().retain(|_, (last, _)| *last != executable);
    }

    pub fn claim(&self, executable: Handle, need: GraphNeed) -> Result<Claim, Shortage> {
        let (reserved, spare) = need.device.reserved_and_spare(Source::Graphs);
        let last = self.last.lock().get(&need.device.ordinal).copied();
        match last == Some((executable, reserved)) {
            true => Ok(need.device.no_claim()),
            false => need.device.claim_growth(spare, need.bytes),
        }
    }

    /// Charges what the driver has reserved, in place of `claim`. `ran` is the graph, if it succeeded.
    pub fn settle(&self, device: &Device, claim: Claim, ran: Option<Handle>) {
        let reserved = device.settle_reserve(Source::Graphs, claim);
        match ran {
            Some(graph) => self.last.lock().insert(device.ordinal, (graph, reserved)),
            None => self.last.lock().remove(&device.ordinal),
        };
        // This launch stands, but if it passed a limit, the next must not.
        device.overdraft();
    }
}

impl Accounts {
    pub fn needs_of_graph(&'static self, graph: CuGraph) -> Vec<GraphNeed> {
        let mut found = BTreeMap::new();
        // Memory that a failure hides here is still measured after the launch.
        let _partly = (graph.raw() != 0).then(|| find_allocations(graph, &mut found));
        let needs = found.into_iter().filter_map(|(ordinal, allocations)| {
            let (device, bytes) = (self.device(ordinal).ok()?, estimate::graph(allocations));
            device.watch(Source::Graphs, NvmlScope::Included);
            Some(GraphNeed { device, bytes })
        });
        needs.collect()
    }
}

fn find_allocations(
    graph: CuGraph,
    found: &mut BTreeMap<i32, Vec<(DeviceAddr, Bytes)>>,
) -> Outcome {
    for node in cuda::graph_nodes(graph)? {
        let kind = ask(|out| real::cuGraphNodeGetType(node, out))?;
        if kind == CU_GRAPH_NODE_TYPE_GRAPH as u32 {
            let child = ask(|out| real::cuGraphChildGraphNodeGetGraph(node, out))?;
            find_allocations(child, found)?;
        } else if kind == CU_GRAPH_NODE_TYPE_MEM_ALLOC as u32 {
            let node = ask(|out| real::cuGraphMemAllocNodeGetParams(node, out))?;
            if let Some(device) = node.pool.location.device() {
                let allocation = (DeviceAddr(node.addr), Bytes(node.size));
                found.entry(device).or_default().push(allocation);
            }
        }
    }
    Ok(())
}
