//! The entry points that take no device memory of a size that can be known, touch none, and that cuota
//! never calls itself. They are listed by their number of arguments, each with the version of its ABI.

#![cfg_attr(rustfmt, rustfmt::skip)]

/// Adds this section to the rest of the table.
#[doc(hidden)]
#[macro_export]
macro_rules! with_untyped { ($($rest:tt)*) => { $crate::flatten_sections! { $($rest)*
    untyped {
        () {
            cuCtxResetPersistingL2Cache 11000, cuGLInit 2000, cuProfilerStart 4000, cuProfilerStop 4000,
        }
        (a) {
            cuCheckpointOperationComplete 13040, cuCoredumpDeregisterCompleteCallback 13020,
            cuCoredumpDeregisterStartCallback 13020, cuCtxGetCacheConfig 3020, cuCtxGetSharedMemConfig 4020,
            cuCtxPopCurrent 2000, cuCtxPushCurrent 2000, cuCtxSetCacheConfig 3020, cuCtxSetSharedMemConfig 4020,
            cuCtxSynchronize_v2 13000, cuDestroyExternalMemory 10000, cuDestroyExternalSemaphore 10000,
            cuEGLStreamConsumerDisconnect 7000, cuEGLStreamProducerDisconnect 7000, cuEventDestroy 2000,
            cuEventSynchronize 2000, cuGLRegisterBufferObject 2000, cuGLUnmapBufferObject 2000,
            cuGLUnregisterBufferObject 2000, cuGraphDestroy 10000, cuGraphDestroyNode 10000,
            cuGraphicsUnregisterResource 3000, cuLinkDestroy 5050, cuLogicalEndpointDestroy 13030,
            cuLogsUnregisterCallback 12090, cuModuleGetLoadingMode 11070, cuStreamQuery 2000, cuStreamQuery_ptsz 7000,
            cuStreamSynchronize_ptsz 7000, cuSurfObjectDestroy 5000, cuTexObjectDestroy 5000, cuTexRefCreate 2000,
            cuTexRefDestroy 2000,
        }
        (a, b) {
            cuArray3DGetDescriptor 2000, cuArray3DGetDescriptor_v2 3020, cuArrayGetDescriptor 2000,
            cuArrayGetDescriptor_v2 3020, cuArrayGetSparseProperties 11010, cuCheckpointProcessGetRestoreThreadId 12080,
            cuCtxGetApiVersion 3020, cuCtxGetDevice_v2 13000, cuCtxGetExecAffinity 11040, cuCtxGetId 12000,
            cuCtxGetStreamPriorityRange 5050, cuDeviceGetByPCIBusId 4010, cuDeviceGetCliqueCount 13040,
            cuDeviceGetFabricClusterUuid 13040, cuDeviceGetProperties 2000, cuDevicePrimaryCtxSetFlags 7000,
            cuDevicePrimaryCtxSetFlags_v2 11000, cuDeviceSetMemPool 11020, cuDeviceUnregisterAsyncNotification 12040,
            cuEGLStreamConsumerConnect 7000, cuEventRecord_ptsz 7000, cuFlushGPUDirectRDMAWrites 11030,
            cuFuncGetModule 11000, cuFuncGetName 12030, cuFuncGetParamCount 13020, cuFuncIsLoaded 12040,
            cuFuncSetCacheConfig 3000, cuFuncSetSharedMemConfig 4020, cuFuncSetSharedSize 2000,
            cuGLSetBufferObjectMapFlags 2030, cuGLUnmapBufferObjectAsync 2030, cuGetErrorName 6000,
            cuGetErrorString 6000, cuGetExportTable 3000, cuGraphBatchMemOpNodeGetParams 11070,
            cuGraphBatchMemOpNodeSetParams 11070, cuGraphClone 10000, cuGraphCreate 10000,
            cuGraphEventRecordNodeGetEvent 11010, cuGraphEventRecordNodeSetEvent 11010,
            cuGraphEventWaitNodeGetEvent 11010, cuGraphEventWaitNodeSetEvent 11010, cuGraphExecGetFlags 12000,
            cuGraphExecGetId 13010, cuGraphExternalSemaphoresSignalNodeGetParams 11020,
            cuGraphExternalSemaphoresSignalNodeSetParams 11020, cuGraphExternalSemaphoresWaitNodeGetParams 11020,
            cuGraphExternalSemaphoresWaitNodeSetParams 11020, cuGraphGetId 13010, cuGraphHostNodeGetParams 10000,
            cuGraphHostNodeSetParams 10000, cuGraphKernelNodeCopyAttributes 11000, cuGraphKernelNodeGetParams 10000,
            cuGraphKernelNodeGetParams_v2 12000, cuGraphKernelNodeSetParams 10000, cuGraphKernelNodeSetParams_v2 12000,
            cuGraphMemFreeNodeGetParams 11040, cuGraphMemcpyNodeGetParams 10000, cuGraphMemcpyNodeSetParams 10000,
            cuGraphMemsetNodeGetParams 10000, cuGraphMemsetNodeSetParams 10000, cuGraphNodeGetContainingGraph 13010,
            cuGraphNodeGetLocalId 13010, cuGraphNodeGetParams 13020, cuGraphNodeGetToolsId 13010,
            cuGraphNodeSetParams 12020, cuGraphNodeSetParams_v2 13040, cuGraphicsResourceGetMappedMipmappedArray 5000,
            cuGraphicsResourceSetMapFlags 3000, cuGraphicsResourceSetMapFlags_v2 6050, cuGreenCtxGetId 12090,
            cuGreenCtxRecordEvent 12040, cuImportExternalMemory 10000, cuImportExternalSemaphore 10000,
            cuIpcGetEventHandle 4010, cuKernelGetLibrary 12050, cuKernelGetName 12030, cuKernelGetParamCount 13020,
            cuLibraryGetKernelCount 12040, cuLogicalEndpointAddDevice 13030, cuLogicalEndpointCreate 13030,
            cuLogicalEndpointIdRelease 13030, cuLogicalEndpointIdReserve 13030, cuLogsCurrent 12090,
            cuMemAllocHost 2000, cuMemAllocHost_v2 3020, cuMemGetAllocationPropertiesFromHandle 10020,
            cuMemHostGetFlags 2030, cuMemPoolExportPointer 11020, cuMipmappedArrayGetSparseProperties 11010,
            cuModuleGetFunctionCount 12040, cuMulticastAddDevice 12010, cuMulticastCreate 12010, cuParamSetSize 2000,
            cuStreamCopyAttributes 11000, cuStreamCopyAttributes_ptsz 11000, cuStreamCreate 2000,
            cuStreamGetCtx_ptsz 9020, cuStreamGetDevice 12080, cuStreamGetDevice_ptsz 12080, cuStreamGetFlags 5050,
            cuStreamGetFlags_ptsz 7000, cuStreamGetGreenCtx 12040, cuStreamGetId 12000, cuStreamGetId_ptsz 12000,
            cuStreamGetPriority 5050, cuStreamGetPriority_ptsz 7000, cuStreamIsCapturing_ptsz 10000,
            cuSurfObjectCreate 5000, cuSurfObjectGetResourceDesc 5000, cuSurfRefGetArray 3000,
            cuTensorMapReplaceAddress 12000, cuTexObjectGetResourceDesc 5000, cuTexObjectGetResourceViewDesc 5000,
            cuTexObjectGetTextureDesc 5000, cuTexRefGetAddress 2000, cuTexRefGetAddress_v2 3020, cuTexRefGetArray 2000,
            cuTexRefGetBorderColor 8000, cuTexRefGetFilterMode 2000, cuTexRefGetFlags 2000,
            cuTexRefGetMaxAnisotropy 5000, cuTexRefGetMipmapFilterMode 5000, cuTexRefGetMipmapLevelBias 5000,
            cuTexRefGetMipmappedArray 5000, cuTexRefSetBorderColor 8000, cuTexRefSetFilterMode 2000,
            cuTexRefSetFlags 2000, cuTexRefSetMaxAnisotropy 5000, cuTexRefSetMipmapFilterMode 5000,
            cuUserObjectRelease 11030, cuUserObjectRetain 11030, cuWGLGetDevice 2020,
        }
        (a, b, c) {
            cuArrayGetMemoryRequirements 11060, cuArrayGetPlane 11020, cuCoredumpGetAttribute 12010,
            cuCoredumpGetAttributeGlobal 12010, cuCoredumpRegisterCompleteCallback 13020,
            cuCoredumpRegisterStartCallback 13020, cuCoredumpSetAttribute 12010, cuCoredumpSetAttributeGlobal 12010,
            cuCtxGetDevResource 12040, cuDevResourceGenerateDesc 12040, cuDeviceCanAccessPeer 4000,
            cuDeviceComputeCapability 2000, cuDeviceGetCliqueInfo 13040, cuDeviceGetDevResource 12040,
            cuDeviceGetExecAffinitySupport 11040, cuDeviceGetLuid 10000, cuDeviceGetNvSciSyncAttributes 10020,
            cuDeviceGetPCIBusId 4010, cuDeviceSetGraphMemAttribute 11040, cuEGLStreamConsumerConnectWithFlags 8000,
            cuEGLStreamConsumerReleaseFrame 7000, cuEGLStreamProducerPresentFrame 7000,
            cuEGLStreamProducerReturnFrame 7000, cuEventCreateFromEGLSync 9000, cuEventElapsedTime 2000,
            cuEventElapsedTime_v2 12080, cuEventRecordWithFlags 11010, cuEventRecordWithFlags_ptsz 11010,
            cuExternalMemoryGetMappedBuffer 10000, cuExternalMemoryGetMappedMipmappedArray 10000,
            cuFuncGetAttribute 2020, cuFuncSetAttribute 9000, cuGLMapBufferObject 2000, cuGLMapBufferObject_v2 3020,
            cuGLMapBufferObject_v2_ptds 7000, cuGraphDebugDotPrint 11030, cuGraphExecBatchMemOpNodeSetParams 11070,
            cuGraphExecChildGraphNodeSetParams 11010, cuGraphExecEventRecordNodeSetEvent 11010,
            cuGraphExecEventWaitNodeSetEvent 11010, cuGraphExecExternalSemaphoresSignalNodeSetParams 11020,
            cuGraphExecExternalSemaphoresWaitNodeSetParams 11020, cuGraphExecHostNodeSetParams 10020,
            cuGraphExecKernelNodeSetParams 10010, cuGraphExecKernelNodeSetParams_v2 12000,
            cuGraphExecNodeSetParams 12020, cuGraphExecUpdate_v2 12000, cuGraphGetRootNodes 10000,
            cuGraphKernelNodeGetAttribute 11000, cuGraphKernelNodeSetAttribute 11000, cuGraphNodeFindInClone 10000,
            cuGraphNodeGetDependencies 10000, cuGraphNodeGetDependentNodes 10000, cuGraphNodeGetEnabled 11060,
            cuGraphNodeSetEnabled 11060, cuGraphReleaseUserObject 11030, cuGraphicsEGLRegisterImage 7000,
            cuGraphicsGLRegisterBuffer 3000, cuGraphicsMapResources 3000, cuGraphicsMapResources_ptsz 7000,
            cuGraphicsResourceGetMappedPointer 3000, cuGraphicsResourceGetMappedPointer_v2 3020,
            cuGraphicsUnmapResources 3000, cuGraphicsUnmapResources_ptsz 7000,
            cuGraphicsVDPAURegisterOutputSurface 3010, cuGraphicsVDPAURegisterVideoSurface 3010,
            cuGreenCtxGetDevResource 12040, cuKernelSetCacheConfig 12000, cuLibraryEnumerateKernels 12040,
            cuLibraryGetKernel 12000, cuLinkComplete 5050, cuLogicalEndpointExport 13030,
            cuLogicalEndpointGetLimits 13030, cuLogicalEndpointImport 13030, cuLogicalEndpointQuery 13030,
            cuLogsDumpToFile 12090, cuLogsRegisterCallback 12090, cuMemHostAlloc 2020, cuMemHostGetDevicePointer 2020,
            cuMemHostGetDevicePointer_v2 3020, cuMemHostRegister 4000, cuMemPoolGetAccess 11020,
            cuMemPoolImportPointer 11020, cuMemPoolSetAccess 11020, cuMemPoolSetAttribute 11020, cuMemSetMemPool 13000,
            cuMipmappedArrayGetLevel 5000, cuMipmappedArrayGetMemoryRequirements 11060,
            cuModuleEnumerateFunctions 12040, cuModuleGetSurfRef 3000, cuModuleGetTexRef 2000,
            cuMulticastGetGranularity 12010, cuOccupancyMaxActiveClusters 11070,
            cuOccupancyMaxPotentialClusterSize 11070, cuParamSetTexRef 2000, cuParamSeti 2000,
            cuProfilerInitialize 4000, cuStreamCreateWithPriority 5050, cuStreamGetAttribute 11000,
            cuStreamGetAttribute_ptsz 11000, cuStreamGetCaptureInfo 10010, cuStreamGetCaptureInfo_ptsz 10010,
            cuStreamGetCtx_v2 12050, cuStreamGetCtx_v2_ptsz 12050, cuStreamGetDevResource 13010,
            cuStreamGetDevResource_ptsz 13010, cuStreamSetAttribute 11000, cuStreamSetAttribute_ptsz 11000,
            cuSurfRefSetArray 3000, cuTensorMapSetAllocationClass 13050, cuTexRefGetAddressMode 2000,
            cuTexRefGetFormat 2000, cuTexRefGetMipmapLevelClamp 5000, cuTexRefSetAddressMode 2000,
            cuTexRefSetArray 2000, cuTexRefSetFormat 2000, cuTexRefSetMipmappedArray 5000, cuVDPAUGetDevice 3010,
        }
        (a, b, c, d) {
            cuDeviceGetHostAtomicCapabilities 13000, cuDeviceGetP2PAttribute 8000,
            cuDeviceGetTexture1DLinearMaxWidth 11010, cuDeviceRegisterAsyncNotification 12040,
            cuEGLStreamConsumerAcquireFrame 7000, cuEGLStreamProducerConnect 7000, cuFuncGetParamInfo 12040,
            cuFuncSetBlockShape 2000, cuGLGetDevices 4010, cuGLGetDevices_v2 6050, cuGLMapBufferObjectAsync 2030,
            cuGLMapBufferObjectAsync_v2 3020, cuGLMapBufferObjectAsync_v2_ptsz 7000, cuGraphAddDependencies 10000,
            cuGraphAddEmptyNode 10000, cuGraphExecMemcpyNodeSetParams 10020, cuGraphExecMemsetNodeSetParams 10020,
            cuGraphExecUpdate 10020, cuGraphGetEdges 10000, cuGraphNodeGetDependencies_v2 12030,
            cuGraphNodeGetDependentNodes_v2 12030, cuGraphRemoveDependencies 10000, cuGraphRetainUserObject 11030,
            cuGraphicsGLRegisterImage 3000, cuGraphicsResourceGetMappedEglFrame 7000,
            cuGraphicsSubResourceGetMappedArray 3000, cuGreenCtxStreamCreate 12050, cuKernelGetAttribute 12000,
            cuKernelGetParamInfo 12040, cuKernelSetAttribute 12000, cuLinkCreate 5050, cuLinkCreate_v2 6050,
            cuLogicalEndpointUnbind 13030, cuLogsDumpToMemory 12090, cuMemAdvise 8000, cuMemAdvise_v2 12020,
            cuMemPoolExportToShareableHandle 11020, cuMemPoolImportFromShareableHandle 11020, cuMulticastUnbind 12010,
            cuOccupancyAvailableDynamicSMemPerBlock 10020, cuOccupancyMaxActiveBlocksPerMultiprocessor 6050,
            cuParamSetv 2000, cuSignalExternalSemaphoresAsync 10000, cuSignalExternalSemaphoresAsync_ptsz 10000,
            cuStreamAttachMemAsync 6000, cuStreamAttachMemAsync_ptsz 7000, cuStreamUpdateCaptureDependencies 11030,
            cuStreamUpdateCaptureDependencies_ptsz 11030, cuTexObjectCreate 5000, cuTexRefSetAddress 2000,
            cuTexRefSetAddress2D 2020, cuTexRefSetAddress2D_v2 3020, cuTexRefSetAddress2D_v3 4010,
            cuTexRefSetAddress_v2 3020,
        }
        (a, b, c, d, e) {
            cuDeviceGetP2PAtomicCapabilities 13000, cuGraphAddBatchMemOpNode 11070, cuGraphAddChildGraphNode 10000,
            cuGraphAddDependencies_v2 12030, cuGraphAddEventRecordNode 11010, cuGraphAddEventWaitNode 11010,
            cuGraphAddExternalSemaphoresSignalNode 11020, cuGraphAddExternalSemaphoresWaitNode 11020,
            cuGraphAddHostNode 10000, cuGraphAddKernelNode 10000, cuGraphAddKernelNode_v2 12000,
            cuGraphAddMemAllocNode 11040, cuGraphAddMemFreeNode 11040, cuGraphAddNode 12020,
            cuGraphConditionalHandleCreate 12030, cuGraphGetEdges_v2 12030, cuGraphRemoveDependencies_v2 12030,
            cuMemGetLocationInfo 13040, cuMemRangeGetAttribute 8000,
            cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags 7000, cuStreamUpdateCaptureDependencies_v2 12030,
            cuStreamUpdateCaptureDependencies_v2_ptsz 12030, cuUserObjectCreate 11030,
        }
        (a, b, c, d, e, f) {
            cuDevSmResourceSplit 13010, cuDevSmResourceSplitByCount 12040, cuGraphAddMemcpyNode 10000,
            cuGraphAddMemsetNode 10000, cuGraphAddNode_v2 12030, cuGraphAddNode_v3 13040, cuLinkAddFile 5050,
            cuLinkAddFile_v2 6050, cuMemRangeGetAttributes 8000, cuMulticastBindMem 12010,
            cuOccupancyMaxPotentialBlockSize 6050, cuStreamGetCaptureInfo_v2 11030,
            cuStreamGetCaptureInfo_v2_ptsz 11030,
        }
        (a, b, c, d, e, f, g) {
            cuLogicalEndpointBindMem 13030, cuMulticastBindMem_v2 13010, cuOccupancyMaxPotentialBlockSizeWithFlags 7000,
            cuStreamGetCaptureInfo_v3 12030, cuStreamGetCaptureInfo_v3_ptsz 12030,
        }
        (a, b, c, d, e, f, g, h) {
            cuLinkAddData 5050, cuLinkAddData_v2 6050,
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
} } }
