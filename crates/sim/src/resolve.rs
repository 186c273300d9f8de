//! `cuGetProcAddress`. `tests/real_driver` holds it to the answers of NVIDIA's own.

use crate::entry::{self, Entry};
use crate::prelude::*;
use cuota_sim_machine::rules::base_name;

const PER_THREAD_FLAG: u64 = 2;
const ALL_FLAGS: u64 = 3;
/// Drivers from this version on refuse a version above their own.
const CHECKS_VERSION: i32 = 13000;

#[derive(Clone, Copy)]
#[repr(u32)]
enum Status {
    Found,
    SymbolNotFound,
    VersionNotSufficient,
}

type Found = std::result::Result<*const (), Status>;

fn is_in_driver(entry: &Entry) -> bool {
    let shipped = match entry.symbol {
        // The headers date it to 12.9, whose driver lacks it.
        "cuGreenCtxGetId" => 13000,
        // It is exported, but the resolver does not know it.
        "cuEventCreateFromEGLSync" => return false,
        _ => entry.version,
    };
    shipped <= settings().driver_version
}

fn find(name: &str, version: i32, per_thread: bool) -> Found {
    let is_variant = |entry: &&Entry| {
        entry.symbol.starts_with(name) && base_name(entry.symbol) == name && is_in_driver(entry)
    };
    let variants = entry::all().iter().filter(is_variant);
    // A name that has a per-thread form never falls back on the other, however old the version.
    let per_thread = per_thread && variants.clone().any(|entry| entry.per_thread);
    variants.clone().next().ok_or(Status::SymbolNotFound)?;
    variants
        .filter(|entry| entry.version as u32 <= version as u32 && entry.per_thread == per_thread)
        .max_by_key(|entry| entry.version)
        .map(|entry| entry.function)
        .ok_or(Status::VersionNotSufficient)
}

fn resolve(name: In<c_char>, version: i32, flags: u64) -> Result<Found> {
    let own = settings().driver_version;
    ensure(
        (version <= own || own < CHECKS_VERSION) && flags <= ALL_FLAGS,
        Error::INVALID_VALUE,
    )?;
    Ok(find(&name.text()?, version, flags & PER_THREAD_FLAG != 0))
}

entries! { anytime:
    [cuGetProcAddress 11030] fn(_, name: In<c_char>, out: Out<*const ()>, version: i32, flags: u64) {
        out.fill(|| resolve(name, version, flags)?.map_err(|_| Error::NOT_FOUND))
    }

    [cuGetProcAddress_v2 12000]
    fn(_, name: In<c_char>, out: Out<*const ()>, version: i32, flags: u64, status: Out<Status>) {
        let found = resolve(name, version, flags)?;
        out.set::<Error>(found.unwrap_or(std::ptr::null()))?;
        status.offer(found.err().unwrap_or(Status::Found));
        Ok(())
    }

    [cuDriverGetVersion 2020] fn(_, out: Out<i32>) {
        out.set(settings().driver_version)
    }

    // The private tables are not imitated.
    [cuGetExportTable 3000] fn(_, out: Out<usize>) {
        out.offer(0);
        Err(Error::NOT_SUPPORTED)
    }
}
