//! Old names, for callers that have not moved yet.

use super::{AccountId, Member, Requests};
use crate::format::Request;

impl Member {
    pub fn seat(&self, device: cuota_config::DeviceInfo) -> crate::error::Result<AccountId> {
        self.account(device)
    }
}

impl Requests {
    pub fn kinds(&mut self) -> impl Iterator<Item = Request> + use<> {
        let mut kinds = Vec::new();
        self.serve(|request| {
            kinds.push(request);
            true
        });
        kinds.into_iter()
    }

    pub fn fail(&mut self, kind: Request) {
        for (record, succeeded) in &mut self.0 {
            *succeeded &= record.request != kind;
        }
    }
}
