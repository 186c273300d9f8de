//! The operations from before the graph API that frameworks still use.

use crate::handle;
use crate::prelude::*;

/// Descriptors that are never read back.
static DESCRIPTORS: Objects<()> = Objects::empty();

exports! { status:
    [
        cudnnCreateActivationDescriptor, cudnnCreateCTCLossDescriptor, cudnnCreateConvolutionDescriptor,
        cudnnCreateDropoutDescriptor, cudnnCreateFilterDescriptor, cudnnCreatePoolingDescriptor,
        cudnnCreateRNNDataDescriptor, cudnnCreateSpatialTransformerDescriptor,
    ] fn(out: Out<Handle>) {
        out.fill(|| Ok(DESCRIPTORS.add(())))
    }

    [
        cudnnDestroyActivationDescriptor, cudnnDestroyCTCLossDescriptor, cudnnDestroyConvolutionDescriptor,
        cudnnDestroyDropoutDescriptor, cudnnDestroyFilterDescriptor, cudnnDestroyPoolingDescriptor,
        cudnnDestroyRNNDataDescriptor, cudnnDestroySpatialTransformerDescriptor,
    ] fn(descriptor: Handle) {
        Ok(DESCRIPTORS.remove(descriptor)?)
    }

    [
        cudnnRestoreDropoutDescriptor, cudnnSetActivationDescriptor, cudnnSetCTCLossDescriptorEx,
        cudnnSetCTCLossDescriptor_v9, cudnnSetConvolutionGroupCount, cudnnSetConvolutionMathType,
        cudnnSetConvolutionNdDescriptor, cudnnSetDropoutDescriptor, cudnnSetFilterNdDescriptor,
        cudnnSetPooling2dDescriptor, cudnnSetRNNDataDescriptor, cudnnSetSpatialTransformerNdDescriptor,
    ] fn(descriptor: Handle) {
        Ok(DESCRIPTORS.with(descriptor, |()| ())?)
    }

    [
        cudnnBatchNormalizationBackward, cudnnBatchNormalizationBackwardEx, cudnnBatchNormalizationForwardInference,
        cudnnBatchNormalizationForwardTraining, cudnnBatchNormalizationForwardTrainingEx, cudnnCTCLoss, cudnnCTCLoss_v8,
        cudnnConvolutionBackwardData, cudnnConvolutionBackwardFilter, cudnnConvolutionBiasActivationForward,
        cudnnConvolutionForward, cudnnPoolingBackward, cudnnPoolingForward, cudnnRNNBackwardData_v8,
        cudnnRNNBackwardWeights_v8, cudnnRNNForward, cudnnSpatialTfGridGeneratorBackward,
        cudnnSpatialTfGridGeneratorForward, cudnnSpatialTfSamplerBackward, cudnnSpatialTfSamplerForward,
    ] fn(handle: Handle) {
        handle::compute(handle)
    }

    // PyTorch takes empty states for missing ones.
    [cudnnDropoutGetStatesSize] fn(_: Handle, out: Out<usize>) {
        out.set(1)
    }

    // The sizes of workspaces differ only in how many arguments come before the result.
    [cudnnGetBatchNormalizationTrainingExReserveSpaceSize, cudnnGetCTCLossWorkspaceSize_v8]
    fn(_: Handle, _: Handle, _: Handle, _: Handle, _: Handle, out: Out<usize>) {
        out.set(0)
    }

    [cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, cudnnGetCTCLossWorkspaceSize]
    fn(_: Handle, _: Handle, _: Handle, _: Handle, _: Handle, _: Handle, _: Handle, _: Handle, out: Out<usize>) {
        out.set(0)
    }

    [cudnnGetBatchNormalizationBackwardExWorkspaceSize] fn(
        _: Handle, _: Handle, _: Handle, _: Handle, _: Handle, _: Handle, _: Handle, _: Handle, _: Handle, _: Handle,
        out: Out<usize>,
    ) {
        out.set(0)
    }

    [cudnnGetRNNTempSpaceSizes] fn(_: Handle, _: Handle, _: u32, _: Handle, work: Out<usize>, reserve: Out<usize>) {
        reserve.offer(0);
        work.set(0)
    }
}
