//! What CUDA says about a device's memory.

use super::Call;
use crate::accounts::Refresh;
use cuota_driver::abi::{Outcome, Ptr, Word};
use cuota_driver::cuda;

pub fn memory<W: Word>(call: &Call, free: Ptr<W>, total: Ptr<W>) -> Outcome {
    call.forward()?;
    let device = call.shim.current()?.device;
    device.refresh(Refresh::Careful);
    let (bounds, reclaimable) = call.shim.reported_bounds(device, cuda::memory)?;
    free.set(W::saturating(bounds.told_free(reclaimable).0));
    total.set(W::saturating(bounds.told_total().0));
    Ok(())
}

pub fn total<W: Word>(call: &Call, out: Ptr<W>, device: i32) -> Outcome {
    call.forward()?;
    let device = call.accounts.device(device)?;
    let limit = device.bounds(None).total();
    let total = out.get().map_or(limit, W::bytes).min(limit) + call.shim.swap(device);
    out.set(W::saturating(total.0));
    Ok(())
}
