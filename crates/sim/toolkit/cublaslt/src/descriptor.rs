//! Handles and descriptors. Each is a set of attributes, which the caller can read back.

use cuota_sim_toolkit::blas::{Status, status};
use cuota_sim_toolkit::objects::Objects;
use cuota_sim_toolkit::{Handle, In, Out, Result, ensure, exports};
use std::collections::BTreeMap;

/// The bytes of each attribute that has been set. The others read as zero.
static DESCRIPTORS: Objects<BTreeMap<u32, Vec<u8>>> = Objects::empty();

pub fn check(descriptor: Handle) -> Result<(), Status> {
    Ok(DESCRIPTORS.with(descriptor, |_| ())?)
}

fn create(out: Out<Handle>, attributes: &[(u32, &[u8])]) -> Result<(), Status> {
    let attributes = attributes
        .iter()
        .map(|(name, bytes)| (*name, bytes.to_vec()));
    out.fill(|| Ok(DESCRIPTORS.add(attributes.collect())))
}

exports! { status:
    [cublasLtCreate, cublasLtMatmulPreferenceCreate] fn(out: Out<Handle>) {
        create(out, &[])
    }

    // Attribute 7 is the epilogue, whose default is 1.
    [cublasLtMatmulDescCreate] fn(out: Out<Handle>, compute_type: u32, scale_type: u32) {
        create(out, &[(0, &compute_type.to_ne_bytes()), (1, &scale_type.to_ne_bytes()), (7, &1_u32.to_ne_bytes())])
    }

    // Attribute 5 is the number of matrices in a batch.
    [cublasLtMatrixLayoutCreate] fn(out: Out<Handle>, data_type: u32, rows: u64, columns: u64, stride: i64) {
        let [rows, columns, stride] = [rows.to_ne_bytes(), columns.to_ne_bytes(), stride.to_ne_bytes()];
        create(out, &[(0, &data_type.to_ne_bytes()), (2, &rows), (3, &columns), (4, &stride), (5, &1_u32.to_ne_bytes())])
    }

    [cublasLtMatrixTransformDescCreate] fn(out: Out<Handle>, scale_type: u32) {
        create(out, &[(0, &scale_type.to_ne_bytes())])
    }

    [
        cublasLtDestroy, cublasLtMatmulDescDestroy, cublasLtMatmulPreferenceDestroy, cublasLtMatrixLayoutDestroy,
        cublasLtMatrixTransformDescDestroy,
    ] fn(descriptor: Handle) {
        Ok(DESCRIPTORS.remove(descriptor)?)
    }

    [
        cublasLtMatmulDescSetAttribute, cublasLtMatmulPreferenceSetAttribute, cublasLtMatrixLayoutSetAttribute,
        cublasLtMatrixTransformDescSetAttribute,
    ] fn(descriptor: Handle, name: u32, value: In<u8>, size: usize) {
        let value = value.list(size)?;
        Ok(DESCRIPTORS.with(descriptor, |attributes| drop(attributes.insert(name, value)))?)
    }

    [
        cublasLtMatmulDescGetAttribute, cublasLtMatmulPreferenceGetAttribute, cublasLtMatrixLayoutGetAttribute,
        cublasLtMatrixTransformDescGetAttribute,
    ] fn(descriptor: Handle, name: u32, out: Out<u8>, room: usize, size: Out<usize>) {
        let value = DESCRIPTORS.with(descriptor, |attributes| attributes.get(&name).cloned())?;
        let value = value.unwrap_or_else(|| vec![0; room]);
        // With no room, the caller asks for the size.
        ensure(room == 0 || room == value.len(), Status::INVALID_VALUE)?;
        size.offer(value.len());
        value.into_iter().take(room).enumerate().try_for_each(|(index, byte)| out.at(index).set(byte))
    }
}
