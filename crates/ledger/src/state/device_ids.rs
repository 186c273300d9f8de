//! Stores a device's UUID as its sixteen bytes, for `#[serde(with)]`.

use cuota_policy::{Bytes, DeviceId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeviceId")]
pub struct One(pub [u8; 16]);

/// Devices, each with an amount.
pub struct Amounts;

impl Amounts {
    pub fn serialize<S: Serializer>(list: &[(DeviceId, Bytes)], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(list.iter().map(|(id, bytes)| (id.0, bytes)))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(
        from: D,
    ) -> Result<Vec<(DeviceId, Bytes)>, D::Error> {
        let list = Vec::deserialize(from)?;
        Ok(list
            .into_iter()
            .map(|(id, bytes)| (DeviceId(id), bytes))
            .collect())
    }
}
