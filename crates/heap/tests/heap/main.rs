//! The heap over a driver that fails the test on whatever would be a fault on a GPU.

mod deadlines;
mod failures;
mod gate;
mod gpu;
mod moving;
mod pools;
mod program;
mod random;
mod strict;
