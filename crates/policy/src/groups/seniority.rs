//! The order in which users' reservations are served when they do not all fit: first come first.

/// Each rank costs a pass over the groups. Reservations past the last one share it.
const LAST_RANK: u8 = 63;

/// Ranks reservations, given as when each was made and whose it is. Those that one user made with
/// nobody else's in between have the same rank, as do those made at the same time.
pub fn ranks(reservations: &[(u64, u32)]) -> Vec<u8> {
    let mut order: Vec<_> = (0..reservations.len()).collect();
    order.sort_by_key(|index| reservations[*index]);
    let mut ranks = vec![0; reservations.len()];
    let (mut rank, mut has_one_owner) = (0, true);
    for pair in order.windows(2) {
        let [(earlier, first_owner), (time, owner)] = [0, 1].map(|at| reservations[pair[at]]);
        has_one_owner &= owner == first_owner;
        if time > earlier && !has_one_owner {
            (rank, has_one_owner) = (LAST_RANK.min(rank + 1), true);
        }
        ranks[pair[1]] = rank;
    }
    ranks
}

#[test]
fn a_rank_ends_where_another_user_comes_later() {
    assert_eq!(ranks(&[(9, 1), (1, 1), (2, 1), (5, 2)]), [2, 0, 0, 1]);
    assert_eq!(ranks(&[(0, 1), (0, 2), (5, 2)]), [0, 0, 1]);
    let alternating: Vec<_> = (0..300).map(|time| (time, time as u32 % 2)).collect();
    assert_eq!(ranks(&alternating)[299], LAST_RANK);
}
