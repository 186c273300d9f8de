//! The kernels of `kernels.ptx`, which the simulator knows by name.

use super::image::Kernel;
use super::operation::{Touch, fill};
use crate::prelude::*;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum BuiltIn {
    Fill {
        data: u64,
        size: u64,
        value: u32,
    },
    AddConstant {
        data: u64,
        size: u64,
        addend: u32,
    },
    Checksum {
        data: u64,
        size: u64,
        sum: u64,
    },
    SpinUntil {
        flag: u64,
    },
    SpinFor(Duration),
    BigStack {
        out: u64,
        pick: u32,
    },
    /// Any other kernel. It does nothing.
    Unknown,
}

#[derive(Clone)]
pub struct Launch {
    pub entry: Rc<Kernel>,
    pub built_in: BuiltIn,
}

impl BuiltIn {
    pub fn new(name: &[u8], arguments: &[u64]) -> Self {
        let bytes = |words: u64| words.saturating_mul(4);
        match (name, arguments) {
            (b"fill", &[data, words, value]) => Self::Fill {
                data,
                size: bytes(words),
                value: value as u32,
            },
            (b"add_constant", &[data, words, addend]) => Self::AddConstant {
                data,
                size: bytes(words),
                addend: addend as u32,
            },
            (b"checksum", &[data, words, sum]) => Self::Checksum {
                data,
                size: bytes(words),
                sum,
            },
            (b"spin_until", &[flag]) => Self::SpinUntil { flag },
            (b"spin_ms", &[ms]) => Self::SpinFor(Duration::from_millis(ms)),
            (b"big_stack", &[out, pick]) => Self::BigStack {
                out,
                pick: pick as u32,
            },
            _ => Self::Unknown,
        }
    }

    pub fn touches(self) -> [Option<Touch>; 2] {
        let touch = |start, size, writes, can_race| {
            Some(Touch {
                start,
                size,
                writes,
                can_race,
            })
        };
        match self {
            Self::Fill { data, size, .. } | Self::AddConstant { data, size, .. } => {
                [touch(data, size, true, true), None]
            }
            Self::Checksum { data, size, sum } => {
                [touch(data, size, false, true), touch(sum, 8, true, false)]
            }
            Self::SpinUntil { flag } => [touch(flag, 4, false, false), None],
            Self::BigStack { out, .. } => [touch(out, 4, true, true), None],
            Self::SpinFor(_) | Self::Unknown => [None, None],
        }
    }
}

impl State {
    fn each_word(&self, data: u64, size: u64, mut visit: impl FnMut(&mut [u8; 4])) {
        self.each_piece(data, size, |bytes| {
            bytes.as_chunks_mut().0.iter_mut().for_each(&mut visit)
        });
    }

    pub fn run_kernel(&self, kernel: BuiltIn) {
        if let Some(touch) = kernel
            .touches()
            .into_iter()
            .flatten()
            .find(|touch| !touch.start.is_multiple_of(4))
        {
            fault!("a kernel uses the misaligned address {:#x}", touch.start);
        }
        match kernel {
            BuiltIn::Fill { data, size, value } => {
                let pattern = (u64::from(value) << 32 | u64::from(value)).to_le_bytes();
                self.each_piece(data, size, |bytes| fill(bytes, pattern));
            }
            BuiltIn::AddConstant { data, size, addend } => {
                self.each_word(data, size, |word| {
                    *word = u32::from_le_bytes(*word).wrapping_add(addend).to_le_bytes()
                });
            }
            BuiltIn::Checksum { data, size, sum } => {
                let (mut total, mut weight) = (self.load(sum, 8), 0_u64);
                self.each_word(data, size, |word| {
                    weight += 1;
                    total =
                        total.wrapping_add(weight.wrapping_mul(u32::from_le_bytes(*word).into()));
                });
                self.store(sum, 8, total);
            }
            BuiltIn::BigStack { out, pick } => self.store(out, 4, (pick % 1024).into()),
            BuiltIn::SpinUntil { .. } | BuiltIn::SpinFor(_) | BuiltIn::Unknown => {}
        }
    }
}
