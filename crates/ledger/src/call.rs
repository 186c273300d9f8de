//! Asking members to do something, and waiting for their answers.

use crate::error::Result;
use crate::roster::Other;
use crate::state::bell::Bell;
use crate::state::folder::{Desk, State};
use crate::state::records::{Answers, Ask, Audience, Token};
use crate::state::table::{self, Hold, MAX_SLOT, Record};
use crate::sys::{self, Kept};
use cuota_policy::{Bytes, DeviceId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The order of variants is a stored format: only ever append.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Give cached memory back to the driver.
    Trim,
    Compact,
    Suspend,
    Resume,
    /// Move this much live memory to the host.
    Evict {
        #[serde(with = "crate::state::device_ids::One")]
        device: DeviceId,
        bytes: Bytes,
    },
}

impl Request {
    /// Whether only the process's own user, or root, may command it. Others can have memory
    /// evicted only to fill a reservation.
    pub fn is_privileged(self) -> bool {
        matches!(self, Self::Suspend | Self::Resume | Self::Evict { .. })
    }
}

/// Where a member's answers are found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    desk: Desk,
    slot: u32,
    pub token: Token,
}

impl Address {
    pub fn of(other: &Other) -> Self {
        Self {
            desk: other.desk.clone(),
            slot: other.account.card,
            token: other.account.token,
        }
    }
}

/// A request that stands until this is dropped or the process ends.
pub(crate) struct Call {
    id: u64,
    _hold: Hold,
    bell: Option<Bell>,
    answers: BTreeMap<Desk, Kept>,
}

impl Call {
    pub fn post(
        state: &State,
        desk: &Desk,
        asker: Token,
        audience: Audience,
        request: Request,
    ) -> Result<Self> {
        let (id, folder) = (sys::unique(), desk.open()?);
        let hold = Hold::take::<Ask>(&folder, id, 1..=MAX_SLOT)?;
        hold.write(
            &folder,
            &Ask {
                id,
                asker,
                audience,
                request,
            },
        )?;
        Ok(Self {
            id,
            _hold: hold,
            bell: Bell::open(state),
            answers: BTreeMap::new(),
        })
    }

    fn answers_of(&mut self, member: &Address) -> Option<Answers> {
        if self
            .answers
            .get(&member.desk)
            .is_none_or(|kept| kept.get().is_err())
        {
            let file = member.desk.open().ok()?.read(Answers::FILE).ok()??;
            self.answers
                .insert(member.desk.clone(), Kept::new(file).ok()?);
        }
        let (file, _) = self.answers.get(&member.desk)?.get().ok()?;
        table::glance(file, member.slot).filter(|answers: &Answers| answers.token == member.token)
    }

    /// Looks for the member's answer, and rings for it if there is none.
    pub fn poll(&mut self, member: &Address) -> Reply {
        let Answers { done, serial, .. } = self.answers_of(member).unwrap_or_default();
        let succeeded = done
            .into_iter()
            .find_map(|(id, succeeded)| (id == self.id).then_some(succeeded));
        if let (None, Some(bell)) = (succeeded, &self.bell) {
            bell.ring(member.token);
        }
        Reply { succeeded, serial }
    }
}

pub(crate) struct Reply {
    /// `None` until it has answered.
    pub succeeded: Option<bool>,
    /// Changes whenever the member shows a sign of life.
    pub serial: u64,
}
