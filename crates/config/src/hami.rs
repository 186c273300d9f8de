//! The variables that HAMi's device plugin sets in a Kubernetes container.
//!
//! They limit, together, all the processes that name the same shared cache. Here those become one
//! group. The cache file itself is never touched: HAMi's monitor maps it.

use super::parse::{self, BadValue};
use super::{Limit, Settings};
use crate::GroupPath;
use cuota_policy::{Bytes, DeviceId};
use std::collections::BTreeMap;

const LIMIT: &str = "CUDA_DEVICE_MEMORY_LIMIT";

#[derive(Clone, Debug, Default)]
pub(crate) struct Hami {
    every_device: Option<Bytes>,
    /// By position in the container's list of devices.
    by_position: BTreeMap<usize, Bytes>,
    /// That list, if it is known.
    devices: Option<Vec<DeviceId>>,
    /// `CUDA_VISIBLE_DEVICES`, to go by if it is not.
    visible: Option<String>,
    cache: String,
    /// How far down the process's path its group is.
    pub depth: usize,
}

impl Hami {
    /// Takes note of a variable that is set, if it is one of these.
    pub fn note(
        &mut self,
        name: &str,
        value: &str,
        warnings: &mut Vec<String>,
    ) -> Result<(), BadValue> {
        let size = || Ok(Some(parse::size(value)?).filter(|size| *size > Bytes::ZERO));
        let position = name
            .strip_prefix(LIMIT)
            .and_then(|rest| rest.strip_prefix('_')?.parse().ok());
        match (name, position) {
            (_, Some(position)) => self
                .by_position
                .extend(size()?.map(|size| (position, size))),
            (LIMIT, _) => self.every_device = size()?,
            ("CUDA_DEVICE_MEMORY_SHARED_CACHE", _) => self.cache = value.to_owned(),
            ("CUDA_VISIBLE_DEVICES", _) => self.visible = Some(value.to_owned()),
            // The plugin writes this list in the order in which it numbers the limits.
            ("NVIDIA_VISIBLE_DEVICES", _) => {
                self.devices = value
                    .split(',')
                    .map(|id| DeviceId::parse(id.trim()))
                    .collect()
            }
            // The plugin always sets it, to 0 or 100 if there is no limit.
            ("CUDA_DEVICE_SM_LIMIT", _) if !matches!(value, "0" | "100") => {
                warnings.push(format!(
                    "{name} is not enforced: cuota limits memory, not computing"
                ));
            }
            ("CUDA_OVERSUBSCRIBE", _) if parse::switch(value) != Ok(false) => {
                warnings.push(format!(
                    "{name} is ignored: cuota does not let host memory stand in for GPU memory past a limit"
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn is_set(&self) -> bool {
        self.every_device.is_some() || !self.by_position.is_empty()
    }

    /// `group` as it stands under `top` once the container's group has been put between them.
    pub fn nest(&mut self, top: &GroupPath, group: &GroupPath) -> Result<GroupPath, BadValue> {
        if !self.is_set() {
            return Ok(group.clone());
        }
        let container = match self.cache.as_str() {
            "" => top.join("hami")?,
            cache => top.join(&format!("hami-{:08x}", crc32fast::hash(cache.as_bytes())))?,
        };
        self.depth = container.depth();
        if container.contains(group) {
            return Ok(group.clone());
        }
        container.join(
            &group
                .names()
                .skip(top.depth())
                .collect::<Vec<_>>()
                .join("/"),
        )
    }

    pub fn limit(&self) -> Limit {
        let at = |position: usize| self.by_position.get(&position).copied();
        if let Some(devices) = &self.devices {
            let listed = devices
                .iter()
                .enumerate()
                .filter_map(|(position, id)| Some((*id, at(position)?)));
            return Limit::per_device(listed).otherwise(self.every_device);
        }
        let smallest = self
            .by_position
            .values()
            .copied()
            .chain(self.every_device)
            .min();
        // A device chosen by UUID could be at any position.
        let of_entry = |entry: &str| entry.trim().parse().map_or(smallest, at);
        let by_ordinal: Vec<_> = match &self.visible {
            Some(visible) if !self.by_position.is_empty() => {
                (0..).zip(visible.split(',').map(of_entry)).collect()
            }
            _ => self
                .by_position
                .iter()
                .map(|(position, size)| (*position as u32, Some(*size)))
                .collect(),
        };
        Limit::per_ordinal(
            by_ordinal
                .into_iter()
                .filter_map(|(ordinal, size)| Some((ordinal, size?))),
        )
        .otherwise(self.every_device)
    }
}

impl Settings {
    /// Whether a limit goes by the container's list of devices, which the environment does not give.
    pub fn wants_device_list(&self) -> bool {
        self.hami.devices.is_none() && !self.hami.by_position.is_empty()
    }

    /// `devices` are in the order of NVML's indices.
    pub fn set_device_list(&mut self, devices: &[DeviceId]) {
        if self.wants_device_list() && !devices.is_empty() {
            self.hami.devices = Some(devices.to_vec());
        }
    }
}
