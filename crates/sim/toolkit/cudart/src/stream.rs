//! Streams and events. Their handles and flags are the driver's.

use crate::memory::IpcHandle;
use crate::prelude::*;

exports! { in_context:
    [cudaStreamCreate] fn(out: Handle) {
        driver!(cuStreamCreate(out, 0))
    }

    [cudaEventCreate] fn(out: Handle) {
        driver!(cuEventCreate(out, 0))
    }
}

forward! { in_context:
    [cudaStreamCreateWithFlags] cuStreamCreate(out: Handle, flags: u32);
    [cudaStreamCreateWithPriority] cuStreamCreateWithPriority(out: Handle, flags: u32, priority: i32);
    [cudaStreamDestroy] cuStreamDestroy(stream: Handle);
    [cudaStreamGetDevice _ptsz] cuStreamGetDevice @12080 (stream: Handle, out: Handle);
    [cudaStreamGetFlags _ptsz] cuStreamGetFlags(stream: Handle, out: Handle);
    [cudaStreamGetId _ptsz] cuStreamGetId(stream: Handle, out: Handle);
    [cudaStreamGetPriority _ptsz] cuStreamGetPriority(stream: Handle, out: Handle);
    [cudaStreamGetAttribute _ptsz] cuStreamGetAttribute(stream: Handle, attribute: u32, out: Handle);
    [cudaStreamSetAttribute _ptsz] cuStreamSetAttribute(stream: Handle, attribute: u32, value: Handle);
    [cudaStreamQuery _ptsz] cuStreamQuery(stream: Handle);
    [cudaStreamSynchronize _ptsz] cuStreamSynchronize(stream: Handle);
    [cudaStreamWaitEvent _ptsz] cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    [cudaStreamAddCallback _ptsz] cuStreamAddCallback(stream: Handle, callback: Handle, data: Handle, flags: u32);
    [cudaLaunchHostFunc _ptsz] cuLaunchHostFunc(stream: Handle, function: Handle, data: Handle);

    [cudaEventCreateWithFlags] cuEventCreate(out: Handle, flags: u32);
    [cudaEventRecord _ptsz] cuEventRecord(event: Handle, stream: Handle);
    [cudaEventRecordWithFlags _ptsz] cuEventRecordWithFlags(event: Handle, stream: Handle, flags: u32);
    [cudaIpcGetEventHandle] cuIpcGetEventHandle(out: Handle, event: Handle);
    [cudaIpcOpenEventHandle] cuIpcOpenEventHandle(out: Handle, handle: IpcHandle);
}

// An event belongs to a context, so these need no current one.
forward! { started:
    [cudaEventDestroy] cuEventDestroy(event: Handle);
    [cudaEventQuery] cuEventQuery(event: Handle);
    [cudaEventSynchronize] cuEventSynchronize(event: Handle);
    [cudaEventElapsedTime] cuEventElapsedTime(out: Handle, start: Handle, end: Handle);
    #[cfg(major = "12")]
    [cudaEventElapsedTime_v2] cuEventElapsedTime @12080 (out: Handle, start: Handle, end: Handle);
}
