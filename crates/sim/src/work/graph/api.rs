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
        let context = driver.current()?;
        let task = driver.kernel_task(&call.get()?, context)?;
        driver.add_node(out, graph, after, count, task)
    }

    [cuGraphAddMemcpyNode 10000]
    fn(driver, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, copy: In<Copy3d>) {
        let work = driver.box_copy(copy.get()?)?;
        driver.add_node(out, graph, after, count, Task::Run(work))
    }

    [cuGraphAddMemsetNode 10000]
    fn(driver, out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, set: In<SetParameters>) {
        let SetParameters { to, pitch, value, element, width, rows } = set.get()?;
        driver.add_node(out, graph, after, count, Task::Run(set_rows(to, pitch, value, element.into(), width, rows)?))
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
        (0..count.get()?).for_each(|index| edges.at(index).offer(0));
        Ok(())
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
