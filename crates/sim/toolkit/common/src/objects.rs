//! The objects behind a library's opaque handles.

use crate::{Handle, Null};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Handles are never reused, so one that was destroyed, or is of another kind, is refused as a null one is.
pub struct Objects<T>(Mutex<BTreeMap<Handle, T>>);

impl<T> Objects<T> {
    pub const fn empty() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn add(&self, object: T) -> Handle {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let handle = NEXT.fetch_add(16, Relaxed);
        self.0.lock().insert(handle, object);
        handle
    }

    pub fn with<R>(&self, handle: Handle, action: impl FnOnce(&mut T) -> R) -> Result<R, Null> {
        self.0.lock().get_mut(&handle).map(action).ok_or(Null)
    }

    pub fn remove(&self, handle: Handle) -> Result<(), Null> {
        self.0.lock().remove(&handle).map(drop).ok_or(Null)
    }
}
