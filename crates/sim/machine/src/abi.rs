//! Pointers that arrive from C. Rust code cannot make one, so each is null or as valid as the API demands.

use std::ffi::{CStr, c_char};

/// A required pointer was null.
pub struct Null;

/// Where the caller wants a result, or several in a row.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// An argument passed by address, or several in a row.
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T> Out<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Stores an optional result.
    pub fn offer(&self, value: T) {
        if !self.is_null() {
            // SAFETY: the caller passed room for a `T`.
            unsafe { self.0.write_unaligned(value) }
        }
    }

    /// Stores a required result, which `make` produces only if there is somewhere to put it.
    pub fn fill<E: From<Null>>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<(), E> {
        if self.is_null() {
            return Err(Null.into());
        }
        self.offer(make()?);
        Ok(())
    }

    pub fn set<E: From<Null>>(&self, value: T) -> Result<(), E> {
        self.fill(|| Ok(value))
    }

    /// Reads an argument that is also a result.
    pub fn get(&self) -> Result<T, Null> {
        In(self.0).get()
    }

    /// An element of the caller's array, whose length `index` must respect.
    pub fn at(&self, index: usize) -> Self {
        Self(if self.is_null() {
            self.0
        } else {
            self.0.wrapping_add(index)
        })
    }

    /// For results whose type depends on another argument.
    pub fn cast<U>(&self) -> Out<U> {
        Out(self.0.cast())
    }
}

impl Out<u8> {
    /// Stores as much of `text` as fits in `room` bytes, terminated.
    pub fn set_text<E: From<Null>>(&self, text: &str, room: usize) -> Result<(), E> {
        let length = text.len().min(room.checked_sub(1).ok_or(Null)?);
        let bytes = text.bytes().take(length).chain([0]);
        bytes
            .enumerate()
            .try_for_each(|(index, byte)| self.at(index).set(byte))
    }
}

impl<T> In<T> {
    pub const NULL: Self = Self(std::ptr::null());

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn get(&self) -> Result<T, Null> {
        self.nth(0)
    }

    /// An element of the caller's array, whose length `index` must respect.
    pub fn nth(&self, index: usize) -> Result<T, Null> {
        if self.is_null() {
            return Err(Null);
        }
        // SAFETY: the caller passed that many values, and C values own nothing that a copy could free.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    pub fn list(&self, count: usize) -> Result<Vec<T>, Null> {
        (0..count).map(|index| self.nth(index)).collect()
    }

    /// For arguments whose type depends on another argument.
    pub fn cast<U>(&self) -> In<U> {
        In(self.0.cast())
    }
}

impl In<c_char> {
    pub fn text(&self) -> Result<String, Null> {
        self.get()?;
        // SAFETY: the caller passed a terminated string.
        Ok(unsafe { CStr::from_ptr(self.0) }
            .to_string_lossy()
            .into_owned())
    }
}
