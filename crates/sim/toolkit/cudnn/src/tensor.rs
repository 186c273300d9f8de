//! Tensor descriptors, which frameworks read back.

use crate::prelude::*;

const MAX_DIMENSIONS: i32 = 8;

#[derive(Clone, Default)]
pub struct Tensor {
    pub data_type: u32,
    pub extents: Vec<i32>,
    pub strides: Vec<i32>,
}

pub static TENSORS: Objects<Tensor> = Objects::empty();

exports! { status:
    [cudnnCreateTensorDescriptor] fn(out: Out<Handle>) {
        out.fill(|| Ok(TENSORS.add(Tensor::default())))
    }

    [cudnnDestroyTensorDescriptor] fn(tensor: Handle) {
        Ok(TENSORS.remove(tensor)?)
    }

    [cudnnSetTensorNdDescriptor] fn(tensor: Handle, data_type: u32, count: i32, extents: In<i32>, strides: In<i32>) {
        ensure((1..=MAX_DIMENSIONS).contains(&count), Status::BAD_PARAM)?;
        let (extents, strides) = (extents.list(count as usize)?, strides.list(count as usize)?);
        Ok(TENSORS.with(tensor, |tensor| *tensor = Tensor { data_type, extents, strides })?)
    }

    [cudnnGetTensorNdDescriptor]
    fn(tensor: Handle, room: i32, data_type: Out<u32>, count: Out<i32>, extents: Out<i32>, strides: Out<i32>) {
        let tensor = TENSORS.with(tensor, |tensor| tensor.clone())?;
        for index in 0..tensor.extents.len().min(room.max(0) as usize) {
            extents.at(index).offer(tensor.extents[index]);
            strides.at(index).offer(tensor.strides[index]);
        }
        data_type.offer(tensor.data_type);
        count.set(tensor.extents.len() as i32)
    }
}
