//! `cuGetProcAddress`.

use crate::entry::{self, Entry};
use crate::prelude::*;
use cuota_sim_machine::rules::base_name;

const PER_THREAD_FLAG: u64 = 2;

#[derive(Clone, Copy)]
#[repr(u32)]
enum Status {
    Found,
    SymbolNotFound,
    VersionNotSufficient,
}

fn find(name: &str, version: i32, per_thread: bool) -> std::result::Result<&'static Entry, Status> {
    let in_driver = |entry: &&Entry| {
        entry.symbol.starts_with(name)
            && base_name(entry.symbol) == name
            && entry.version <= settings().driver_version
    };
    let mut variants = entry::all().iter().filter(in_driver).peekable();
    variants.peek().ok_or(Status::SymbolNotFound)?;
    variants
        .filter(|entry| entry.version <= version && (per_thread || !entry.per_thread))
        .max_by_key(|entry| (entry.per_thread, entry.version))
        .ok_or(Status::VersionNotSufficient)
}

fn resolve(name: In<c_char>, out: Out<*const ()>, version: i32, flags: u64) -> Result<Status> {
    ensure(
        version <= settings().driver_version && flags <= PER_THREAD_FLAG,
        Error::INVALID_VALUE,
    )?;
    let found = find(&name.text()?, version, flags == PER_THREAD_FLAG);
    out.set::<Error>(found.map_or(std::ptr::null(), |entry| entry.function))?;
    Ok(found.err().unwrap_or(Status::Found))
}

entries! { anytime:
    [cuGetProcAddress 11030] fn(_, name: In<c_char>, out: Out<*const ()>, version: i32, flags: u64) {
        resolve(name, out, version, flags).map(drop)
    }

    [cuGetProcAddress_v2 12000]
    fn(_, name: In<c_char>, out: Out<*const ()>, version: i32, flags: u64, status: Out<Status>) {
        status.offer(resolve(name, out, version, flags)?);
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
