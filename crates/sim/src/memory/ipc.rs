//! Legacy IPC. Exporting an allocation shares the whole block that it lies in.

use super::physical::{Block, Memory};
use super::region::{Kind, Region};
use super::space::WIDE;
use crate::gate::own_account;
use crate::prelude::*;
use cuota_sim_machine::shares::{self, Label};
use std::hash::{DefaultHasher, Hash, Hasher};

/// `CUipcMemHandle`. The real one is opaque, so every byte of this one matters.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct IpcHandle {
    seal: [u64; 4],
    exporter: u64,
    name: u64,
    offset: u64,
    size: u64,
}

impl IpcHandle {
    fn sealed(self) -> Self {
        let mut hasher = DefaultHasher::new();
        let seal = [self.exporter, self.name, self.offset, self.size].map(|field| {
            field.hash(&mut hasher);
            hasher.finish()
        });
        Self { seal, ..self }
    }
}

impl State {
    /// The base of the exporter's block in `context`, mapped now if it was not.
    fn import_block(&mut self, context: Handle, wanted: u64) -> Result<u64> {
        let is_it = |region: &&Region| {
            region.context == context
                && matches!(region.kind, Kind::Imported { name, .. } if name == wanted)
        };
        if let Some(region) = self.regions.by_base.values().find(is_it) {
            return Ok(region.base);
        }
        let file = shares::hold(wanted).map_err(|_| Error::INVALID_HANDLE)?;
        let label = Label::read(&file).map_err(|_| Error::INVALID_HANDLE)?;
        self.ordinal(label.place).ok_or(Error::MAP_FAILED)?;
        let block = Block::on_device(Memory::import(&file, &label)?, &WIDE)?;
        let kind = Kind::Imported {
            name: wanted,
            opened: BTreeMap::new(),
        };
        Ok(self
            .regions
            .insert(Region::new(block, label.bytes, kind, context)))
    }

    fn opened_around(&mut self, address: u64) -> Result<&mut BTreeMap<u64, (u64, u32)>> {
        match self
            .regions
            .live_mut(address)
            .map(|region| &mut region.kind)
        {
            Some(Kind::Imported { opened, .. }) => Ok(opened),
            _ => Err(Error::INVALID_VALUE),
        }
    }
}

entries! { locked:
    [cuIpcGetMemHandle 4010] fn(driver, out: Out<IpcHandle>, address: u64) {
        driver.current()?;
        let region = driver.regions.live(address).filter(|region| matches!(region.kind, Kind::Device));
        let Region { base, size, ref block, .. } = *region.ok_or(Error::INVALID_VALUE)?;
        out.fill(|| {
            let (exporter, name) = (own_account().token(), block.memory.share(0)?);
            Ok(IpcHandle { seal: [0; 4], exporter, name, offset: base - block.base, size }.sealed())
        })
    }

    [cuIpcOpenMemHandle 4010, cuIpcOpenMemHandle_v2 11000] fn(driver, out: Out<u64>, handle: IpcHandle, flags: u32) {
        let context = driver.current()?;
        ensure(flags <= 1, Error::INVALID_VALUE)?;
        ensure(handle == handle.sealed(), Error::INVALID_HANDLE)?;
        ensure(handle.exporter != own_account().token(), Error::INVALID_CONTEXT)?;
        out.fill(|| {
            let address = driver.import_block(context, handle.name)? + handle.offset;
            driver.opened_around(address)?.entry(address).or_insert((handle.size, 0)).1 += 1;
            Ok(address)
        })
    }

    [cuIpcCloseMemHandle 4010] fn(driver, address: u64) {
        let context = driver.current()?;
        driver.opened_around(address)?;
        driver.wait_for_context(context);
        let opened = driver.opened_around(address)?;
        opened.get_mut(&address).ok_or(Error::INVALID_VALUE)?.1 -= 1;
        opened.retain(|_, (_, count)| *count > 0);
        if opened.is_empty() {
            let base = driver.regions.live(address).map_or(0, |region| region.base);
            driver.free_now(base, "cuIpcCloseMemHandle");
        }
        Ok(())
    }
}
