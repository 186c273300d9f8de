//! Starting and ending the records of a context, in the accounts and the heap together.

use super::Shim;
use crate::accounts::{Context, Device, Origin, Refresh};
use crate::backend::PoolContext;
use cuota_driver::abi::{CuContext, Outcome, Status, ask};
use cuota_driver::{cuda, real};
use std::sync::Arc;

impl Shim {
    /// The calling thread's context. If this fails, the driver will fail the program's call too.
    pub fn current(&self) -> Outcome<Arc<Context>> {
        let handle = cuda::current_context()?;
        match self.accounts.contexts.get(handle.raw()) {
            _ if handle.raw() == 0 => Err(Status::INVALID_CONTEXT),
            Some(known) => Ok(known),
            None => self.adopt(handle),
        }
    }

    /// Records the current context, which was created or revived where there is no hook.
    fn adopt(&self, handle: CuContext) -> Outcome<Arc<Context>> {
        // This fails for a context that has been destroyed or reset.
        cuda::memory()?;
        let device = self.accounts.device(ask(real::cuCtxGetDevice)?)?;
        let alone = device.lifecycle.write();
        let origin = match device.primary_handle()? == Some(handle) {
            true => Origin::Primary,
            false => Origin::Unseen,
        };
        let context = self.add_context(handle, device, origin);
        drop(alone);
        device.identify(Some(Default::default()));
        context.estimate_cost();
        device.refresh(Refresh::Forced);
        Ok(context)
    }

    pub fn add_context(
        &self,
        handle: CuContext,
        device: &'static Device,
        origin: Origin,
    ) -> Arc<Context> {
        let open_pool = || self.heap.open(PoolContext::new(handle, device));
        self.accounts
            .contexts
            .insert(handle, device, origin, open_pool)
    }

    /// Drops every record of a context that the driver has destroyed.
    pub fn forget_context(&self, context: &Arc<Context>) {
        let (accounts, handle) = (self.accounts, context.handle.raw());
        if !accounts.contexts.remove(context) {
            return;
        }
        let served = context.pool.map(|pool| self.heap.close(pool));
        if let Some(served) = &served {
            context.device.activity.counts().ended.merge(served);
        }
        // Frameworks use the primary context. Green contexts own no memory.
        let may_be_a_frameworks = match context.origin {
            Origin::Primary => true,
            Origin::Green(_) => false,
            _ => accounts.contexts.primary(context.device.ordinal).is_none(),
        };
        if may_be_a_frameworks && served.is_none_or(|served| served.live.0 > 0) {
            self.providers.distrust_all();
        }
        accounts
            .trace
            .iter()
            .for_each(|trace| trace.end_context(handle));
        accounts.block_info.end_context(handle);
        accounts.direct.end_context(handle);
        accounts.captures.end_context(handle, self.gate);
        self.ipc.end_context(handle);
    }
}
