//! Wakes another member's housekeeper without a signal, a socket or a descriptor.

use super::StateDir;
use crate::error::Result;
use crate::format::MemberId;
use crate::os::{self, FileId, PAGE_SIZE, Page, Wakeup};
use std::time::Duration;

const FILE: &str = "bell";

/// A page of futex words that stay zero. It belongs to the state folder's owner, so no other user
/// can shorten it. A ring is lost if the member is not asleep, so a sender keeps ringing.
pub struct Doorbell {
    page: Page,
    file: FileId,
}

impl Doorbell {
    pub fn make(state: &StateDir) -> Result<()> {
        let dir = state.open()?;
        let written = dir.write(FILE)?.write_at(&vec![0; PAGE_SIZE], 0);
        written.map_err(|error| dir.error(FILE, error))
    }

    /// Without a doorbell, members still find requests by polling.
    pub fn open(state: &StateDir) -> Option<Self> {
        let len = state.status_of(FILE).map_or(0, |file| file.len);
        if len < PAGE_SIZE as u64 && state.owner == state.user {
            Self::make(state).ok()?;
        }
        let file = state.open().ok()?.read(FILE).ok()??;
        let page = os::without_fork(|| Page::map(&file)).ok()?;
        let file = file.status().ok()?.id;
        Some(Self { page, file })
    }

    pub fn is_that_of(&self, state: &StateDir) -> bool {
        state
            .status_of(FILE)
            .is_some_and(|file| file.id == self.file)
    }

    /// Members that share a word only wake each other needlessly.
    fn word(&self, member: MemberId) -> usize {
        self.page.address + (member as usize).wrapping_mul(size_of::<u32>()) % PAGE_SIZE
    }

    pub fn ring(&self, member: MemberId) -> bool {
        os::futex_wake(self.word(member))
    }

    pub fn sleep(&self, member: MemberId, timeout: Duration) -> Wakeup {
        os::futex_wait(self.word(member), timeout)
    }
}
