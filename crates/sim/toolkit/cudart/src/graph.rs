//! Stream capture and graphs. CUDA 13 gave the plain names the arguments that CUDA 12 has under a suffix.

use crate::launch::{self, Dimensions};
use crate::prelude::*;

/// `cudaKernelNodeParams`.
#[repr(C)]
struct KernelNode {
    function: Handle,
    grid: Dimensions,
    block: Dimensions,
    shared_memory: u32,
    arguments: Handle,
    extra: Handle,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`, which adds a kernel and a context that a function makes needless.
#[repr(C)]
struct DriverKernelNode(KernelNode, [Handle; 2]);

fn for_driver(node: In<KernelNode>) -> Result<DriverKernelNode> {
    let node = node.get()?;
    let function = launch::function(node.function)?;
    Ok(DriverKernelNode(KernelNode { function, ..node }, [0; 2]))
}

forward! { in_context:
    [cudaStreamBeginCapture _ptsz] cuStreamBeginCapture(stream: Handle, mode: u32);
    [cudaStreamBeginCaptureToGraph _ptsz] cuStreamBeginCaptureToGraph @12030 (
        stream: Handle, graph: Handle, after: Handle, edges: Handle, count: usize, mode: u32,
    );
    [cudaStreamEndCapture _ptsz] cuStreamEndCapture(stream: Handle, out: Handle);
    [cudaStreamIsCapturing _ptsz] cuStreamIsCapturing(stream: Handle, out: Handle);

    #[cfg(major = "12")]
    [cudaStreamGetCaptureInfo _ptsz] cuStreamGetCaptureInfo @10010 (stream: Handle, status: Handle, id: Handle);
    #[cfg(major = "12")]
    [cudaStreamGetCaptureInfo_v2 _ptsz] cuStreamGetCaptureInfo(
        stream: Handle, status: Handle, id: Handle, graph: Handle, nodes: Handle, count: Handle,
    );
    #[cfg(major = "12")]
    [cudaStreamGetCaptureInfo_v3 _ptsz] cuStreamGetCaptureInfo @12030 (
        stream: Handle, status: Handle, id: Handle, graph: Handle, nodes: Handle, edges: Handle, count: Handle,
    );
    #[cfg(major = "13")]
    [cudaStreamGetCaptureInfo _ptsz] cuStreamGetCaptureInfo @12030 (
        stream: Handle, status: Handle, id: Handle, graph: Handle, nodes: Handle, edges: Handle, count: Handle,
    );

    #[cfg(major = "12")]
    [cudaStreamUpdateCaptureDependencies _ptsz]
    cuStreamUpdateCaptureDependencies(stream: Handle, nodes: Handle, count: usize, flags: u32);
    #[cfg(major = "12")]
    [cudaStreamUpdateCaptureDependencies_v2 _ptsz]
    cuStreamUpdateCaptureDependencies @12030 (stream: Handle, nodes: Handle, edges: Handle, count: usize, flags: u32);
    #[cfg(major = "13")]
    [cudaStreamUpdateCaptureDependencies _ptsz]
    cuStreamUpdateCaptureDependencies @12030 (stream: Handle, nodes: Handle, edges: Handle, count: usize, flags: u32);

    [cudaGraphInstantiate, cudaGraphInstantiateWithFlags]
    cuGraphInstantiateWithFlags(out: Handle, graph: Handle, flags: u64);
    [cudaGraphInstantiateWithParams _ptsz] cuGraphInstantiateWithParams(out: Handle, graph: Handle, request: Handle);
    [cudaGraphUpload _ptsz] cuGraphUpload(executable: Handle, stream: Handle);
    [cudaGraphLaunch _ptsz] cuGraphLaunch(executable: Handle, stream: Handle);
    [cudaGraphExecUpdate] cuGraphExecUpdate(executable: Handle, graph: Handle, out: Handle);
    [cudaGraphAddMemAllocNode]
    cuGraphAddMemAllocNode(out: Handle, graph: Handle, after: Handle, count: usize, request: Handle);
    [cudaGraphAddMemFreeNode]
    cuGraphAddMemFreeNode(out: Handle, graph: Handle, after: Handle, count: usize, address: Handle);
}

exports! { in_context:
    [cudaGraphAddKernelNode] fn(out: Handle, graph: Handle, after: Handle, count: usize, node: In<KernelNode>) {
        let node = for_driver(node)?;
        driver!(cuGraphAddKernelNode(out, graph, after, count, &raw const node))
    }

    [cudaGraphExecKernelNodeSetParams] fn(executable: Handle, node: Handle, changed: In<KernelNode>) {
        let changed = for_driver(changed)?;
        driver!(cuGraphExecKernelNodeSetParams(executable, node, &raw const changed))
    }

    [cudaGraphAddMemsetNode] fn(out: Handle, graph: Handle, after: Handle, count: usize, request: Handle) {
        let context: Handle = fetch(|context| driver!(cuCtxGetCurrent(context)))?;
        driver!(cuGraphAddMemsetNode(out, graph, after, count, request, context))
    }
}

forward! { started:
    [cudaThreadExchangeStreamCaptureMode] cuThreadExchangeStreamCaptureMode(mode: Handle);
    [cudaGraphCreate] cuGraphCreate(out: Handle, flags: u32);
    [cudaGraphClone] cuGraphClone(out: Handle, graph: Handle);
    [cudaGraphDestroy] cuGraphDestroy(graph: Handle);
    [cudaGraphExecDestroy] cuGraphExecDestroy(executable: Handle);
    [cudaGraphExecGetFlags] cuGraphExecGetFlags(executable: Handle, out: Handle);
    [cudaGraphAddEmptyNode] cuGraphAddEmptyNode(out: Handle, graph: Handle, after: Handle, count: usize);
    [cudaGraphAddChildGraphNode]
    cuGraphAddChildGraphNode(out: Handle, graph: Handle, after: Handle, count: usize, child: Handle);
    [cudaGraphGetNodes] cuGraphGetNodes(graph: Handle, out: Handle, count: Handle);
    [cudaGraphGetRootNodes] cuGraphGetRootNodes(graph: Handle, out: Handle, count: Handle);
    [cudaGraphNodeGetType] cuGraphNodeGetType(node: Handle, out: Handle);
    #[cfg(major = "13")]
    [cudaGraphGetId] cuGraphGetId @13010 (graph: Handle, out: Handle);
    #[cfg(major = "13")]
    [cudaGraphExecGetId] cuGraphExecGetId @13010 (executable: Handle, out: Handle);

    #[cfg(major = "12")]
    [cudaGraphNodeGetDependencies] cuGraphNodeGetDependencies(node: Handle, out: Handle, count: Handle);
    #[cfg(major = "12")]
    [cudaGraphNodeGetDependencies_v2]
    cuGraphNodeGetDependencies @12030 (node: Handle, out: Handle, edges: Handle, count: Handle);
    #[cfg(major = "13")]
    [cudaGraphNodeGetDependencies]
    cuGraphNodeGetDependencies @12030 (node: Handle, out: Handle, edges: Handle, count: Handle);

    [cudaDeviceGraphMemTrim] cuDeviceGraphMemTrim(device: i32);
    [cudaDeviceGetGraphMemAttribute] cuDeviceGetGraphMemAttribute(device: i32, attribute: u32, out: Handle);
    [cudaDeviceSetGraphMemAttribute] cuDeviceSetGraphMemAttribute(device: i32, attribute: u32, value: Handle);

    [cudaUserObjectCreate] cuUserObjectCreate(out: Handle, data: Handle, destroy: Handle, count: u32, flags: u32);
    [cudaUserObjectRetain] cuUserObjectRetain(object: Handle, count: u32);
    [cudaUserObjectRelease] cuUserObjectRelease(object: Handle, count: u32);
    [cudaGraphRetainUserObject] cuGraphRetainUserObject(graph: Handle, object: Handle, count: u32, flags: u32);
    [cudaGraphReleaseUserObject] cuGraphReleaseUserObject(graph: Handle, object: Handle, count: u32);
}
