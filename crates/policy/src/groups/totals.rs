//! Keeps reservations within the limits that span several trees or branches: a `total_max` over all
//! devices, and a user's limit over their parts of shared groups.

use super::Group;
use super::protection::{self, portion};
use crate::Bytes;

/// The groups on one device, and the device's size. Every device lists the same groups.
pub type OnDevice = (Vec<Group>, Bytes);

/// Lowers standing `min`s until no group's reservations add up to more than its limit. Admitted
/// jobs keep theirs, and users' `min`s shrink before the administrator's.
pub fn fit_reservations(devices: &mut [OnDevice]) {
    let Some((groups, _)) = devices.first() else {
        return;
    };
    let mut payers: Vec<_> = groups.iter().filter_map(|group| group.billed_to).collect();
    payers.sort_unstable();
    payers.dedup();
    let totals = groups.iter().enumerate();
    let totals: Vec<_> = totals
        .filter_map(|(index, group)| Some((index, group.total_max?)))
        .collect();
    for payer in payers.into_iter().rev() {
        for device in devices.chunks_mut(1) {
            if let Some(max) = device[0].0[payer].max {
                shrink(device, payer, max);
            }
        }
    }
    for (index, total) in totals.into_iter().rev() {
        shrink(devices, index, total);
    }
}

/// What `group` and everything under its limits would reserve on all devices if no `total_max` applied.
pub fn wanted(devices: &[OnDevice], group: usize) -> Bytes {
    let on_device = |(groups, size): &OnDevice| {
        let uncapped = |group: &Group| Group {
            total_max: None,
            ..*group
        };
        let groups: Vec<_> = groups.iter().map(uncapped).collect();
        sum(&groups, group, &protection::mins(&groups, *size))
    };
    devices.iter().map(on_device).sum()
}

/// The `mins` of `top` and of the groups billed to anything under it.
fn sum(groups: &[Group], top: usize, mins: &[Bytes]) -> Bytes {
    let inside = under(groups, top);
    let is_branch = |index: &usize| {
        inside[*index] && groups[*index].parent.is_none_or(|parent| !inside[parent])
    };
    (0..groups.len())
        .filter(is_branch)
        .map(|index| mins[index])
        .sum()
}

/// For each group, whether the limits of `top` cover it.
fn under(groups: &[Group], top: usize) -> Vec<bool> {
    let mut inside = vec![false; groups.len()];
    for (index, group) in groups.iter().enumerate() {
        inside[index] = index == top
            || group
                .parent
                .into_iter()
                .chain(group.billed_to)
                .any(|above| inside[above]);
    }
    inside
}

fn shrink(devices: &mut [OnDevice], top: usize, limit: Bytes) {
    let tiers = devices
        .iter()
        .map(|(groups, size)| protection::tiers(groups, *size));
    let tiers: Vec<_> = tiers.collect();
    let [admitted, imposed, all] = [0, 1, 2].map(|tier| {
        let each = devices.iter().zip(&tiers);
        each.map(|((groups, _), tiers)| sum(groups, top, &tiers[tier]))
            .sum::<Bytes>()
    });
    if all <= limit {
        return;
    }
    for ((groups, _), [first, second, third]) in devices.iter_mut().zip(tiers) {
        let inside = under(groups, top);
        for (index, group) in groups.iter_mut().enumerate() {
            let share = first[index]
                + portion(
                    second[index] - first[index],
                    imposed - admitted,
                    limit - admitted,
                )
                + portion(third[index] - second[index], all - imposed, limit - imposed);
            if inside[index] {
                group.min = group.min.map(|min| min.min(share));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn child(parent: usize, min: u64) -> Group {
        Group {
            parent: Some(parent),
            min: (min > 0).then_some(Bytes(min)),
            ..Group::default()
        }
    }

    /// The effective `min`s below the root, on the first of `count` like devices of 100 bytes.
    fn fitted(count: usize, below_root: &[Group]) -> Vec<u64> {
        let mut devices = vec![([&[Group::default()], below_root].concat(), Bytes(100)); count];
        fit_reservations(&mut devices);
        protection::mins(&devices[0].0, Bytes(100))[1..]
            .iter()
            .map(|min| min.0)
            .collect()
    }

    #[test]
    fn mins_on_several_devices_share_the_total() {
        let groups = [
            Group {
                total_max: Some(Bytes(16)),
                ..child(0, 0)
            },
            child(1, 12),
            child(0, 30),
        ];
        assert_eq!(fitted(1, &groups), [12, 12, 30]);
        assert_eq!(fitted(2, &groups), [8, 8, 30]);
    }

    #[test]
    fn a_users_min_shrinks_before_the_administrators_and_an_admitted_job_keeps_all() {
        let groups = |total| {
            [
                Group {
                    total_max: Some(Bytes(total)),
                    ..child(0, 0)
                },
                Group {
                    reserved: Bytes(10),
                    ..child(1, 0)
                },
                Group {
                    is_imposed: true,
                    ..child(1, 10)
                },
                child(1, 20),
            ]
        };
        assert_eq!(fitted(2, &groups(50)), [25, 10, 10, 5]);
        assert_eq!(fitted(2, &groups(30)), [15, 10, 5, 0]);
    }

    #[test]
    fn a_users_mins_inside_and_outside_a_shared_group_share_the_users_max() {
        let user = Group {
            max: Some(Bytes(30)),
            ..child(0, 0)
        };
        let part_of_shared = Group {
            billed_to: Some(1),
            ..child(3, 30)
        };
        assert_eq!(
            fitted(1, &[user, child(1, 30), child(0, 0), part_of_shared]),
            [15; 4]
        );
    }
}
