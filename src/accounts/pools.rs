//! The driver's stream-ordered pools of device memory. `reserves` charges what they reserve.

use super::{Accounts, Device, NvmlScope, Source};
use cuota_driver::abi::{CuPool, Location, Outcome, PINNED, ask};
use cuota_driver::real;
use cuota_driver::table::Hazard;
use cuota_policy::DeviceAddr;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Pools {
    /// Each pool's device, and whether the program can destroy the pool.
    known: RwLock<FxHashMap<CuPool, (&'static Device, bool)>>,
    /// The pool of each block that could outlive it.
    blocks: Mutex<FxHashMap<DeviceAddr, CuPool>>,
}

impl Pools {
    pub fn get(&self, pool: CuPool) -> Option<(&'static Device, bool)> {
        self.known.read().get(&pool).copied()
    }

    pub fn add_block(&self, addr: DeviceAddr, pool: CuPool) {
        self.blocks.lock().insert(addr, pool);
    }

    /// Runs the free of a block that may be from one of these pools.
    pub fn free(&self, addr: DeviceAddr, free: impl FnOnce() -> Outcome) -> Outcome {
        let pool = self.blocks.lock().remove(&addr);
        free().inspect_err(|_| self.blocks.lock().extend(pool.map(|pool| (addr, pool))))
    }

    /// A destroyed pool cannot be queried, so all that it had stays charged until its last block is freed.
    pub fn destroy(&self, pool: CuPool, destroy: impl FnOnce() -> Outcome) -> Outcome {
        let Some((device, true)) = self.get(pool) else {
            return destroy();
        };
        device.trim_where(|source| source == Source::Pool(pool));
        let _changing = device.changing();
        let holding = device.unwatch(Source::Pool(pool), || {
            let mut known = self.known.write();
            destroy().map(|()| _ = known.remove(&pool))
        })?;
        for (addr, _) in self.blocks.lock().extract_if(|_, owner| *owner == pool) {
            if let Some(holding) = &holding {
                device.accounts.direct.attach(addr, holding.clone());
            }
        }
        Ok(())
    }
}

impl Accounts {
    /// Starts to charge a pool, unless it is known already or holds host memory.
    pub fn register_pool(
        &'static self,
        pool: CuPool,
        location: Location,
        kind: u32,
        destructible: bool,
    ) -> Option<()> {
        self.coverage
            .note_hazard((kind != PINNED).then_some(Hazard::Managed));
        let current_device = || ask(real::cuCtxGetDevice).ok();
        let (scope, ordinal) = match kind {
            _ if self.pools.get(pool).is_some() => return None,
            PINNED => (NvmlScope::Included, location.device()?),
            _ if !self.settings.charge_managed => return None,
            // A pool of managed memory need not name a device.
            _ => (
                NvmlScope::Excluded,
                location.device().or_else(current_device)?,
            ),
        };
        let device = self.device(ordinal).ok()?;
        device.watch(Source::Pool(pool), scope);
        let mut known = self.pools.known.write();
        known.insert(pool, (device, destructible));
        Some(())
    }
}
