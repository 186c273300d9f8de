//! The entry points that build and inspect graphs.

use super::*;

/// With no array, reports the count. Otherwise fills the array, with nulls after the last node.
fn set_nodes(nodes: &[Handle], out: Out<Handle>, count: Out<usize>) -> Result {
    let room = if out.is_null() {
        nodes.len()
    } else {
        count.get()?
    };
    (0..room).for_each(|index| out.at(index).offer(nodes.get(index).copied().unwrap_or(0)));
    count.set(room.min(nodes.len()))
}

/// Every edge is of the default kind, whose `CUgraphEdgeData` is zero.
fn set_edge_data(out: Out<u64>, count: Out<usize>) -> Result {
    (0..count.get()?).for_each(|index| out.at(index).offer(0));
    Ok(())
}

fn set_edges(
    edges: (Vec<Handle>, Vec<Handle>),
    from: Out<Handle>,
    to: Out<Handle>,
    count: Out<usize>,
) -> Result {
    ensure(from.is_null() == to.is_null(), Error::INVALID_VALUE)?;
    let room = count.get()?;
    set_nodes(&edges.0, from, count.at(0))?;
    count.offer(room);
    set_nodes(&edges.1, to, count)
}

entries! { locked:
    [cuGraphCreate 10000] fn(driver, out: Out<Handle>, flags: u32) {
        ensure(flags == 0, Error::INVALID_VALUE)?;
        out.fill(|| Ok(driver.graphs.create()))
    }

    [cuGraphDestroy 10000] fn(driver, graph: Handle) {
        driver.graphs.destroy(graph)
    }

    [cuGraphClone 10000] fn(driver, out: Out<Handle>, original: Handle) {
        out.fill(|| driver.graphs.clone_graph(original))
    }

    [cuGraphAddEmptyNode 10000] fn(driver, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize) {
        driver.add_node(out, graph, after, count, Task::Run(Work::Nothing))
    }

    [cuGraphAddKernelNode 10000, cuGraphAddKernelNode_v2 12000]
    fn(driver, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, call: In<Call>) {
        let task = driver.requested_launch(call)?;
        driver.add_node(out, graph, after, count, task)
    }

    [cuGraphAddMemcpyNode 10000]
    fn(driver, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, copy: In<Copy3d>) {
        let work = driver.box_copy(copy.get()?)?;
        driver.add_node(out, graph, after, count, Task::Run(work))
    }

    [cuGraphAddMemsetNode 10000]
    fn(driver, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, set: In<SetParameters>) {
        driver.add_node(out, graph, after, count, set.get()?.task()?)
    }

    [cuGraphAddChildGraphNode 10000]
    fn(driver, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, child: Handle) {
        let child = driver.graphs.clone_graph(child)?;
        driver.add_node(out, graph, after, count, Task::Child(child))
    }

    [cuGraphAddMemAllocNode 11040]
    fn(driver, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, request: Out<AllocationParameters>) {
        let task = driver.requested_allocation(request)?;
        driver.add_node(out, graph, after, count, task)
    }

    [cuGraphAddMemFreeNode 11040]
    fn(driver, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, address: u64) {
        let task = driver.free_task(address)?;
        driver.add_node(out, graph, after, count, task)
    }

    [cuGraphAddNode 12020]
    fn(driver, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, request: Out<u64>) {
        let task = driver.requested_task(request)?;
        driver.add_node(out, graph, after, count, task)
    }

    [cuGraphAddNode_v2 12030, cuGraphAddNode_v3 13040]
    fn(driver, out: Out<Handle>, graph: Handle, after: In<Handle>, _: usize, count: usize, request: Out<u64>) {
        let task = driver.requested_task(request)?;
        driver.add_node(out, graph, after, count, task)
    }

    [cuGraphGetNodes 10000] fn(driver, graph: Handle, out: Out<Handle>, count: Out<usize>) {
        set_nodes(driver.graphs.graph(graph)?, out, count)
    }

    [cuGraphGetRootNodes 10000] fn(driver, graph: Handle, out: Out<Handle>, count: Out<usize>) {
        let roots = driver.graphs.graph(graph)?.iter().filter(|node| driver.graphs.nodes[node].after.is_empty());
        set_nodes(&roots.copied().collect::<Vec<_>>(), out, count)
    }

    [cuGraphNodeGetDependencies 10000] fn(driver, node: Handle, out: Out<Handle>, count: Out<usize>) {
        set_nodes(&driver.graphs.node(node)?.after, out, count)
    }

    [cuGraphNodeGetDependencies_v2 12030]
    fn(driver, node: Handle, out: Out<Handle>, edges: Out<u64>, count: Out<usize>) {
        set_nodes(&driver.graphs.node(node)?.after, out, count.at(0))?;
        set_edge_data(edges, count)
    }

    [cuGraphNodeGetDependentNodes 10000] fn(driver, node: Handle, out: Out<Handle>, count: Out<usize>) {
        set_nodes(&driver.graphs.dependents(node)?, out, count)
    }

    [cuGraphNodeGetDependentNodes_v2 12030]
    fn(driver, node: Handle, out: Out<Handle>, edges: Out<u64>, count: Out<usize>) {
        set_nodes(&driver.graphs.dependents(node)?, out, count.at(0))?;
        set_edge_data(edges, count)
    }

    [cuGraphGetEdges 10000] fn(driver, graph: Handle, from: Out<Handle>, to: Out<Handle>, count: Out<usize>) {
        set_edges(driver.graphs.edges(graph)?, from, to, count)
    }

    [cuGraphGetEdges_v2 12030]
    fn(driver, graph: Handle, from: Out<Handle>, to: Out<Handle>, edges: Out<u64>, count: Out<usize>) {
        set_edges(driver.graphs.edges(graph)?, from, to, count.at(0))?;
        set_edge_data(edges, count)
    }

    [cuGraphGetId 13010] fn(driver, graph: Handle, out: Out<u32>) {
        driver.graphs.graph(graph)?;
        out.set(graph as u32)
    }

    [cuGraphExecGetId 13010] fn(driver, executable: Handle, out: Out<u32>) {
        driver.graphs.executable(executable)?;
        out.set(executable as u32)
    }

    [cuGraphNodeGetType 10000] fn(driver, node: Handle, out: Out<u32>) {
        out.set(driver.graphs.node(node)?.task.kind())
    }

    [cuGraphChildGraphNodeGetGraph 10000] fn(driver, node: Handle, out: Out<Handle>) {
        let Task::Child(child) = driver.graphs.node(node)?.task else { return Err(Error::INVALID_VALUE) };
        out.set(child)
    }

    [cuGraphMemAllocNodeGetParams 11040] fn(driver, node: Handle, out: Out<AllocationParameters>) {
        let Task::Allocate(allocation) = &driver.graphs.node(node)?.task else { return Err(Error::INVALID_VALUE) };
        let GraphAllocation { location, size, ref block, .. } = **allocation;
        out.set(AllocationParameters { kind: 1, location, size, address: block.base, ..Default::default() })
    }

    [cuGraphMemFreeNodeGetParams 11040] fn(driver, node: Handle, out: Out<u64>) {
        let Task::Free(address) = driver.graphs.node(node)?.task else { return Err(Error::INVALID_VALUE) };
        out.set(address)
    }
}
