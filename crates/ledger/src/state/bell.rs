//! Wakes another member's housekeeper without a signal, a socket or a descriptor.

use super::folder::State;
use super::records::Token;
use crate::error::Result;
use crate::sys::{self, Identity, Mapping, fork, futex};

use std::time::Duration;

const FILE: &str = "bell";

/// A page of futex words that stay zero. It belongs to the state folder's owner, so no other user
/// can shorten it. A ring is lost if the member is not asleep, so those who wait keep ringing.
pub struct Bell {
    page: Mapping,
    identity: Identity,
}

impl Bell {
    pub fn make(state: &State) -> Result<()> {
        let folder = state.open()?;
        let file = folder.write(FILE)?;
        sys::write_at(&file, &[0; Mapping::LEN], 0).map_err(|error| folder.error(FILE, error))
    }

    /// Without a bell, members still see requests at their next look.
    pub fn open(state: &State) -> Option<Self> {
        let is_whole = state
            .path
            .join(FILE)
            .symlink_metadata()
            .is_ok_and(|file| file.len() >= Mapping::LEN as u64);
        if !is_whole && state.owner == state.user {
            Self::make(state).ok()?;
        }
        let file = state.open().ok()?.read(FILE).ok()??;
        let identity = Identity::of(&file.metadata().ok()?);
        Some(Self {
            page: fork::excluded(|| Mapping::new(&file)).ok()?,
            identity,
        })
    }

    pub fn is_that_of(&self, state: &State) -> bool {
        state
            .path
            .join(FILE)
            .symlink_metadata()
            .is_ok_and(|file| Identity::of(&file) == self.identity)
    }

    /// Members that share a word only wake each other needlessly.
    fn word(&self, member: Token) -> usize {
        self.page.address() + (member as usize).wrapping_mul(size_of::<u32>()) % Mapping::LEN
    }

    pub fn ring(&self, member: Token) -> bool {
        futex::wake(self.word(member))
    }

    pub fn sleep(&self, member: Token, timeout: Duration) -> futex::Sleep {
        futex::wait(self.word(member), timeout)
    }
}
