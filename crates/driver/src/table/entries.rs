//! Every entry point that cuota hooks or calls: its symbol, the CUDA version that introduced that ABI, its
//! arguments, and its handler. To add one, add a row.
//!
//! - An `early` handler runs whether or not CUDA has been initialised.
//! - A `hooked` handler runs once it has. Until then, and in a forked child, the call is passed on.
//! - A `fast_path` row tries its first expression before its handler.
//! - A `gated` call submits work that may touch device memory or hold up a stream, or describes such work by
//!   addresses that the driver may check. It only passes the gate.
//! - A `passed` call needs nothing but a process that is not checkpointed. `untyped.rs` has most of them.
//! - A `called` function has no hook.
//!
//! `#[safe]` makes a row's function in `real` a safe one. The handlers are only text in this crate:
//! `src/exports.rs` compiles them, and their names are looked up there.

#![cfg_attr(rustfmt, rustfmt::skip)]

/// Passes the table to the macro `$expand`, as rows of `[safe] kind (arguments) [symbol version ...] {handler};`.
#[macro_export]
macro_rules! entry_points { ($expand:ident) => { $crate::with_untyped! { $expand
    early {
        #[safe] cuInit 2000: (flags: u32) => |call| state::initialise(call);
        cuGetProcAddress 11030: (name: Ptr<c_char>, out: Ptr<usize>, version: i32, flags: u64)
            => |call| proc_address::resolve(call, name, out, version, flags);
        cuGetProcAddress_v2 12000: (name: Ptr<c_char>, out: Ptr<usize>, version: i32, flags: u64, found: usize)
            => |call| proc_address::resolve(call, name, out, version, flags);

        #[safe] nvmlDeviceGetMemoryInfo 0: (device: NvmlDevice, out: Ptr<Memory>) => |call| monitor::memory(call, device, out);
        #[safe] nvmlDeviceGetMemoryInfo_v2 0: (device: NvmlDevice, out: Ptr<MemoryV2>)
            => |call| monitor::memory_v2(call, device, out);
        nvmlDeviceGetComputeRunningProcesses 0, nvmlDeviceGetGraphicsRunningProcesses 0,
        nvmlDeviceGetMPSComputeRunningProcesses 0: (device: NvmlDevice, count: Ptr<u32>, out: Ptr<ProcessV1>)
            => |call| monitor::processes(call, device, count, out);
        nvmlDeviceGetComputeRunningProcesses_v2 0, nvmlDeviceGetGraphicsRunningProcesses_v2 0,
        nvmlDeviceGetMPSComputeRunningProcesses_v2 0: (device: NvmlDevice, count: Ptr<u32>, out: Ptr<ProcessV2>)
            => |call| monitor::processes(call, device, count, out);
        nvmlDeviceGetComputeRunningProcesses_v3 0, nvmlDeviceGetGraphicsRunningProcesses_v3 0,
        nvmlDeviceGetMPSComputeRunningProcesses_v3 0: (device: NvmlDevice, count: Ptr<u32>, out: Ptr<ProcessV2>)
            => |call| monitor::processes_v3(call, device, count, out);
        nvmlDeviceGetRunningProcessDetailList 0: (device: NvmlDevice, list: Ptr<ProcessDetails>)
            => |call| monitor::process_details(call, device, list);
    }

    hooked {
        cuMemGetInfo 2000: (free: Ptr<u32>, total: Ptr<u32>) => |call| info::memory(call, free, total);
        #[safe] cuMemGetInfo_v2 3020: (free: Ptr<u64>, total: Ptr<u64>) => |call| info::memory(call, free, total);
        cuDeviceTotalMem 2000: (out: Ptr<u32>, device: i32) => |call| info::total(call, out, device);
        #[safe] cuDeviceTotalMem_v2 3020: (out: Ptr<u64>, device: i32) => |call| info::total(call, out, device);

        cuCtxCreate 2000, cuCtxCreate_v2 3020, cuGLCtxCreate 2000, cuGLCtxCreate_v2 3020:
            (out: Ptr<CuContext>, flags: u32, device: i32) => |call| context::create(call, out, device);
        cuCtxCreate_v3 11040: (out: Ptr<CuContext>, affinities: usize, count: i32, flags: u32, device: i32)
            => |call| context::create(call, out, device);
        cuCtxCreate_v4 12050: (out: Ptr<CuContext>, parameters: usize, flags: u32, device: i32)
            => |call| context::create(call, out, device);
        cuVDPAUCtxCreate 3010, cuVDPAUCtxCreate_v2 3020:
            (out: Ptr<CuContext>, flags: u32, device: i32, video: u32, resolver: usize)
            => |call| context::create(call, out, device);
        cuCtxDestroy 2000, cuCtxDestroy_v2 4000: (handle: Handle) => |call| context::destroy(call, handle);
        cuCtxAttach 2000: (out: Ptr<Handle>, flags: u32) => |call| context::attach(call, out);
        cuCtxDetach 2000: (handle: Handle) => |call| context::detach(call, handle);
        #[safe] cuDevicePrimaryCtxRetain 7000: (out: Ptr<CuContext>, device: i32) => |call| context::retain(call, out, device);
        cuDevicePrimaryCtxRelease 7000, cuDevicePrimaryCtxRelease_v2 11000,
        cuDevicePrimaryCtxReset 7000, cuDevicePrimaryCtxReset_v2 11000: (device: i32)
            => |call| context::release(call, device);
        cuGreenCtxCreate 12040: (out: Ptr<Handle>, resources: Handle, device: i32, flags: u32)
            => |call| context::create_green(call, out, device);
        cuGreenCtxDestroy 12040: (green: Handle) => |call| context::destroy_green(call, green);
        cuCtxFromGreenCtx 12040: (out: Ptr<CuContext>, green: Handle) => |call| context::from_green(call, out, green);
        cuCtxEnablePeerAccess 4000: (owner: CuContext, flags: u32) => |call| context::set_peer(call, owner, true);
        #[safe] cuCtxDisablePeerAccess 4000: (owner: CuContext) => |call| context::set_peer(call, owner, false);

        cuMemAlloc 2000: (out: Ptr<u32>, size: u32) => |call| direct::alloc(call, out, size);
        cuMemAllocPitch 2000: (out: Ptr<u32>, pitch: Ptr<u32>, width: u32, height: u32, element: u32)
            => |call| direct::alloc_pitched(call, out, pitch, width, height);
        cuMemAllocPitch_v2 3020: (out: Ptr<u64>, pitch: Ptr<u64>, width: u64, height: u64, element: u32)
            => |call| direct::alloc_pitched(call, out, pitch, width, height);
        cuMemAllocManaged 6000: (out: Ptr<u64>, size: u64, flags: u32) => |call| direct::alloc_managed(call, out, size);

        // UCX patches this one, which takes the first instructions that only a `hooked` export has.
        cuMemFreeHost 2000: (addr: usize) => |call| call.forward();

        cuMemAllocAsync 11020, cuMemAllocAsync_ptsz 11020: (out: Ptr<u64>, size: u64, stream: CuStream)
            => |call| pools::alloc(call, out, size, None, stream);
        cuMemAllocFromPoolAsync 11020, cuMemAllocFromPoolAsync_ptsz 11020:
            (out: Ptr<u64>, size: u64, pool: CuPool, stream: CuStream)
            => |call| pools::alloc(call, out, size, Some(pool), stream);
        cuMemPoolCreate 11020: (out: Ptr<CuPool>, properties: Ptr<PoolProperties>)
            => |call| pools::create(call, out, properties);
        cuMemPoolDestroy 11020: (pool: CuPool) => |call| pools::destroy(call, pool);
        #[safe] cuDeviceGetDefaultMemPool 11020, cuDeviceGetMemPool 11020: (out: Ptr<CuPool>, device: i32)
            => |call| pools::get_default(call, out, Some(Location::of_device(device as u32)), PINNED);
        cuMemGetDefaultMemPool 13000, cuMemGetMemPool 13000: (out: Ptr<CuPool>, location: Ptr<Location>, kind: u32)
            => |call| pools::get_default(call, out, location.get(), kind);
        #[safe] cuMemPoolTrimTo 11020: (pool: CuPool, keep: u64) => |call| pools::trim(call);
        #[safe] cuDeviceGraphMemTrim 11040: (device: i32) => |call| pools::trim(call);

        cuGraphInstantiate 10000, cuGraphInstantiate_v2 11000:
            (out: Ptr<Handle>, graph: CuGraph, culprit: usize, log: usize, log_size: u64)
            => |call| graphs::instantiate(call, out, graph, false);
        cuGraphInstantiateWithFlags 11040: (out: Ptr<Handle>, graph: CuGraph, flags: u64)
            => |call| graphs::instantiate(call, out, graph, false);
        cuGraphInstantiateWithParams 12000, cuGraphInstantiateWithParams_ptsz 12000:
            (out: Ptr<Handle>, graph: CuGraph, flags: Ptr<u64>)
            => |call| graphs::instantiate(call, out, graph, graphs::uploads(flags));
        cuGraphUpload 11010, cuGraphUpload_ptsz 11010, cuGraphLaunch 10000, cuGraphLaunch_ptsz 10000:
            (executable: Handle, stream: CuStream) => |call| graphs::launch(call, executable);
        cuGraphExecDestroy 10000: (executable: Handle) => |call| graphs::destroy(call, executable);

        #[safe] cuMemCreate 10020: (out: Ptr<u64>, size: u64, properties: Ptr<AllocationProperties>, flags: u64)
            => |call| vmm::create(call, out, size, properties);
        cuMemRelease 10020: (handle: u64) => |call| vmm::release(call, handle);
        cuMemMap 10020: (addr: u64, size: u64, offset: u64, handle: u64, flags: u64)
            => |call| vmm::map(call, addr, handle);
        #[safe] cuMemUnmap 10020: (addr: u64, size: u64) => |call| vmm::unmap(call, addr, size);
        #[safe] cuMemRetainAllocationHandle 11000: (out: Ptr<u64>, addr: u64) => |call| vmm::retain(call, out, addr);
        cuMemExportToShareableHandle 10020: (out: Ptr<i32>, handle: u64, kind: u32, flags: u64)
            => |call| vmm::export(call, out, handle, kind);
        cuMemImportFromShareableHandle 10020: (out: Ptr<u64>, shared: usize, kind: u32) => |call| vmm::import(call, out, shared, kind);
        cuMemMapArrayAsync 11010, cuMemMapArrayAsync_ptsz 11010: (list: Ptr<ArrayMapping>, count: u32, stream: CuStream)
            => |call| vmm::map_arrays(call, list, count);
        cuMemSetAccess 10020: (addr: u64, size: u64, access: Ptr<Access>, count: u64)
            => |call| vmm::not_for_pooled(call, addr);
        cuMemGetAccess 10020: (out: usize, location: usize, addr: u64) => |call| vmm::not_for_pooled(call, addr);
        cuMulticastBindAddr 12010: (group: u64, offset: u64, addr: u64, size: u64, flags: u64)
            => |call| vmm::not_for_pooled(call, addr);
        cuMulticastBindAddr_v2 13010: (group: u64, device: i32, offset: u64, addr: u64, size: u64, flags: u64)
            => |call| vmm::not_for_pooled(call, addr);

        cuArrayCreate 2000: (out: Ptr<Handle>, shape: Ptr<Array2d<u32>>) => |call| arrays::create_2d(call, out, shape);
        cuArrayCreate_v2 3020: (out: Ptr<Handle>, shape: Ptr<Array2d<u64>>) => |call| arrays::create_2d(call, out, shape);
        cuArray3DCreate 2000: (out: Ptr<Handle>, shape: Ptr<Array3d<u32>>)
            => |call| arrays::create(call, out, shape.get(), None);
        cuArray3DCreate_v2 3020: (out: Ptr<Handle>, shape: Ptr<Array3d<u64>>)
            => |call| arrays::create(call, out, shape.get(), None);
        cuMipmappedArrayCreate 5000: (out: Ptr<Handle>, shape: Ptr<Array3d<u64>>, levels: u32)
            => |call| arrays::create(call, out, shape.get(), Some(levels));
        cuArrayDestroy 2000, cuMipmappedArrayDestroy 5000: (handle: Handle) => |call| overhead::destroy(call, handle);
        cuModuleUnload 2000, cuLibraryUnload 12000: (handle: Handle) => |call| overhead::unload(call, handle);

        cuModuleLoad 2000, cuModuleLoadData 2000, cuModuleLoadFatBinary 2000: (out: Ptr<Handle>, image: usize)
            => |call| overhead::load(call, out, real::cuModuleUnload);
        cuModuleLoadDataEx 2010: (out: Ptr<Handle>, image: usize, count: u32, options: usize, values: usize)
            => |call| overhead::load(call, out, real::cuModuleUnload);
        cuLibraryLoadData 12000, cuLibraryLoadFromFile 12000: (
            out: Ptr<Handle>, image: usize, jit_options: usize, jit_values: usize, jit_count: u32,
            options: usize, values: usize, count: u32
        ) => |call| overhead::load(call, out, real::cuLibraryUnload);
        cuModuleGetFunction 2000, cuLibraryGetUnifiedFunction 12000: (out: usize, owner: Handle, name: Ptr<c_char>)
            => |call| overhead::may_load(call, owner, name);
        cuModuleGetGlobal 2000, cuModuleGetGlobal_v2 3020, cuLibraryGetGlobal 12000, cuLibraryGetManaged 12000:
            (out: usize, size: usize, owner: Handle, name: Ptr<c_char>) => |call| overhead::may_load(call, owner, name);
        cuLibraryGetModule 12000, cuKernelGetFunction 12000: (out: usize, owner: Handle)
            => |call| overhead::may_load(call, owner, Ptr::NULL);
        cuFuncLoad 12040: (function: Handle) => |call| overhead::may_load(call, function, Ptr::NULL);
        #[safe] cuCtxSetLimit 3010: (limit: u32, value: u64) => |call| overhead::set_limit(call, limit, value);

        cuMemGetAddressRange 2000: (base: Ptr<u32>, size: Ptr<u32>, addr: u32)
            => |call| pointer::range(call, base, size, addr);
        #[safe] cuMemGetAddressRange_v2 3020: (base: Ptr<u64>, size: Ptr<u64>, addr: u64)
            => |call| pointer::range(call, base, size, addr);
        cuPointerGetAttribute 4000: (out: Ptr<u8>, attribute: u32, addr: u64)
            => |call| pointer::attribute(call, out, attribute, addr);
        cuPointerGetAttributes 7000: (count: u32, attributes: Ptr<u32>, outs: Ptr<Ptr<u8>>, addr: u64)
            => |call| pointer::attributes(call, count, attributes, outs, addr);
        cuPointerSetAttribute 6000: (value: Ptr<u8>, attribute: u32, addr: u64)
            => |call| pointer::set_attribute(call, value, attribute, addr);
        cuMemGetHandleForAddressRange 11070: (out: usize, addr: u64, size: u64, kind: u32, flags: u64)
            => |call| pointer::pin(call, addr, size);
        cuLogicalEndpointBindAddr 13030: (endpoint: u32, device: i32, offset: u64, addr: u64, size: u64, flags: u64)
            => |call| pointer::pin(call, addr, size);

        cuMemcpy 4000, cuMemcpy_ptds 7000, cuMemcpyDtoD_v2 3020, cuMemcpyDtoD_v2_ptds 7000:
            (to: u64, from: u64, size: u64) => |call| copies::linear(call, to, from, size, None);
        cuMemcpyAsync 4000, cuMemcpyAsync_ptsz 7000, cuMemcpyDtoDAsync_v2 3020, cuMemcpyDtoDAsync_v2_ptsz 7000:
            (to: u64, from: u64, size: u64, stream: CuStream) => |call| copies::linear(call, to, from, size, Some(stream));
        cuMemcpy2D_v2 3020, cuMemcpy2D_v2_ptds 7000, cuMemcpy2DUnaligned_v2 3020, cuMemcpy2DUnaligned_v2_ptds 7000:
            (copy: Ptr<Copy2d>) => |call| copies::flat(call, copy, None);
        cuMemcpy2DAsync_v2 3020, cuMemcpy2DAsync_v2_ptsz 7000:
            (copy: Ptr<Copy2d>, stream: CuStream) => |call| copies::flat(call, copy, Some(stream));
        cuMemcpy3D_v2 3020, cuMemcpy3D_v2_ptds 7000: (copy: Ptr<Copy3d>) => |call| copies::deep(call, copy, None);
        cuMemcpy3DAsync_v2 3020, cuMemcpy3DAsync_v2_ptsz 7000:
            (copy: Ptr<Copy3d>, stream: CuStream) => |call| copies::deep(call, copy, Some(stream));

        #[safe] cuIpcGetMemHandle 4010: (out: Ptr<IpcHandle>, addr: u64) => |call| ipc::export(call, out, addr);
        #[safe] cuIpcOpenMemHandle 4010, cuIpcOpenMemHandle_v2 11000: (out: Ptr<u64>, handle: IpcHandle, flags: u32)
            => |call| ipc::open(call, out, handle, flags);
        #[safe] cuIpcCloseMemHandle 4010: (addr: u64) => |call| ipc::close(call, addr);

        cuStreamBeginCapture 10000, cuStreamBeginCapture_ptsz 10000: (stream: CuStream) => |call| capture::begin(call, stream);
        cuStreamBeginCapture_v2 10010, cuStreamBeginCapture_v2_ptsz 10010: (stream: CuStream, mode: u32)
            => |call| capture::begin(call, stream);
        cuStreamBeginCaptureToGraph 12030, cuStreamBeginCaptureToGraph_ptsz 12030:
            (stream: CuStream, graph: CuGraph, nodes: usize, edges: usize, count: u64, mode: u32)
            => |call| capture::begin(call, stream);
        cuStreamBeginRecaptureToGraph 13030, cuStreamBeginRecaptureToGraph_ptsz 13030:
            (stream: CuStream, mode: u32, graph: CuGraph, callback: usize, data: usize)
            => |call| capture::begin(call, stream);
        cuStreamBeginCaptureToCig 13010, cuStreamBeginCaptureToCig_ptsz 13010: (stream: CuStream, parameters: usize)
            => |call| capture::begin_for_graphics(call, stream);
        cuStreamEndCapture 10000, cuStreamEndCapture_ptsz 10000: (stream: CuStream, graph: usize)
            => |call| capture::end(call, stream);
        cuStreamEndCaptureToCig 13010, cuStreamEndCaptureToCig_ptsz 13010, cuStreamDestroy 2000,
        cuStreamDestroy_v2 4000: (stream: CuStream) => |call| capture::end(call, stream);
    }

    fast_path {
        #[safe] cuMemAlloc_v2 3020: (out: Ptr<u64>, size: u64)
            => fast_path::alloc(out, size), |call| linear::alloc(call, out, size);
        #[safe] cuMemFree_v2 3020: (addr: u64) => fast_path::free(addr), |call| linear::free(call, addr);
        cuMemFree 2000: (addr: u32) => fast_path::nested_free(addr.into()), |call| linear::free(call, addr.into());
        #[safe] cuMemFreeAsync 11020, cuMemFreeAsync_ptsz 11020: (addr: u64, stream: CuStream)
            => fast_path::nested_free(addr), |call| linear::free_async(call, addr, stream);
    }

    gated {
        (a) {
            cuLaunch 2000, cuMemcpy2D 2000, cuMemcpy2DUnaligned 2000, cuMemcpy3D 2000, cuMemcpy3DPeer 4000,
            cuMemcpy3DPeer_ptds 7000,
        }
        (a, b) {
            cuCtxWaitEvent 12050, cuGreenCtxWaitEvent 12040, cuMemcpy2DAsync 2000, cuMemcpy3DAsync 2000,
            cuMemcpy3DPeerAsync 4000, cuMemcpy3DPeerAsync_ptsz 7000, cuGraphBatchMemOpNodeSetParams 11070,
            cuGraphMemcpyNodeSetParams 10000, cuGraphMemsetNodeSetParams 10000, cuGraphNodeSetParams 12020,
            cuGraphNodeSetParams_v2 13040, cuTensorMapReplaceAddress 12000,
        }
        (a, b, c) {
            cuStreamWaitEvent 3020, cuStreamWaitEvent_ptsz 7000, cuLaunchCooperativeKernelMultiDevice 9000,
            cuLaunchGrid 2000, cuLaunchHostFunc 10000, cuLaunchHostFunc_ptsz 10000, cuMemcpy3DWithAttributesAsync 13020,
            cuMemcpy3DWithAttributesAsync_ptsz 13020, cuMemcpyDtoD 2000, cuMemcpyDtoH 2000, cuMemcpyDtoH_v2 3020,
            cuMemcpyDtoH_v2_ptds 7000, cuMemcpyHtoD 2000, cuMemcpyHtoD_v2 3020, cuMemcpyHtoD_v2_ptds 7000,
            cuMemsetD16 2000, cuMemsetD16_v2 3020, cuMemsetD16_v2_ptds 7000, cuMemsetD32 2000, cuMemsetD32_v2 3020,
            cuMemsetD32_v2_ptds 7000, cuMemsetD8 2000, cuMemsetD8_v2 3020, cuMemsetD8_v2_ptds 7000,
            cuGraphExecBatchMemOpNodeSetParams 11070, cuGraphExecNodeSetParams 12020,
        }
        (a, b, c, d) {
            cuStreamAddCallback 5000, cuStreamAddCallback_ptsz 7000, cuWaitExternalSemaphoresAsync 10000,
            cuWaitExternalSemaphoresAsync_ptsz 10000, cuFabricCpyBatchAsync 13050, cuFabricCpyBatchAsync_ptsz 13050,
            cuLaunchGridAsync 2000, cuLaunchHostFunc_v2 13010, cuLaunchHostFunc_v2_ptsz 13010, cuLaunchKernelEx 11060,
            cuLaunchKernelEx_ptsz 11060, cuMemPrefetchAsync 8000, cuMemPrefetchAsync_ptsz 8000,
            cuMemcpy3DBatchAsync_v2 13000, cuMemcpy3DBatchAsync_v2_ptsz 13000, cuMemcpyAtoD 2000, cuMemcpyAtoD_v2 3020,
            cuMemcpyAtoD_v2_ptds 7000, cuMemcpyAtoH 2000, cuMemcpyAtoH_v2 3020, cuMemcpyAtoH_v2_ptds 7000,
            cuMemcpyDtoA 2000, cuMemcpyDtoA_v2 3020, cuMemcpyDtoA_v2_ptds 7000, cuMemcpyDtoDAsync 3000,
            cuMemcpyDtoHAsync 2000, cuMemcpyDtoHAsync_v2 3020, cuMemcpyDtoHAsync_v2_ptsz 7000, cuMemcpyHtoA 2000,
            cuMemcpyHtoA_v2 3020, cuMemcpyHtoA_v2_ptds 7000, cuMemcpyHtoDAsync 2000, cuMemcpyHtoDAsync_v2 3020,
            cuMemcpyHtoDAsync_v2_ptsz 7000, cuMemsetD16Async 3020, cuMemsetD16Async_ptsz 7000, cuMemsetD32Async 3020,
            cuMemsetD32Async_ptsz 7000, cuMemsetD8Async 3020, cuMemsetD8Async_ptsz 7000, cuStreamBatchMemOp 8000,
            cuStreamBatchMemOp_ptsz 8000, cuStreamBatchMemOp_v2 11070, cuStreamBatchMemOp_v2_ptsz 11070,
            cuStreamWaitValue32 8000, cuStreamWaitValue32_ptsz 8000, cuStreamWaitValue32_v2 11070,
            cuStreamWaitValue32_v2_ptsz 11070, cuStreamWaitValue64 9000, cuStreamWaitValue64_ptsz 9000,
            cuStreamWaitValue64_v2 11070, cuStreamWaitValue64_v2_ptsz 11070, cuStreamWriteValue32 8000,
            cuStreamWriteValue32_ptsz 8000, cuStreamWriteValue32_v2 11070, cuStreamWriteValue32_v2_ptsz 11070,
            cuStreamWriteValue64 9000, cuStreamWriteValue64_ptsz 9000, cuStreamWriteValue64_v2 11070,
            cuStreamWriteValue64_v2_ptsz 11070, cuGraphExecMemcpyNodeSetParams 10020,
            cuGraphExecMemsetNodeSetParams 10020, cuTexObjectCreate 5000, cuTexRefSetAddress 2000,
            cuTexRefSetAddress2D 2020, cuTexRefSetAddress2D_v2 3020, cuTexRefSetAddress2D_v3 4010,
            cuTexRefSetAddress_v2 3020,
        }
        (a, b, c, d, e) {
            cuMemBatchDecompressAsync 12060, cuMemBatchDecompressAsync_ptsz 12060, cuMemDiscardBatchAsync 13000,
            cuMemDiscardBatchAsync_ptsz 13000, cuMemPrefetchAsync_v2 12020, cuMemPrefetchAsync_v2_ptsz 12020,
            cuMemcpy3DBatchAsync 12080, cuMemcpy3DBatchAsync_ptsz 12080, cuMemcpyAtoA 2000, cuMemcpyAtoA_v2 3020,
            cuMemcpyAtoA_v2_ptds 7000, cuMemcpyAtoHAsync 2000, cuMemcpyAtoHAsync_v2 3020,
            cuMemcpyAtoHAsync_v2_ptsz 7000, cuMemcpyHtoAAsync 2000, cuMemcpyHtoAAsync_v2 3020,
            cuMemcpyHtoAAsync_v2_ptsz 7000, cuMemcpyPeer 4000, cuMemcpyPeer_ptds 7000,
            cuMemcpyWithAttributesAsync 13020, cuMemcpyWithAttributesAsync_ptsz 13020, cuMemsetD2D16 2000,
            cuMemsetD2D16_v2 3020, cuMemsetD2D16_v2_ptds 7000, cuMemsetD2D32 2000, cuMemsetD2D32_v2 3020,
            cuMemsetD2D32_v2_ptds 7000, cuMemsetD2D8 2000, cuMemsetD2D8_v2 3020, cuMemsetD2D8_v2_ptds 7000,
            cuGraphAddBatchMemOpNode 11070, cuGraphAddNode 12020,
        }
        (a, b, c, d, e, f) {
            cuMemcpyPeerAsync 4000, cuMemcpyPeerAsync_ptsz 7000, cuMemsetD2D16Async 3020, cuMemsetD2D16Async_ptsz 7000,
            cuMemsetD2D32Async 3020, cuMemsetD2D32Async_ptsz 7000, cuMemsetD2D8Async 3020, cuMemsetD2D8Async_ptsz 7000,
            cuGraphAddMemcpyNode 10000, cuGraphAddMemsetNode 10000, cuGraphAddNode_v2 12030, cuGraphAddNode_v3 13040,
        }
        (a, b, c, d, e, f, g, h) {
            cuMemDiscardAndPrefetchBatchAsync 13000, cuMemDiscardAndPrefetchBatchAsync_ptsz 13000,
            cuMemPrefetchBatchAsync 13000, cuMemPrefetchBatchAsync_ptsz 13000, cuMemcpyBatchAsync_v2 13000,
            cuMemcpyBatchAsync_v2_ptsz 13000,
        }
        (a, b, c, d, e, f, g, h, i) {
            cuMemcpyBatchAsync 12080, cuMemcpyBatchAsync_ptsz 12080,
        }
        (a, b, c, d, e, f, g, h, i, j) {
            cuLaunchCooperativeKernel 9000, cuLaunchCooperativeKernel_ptsz 9000,
        }
        (a, b, c, d, e, f, g, h, i, j, k) {
            cuLaunchKernel 4000, cuLaunchKernel_ptsz 7000,
        }
        (a, b, c, d, e, f, g, h, i, j, k, l) {
            cuTensorMapEncodeTiled 12000,
        }
        (a, b, c, d, e, f, g, h, i, j, k, l, m, n, o) {
            cuTensorMapEncodeIm2col 12000,
        }
        (a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p) {
            cuTensorMapEncodeIm2colWide 12080,
        }
    }

    passed {
        #[safe] cuDeviceGet 2000: (out: Ptr<i32>, ordinal: i32);
        cuDeviceGetName 2000: (out: Ptr<u8>, size: i32, device: i32);
        #[safe] cuCtxSetCurrent 4000: (context: CuContext);
        #[safe] cuDriverGetVersion 2020: (out: Ptr<i32>);
        #[safe] cuDeviceGetCount 2000: (out: Ptr<i32>);
        #[safe] cuDeviceGetUuid 9020: (out: Ptr<[u8; 16]>, device: i32);
        #[safe] cuDeviceGetUuid_v2 11040: (out: Ptr<[u8; 16]>, device: i32);
        #[safe] cuDeviceGetAttribute 2000: (out: Ptr<i32>, attribute: u32, device: i32);
        #[safe] cuDeviceGetGraphMemAttribute 11040: (device: i32, attribute: u32, out: Ptr<u64>);
        #[safe] cuDevicePrimaryCtxGetState 7000: (device: i32, flags: Ptr<u32>, active: Ptr<i32>);
        #[safe] cuCtxGetCurrent 4000: (out: Ptr<CuContext>);
        #[safe] cuCtxGetDevice 2000: (out: Ptr<i32>);
        #[safe] cuCtxGetLimit 3010: (out: Ptr<u64>, limit: u32);
        #[safe] cuCtxGetFlags 7000: (out: Ptr<u32>);
        #[safe] cuCtxSetFlags 12010: (flags: u32);
        #[safe] cuCtxPushCurrent_v2 4000: (context: CuContext);
        #[safe] cuCtxPopCurrent_v2 4000: (out: Ptr<CuContext>);
        #[safe] cuCtxSynchronize 2000: ();
        #[safe] cuCtxRecordEvent 12050: (context: CuContext, event: CuEvent);
        #[safe] cuEventCreate 2000: (out: Ptr<CuEvent>, flags: u32);
        #[safe] cuEventRecord 2000: (event: CuEvent, stream: CuStream);
        #[safe] cuEventQuery 2000: (event: CuEvent);
        cuEventDestroy_v2 4000: (event: CuEvent);
        #[safe] cuStreamSynchronize 2000: (stream: CuStream);
        #[safe] cuStreamGetCtx 9020: (stream: CuStream, out: Ptr<CuContext>);
        #[safe] cuStreamIsCapturing 10000: (stream: CuStream, out: Ptr<u32>);
        #[safe] cuThreadExchangeStreamCaptureMode 10010: (mode: Ptr<u32>);
        #[safe] cuMemPoolGetAttribute 11020: (pool: CuPool, attribute: u32, out: Ptr<u64>);
        #[safe] cuMemAddressReserve 10020: (out: Ptr<u64>, size: u64, alignment: u64, hint: u64, flags: u64);
        #[safe] cuMemAddressFree 10020: (addr: u64, size: u64);
        #[safe] cuMemGetAllocationGranularity 10020: (out: Ptr<u64>, properties: Ptr<AllocationProperties>, option: u32);
        cuGraphGetNodes 10000: (graph: CuGraph, out: Ptr<CuGraphNode>, count: Ptr<u64>);
        #[safe] cuGraphNodeGetType 10000: (node: CuGraphNode, out: Ptr<u32>);
        #[safe] cuGraphChildGraphNodeGetGraph 10000: (node: CuGraphNode, out: Ptr<CuGraph>);
        #[safe] cuGraphMemAllocNodeGetParams 11040: (node: CuGraphNode, out: Ptr<AllocationNode>);
        cuMemHostRegister_v2 6050: (addr: u64, size: u64, flags: u32);
        cuMemHostUnregister 4000: (addr: u64);
        #[safe] cuCheckpointProcessGetState 12080: (pid: i32, out: Ptr<u32>);
        #[safe] cuCheckpointProcessLock 12080: (pid: i32, arguments: Ptr<CheckpointArguments>);
        #[safe] cuCheckpointProcessCheckpoint 12080: (pid: i32, arguments: Ptr<CheckpointArguments>);
        #[safe] cuCheckpointProcessRestore 12080: (pid: i32, arguments: Ptr<CheckpointArguments>);
        #[safe] cuCheckpointProcessUnlock 12080: (pid: i32, arguments: Ptr<CheckpointArguments>);
        cuIpcOpenEventHandle 4010: (out: usize, handle: IpcHandle);
        cuEGLStreamProducerPresentFrame 7000: (connection: usize, frame: EglFrame, stream: usize);
        cuParamSetf 2000: (function: Handle, offset: i32, value: f32);
        cuTexRefSetMipmapLevelBias 5000: (texture: Handle, bias: f32);
        cuTexRefSetMipmapLevelClamp 5000: (texture: Handle, least: f32, most: f32);
    }

    called {
        #[safe] nvmlInit_v2 ();
        nvmlSystemGetDriverVersion (out: Ptr<u8>, size: u32);
        nvmlDeviceGetHandleByUUID (uuid: Ptr<u8>, out: Ptr<NvmlDevice>);
        #[safe] nvmlDeviceGetHandleByIndex_v2 (index: u32, out: Ptr<NvmlDevice>);
        #[safe] nvmlDeviceGetCount_v2 (out: Ptr<u32>);
        #[safe] nvmlDeviceGetMigMode (device: NvmlDevice, current: Ptr<u32>, pending: Ptr<u32>);
        #[safe] nvmlDeviceGetUtilizationRates (device: NvmlDevice, out: Ptr<[u32; 2]>);
        nvmlDeviceGetName (device: NvmlDevice, out: Ptr<u8>, size: u32);
        nvmlDeviceGetUUID (device: NvmlDevice, out: Ptr<u8>, size: u32);
    }
} } }

/// Gives the rows of every section one shape.
#[doc(hidden)]
#[macro_export]
macro_rules! flatten_sections {
    ($expand:ident
        early { $($(#[$early_safe:ident])? $($early:ident $early_since:literal),+ : $early_arguments:tt => $early_handler:expr;)* }
        hooked { $($(#[$safe:ident])? $($hooked:ident $since:literal),+ : $arguments:tt => $handler:expr;)* }
        fast_path { $($(#[$fast_safe:ident])? $($fast:ident $fast_since:literal),+ : $fast_arguments:tt => $attempt:expr, $fallback:expr;)* }
        gated { $(($($word:ident),*) { $($gated:ident $gated_since:literal,)+ })* }
        passed { $($(#[$passed_safe:ident])? $passed:ident $passed_since:literal : $passed_arguments:tt;)* }
        called { $($(#[$called_safe:ident])? $called:ident $called_arguments:tt;)* }
        untyped { $(($($untyped_word:ident),*) { $($untyped:ident $untyped_since:literal,)+ })* }
    ) => {
        $expand! {
            $([$($early_safe)?] early $early_arguments [$($early $early_since)+] { $early_handler };)*
            $([$($safe)?] hooked $arguments [$($hooked $since)+] { $handler };)*
            $([$($fast_safe)?] fast_path $fast_arguments [$($fast $fast_since)+] { $attempt, $fallback };)*
            $([] gated ($($word: usize),*) [$($gated $gated_since)+] {};)*
            $([$($passed_safe)?] passed $passed_arguments [$passed $passed_since] {};)*
            $([] untyped ($($untyped_word: usize),*) [$($untyped $untyped_since)+] {};)*
            $([$($called_safe)?] called $called_arguments [$called 0] {};)*
        }
    };
}
