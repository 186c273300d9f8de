//! The graph API, through which frameworks run convolutions and attention. Every graph has one engine, without knobs
//! or notes. Descriptors forget what they are told, so only the attributes that cuDNN works out can be read.

use crate::handle;
use crate::prelude::*;
use cuota_sim_toolkit::export;

static DESCRIPTORS: Objects<()> = Objects::empty();

enum Answer {
    /// A descriptor, which the caller has created for cuDNN to fill in.
    Descriptor,
    Integer(i64),
    EmptyList,
}

/// By `cudnnBackendAttributeName_t`.
fn answer(attribute: u32) -> Result<Answer> {
    Ok(match attribute {
        // The results of a heuristic, a configuration's engine, a plan's configuration and an engine's graph.
        202 | 300 | 401 | 1300 => Answer::Descriptor,
        // A graph's number of engines.
        802 => Answer::Integer(1),
        // Workspace, shared memory, and the engine's index.
        303 | 304 | 402 | 1301 => Answer::Integer(0),
        // Intermediates, knobs, layouts and notes.
        301 | 302 | 403 | 404 | 1302..=1305 => Answer::EmptyList,
        _ => {
            export::report_lack("cudnnBackendGetAttribute");
            return Err(Status::NOT_SUPPORTED);
        }
    })
}

exports! { status:
    [cudnnBackendCreateDescriptor] fn(_kind: u32, out: Out<Handle>) {
        out.fill(|| Ok(DESCRIPTORS.add(())))
    }

    [cudnnBackendDestroyDescriptor] fn(descriptor: Handle) {
        Ok(DESCRIPTORS.remove(descriptor)?)
    }

    [cudnnBackendSetAttribute, cudnnBackendFinalize] fn(descriptor: Handle) {
        Ok(DESCRIPTORS.with(descriptor, |()| ())?)
    }

    [cudnnBackendGetAttribute]
    fn(descriptor: Handle, attribute: u32, kind: u32, room: i64, count: Out<i64>, out: Out<i64>) {
        const INT32: u32 = 23;
        DESCRIPTORS.with(descriptor, |()| ())?;
        let answer = answer(attribute)?;
        count.offer(if matches!(answer, Answer::EmptyList) { 0 } else { 1 });
        match answer {
            Answer::Integer(value) if room > 0 && kind == INT32 => out.cast().set(value as i32),
            Answer::Integer(value) if room > 0 => out.set(value),
            _ => Ok(()),
        }
    }

    [cudnnBackendExecute] fn(handle: Handle, plan: Handle) {
        DESCRIPTORS.with(plan, |()| ())?;
        handle::compute(handle)
    }
}
