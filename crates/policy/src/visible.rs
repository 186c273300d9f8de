//! `CUDA_VISIBLE_DEVICES`, read as the driver reads it.

use crate::DeviceId;

/// The positions in `all` of the devices that `list` shows, in its order. An entry is an index or a
/// UUID prefix; one that names no device, or several, ends the list.
pub fn positions(all: &[DeviceId], list: Option<&str>) -> Vec<usize> {
    let Some(list) = list else {
        return (0..all.len()).collect();
    };
    let position = |entry: &str| match entry.strip_prefix("GPU-").or(entry.strip_prefix("MIG-")) {
        Some(digits) => {
            let prefix = format!("GPU-{}", digits.to_ascii_lowercase());
            let mut named =
                (0..all.len()).filter(|index| all[*index].to_string().starts_with(&prefix));
            named.next().filter(|_| named.next().is_none())
        }
        None => entry.parse().ok().filter(|index| *index < all.len()),
    };
    list.split(',').map(str::trim).map_while(position).collect()
}

/// The ordinal that a CUDA program would see for `device`, if `all` is in CUDA's order.
pub fn ordinal(all: &[DeviceId], list: Option<&str>, device: DeviceId) -> Option<u32> {
    let ordinal = positions(all, list)
        .into_iter()
        .position(|index| all[index] == device)?;
    Some(ordinal as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reorders_devices_and_ends_at_its_first_bad_entry() {
        let all = [0xa0, 0xa1, 0xb0].map(|byte| DeviceId([byte; 16]));
        assert_eq!(positions(&all, None), [0, 1, 2]);
        assert_eq!(positions(&all, Some("")), [0; 0]);
        assert_eq!(positions(&all, Some("2, GPU-A1,7,0")), [2, 1]);
        assert_eq!(positions(&all, Some("0,GPU-a,2")), [0]);
        assert_eq!(ordinal(&all, Some("2,0"), all[0]), Some(1));
        assert_eq!(ordinal(&all, Some("2,0"), all[1]), None);
    }
}
