//! The rest of cuDNN. It exists, so that programs load, and fails with the call's name.

use crate::status::Status;
use cuota_sim_toolkit::{export, lacking};

fn fail(symbol: &'static str) -> i32 {
    export::report_lack(symbol);
    Status::NOT_SUPPORTED.0
}

lacking! { fail:
    cudnnActivationBackward, cudnnActivationForward, cudnnAddTensor, cudnnAdvVersionCheck, cudnnBackendInitialize,
    cudnnBackendPopulateCudaGraph, cudnnBackendUpdateCudaGraph, cudnnBuildRNNDynamic, cudnnCnnVersionCheck,
    cudnnConvolutionBackwardBias, cudnnCreateAttnDescriptor, cudnnCreateFusedOpsConstParamPack, cudnnCreateFusedOpsPlan,
    cudnnCreateFusedOpsVariantParamPack, cudnnCreateLRNDescriptor, cudnnCreateOpTensorDescriptor,
    cudnnCreateReduceTensorDescriptor, cudnnCreateSeqDataDescriptor, cudnnCreateTensorTransformDescriptor,
    cudnnDeriveBNTensorDescriptor, cudnnDeriveNormTensorDescriptor, cudnnDestroyAttnDescriptor,
    cudnnDestroyFusedOpsConstParamPack, cudnnDestroyFusedOpsPlan, cudnnDestroyFusedOpsVariantParamPack,
    cudnnDestroyLRNDescriptor, cudnnDestroyOpTensorDescriptor, cudnnDestroyReduceTensorDescriptor,
    cudnnDestroySeqDataDescriptor, cudnnDestroyTensorTransformDescriptor, cudnnDivisiveNormalizationBackward,
    cudnnDivisiveNormalizationForward, cudnnDropoutBackward, cudnnDropoutForward, cudnnDropoutGetReserveSpaceSize,
    cudnnFindConvolutionBackwardDataAlgorithm, cudnnFindConvolutionBackwardDataAlgorithmEx,
    cudnnFindConvolutionBackwardFilterAlgorithm, cudnnFindConvolutionBackwardFilterAlgorithmEx,
    cudnnFindConvolutionForwardAlgorithm, cudnnFindConvolutionForwardAlgorithmEx, cudnnFusedOpsExecute,
    cudnnGetActivationDescriptor, cudnnGetActivationDescriptorSwishBeta, cudnnGetAttnDescriptor,
    cudnnGetCTCLossDescriptor, cudnnGetCTCLossDescriptorEx, cudnnGetCTCLossDescriptor_v8, cudnnGetCTCLossDescriptor_v9,
    cudnnGetCallback, cudnnGetConvolution2dDescriptor, cudnnGetConvolution2dForwardOutputDim,
    cudnnGetConvolutionBackwardDataAlgorithmMaxCount, cudnnGetConvolutionBackwardDataAlgorithm_v7,
    cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnGetConvolutionBackwardFilterAlgorithmMaxCount,
    cudnnGetConvolutionBackwardFilterAlgorithm_v7, cudnnGetConvolutionBackwardFilterWorkspaceSize,
    cudnnGetConvolutionForwardAlgorithmMaxCount, cudnnGetConvolutionForwardAlgorithm_v7,
    cudnnGetConvolutionForwardWorkspaceSize, cudnnGetConvolutionGroupCount, cudnnGetConvolutionMathType,
    cudnnGetConvolutionNdDescriptor, cudnnGetConvolutionNdForwardOutputDim, cudnnGetConvolutionReorderType,
    cudnnGetDropoutDescriptor, cudnnGetExecutionPlanWorkspaceSize, cudnnGetFilter4dDescriptor,
    cudnnGetFilterNdDescriptor, cudnnGetFilterSizeInBytes, cudnnGetFoldedConvBackwardDataDescriptors,
    cudnnGetFusedOpsConstParamPackAttribute, cudnnGetFusedOpsVariantParamPackAttribute, cudnnGetLRNDescriptor,
    cudnnGetMaxDeviceVersion, cudnnGetMultiHeadAttnBuffers, cudnnGetMultiHeadAttnWeights,
    cudnnGetNormalizationBackwardWorkspaceSize, cudnnGetNormalizationForwardTrainingWorkspaceSize,
    cudnnGetNormalizationTrainingReserveSpaceSize, cudnnGetOpTensorDescriptor, cudnnGetPooling2dDescriptor,
    cudnnGetPooling2dForwardOutputDim, cudnnGetPoolingNdDescriptor, cudnnGetPoolingNdForwardOutputDim,
    cudnnGetRNNDataDescriptor, cudnnGetRNNDescriptor_v8, cudnnGetReduceTensorDescriptor, cudnnGetReductionIndicesSize,
    cudnnGetReductionWorkspaceSize, cudnnGetSeqDataDescriptor, cudnnGetTensor4dDescriptor, cudnnGetTensorSizeInBytes,
    cudnnGetTensorTransformDescriptor, cudnnGraphVersionCheck, cudnnIm2Col, cudnnInitTransformDest,
    cudnnLRNCrossChannelBackward, cudnnLRNCrossChannelForward, cudnnMakeFusedOpsPlan, cudnnMultiHeadAttnBackwardData,
    cudnnMultiHeadAttnBackwardWeights, cudnnMultiHeadAttnForward, cudnnNormalizationBackward,
    cudnnNormalizationForwardInference, cudnnNormalizationForwardTraining, cudnnOpTensor, cudnnOpsVersionCheck,
    cudnnQueryRuntimeError, cudnnRNNGetClip_v8, cudnnRNNGetClip_v9, cudnnRNNSetClip_v8, cudnnRNNSetClip_v9,
    cudnnReduceTensor, cudnnReorderFilterAndBias, cudnnScaleTensor, cudnnSetActivationDescriptorSwishBeta,
    cudnnSetAttnDescriptor, cudnnSetCTCLossDescriptor, cudnnSetCTCLossDescriptor_v8, cudnnSetCallback,
    cudnnSetConvolution2dDescriptor, cudnnSetConvolutionReorderType, cudnnSetFilter4dDescriptor,
    cudnnSetFusedOpsConstParamPackAttribute, cudnnSetFusedOpsVariantParamPackAttribute, cudnnSetLRNDescriptor,
    cudnnSetOpTensorDescriptor, cudnnSetPoolingNdDescriptor, cudnnSetReduceTensorDescriptor, cudnnSetSeqDataDescriptor,
    cudnnSetTensor, cudnnSetTensor4dDescriptor, cudnnSetTensor4dDescriptorEx, cudnnSetTensorNdDescriptorEx,
    cudnnSetTensorTransformDescriptor, cudnnSoftmaxBackward, cudnnSoftmaxForward, cudnnTransformFilter,
    cudnnTransformTensor, cudnnTransformTensorEx,
}
