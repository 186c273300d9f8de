//! CUDA arrays and mipmaps: estimated from their shape, and then measured.

use super::{Call, overhead};
use cuota_driver::abi::{Array2d, Array3d, Handle, Outcome, Ptr, Word};
use cuota_driver::real;
use cuota_policy::estimate::Array;

pub fn create_2d<W: Word>(call: &Call, out: Ptr<Handle>, shape: Ptr<Array2d<W>>) -> Outcome {
    let flat = shape.get().map(|shape| Array3d {
        width: shape.width,
        height: shape.height,
        depth: W::default(),
        format: shape.format,
        channels: shape.channels,
        flags: 0,
    });
    create(call, out, flat, None)
}

/// `levels` is given for a mipmapped array.
pub fn create<W: Word>(
    call: &Call,
    out: Ptr<Handle>,
    shape: Option<Array3d<W>>,
    levels: Option<u32>,
) -> Outcome {
    let Some(shape) = shape else {
        return call.forward();
    };
    let array = Array {
        extent: [shape.width, shape.height, shape.depth].map(W::into),
        format: shape.format,
        channels: shape.channels,
        flags: shape.flags,
        levels: levels.unwrap_or(1),
    };
    let destroy = match levels {
        Some(_) => real::cuMipmappedArrayDestroy,
        None => real::cuArrayDestroy,
    };
    overhead::create(call, out, Some(array.size()), destroy)
}
