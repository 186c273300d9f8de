//! What CUDA says about a device's memory.

use crate::abi::{Outcome, Ptr, Word};
use crate::account::Look;
use crate::cuda;
use crate::dispatch::Call;

pub fn memory<W: Word>(call: &Call, free: Ptr<W>, total: Ptr<W>) -> Outcome {
    call.forward()?;
    let device = call.shim.current()?.device;
    device.refresh(Look::Careful);
    let (bounds, reclaimable) = device.told(cuda::memory)?;
    free.set(W::saturating(bounds.free(reclaimable).0));
    total.set(W::saturating(bounds.total().0));
    Ok(())
}

pub fn total<W: Word>(call: &Call, out: Ptr<W>, device: i32) -> Outcome {
    call.forward()?;
    let limit = call.shim.device(device)?.bounds(None).total();
    out.set(W::saturating(
        out.get().map_or(limit, W::bytes).min(limit).0,
    ));
    Ok(())
}
