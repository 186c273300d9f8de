//! Pointer arguments.

use super::{Outcome, Status};
use cuota_policy::Bytes;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;

/// A pointer that is null or valid for `'a`, as the C API's contract demands of the caller.
/// One comes either across the C boundary or from a Rust reference.
#[repr(transparent)]
#[derive(Debug)]
pub struct Ptr<'a, T>(*mut T, PhantomData<&'a mut T>);

impl<T> Clone for Ptr<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<'_, T> {}

impl<'a, T> From<&'a mut T> for Ptr<'a, T> {
    fn from(target: &'a mut T) -> Self {
        Self(target, PhantomData)
    }
}

impl<'a, T: Copy> Ptr<'a, T> {
    pub const NULL: Self = Self(std::ptr::null_mut(), PhantomData);

    /// Null if there are no items. An unsafe call may reach the other items through it.
    pub fn to_first(items: &'a mut [T]) -> Self {
        match items.is_empty() {
            true => Self::NULL,
            false => Self(items.as_mut_ptr(), PhantomData),
        }
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    #[inline]
    pub fn get(self) -> Option<T> {
        // SAFETY: the pointer is valid unless it is null, and `T` is plain data.
        (!self.is_null()).then(|| unsafe { self.0.read_unaligned() })
    }

    /// Does nothing if the pointer is null.
    #[inline]
    pub fn set(self, value: T) {
        if !self.is_null() {
            // SAFETY: the pointer is valid unless it is null.
            unsafe { self.0.write_unaligned(value) }
        }
    }

    /// Pointers to each item of an array.
    ///
    /// # Safety
    /// The pointer is null, or points to `count` items.
    pub unsafe fn items(self, count: usize) -> impl Iterator<Item = Self> {
        let count = if self.is_null() { 0 } else { count };
        (0..count).map(move |index| Self(self.0.wrapping_add(index), PhantomData))
    }

    /// # Safety
    /// The pointer is null, or there is room for a `U` behind it.
    pub unsafe fn cast<U>(self) -> Ptr<'a, U> {
        Ptr(self.0.cast(), PhantomData)
    }
}

impl<'a> Ptr<'a, c_char> {
    /// # Safety
    /// The pointer is null, or points to a terminated string.
    pub unsafe fn text(self) -> Option<&'a CStr> {
        // SAFETY: the caller's promise.
        (!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }
}

/// The value that `call` writes through its pointer.
#[inline]
pub fn ask<T: Default>(call: impl FnOnce(Ptr<T>) -> Status) -> Outcome<T> {
    let mut answer = T::default();
    call((&mut answer).into()).ok()?;
    Ok(answer)
}

/// The C string that `call` writes into a buffer of the size that it is given.
pub fn ask_text(call: impl FnOnce(Ptr<u8>, u32) -> Status) -> Outcome<String> {
    let mut buffer = [0; 256];
    call(Ptr::to_first(&mut buffer), 256).ok()?;
    let text = CStr::from_bytes_until_nul(&buffer).unwrap_or_default();
    Ok(text.to_string_lossy().into_owned())
}

/// A size or device address: 64 bits, or 32 in the oldest ABI.
pub trait Word: Copy + Default + Into<u64> + TryFrom<u64> {
    const LARGEST: Self;

    fn bytes(self) -> Bytes {
        Bytes(self.into())
    }

    fn saturating(value: u64) -> Self {
        Self::try_from(value).unwrap_or(Self::LARGEST)
    }
}

impl Word for u32 {
    const LARGEST: Self = Self::MAX;
}

impl Word for u64 {
    const LARGEST: Self = Self::MAX;
}

#[test]
fn a_pointer_to_no_items_writes_nothing() {
    let mut items = [1, 2];
    Ptr::to_first(&mut items[1..1]).set(7);
    assert_eq!(items, [1, 2]);
}
