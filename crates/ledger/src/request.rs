//! Sends a request to members, and polls for their replies.

use crate::error::Result;
use crate::format::{Audience, MemberId, Record, Replies, Request, RequestRecord};
use crate::os::{self, CheckedFile};
use crate::replica::OtherAccount;
use crate::storage::table;
use crate::storage::{Doorbell, StateDir, UserDir, lock::SlotLock};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// Where a member's replies are found.
pub struct Address {
    dir: UserDir,
    slot: u32,
    pub member: MemberId,
}

impl Address {
    pub fn of(other: &OtherAccount) -> Self {
        let (dir, slot, member) = (other.dir.clone(), other.account.first_slot, other.member.id);
        Self { dir, slot, member }
    }
}

/// A request that is open until this is dropped or the process ends.
pub struct OpenRequest {
    id: u64,
    _lock: SlotLock,
    doorbell: Option<Doorbell>,
    /// Each user's file of replies, by folder.
    files: BTreeMap<PathBuf, CheckedFile>,
}

impl OpenRequest {
    pub fn post(
        state: &StateDir,
        dir: &UserDir,
        sender: MemberId,
        audience: Audience,
        request: Request,
    ) -> Result<Self> {
        let (id, dir) = (os::unique(), dir.open()?);
        let lock = SlotLock::take_any::<RequestRecord>(&dir, id)?;
        lock.write(
            &dir,
            &RequestRecord {
                id,
                sender,
                audience,
                request,
            },
        )?;
        Ok(Self {
            id,
            _lock: lock,
            doorbell: Doorbell::open(state),
            files: BTreeMap::new(),
        })
    }

    fn replies_of(&mut self, Address { dir, slot, member }: &Address) -> Option<Replies> {
        if self
            .files
            .get(&dir.path)
            .is_none_or(|file| file.get().is_err())
        {
            let file = CheckedFile::new(dir.read(Replies::FILE)?).ok()?;
            self.files.insert(dir.path.clone(), file);
        }
        let (file, _) = self.files.get(&dir.path)?.get().ok()?;
        table::try_read(file, *slot).filter(|replies: &Replies| replies.member == *member)
    }

    /// Returns whether the member succeeded, if it has replied, and the serial number of its replies.
    /// Rings its doorbell if it has not.
    pub fn poll(&mut self, address: &Address) -> (Option<bool>, u64) {
        let Replies { done, serial, .. } = self.replies_of(address).unwrap_or_default();
        let reply = done.into_iter().find(|(id, _)| *id == self.id);
        if let (None, Some(doorbell)) = (reply, &self.doorbell) {
            doorbell.ring(address.member);
        }
        (reply.map(|(_, succeeded)| succeeded), serial)
    }
}
