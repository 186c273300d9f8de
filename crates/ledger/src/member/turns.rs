//! A turn-taker's part in the ledger: it publishes its turn, reads the others', and asks one to give way.

use super::{AccountId, Member};
use crate::format::{Account, Audience, MemberId, Request};
use crate::os;
use crate::replica::{Replica, Sweep};
use crate::request::{Address, OpenRequest};
use cuota_config::DeviceInfo;
use cuota_policy::Bytes;
use cuota_policy::turns::{Other, Ticket, Turn};

/// A request that is open until this is dropped.
pub struct AskedToGiveWay {
    request: OpenRequest,
    address: Address,
}

impl AskedToGiveWay {
    pub fn member(&self) -> MemberId {
        self.address.member
    }

    /// Whether it has made the room, once it has replied.
    pub fn poll(&mut self) -> Option<bool> {
        self.request.poll(&self.address).0
    }
}

/// The other turn-takers. Each can yield only if it is in the group `scope`, and one inside a reservation
/// only if that group is narrower than the machine: the room that it leaves stays reserved.
fn turn_takers(
    replica: &mut Replica,
    device: &DeviceInfo,
    scope: impl Fn(usize) -> usize,
) -> Vec<Other> {
    let tree = replica.tree(device);
    let all = replica.processes_on(device.id);
    let others = all
        .filter(|(_, usage)| usage.turn.takes_turns())
        .map(|(other, usage)| {
            let scope = scope(other.node);
            let helps = tree.covers(scope, other.node)
                && (scope != 0 || tree.reservation(other.node).is_none());
            Other {
                member: other.member.id,
                turn: usage.turn,
                yieldable: if helps {
                    other.account.held - usage.turn.immovable
                } else {
                    Bytes::ZERO
                },
                is_silent: false,
                is_resting: false,
            }
        });
    others.collect()
}

impl Member {
    pub fn new_ticket(&self, was_idle: bool) -> Ticket {
        Ticket::new(os::since_epoch(), self.id, was_idle)
    }

    pub fn publish_turn(&self, id: AccountId, turn: Turn) {
        self.with(id, |inner, _| {
            let published = &mut inner.figures[id.0].published;
            published.usage.turn = turn;
            inner.registration.write_usage(id.0, *published);
        });
    }

    /// The other turn-takers on the device, each with what it could add to the room under the nearest bound.
    pub fn turn_takers(&self, id: AccountId, device_free: Option<Bytes>) -> Vec<Other> {
        self.read(id, Sweep::IfDue, |inner, device| {
            let tree = inner.replica.tree(device);
            let bounds = inner.replica.bounds(&tree, device, device_free).into_iter();
            let tighter = bounds.filter(|bound| device_free.is_none_or(|free| bound.room <= free));
            let scope = tighter
                .min_by_key(|bound| bound.room)
                .map_or(0, |bound| bound.group);
            turn_takers(&mut inner.replica, device, |_| scope)
        })
    }

    /// What the device would have free, and the room that the groups would leave, if the other turn-takers gave way.
    pub fn room_after_turns(&self, id: AccountId, device_free: Bytes) -> Option<(Bytes, Bytes)> {
        self.read(id, Sweep::IfDue, |inner, device| {
            let replica = &mut inner.replica;
            let tree = replica.tree(device);
            let own = tree
                .tightest(replica.layout.leaf)
                .map_or(0, |(group, _)| group);
            let others = turn_takers(replica, device, |node| {
                if tree.covers(own, node) { own } else { 0 }
            });
            let kept = |account: &Account| {
                let other = others.iter().find(|other| other.member == account.member);
                account.held - other.map_or(Bytes::ZERO, |other| other.yieldable)
            };
            let free = device_free + others.iter().map(|other| other.yieldable).sum();
            let tree = replica.tree_of(device, false, kept);
            let bounds = replica.bounds(&tree, device, Some(device_free));
            Some((
                free,
                bounds.iter().map(|bound| bound.room).fold(free, Bytes::min),
            ))
        })
    }

    /// `None` if the request could not be posted.
    pub fn ask_to_give_way(
        &self,
        id: AccountId,
        other: MemberId,
        bytes: Bytes,
        ticket: Ticket,
    ) -> Option<AskedToGiveWay> {
        self.with(id, |inner, device| {
            inner.stay_attached();
            let address = Address::of(&inner.replica.others().find(|it| it.member.id == other)?);
            let (state, dir, device) = (
                &inner.registration.state,
                &inner.registration.dir,
                device.id,
            );
            let request = Request::GiveWay {
                device,
                bytes,
                ticket,
            };
            let request =
                OpenRequest::post(state, dir, self.id, Audience::Member(other), request).ok()?;
            Some(AskedToGiveWay { request, address })
        })?
    }
}
