//! The driver's opaque pointers.

/// A handle of any kind, as an integer. The driver follows it unchecked, so passing one is unsafe.
pub type Handle = usize;

macro_rules! typed_handles {
    ($($name:ident),*) => {$(
        /// A handle that is null or live. Safe code can get one only from the driver or the program, and
        /// whoever destroys the object promises that no copy of the handle is used afterwards.
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name(Handle);

        impl $name {
            /// # Safety
            /// The handle is null, or is of this kind and stays live for as long as it is used.
            pub const unsafe fn from_raw(handle: Handle) -> Self {
                Self(handle)
            }

            pub const fn raw(self) -> Handle {
                self.0
            }
        }
    )*};
}
typed_handles!(
    CuContext,
    CuStream,
    CuEvent,
    CuPool,
    CuGraph,
    CuGraphNode,
    NvmlDevice
);

impl CuStream {
    pub const LEGACY: Self = Self(1);
    pub const PER_THREAD: Self = Self(2);
}
