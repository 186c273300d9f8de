//! What memory costs, and the bytes in it.

use super::space::{Space, Span};
use super::{HOST_PAGE, PAGE};
use crate::gate::own_account;
use crate::prelude::*;
use cuota_sim_machine::mapping::Mapping;
use cuota_sim_machine::shares::{Label, Share};
use std::cell::{Cell, OnceCell, RefCell};
use std::{fs::File, slice};

/// True usage, until this is dropped.
pub struct Charge {
    pub place: usize,
    pub managed: bool,
    bytes: u64,
}

impl Charge {
    pub fn none(place: usize, managed: bool) -> Self {
        Self {
            place,
            managed,
            bytes: 0,
        }
    }

    pub fn of(place: usize, bytes: u64) -> Result<Self> {
        Self::none(place, false).sized(bytes)
    }

    pub fn sized(mut self, bytes: u64) -> Result<Self> {
        self.resize(bytes).map(|()| self)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn resize(&mut self, bytes: u64) -> Result {
        if bytes > self.bytes {
            ensure(
                own_account().charge(self.place, bytes - self.bytes),
                Error::OUT_OF_MEMORY,
            )?;
            self.note(bytes);
        }
        self.shrink_to(bytes);
        Ok(())
    }

    pub fn shrink_to(&mut self, bytes: u64) {
        if bytes < self.bytes {
            own_account().refund(self.place, self.bytes - bytes);
            self.note(bytes);
        }
    }

    fn note(&mut self, bytes: u64) {
        if self.managed {
            own_account()
                .managed(self.place)
                .fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        }
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// One physical allocation. It lasts until its last mapping and handle are gone.
pub struct Memory {
    pub id: u64,
    pub size: u64,
    /// Empty if a pool or another process pays. It is dropped before `share`, as that requires.
    pub charge: Charge,
    /// Where the bytes are in the host, or 0 until they are first touched.
    address: Cell<u64>,
    mapping: RefCell<Option<Mapping>>,
    /// The name by which other processes open it.
    name: Cell<Option<u64>>,
    share: OnceCell<Share>,
}

impl Memory {
    pub fn new(size: u64, charge: Charge) -> Self {
        let (address, mapping, name, share) = Default::default();
        Self {
            id: unique(),
            size,
            charge,
            address,
            mapping,
            name,
            share,
        }
    }

    pub fn import(file: &File, label: &Label) -> Result<Self> {
        let memory = Self::new(label.bytes, Charge::none(label.place, false));
        memory.adopt(label.map(file).map_err(|_| Error::MAP_FAILED)?);
        memory.name.set(Some(label.name));
        Ok(memory)
    }

    pub fn place(&self) -> usize {
        self.charge.place
    }

    /// Whether it has been exported or imported.
    pub fn is_shared(&self) -> bool {
        self.name.get().is_some()
    }

    fn adopt(&self, mapping: Mapping) {
        self.address.set(mapping.address());
        self.mapping.replace(Some(mapping));
    }

    pub fn bytes(&self) -> *mut u8 {
        if self.address.get() == 0 {
            let refused = |error| {
                cuota_sim_machine::abort(format_args!("cannot map {} bytes: {error}", self.size))
            };
            self.adopt(
                Mapping::zeroed(self.size)
                    .unwrap_or_else(refused)
                    .not_inherited(),
            );
        }
        self.address.get() as _
    }

    /// Moves the bytes to a file that other processes can open, and returns its name.
    pub fn share(&self, note: u64) -> Result<u64> {
        if let Some(name) = self.name.get() {
            return Ok(name);
        }
        let created = Share::create(own_account(), self.place(), self.size, note);
        let (share, name, mapping) = created.map_err(|_| Error::OPERATING_SYSTEM)?;
        if self.address.get() != 0 {
            let size = self.size as usize;
            // SAFETY: both mappings have this size, and the driver's lock keeps other users out.
            let (from, to) = unsafe {
                (
                    slice::from_raw_parts(self.bytes(), size),
                    slice::from_raw_parts_mut(mapping.address() as _, size),
                )
            };
            let pages = from
                .chunks(HOST_PAGE as usize)
                .zip(to.chunks_mut(HOST_PAGE as usize));
            // Pages of zeroes stay holes.
            pages
                .filter(|(from, _)| **from != [0; HOST_PAGE as usize])
                .for_each(|(from, to)| to.copy_from_slice(from));
        }
        self.adopt(mapping);
        self.name.set(Some(name));
        self.share.get_or_init(|| share);
        Ok(name)
    }

    /// Lets the CPU reach the bytes at `address`.
    ///
    /// # Safety
    /// As for `Mapping::show_at`.
    pub unsafe fn show_at(&self, address: u64, note: u64) -> Result {
        self.share(note)?;
        // SAFETY: the caller's promise.
        self.mapping
            .borrow()
            .iter()
            .for_each(|mapping| unsafe { mapping.show_at(address) });
        Ok(())
    }
}

/// Memory at an address.
#[derive(Clone)]
pub struct Block {
    pub base: u64,
    pub memory: Rc<Memory>,
    /// The addresses, unless they are the host's or a reservation's.
    pub _span: Option<Rc<Span>>,
}

impl Block {
    pub fn on_device(memory: Memory, space: &'static Space) -> Result<Self> {
        let span = Span::new(
            space,
            memory.size,
            memory.size.next_power_of_two().min(PAGE),
            0,
        )?;
        Ok(Self {
            base: span.base,
            memory: Rc::new(memory),
            _span: Some(Rc::new(span)),
        })
    }

    /// For memory that the CPU reaches at the same address.
    pub fn on_host(memory: Memory) -> Result<Self> {
        memory.adopt(Mapping::zeroed(memory.size).map_err(|_| Error::OUT_OF_MEMORY)?);
        Ok(Self {
            base: memory.address.get(),
            memory: Rc::new(memory),
            _span: None,
        })
    }

    /// For the program's own memory, which it promises to keep until the block is dropped.
    pub fn borrowed(base: u64, size: u64) -> Result<Self> {
        let memory = Memory::new(size, Charge::of(HOST, size)?);
        memory.address.set(base);
        Ok(Self {
            base,
            memory: Rc::new(memory),
            _span: None,
        })
    }

    /// Memory that the CPU can reach is placed `on_host`, and other memory in `space`.
    pub fn new(memory: Memory, space: &'static Space) -> Result<Self> {
        if memory.charge.managed || memory.place() == HOST {
            Self::on_host(memory)
        } else {
            Self::on_device(memory, space)
        }
    }
}
