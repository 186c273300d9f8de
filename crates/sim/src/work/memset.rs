//! Memsets.

use super::operation::{Bytes, Side, Work};
use crate::prelude::*;

/// Sets `rows` rows of `width` elements, each of `element` bytes.
pub fn set_rows(
    to: u64,
    pitch: u64,
    value: u32,
    element: u64,
    width: u64,
    rows: u64,
) -> Result<Work> {
    let extent = [width.saturating_mul(element), rows, 1];
    if extent.contains(&0) {
        return Ok(Work::Nothing);
    }
    ensure(
        [1, 2, 4].contains(&element) && to.is_multiple_of(element),
        Error::INVALID_VALUE,
    )?;
    ensure(
        rows == 1 || (pitch >= extent[0] && pitch.is_multiple_of(element)),
        Error::INVALID_VALUE,
    )?;
    let pattern = std::array::from_fn(|index| value.to_le_bytes()[index % element as usize]);
    Ok(Work::Set {
        to: Side {
            bytes: Bytes::Known(to),
            pitch,
            slice_pitch: 0,
        },
        extent,
        pattern,
    })
}

/// Defines the four memsets of one element type.
macro_rules! memsets {
    ($element:ty: $old:ident $new:ident $async:ident, $old_2d:ident $new_2d:ident $async_2d:ident) => {
        const _: () = {
            const SIZE: u64 = size_of::<$element>() as u64;

            both_widths! {
                [$old 2000] [$new 3020 ptds 7000] fn(driver, to: Word, value: $element, count: Word) {
                    driver.transfer(None, set_rows(to.into(), 0, value as u32, SIZE, count.into(), 1)?)
                }

                [$old_2d 2000] [$new_2d 3020 ptds 7000]
                fn(driver, to: Word, pitch: Word, value: $element, width: Word, rows: Word) {
                    driver.transfer(None, set_rows(to.into(), pitch.into(), value as u32, SIZE, width.into(), rows.into())?)
                }
            }

            entries! { locked:
                [$async 3020 ptsz 7000] fn(driver, to: u64, value: $element, count: u64, stream: Handle) {
                    driver.transfer(Some(stream), set_rows(to, 0, value as u32, SIZE, count, 1)?)
                }

                [$async_2d 3020 ptsz 7000]
                fn(driver, to: u64, pitch: u64, value: $element, width: u64, rows: u64, stream: Handle) {
                    driver.transfer(Some(stream), set_rows(to, pitch, value as u32, SIZE, width, rows)?)
                }
            }
        };
    };
}

memsets!(u8: cuMemsetD8 cuMemsetD8_v2 cuMemsetD8Async, cuMemsetD2D8 cuMemsetD2D8_v2 cuMemsetD2D8Async);
memsets!(u16: cuMemsetD16 cuMemsetD16_v2 cuMemsetD16Async, cuMemsetD2D16 cuMemsetD2D16_v2 cuMemsetD2D16Async);
memsets!(u32: cuMemsetD32 cuMemsetD32_v2 cuMemsetD32Async, cuMemsetD2D32 cuMemsetD2D32_v2 cuMemsetD2D32Async);
