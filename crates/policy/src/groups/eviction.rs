//! Chooses whose live memory is evicted to the host when a group needs room.

use super::{Figures, Group, Tree};
use crate::Bytes;
use std::time::Duration;

/// A process that can move memory to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder {
    pub group: usize,
    pub evictable: Bytes,
    pub idle: Duration,
}

/// What each of `holders` gives up so that `needed` comes free in the group `scope`, for a member of
/// the group `asker` if there is one. The sum falls short when nothing more may be taken.
///
/// Only holders inside `scope` give, longest idle first. No group below it is taken under its `min`,
/// nor under its `low` while anything else is left. The groups around the asker lose nothing by the
/// exchange, so their protection does not apply. No member of the asker's own reservation is evicted.
pub fn plan(
    tree: &Tree,
    scope: usize,
    asker: Option<usize>,
    needed: Bytes,
    holders: &[Holder],
) -> Vec<Bytes> {
    let around_asker: Vec<_> = asker
        .into_iter()
        .flat_map(|asker| tree.lineage(asker))
        .collect();
    let entitled = asker.and_then(|asker| tree.nearest_reservation(asker));
    let may_give = |holder: &Holder| {
        tree.covers(scope, holder.group)
            && entitled.is_none_or(|own| !tree.covers(own, holder.group))
    };
    let above_scope: Vec<_> = tree.lineage(scope).collect();
    let mut order: Vec<_> = (0..holders.len())
        .filter(|index| may_give(&holders[*index]))
        .collect();
    order.sort_by_key(|index| std::cmp::Reverse(holders[*index].idle));

    let mut given = vec![Bytes::ZERO; holders.len()];
    let mut lost = vec![Bytes::ZERO; tree.groups.len()];
    let mut needed = needed;
    for spares_low in [true, false] {
        for &index in &order {
            let holder = holders[index];
            let shields = || {
                tree.lineage(holder.group)
                    .filter(|group| !above_scope.contains(group) && !around_asker.contains(group))
            };
            let unshielded = shields().map(|group| {
                tree.figures[group].current
                    - lost[group]
                    - shielded(&tree.groups[group], &tree.figures[group], spares_low)
            });
            let gives = unshielded.fold(needed.min(holder.evictable - given[index]), Bytes::min);
            shields().for_each(|group| lost[group] += gives);
            given[index] += gives;
            needed -= gives;
        }
    }
    given
}

/// What eviction must leave a group. A `min` or `low` that only sums its children's protects only them.
fn shielded(group: &Group, figures: &Figures, spares_low: bool) -> Bytes {
    let min = if group.has_min() {
        figures.min
    } else {
        Bytes::ZERO
    };
    let low = if spares_low && group.low.is_some() {
        figures.low
    } else {
        Bytes::ZERO
    };
    min.max(low)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(parent: usize, own: u64) -> Group {
        Group {
            parent: Some(parent),
            own: Bytes(own),
            ..Group::default()
        }
    }

    /// Every group but the root has one holder of all its memory, idle for as many seconds as its index.
    fn given(below_root: &[Group], scope: usize, asker: Option<usize>, needed: u64) -> Vec<u64> {
        let holder = |(index, group): (usize, &Group)| Holder {
            group: index,
            evictable: group.own,
            idle: Duration::from_secs(index as u64),
        };
        let holders: Vec<_> = (1..).zip(below_root).map(holder).collect();
        let tree = Tree::new([&[Group::default()], below_root].concat(), Bytes(100));
        plan(&tree, scope, asker, Bytes(needed), &holders)
            .iter()
            .map(|bytes| bytes.0)
            .collect()
    }

    #[test]
    fn the_longest_idle_gives_first_and_only_inside_the_group_that_refused() {
        let groups = [group(0, 0), group(1, 20), group(1, 20), group(0, 30)];
        assert_eq!(given(&groups, 1, None, 25), [0, 5, 20, 0]);
    }

    #[test]
    fn low_yields_when_nothing_else_is_left_and_min_never_does() {
        let groups = [
            group(0, 10),
            Group {
                low: Some(Bytes(15)),
                ..group(0, 20)
            },
            Group {
                min: Some(Bytes(25)),
                ..group(0, 30)
            },
        ];
        assert_eq!(given(&groups, 0, None, 20), [10, 5, 5]);
        assert_eq!(given(&groups, 0, None, 60), [10, 20, 5]);
    }

    #[test]
    fn a_parents_min_shields_its_children_together_but_not_from_each_other() {
        let parent = Group {
            min: Some(Bytes(40)),
            ..group(0, 0)
        };
        let groups = [
            parent,
            Group {
                min: Some(Bytes(30)),
                ..group(1, 5)
            },
            group(1, 40),
            Group {
                min: Some(Bytes(20)),
                ..group(0, 0)
            },
        ];
        assert_eq!(given(&groups, 0, Some(4), 20), [0, 0, 5, 0]);
        assert_eq!(given(&groups, 0, Some(2), 20), [0, 0, 20, 0]);
    }

    #[test]
    fn a_lowered_max_outranks_the_groups_own_min() {
        let groups = [Group {
            min: Some(Bytes(50)),
            max: Some(Bytes(20)),
            ..group(0, 50)
        }];
        assert_eq!(given(&groups, 1, None, 30), [30]);
    }
}
