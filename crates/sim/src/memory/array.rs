//! Arrays and mipmaps. Their bytes are pitched rows at an address that the program never sees.

use super::{ALIGNMENT, region::Kind, round_up, space::WIDE};
use crate::prelude::*;

const LARGEST_EXTENT: u64 = 65536;
const LAYERED_OR_CUBEMAP: u32 = 0x01 | 0x04;
const SPARSE: u32 = 0x40;
const DEFERRED_MAPPING: u32 = 0x80;

/// `CUDA_ARRAY_DESCRIPTOR` with two extents, and the start of `CUDA_ARRAY3D_DESCRIPTOR` with three.
#[derive(Clone, Copy)]
#[repr(C)]
struct Shape<Size, const EXTENTS: usize> {
    extents: [Size; EXTENTS],
    format: u32,
    channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Descriptor<Size = u64> {
    shape: Shape<Size, 3>,
    flags: u32,
}

impl<Size: Into<u64> + Copy, const EXTENTS: usize> Shape<Size, EXTENTS> {
    fn described(self, flags: u32) -> Descriptor {
        let extents =
            std::array::from_fn(|axis| self.extents.get(axis).map_or(0, |extent| (*extent).into()));
        Descriptor {
            shape: Shape {
                extents,
                format: self.format,
                channels: self.channels,
            },
            flags,
        }
    }
}

impl Descriptor {
    /// The bytes of a row, the rows of a slice, and the slices.
    fn layout(&self) -> Result<[u64; 3]> {
        let Shape {
            extents: [width, height, depth],
            format,
            channels,
        } = self.shape;
        let channel_size = match format {
            0x01 | 0x08 => 1,
            0x02 | 0x09 | 0x10 => 2,
            0x03 | 0x0a | 0x20 => 4,
            _ => return Err(Error::INVALID_VALUE),
        };
        ensure(
            [1, 2, 4].contains(&channels) && width > 0,
            Error::INVALID_VALUE,
        )?;
        ensure(
            self.shape
                .extents
                .iter()
                .all(|extent| *extent <= LARGEST_EXTENT),
            Error::INVALID_VALUE,
        )?;
        ensure(self.flags & SPARSE == 0, Error::NOT_SUPPORTED)?;
        Ok([
            width * channel_size * u64::from(channels),
            height.max(1),
            depth.max(1),
        ])
    }

    fn size(&self) -> Result<u64> {
        let [row, rows, slices] = self.layout()?;
        round_up(row * rows * slices, ALIGNMENT)
    }

    fn level(mut self, level: usize) -> Self {
        let shrinking = if self.flags & LAYERED_OR_CUBEMAP == 0 {
            3
        } else {
            2
        };
        for extent in self
            .shape
            .extents
            .iter_mut()
            .take(shrinking)
            .filter(|extent| **extent > 0)
        {
            *extent = (*extent >> level).max(1);
        }
        self
    }
}

pub struct Array {
    pub context: Handle,
    descriptor: Descriptor,
    size: u64,
    /// `None` while its mapping is deferred.
    address: Option<u64>,
    role: Role,
}

enum Role {
    Plain,
    Mipmap { levels: Vec<Handle> },
    Level,
}

impl State {
    fn array(&self, handle: Handle) -> Result<&Array> {
        self.arrays.get(&handle).ok_or(Error::INVALID_HANDLE)
    }

    /// Where an array's bytes are, and their layout.
    pub fn array_bytes(&self, handle: Handle) -> Result<(u64, [u64; 3])> {
        let array = self.array(handle)?;
        Ok((
            array.address.ok_or(Error::INVALID_VALUE)?,
            array.descriptor.layout()?,
        ))
    }

    fn new_array(&mut self, descriptor: Descriptor, size: u64) -> Result<Array> {
        let context = self.admit_allocation(size)?;
        let is_backed = descriptor.flags & DEFERRED_MAPPING == 0;
        let address = is_backed
            .then(|| self.allocate(context, size, Kind::Internal, &WIDE))
            .transpose()?;
        Ok(Array {
            context,
            descriptor,
            size,
            address,
            role: Role::Plain,
        })
    }

    fn create_array(&mut self, descriptor: Descriptor) -> Result<Handle> {
        let array = self.new_array(descriptor, descriptor.size()?)?;
        Ok(register(&mut self.arrays, array))
    }

    fn create_mipmap(&mut self, descriptor: Descriptor, levels: u32) -> Result<Handle> {
        let longest = descriptor.shape.extents.into_iter().fold(1, u64::max);
        let levels = levels.clamp(1, longest.ilog2() + 1) as usize;
        let sizes: Vec<u64> = (0..levels)
            .map(|level| descriptor.level(level).size())
            .collect::<Result<_>>()?;
        let whole = self.new_array(descriptor, sizes.iter().sum())?;
        let add_level = |level: usize| {
            let address = whole
                .address
                .map(|base| base + sizes[..level].iter().sum::<u64>());
            let (descriptor, size) = (descriptor.level(level), sizes[level]);
            register(
                &mut self.arrays,
                Array {
                    context: whole.context,
                    descriptor,
                    size,
                    address,
                    role: Role::Level,
                },
            )
        };
        let role = Role::Mipmap {
            levels: (0..levels).map(add_level).collect(),
        };
        Ok(register(&mut self.arrays, Array { role, ..whole }))
    }
}

impl Driver {
    fn destroy_array(&mut self, handle: Handle, is_mipmap: bool) -> Result {
        let array = self.array(handle)?;
        let levels = match &array.role {
            Role::Plain if !is_mipmap => Vec::new(),
            Role::Mipmap { levels } if is_mipmap => levels.clone(),
            _ => return Err(Error::INVALID_HANDLE),
        };
        if let Some(address) = array.address {
            self.free_after_wait(address, "destroying an array")?;
        }
        for handle in levels.into_iter().chain([handle]) {
            self.arrays.remove(&handle);
        }
        Ok(())
    }
}

entries! { locked:
    [cuArrayCreate 2000] fn(driver, out: Out<Handle>, shape: In<Shape<u32, 2>>) {
        out.fill(|| driver.create_array(shape.get()?.described(0)))
    }

    [cuArrayCreate_v2 3020] fn(driver, out: Out<Handle>, shape: In<Shape<u64, 2>>) {
        out.fill(|| driver.create_array(shape.get()?.described(0)))
    }

    [cuArray3DCreate 2000] fn(driver, out: Out<Handle>, descriptor: In<Descriptor<u32>>) {
        let Descriptor { shape, flags } = descriptor.get()?;
        out.fill(|| driver.create_array(shape.described(flags)))
    }

    [cuArray3DCreate_v2 3020] fn(driver, out: Out<Handle>, descriptor: In<Descriptor>) {
        out.fill(|| driver.create_array(descriptor.get()?))
    }

    [cuMipmappedArrayCreate 5000] fn(driver, out: Out<Handle>, descriptor: In<Descriptor>, levels: u32) {
        out.fill(|| driver.create_mipmap(descriptor.get()?, levels))
    }

    [cuMipmappedArrayGetLevel 5000] fn(driver, out: Out<Handle>, mipmap: Handle, level: u32) {
        let Role::Mipmap { levels } = &driver.array(mipmap)?.role else { return Err(Error::INVALID_HANDLE) };
        out.set(*levels.get(level as usize).ok_or(Error::INVALID_VALUE)?)
    }

    [cuArrayDestroy 2000] fn(driver, array: Handle) {
        driver.destroy_array(array, false)
    }

    [cuMipmappedArrayDestroy 5000] fn(driver, mipmap: Handle) {
        driver.destroy_array(mipmap, true)
    }

    [cuArrayGetDescriptor_v2 3020] fn(driver, out: Out<Shape<u64, 2>>, array: Handle) {
        let Shape { extents: [width, height, _], format, channels } = driver.array(array)?.descriptor.shape;
        out.set(Shape { extents: [width, height], format, channels })
    }

    [cuArray3DGetDescriptor_v2 3020] fn(driver, out: Out<Descriptor>, array: Handle) {
        out.set(driver.array(array)?.descriptor)
    }

    [cuArrayGetMemoryRequirements 11060, cuMipmappedArrayGetMemoryRequirements 11060]
    fn(driver, out: Out<[u64; 4]>, array: Handle, ordinal: i32) {
        driver.device(ordinal)?;
        let array = driver.array(array)?;
        ensure(array.descriptor.flags & DEFERRED_MAPPING != 0, Error::INVALID_VALUE)?;
        out.set([array.size, ALIGNMENT, 0, 0])
    }
}
