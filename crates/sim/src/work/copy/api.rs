//! The entry points of copies.

use super::*;

both_widths! {
    [cuMemcpyHtoD 2000] [cuMemcpyHtoD_v2 3020 ptds 7000] fn(driver, to: Word, from: u64, size: Word) {
        driver.copy(End::Device(to.into()), End::Host(from), size.into(), None)
    }

    [cuMemcpyDtoH 2000] [cuMemcpyDtoH_v2 3020 ptds 7000] fn(driver, to: u64, from: Word, size: Word) {
        driver.copy(End::Host(to), End::Device(from.into()), size.into(), None)
    }

    [cuMemcpyDtoD 2000] [cuMemcpyDtoD_v2 3020 ptds 7000] fn(driver, to: Word, from: Word, size: Word) {
        driver.copy(End::Device(to.into()), End::Device(from.into()), size.into(), None)
    }

    [cuMemcpyHtoDAsync 2000] [cuMemcpyHtoDAsync_v2 3020 ptsz 7000]
    fn(driver, to: Word, from: u64, size: Word, stream: Handle) {
        driver.copy(End::Device(to.into()), End::Host(from), size.into(), Some(stream))
    }

    [cuMemcpyDtoHAsync 2000] [cuMemcpyDtoHAsync_v2 3020 ptsz 7000]
    fn(driver, to: u64, from: Word, size: Word, stream: Handle) {
        driver.copy(End::Host(to), End::Device(from.into()), size.into(), Some(stream))
    }

    [cuMemcpyDtoDAsync 3000] [cuMemcpyDtoDAsync_v2 3020 ptsz 7000]
    fn(driver, to: Word, from: Word, size: Word, stream: Handle) {
        driver.copy(End::Device(to.into()), End::Device(from.into()), size.into(), Some(stream))
    }
}

entries! { locked:
    [cuMemcpy 4000 ptds 7000] fn(driver, to: u64, from: u64, size: u64) {
        driver.copy(End::Unified(to), End::Unified(from), size, None)
    }

    [cuMemcpyAsync 4000 ptsz 7000] fn(driver, to: u64, from: u64, size: u64, stream: Handle) {
        driver.copy(End::Unified(to), End::Unified(from), size, Some(stream))
    }

    [cuMemcpyWithAttributesAsync 13020 ptsz 13020] fn(driver, to: u64, from: u64, size: u64, _: usize, stream: Handle) {
        driver.copy_peer(End::Unified(to), End::Unified(from), size, Some(stream))
    }

    [cuMemcpyPeer 4000 ptds 7000] fn(driver, to: u64, _: Handle, from: u64, _: Handle, size: u64) {
        driver.copy_peer(End::Device(to), End::Device(from), size, None)
    }

    [cuMemcpyPeerAsync 4000 ptsz 7000] fn(driver, to: u64, _: Handle, from: u64, _: Handle, size: u64, stream: Handle) {
        driver.copy_peer(End::Device(to), End::Device(from), size, Some(stream))
    }

    [cuMemcpyHtoA_v2 3020 ptds 7000] fn(driver, to: Handle, offset: u64, from: u64, size: u64) {
        driver.copy(End::Array(to, offset), End::Host(from), size, None)
    }

    [cuMemcpyAtoH_v2 3020 ptds 7000] fn(driver, to: u64, from: Handle, offset: u64, size: u64) {
        driver.copy(End::Host(to), End::Array(from, offset), size, None)
    }

    [cuMemcpyDtoA_v2 3020 ptds 7000] fn(driver, to: Handle, offset: u64, from: u64, size: u64) {
        driver.copy(End::Array(to, offset), End::Device(from), size, None)
    }

    [cuMemcpyAtoD_v2 3020 ptds 7000] fn(driver, to: u64, from: Handle, offset: u64, size: u64) {
        driver.copy(End::Device(to), End::Array(from, offset), size, None)
    }

    [cuMemcpy2D_v2 3020 ptds 7000, cuMemcpy2DUnaligned_v2 3020 ptds 7000] fn(driver, copy: In<Copy2d>) {
        driver.copy_box(copy.get()?.into(), None)
    }

    [cuMemcpy2DAsync_v2 3020 ptsz 7000] fn(driver, copy: In<Copy2d>, stream: Handle) {
        driver.copy_box(copy.get()?.into(), Some(stream))
    }

    [cuMemcpy3D_v2 3020 ptds 7000] fn(driver, copy: In<Copy3d>) {
        driver.copy_box(copy.get()?, None)
    }

    [cuMemcpy3DAsync_v2 3020 ptsz 7000] fn(driver, copy: In<Copy3d>, stream: Handle) {
        driver.copy_box(copy.get()?, Some(stream))
    }

    [cuMemcpy3DPeer 4000 ptds 7000] fn(driver, copy: In<Copy3d>) {
        driver.copy_box_peer(copy.get()?, None)
    }

    [cuMemcpy3DPeerAsync 4000 ptsz 7000] fn(driver, copy: In<Copy3d>, stream: Handle) {
        driver.copy_box_peer(copy.get()?, Some(stream))
    }

    [cuMemcpyBatchAsync 12080 ptsz 12080] fn(
        driver, to: In<u64>, from: In<u64>, sizes: In<u64>, count: usize, _: usize, _: usize, _: usize, _: usize,
        stream: Handle,
    ) {
        driver.copy_batch(to, from, sizes, count, stream)
    }

    [cuMemcpyBatchAsync_v2 13000 ptsz 13000]
    fn(driver, to: In<u64>, from: In<u64>, sizes: In<u64>, count: usize, _: usize, _: usize, _: usize, stream: Handle) {
        driver.copy_batch(to, from, sizes, count, stream)
    }
}
