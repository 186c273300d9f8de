//! The variables that HAMi's device plugin sets in a Kubernetes container.
//!
//! They limit, together, all the processes that name the same shared cache. Here those processes
//! become one group. The cache file itself is never touched, because HAMi's monitor maps it.

use crate::parse::{self, BadValue};
use crate::{GroupPath, Limit};
use cuota_policy::{Bytes, DeviceId};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub(crate) struct Hami {
    every_device: Option<Bytes>,
    /// A key is a position in `devices`, the container's list.
    by_position: BTreeMap<u32, Bytes>,
    pub devices: Option<Vec<DeviceId>>,
    /// `CUDA_VISIBLE_DEVICES` maps ordinals to positions while `devices` is unknown.
    visible: Option<String>,
    cache: String,
    /// The container's group is at this depth of the process's path.
    pub depth: usize,
}

impl Hami {
    /// Does nothing if the variable is not one of HAMi's.
    pub fn apply_variable(
        &mut self,
        name: &str,
        value: &str,
        warnings: &mut Vec<String>,
    ) -> Result<(), BadValue> {
        let size = || Ok(Some(parse::size(value)?).filter(|size| *size > Bytes::ZERO));
        let mut warn = |text| warnings.push(format!("{name} {text}"));
        match name {
            "CUDA_DEVICE_MEMORY_LIMIT" => self.every_device = size()?,
            "CUDA_DEVICE_MEMORY_SHARED_CACHE" => self.cache = value.to_owned(),
            "CUDA_VISIBLE_DEVICES" => self.visible = Some(value.to_owned()),
            // The plugin writes this list in the order in which it numbers the limits.
            "NVIDIA_VISIBLE_DEVICES" => {
                let ids = value.split(',').map(str::trim);
                self.devices = ids.map(DeviceId::parse).collect();
            }
            // The plugin always sets this variable, to 0 or 100 if there is no limit.
            "CUDA_DEVICE_SM_LIMIT" if !matches!(value, "0" | "100") => {
                warn("is not enforced: cuota limits memory, not computing")
            }
            "CUDA_OVERSUBSCRIBE" if parse::switch(value) != Ok(false) => warn(
                "is ignored: cuota does not let host memory stand in for GPU memory past a limit",
            ),
            _ => {
                let suffix = name.strip_prefix("CUDA_DEVICE_MEMORY_LIMIT_");
                if let Some(Ok(position)) = suffix.map(str::parse) {
                    self.by_position.extend(Some(position).zip(size()?));
                }
            }
        }
        Ok(())
    }

    pub fn wants_device_list(&self) -> bool {
        self.devices.is_none() && !self.by_position.is_empty()
    }

    /// Inserts the container's group into the path `group`, directly below its ancestor `top`.
    pub fn nest(&mut self, top: &GroupPath, group: GroupPath) -> Result<GroupPath, BadValue> {
        if self.every_device.is_none() && self.by_position.is_empty() {
            return Ok(group);
        }
        let container = match self.cache.as_str() {
            "" => top.join("hami")?,
            cache => top.join(&format!("hami-{:08x}", crc32fast::hash(cache.as_bytes())))?,
        };
        self.depth = container.depth();
        if container.contains(&group) {
            return Ok(group);
        }
        let below: Vec<_> = group.names().skip(top.depth()).collect();
        container.join(&below.join("/"))
    }

    pub fn limit(&self) -> Limit {
        let at = |position| self.by_position.get(&position).copied();
        let listed = match (&self.devices, &self.visible) {
            (Some(devices), _) => {
                let devices = (0..).zip(devices);
                Limit::per_device(devices.filter_map(|(position, id)| Some((*id, at(position)?))))
            }
            (None, Some(visible)) if !self.by_position.is_empty() => {
                // A device that is named by UUID could be at any position, so it gets the smallest limit.
                let smallest = self.by_position.values().chain(&self.every_device).min();
                let size = |entry: &str| entry.trim().parse().map_or(smallest.copied(), at);
                let entries = (0..).zip(visible.split(','));
                Limit::per_ordinal(entries.filter_map(|(n, entry)| Some((n, size(entry)?))))
            }
            _ => Limit::per_ordinal(self.by_position.clone()),
        };
        listed.otherwise(self.every_device)
    }
}
