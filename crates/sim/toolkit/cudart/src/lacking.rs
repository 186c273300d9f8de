//! The rest of the Runtime API. It exists, so that programs load, and fails with the call's name.

use crate::prelude::*;
use cuota_sim_toolkit::lacking;

fn fail(symbol: &'static str) -> i32 {
    anytime(symbol, || Err(Error::NOT_SUPPORTED))
}

lacking! { fail:
    __cudaInitModule, __cudaRegisterHostVar, __cudaRegisterManagedVar, __cudaRegisterUnifiedTable, cudaArrayGetInfo,
    cudaArrayGetMemoryRequirements, cudaArrayGetPlane, cudaArrayGetSparseProperties, cudaChooseDevice,
    cudaCreateSurfaceObject, cudaCreateTextureObject, cudaCtxResetPersistingL2Cache, cudaDestroyExternalMemory,
    cudaDestroyExternalSemaphore, cudaDestroySurfaceObject, cudaDestroyTextureObject,
    cudaDeviceFlushGPUDirectRDMAWrites, cudaDeviceGetNvSciSyncAttributes, cudaDeviceGetSharedMemConfig,
    cudaDeviceGetTexture1DLinearMaxWidth, cudaDeviceRegisterAsyncNotification, cudaDeviceSetSharedMemConfig,
    cudaDeviceUnregisterAsyncNotification, cudaEGLStreamConsumerAcquireFrame, cudaEGLStreamConsumerConnect,
    cudaEGLStreamConsumerConnectWithFlags, cudaEGLStreamConsumerDisconnect, cudaEGLStreamConsumerReleaseFrame,
    cudaEGLStreamProducerConnect, cudaEGLStreamProducerDisconnect, cudaEGLStreamProducerPresentFrame,
    cudaEGLStreamProducerReturnFrame, cudaEventCreateFromEGLSync, cudaExternalMemoryGetMappedBuffer,
    cudaExternalMemoryGetMappedMipmappedArray, cudaFreeMipmappedArray, cudaFuncGetParamInfo, cudaFuncSetSharedMemConfig,
    cudaGLGetDevices, cudaGLMapBufferObject, cudaGLMapBufferObjectAsync, cudaGLRegisterBufferObject,
    cudaGLSetBufferObjectMapFlags, cudaGLSetGLDevice, cudaGLUnmapBufferObject, cudaGLUnmapBufferObjectAsync,
    cudaGLUnregisterBufferObject, cudaGetChannelDesc, cudaGetExportTable, cudaGetMipmappedArrayLevel,
    cudaGetSurfaceObjectResourceDesc, cudaGetTextureObjectResourceDesc, cudaGetTextureObjectResourceViewDesc,
    cudaGetTextureObjectTextureDesc, cudaGraphAddDependencies, cudaGraphAddEventRecordNode, cudaGraphAddEventWaitNode,
    cudaGraphAddExternalSemaphoresSignalNode, cudaGraphAddExternalSemaphoresWaitNode, cudaGraphAddHostNode,
    cudaGraphAddMemcpyNode, cudaGraphAddMemcpyNode1D, cudaGraphAddMemcpyNodeFromSymbol, cudaGraphAddMemcpyNodeToSymbol,
    cudaGraphAddNode, cudaGraphChildGraphNodeGetGraph, cudaGraphConditionalHandleCreate, cudaGraphDebugDotPrint,
    cudaGraphDestroyNode, cudaGraphEventRecordNodeGetEvent, cudaGraphEventRecordNodeSetEvent,
    cudaGraphEventWaitNodeGetEvent, cudaGraphEventWaitNodeSetEvent, cudaGraphExecChildGraphNodeSetParams,
    cudaGraphExecEventRecordNodeSetEvent, cudaGraphExecEventWaitNodeSetEvent,
    cudaGraphExecExternalSemaphoresSignalNodeSetParams, cudaGraphExecExternalSemaphoresWaitNodeSetParams,
    cudaGraphExecHostNodeSetParams, cudaGraphExecMemcpyNodeSetParams, cudaGraphExecMemcpyNodeSetParams1D,
    cudaGraphExecMemcpyNodeSetParamsFromSymbol, cudaGraphExecMemcpyNodeSetParamsToSymbol,
    cudaGraphExecMemsetNodeSetParams, cudaGraphExecNodeSetParams, cudaGraphExternalSemaphoresSignalNodeGetParams,
    cudaGraphExternalSemaphoresSignalNodeSetParams, cudaGraphExternalSemaphoresWaitNodeGetParams,
    cudaGraphExternalSemaphoresWaitNodeSetParams, cudaGraphGetEdges, cudaGraphHostNodeGetParams,
    cudaGraphHostNodeSetParams, cudaGraphKernelNodeCopyAttributes, cudaGraphKernelNodeGetAttribute,
    cudaGraphKernelNodeGetParams, cudaGraphKernelNodeSetAttribute, cudaGraphKernelNodeSetParams,
    cudaGraphMemAllocNodeGetParams, cudaGraphMemFreeNodeGetParams, cudaGraphMemcpyNodeGetParams,
    cudaGraphMemcpyNodeSetParams, cudaGraphMemcpyNodeSetParams1D, cudaGraphMemcpyNodeSetParamsFromSymbol,
    cudaGraphMemcpyNodeSetParamsToSymbol, cudaGraphMemsetNodeGetParams, cudaGraphMemsetNodeSetParams,
    cudaGraphNodeFindInClone, cudaGraphNodeGetDependentNodes, cudaGraphNodeGetEnabled, cudaGraphNodeSetEnabled,
    cudaGraphNodeSetParams, cudaGraphRemoveDependencies, cudaGraphicsEGLRegisterImage, cudaGraphicsGLRegisterBuffer,
    cudaGraphicsGLRegisterImage, cudaGraphicsMapResources, cudaGraphicsResourceGetMappedEglFrame,
    cudaGraphicsResourceGetMappedMipmappedArray, cudaGraphicsResourceGetMappedPointer, cudaGraphicsResourceSetMapFlags,
    cudaGraphicsSubResourceGetMappedArray, cudaGraphicsUnmapResources, cudaGraphicsUnregisterResource,
    cudaGraphicsVDPAURegisterOutputSurface, cudaGraphicsVDPAURegisterVideoSurface, cudaImportExternalMemory,
    cudaImportExternalSemaphore, cudaLibraryGetManaged, cudaLibraryGetUnifiedFunction, cudaMalloc3D,
    cudaMallocMipmappedArray, cudaMemPoolExportPointer, cudaMemPoolExportToShareableHandle,
    cudaMemPoolImportFromShareableHandle, cudaMemPoolImportPointer, cudaMemRangeGetAttribute, cudaMemRangeGetAttributes,
    cudaMemcpy2DArrayToArray _ptds, cudaMemcpy2DFromArray _ptds, cudaMemcpy2DFromArrayAsync _ptsz,
    cudaMemcpy2DToArray _ptds, cudaMemcpy2DToArrayAsync _ptsz, cudaMemcpy3D _ptds, cudaMemcpy3DAsync _ptsz,
    cudaMemcpy3DBatchAsync _ptsz, cudaMemcpy3DPeer _ptds, cudaMemcpy3DPeerAsync _ptsz, cudaMemcpyArrayToArray _ptds,
    cudaMemcpyBatchAsync _ptsz, cudaMemcpyFromArray _ptds, cudaMemcpyFromArrayAsync _ptsz, cudaMemcpyToArray _ptds,
    cudaMemcpyToArrayAsync _ptsz, cudaMemset3D _ptds, cudaMemset3DAsync _ptsz, cudaMipmappedArrayGetMemoryRequirements,
    cudaMipmappedArrayGetSparseProperties, cudaOccupancyAvailableDynamicSMemPerBlock, cudaOccupancyMaxActiveClusters,
    cudaOccupancyMaxPotentialClusterSize, cudaSetValidDevices, cudaSignalExternalSemaphoresAsync _ptsz,
    cudaStreamCopyAttributes _ptsz, cudaVDPAUGetDevice, cudaVDPAUSetVDPAUDevice, cudaWaitExternalSemaphoresAsync _ptsz,
}

#[cfg(major = "12")]
lacking! { fail:
    cudaGetDeviceProperties, cudaGraphAddDependencies_v2, cudaGraphAddNode_v2, cudaGraphGetEdges_v2,
    cudaGraphNodeGetDependentNodes_v2, cudaGraphRemoveDependencies_v2, cudaLaunchCooperativeKernelMultiDevice,
    cudaSetDoubleForDevice, cudaSetDoubleForHost, cudaSignalExternalSemaphoresAsync_v2 _ptsz, cudaThreadExit,
    cudaThreadGetCacheConfig, cudaThreadGetLimit, cudaThreadSetCacheConfig, cudaThreadSetLimit, cudaThreadSynchronize,
    cudaWaitExternalSemaphoresAsync_v2 _ptsz,
}

#[cfg(major = "13")]
lacking! { fail:
    __cudaGetProcAddress, cudaDevResourceGenerateDesc, cudaDevSmResourceSplit, cudaDevSmResourceSplitByCount,
    cudaDeviceGetDevResource, cudaDeviceGetExecutionCtx, cudaDeviceGetHostAtomicCapabilities,
    cudaDeviceGetP2PAtomicCapabilities, cudaExecutionCtxDestroy, cudaExecutionCtxGetDevResource,
    cudaExecutionCtxGetDevice, cudaExecutionCtxGetId, cudaExecutionCtxRecordEvent, cudaExecutionCtxStreamCreate,
    cudaExecutionCtxSynchronize, cudaExecutionCtxWaitEvent, cudaFuncGetParamCount, cudaGraphConditionalHandleCreate_v2,
    cudaGraphNodeGetContainingGraph, cudaGraphNodeGetLocalId, cudaGraphNodeGetParams, cudaGraphNodeGetToolsId,
    cudaGreenCtxCreate, cudaLaunchHostFunc_v2 _ptsz, cudaLogsCurrent, cudaLogsDumpToFile, cudaLogsDumpToMemory,
    cudaLogsRegisterCallback, cudaLogsUnregisterCallback, cudaMemDiscardAndPrefetchBatchAsync _ptsz,
    cudaMemDiscardBatchAsync _ptsz, cudaMemGetLocationInfo, cudaMemPrefetchBatchAsync _ptsz,
    cudaMemcpy3DWithAttributesAsync _ptsz, cudaMemcpyWithAttributesAsync _ptsz, cudaStreamBeginRecaptureToGraph _ptsz,
    cudaStreamGetDevResource _ptsz, cudaSubgridCreate, cudaSubgridWorkerGridCreate, cudaSubgridWorksetCreate,
}
