//! Why memory could not be had.

use cuota_driver::abi::Status;
use cuota_ledger::Refusal;
use cuota_policy::Bytes;

/// Which bound has no room.
#[derive(Clone, Debug)]
pub enum Shortage {
    Limit { limit: Bytes },
    Floor { floor: Bytes, free: Bytes },
    Group(Box<Refusal>),
    Device,
    Host { bound: Bytes },
}

impl Shortage {
    /// Whether other processes count against the bound.
    pub fn is_shared(&self) -> bool {
        !matches!(self, Self::Limit { .. } | Self::Host { .. })
    }

    pub fn group_refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Group(refusal) => Some(refusal),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Failure {
    Short(Shortage),
    Driver(Status),
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match status {
            Status::OUT_OF_MEMORY => Self::Short(Shortage::Device),
            status => Self::Driver(status),
        }
    }
}

impl From<Shortage> for Failure {
    fn from(shortage: Shortage) -> Self {
        Self::Short(shortage)
    }
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Short(_) => Self::OUT_OF_MEMORY,
            Failure::Driver(status) => status,
        }
    }
}
