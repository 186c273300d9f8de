use super::*;

const DEVICE: Bytes = Bytes(100);

fn under(parent: usize) -> Group {
    Group {
        parent: Some(parent),
        ..Group::default()
    }
}

fn some(bytes: u64) -> Option<Bytes> {
    Some(Bytes(bytes))
}

fn tree(below_root: &[Group]) -> Tree {
    Tree::new([&[Group::default()], below_root].concat(), DEVICE)
}

fn all_bounds(tree: &Tree, leaf: usize, outside: u64) -> Vec<Bound> {
    let (device, reserved) = tree.device_bounds(leaf, Bytes(outside));
    tree.bounds(leaf)
        .into_iter()
        .chain([device])
        .chain(reserved)
        .collect()
}

fn room(tree: &Tree, leaf: usize, outside: u64) -> u64 {
    all_bounds(tree, leaf, outside)
        .iter()
        .map(|bound| bound.room.0)
        .min()
        .unwrap()
}

fn refuser(tree: &Tree, leaf: usize, bytes: u64) -> Option<(usize, Cause)> {
    let bound = all_bounds(tree, leaf, 0)
        .into_iter()
        .find(|bound| bound.room.0 < bytes);
    bound.map(|bound| (bound.group, bound.cause))
}

#[test]
fn a_refusal_names_the_lowest_group_that_the_charge_does_not_fit() {
    let tree = tree(&[
        Group {
            max: some(50),
            ..under(0)
        },
        Group {
            max: some(30),
            own: Bytes(10),
            ..under(1)
        },
        Group {
            own: Bytes(35),
            ..under(1)
        },
    ]);
    assert_eq!(refuser(&tree, 2, 5), None);
    assert_eq!(refuser(&tree, 2, 6), Some((1, Cause::Max)));
    assert_eq!(refuser(&tree, 2, 21), Some((2, Cause::Max)));
    assert_eq!(tree.tightest(2), Some((2, Bytes(30))));
}

#[test]
fn only_its_holder_can_allocate_into_a_reservation() {
    let tree = tree(&[
        Group {
            min: some(40),
            own: Bytes(10),
            ..under(0)
        },
        Group {
            own: Bytes(20),
            ..under(0)
        },
    ]);
    assert_eq!([room(&tree, 2, 0), room(&tree, 2, 15)], [40, 25]);
    assert_eq!(refuser(&tree, 2, 41), Some((0, Cause::Reserved)));
    assert_eq!([room(&tree, 1, 0), tree.guaranteed(1).0], [70, 30]);
}

#[test]
fn children_who_claim_too_much_share_in_proportion_after_admitted_jobs() {
    let tree = tree(&[
        Group {
            min: some(40),
            low: some(20),
            ..under(0)
        },
        Group {
            min: some(30),
            low: some(10),
            ..under(1)
        },
        Group {
            min: some(60),
            low: some(30),
            ..under(1)
        },
        Group {
            reserved: Bytes(10),
            ..under(1)
        },
    ]);
    assert_eq!(
        [2, 3, 4].map(|index| tree.figures(index).min.0),
        [10, 20, 10]
    );
    assert_eq!([2, 3].map(|index| tree.figures(index).low.0), [5, 15]);
}

#[test]
fn a_reservation_is_no_larger_than_the_limit_above_it() {
    let tree = tree(&[
        Group {
            max: some(25),
            ..under(0)
        },
        Group {
            min: some(90),
            ..under(1)
        },
        under(0),
    ]);
    assert_eq!(room(&tree, 3, 0), 75);
}

#[test]
fn a_users_limit_covers_their_part_of_a_shared_group() {
    let tree = tree(&[
        Group {
            max: some(30),
            own: Bytes(10),
            ..under(0)
        },
        Group {
            max: some(80),
            ..under(0)
        },
        Group {
            billed_to: Some(1),
            own: Bytes(15),
            ..under(2)
        },
    ]);
    assert_eq!(
        [refuser(&tree, 1, 6), refuser(&tree, 3, 6)],
        [Some((1, Cause::Max)); 2]
    );
    assert_eq!(
        [tree.figures(0).current, tree.figures(1).current],
        [Bytes(25); 2]
    );
}

#[test]
fn a_lent_reservation_is_open_to_the_borrower() {
    let tree = tree(&[
        Group {
            min: some(70),
            own: Bytes(10),
            is_lent: true,
            ..under(0)
        },
        under(0),
    ]);
    assert_eq!(room(&tree, 2, 0), 90);
}

#[test]
fn a_users_claim_takes_only_what_the_administrators_leave() {
    let imposed = |parent, min| Group {
        min: some(min),
        is_imposed: true,
        ..under(parent)
    };
    let tree = tree(&[
        imposed(0, 30),
        imposed(1, 20),
        imposed(1, 40),
        Group {
            min: some(100),
            ..under(0)
        },
    ]);
    assert_eq!(
        [1, 2, 3, 4].map(|index| tree.figures(index).min.0),
        [30, 10, 20, 70]
    );
}

#[test]
fn a_total_counts_the_other_devices() {
    let tree = tree(&[Group {
        total_max: some(50),
        elsewhere: Bytes(45),
        ..under(0)
    }]);
    assert_eq!(
        [refuser(&tree, 1, 5), refuser(&tree, 1, 6)],
        [None, Some((1, Cause::TotalMax))]
    );
}

#[test]
fn whatever_fits_keeps_every_limit_and_leaves_every_guarantee_whole() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let maybe = |rng: &mut fastrand::Rng| rng.bool().then(|| Bytes(rng.u64(..80)));
        let mut groups = vec![Group::default()];
        for index in 1..rng.usize(2..10) {
            groups.push(Group {
                max: maybe(&mut rng),
                min: maybe(&mut rng),
                ..under(rng.usize(..index))
            });
        }
        for _ in 0..40 {
            let leaf = rng.usize(..groups.len());
            let fits = room(&Tree::new(groups.clone(), DEVICE), leaf, 0);
            groups[leaf].own += Bytes(rng.u64(..=fits));
            let tree = Tree::new(groups.clone(), DEVICE);
            for (index, group) in groups.iter().enumerate() {
                assert!(
                    tree.figures(index).current <= group.max.unwrap_or(DEVICE),
                    "seed {seed}"
                );
                assert!(
                    room(&tree, index, 0) >= tree.figures(index).unused.0,
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn a_later_users_min_gets_only_what_the_earlier_ones_leave() {
    let asks = |parent, min, rank| Group {
        min: some(min),
        rank,
        ..under(parent)
    };
    let tree = tree(&[
        under(0),
        under(0),
        asks(2, 100, 1),
        asks(1, 60, 0),
        asks(1, 10, 2),
    ]);
    assert_eq!(
        [3, 4, 5].map(|index| tree.figures(index).min.0),
        [40, 60, 0]
    );
}
