//! Shares a parent's protection among children who claim more than it has.

use super::Group;
use crate::Bytes;

/// Each group's effective `min`: admitted jobs first, then the administrator's, then users' claims
/// in the order of their ranks.
pub(super) fn mins(groups: &[Group], capacity: Bytes) -> Vec<Bytes> {
    over_imposed(groups, capacity, &imposed_mins(groups, capacity))
}

/// The effective `min`s with only admitted jobs, with the administrator's too, and with everybody's.
pub(super) fn tiers(groups: &[Group], capacity: Bytes) -> [Vec<Bytes>; 3] {
    let admitted = share(groups, capacity, |index| (None, groups[index].reserved));
    let imposed = imposed_mins(groups, capacity);
    let all = over_imposed(groups, capacity, &imposed);
    [admitted, imposed, all]
}

fn imposed_mins(groups: &[Group], capacity: Bytes) -> Vec<Bytes> {
    share(groups, capacity, |index| {
        let group = &groups[index];
        (group.min.filter(|_| group.is_imposed), group.reserved)
    })
}

fn over_imposed(groups: &[Group], capacity: Bytes, imposed: &[Bytes]) -> Vec<Bytes> {
    // `of_user` gives a user's `min` if it takes part, and how much of it is already served.
    let with = |of_user: &dyn Fn(usize) -> (Option<Bytes>, Bytes)| {
        share(groups, capacity, |index| match groups[index] {
            Group {
                min: min @ Some(_),
                is_imposed: true,
                ..
            } => (min, imposed[index]),
            Group { reserved, .. } => {
                let (min, served) = of_user(index);
                (min, served.max(reserved))
            }
        })
    };
    let together = with(&|index| (groups[index].min, Bytes::ZERO));
    let last = groups.iter().map(|group| group.rank).max().unwrap_or(0);
    let is_met = |(group, min): (&Group, &Bytes)| group.min <= Some(*min);
    if last == 0 || groups.iter().zip(&together).all(is_met) {
        return together;
    }
    (0..=last).fold(together, |earlier, rank| {
        with(&|index| match groups[index] {
            Group { min: None, .. } => (None, Bytes::ZERO),
            group if group.rank < rank => (group.min, earlier[index]),
            group => (group.min.filter(|_| group.rank == rank), Bytes::ZERO),
        })
    })
}

/// Each group's effective protection. `wanted` gives what it declares, and the firm part that is
/// served before anything is shared.
pub(super) fn share(
    groups: &[Group],
    capacity: Bytes,
    wanted: impl Fn(usize) -> (Option<Bytes>, Bytes),
) -> Vec<Bytes> {
    let mut effective = vec![Bytes::ZERO; groups.len()];
    if (0..groups.len()).all(|index| wanted(index) == (None, Bytes::ZERO)) {
        return effective;
    }

    let mut ceilings = Vec::with_capacity(groups.len());
    for group in groups {
        let payer = group.billed_to.map_or(capacity, |payer| ceilings[payer]);
        ceilings.push(group.ceiling().map_or(payer, |own: Bytes| own.min(payer)));
    }

    let mut claims = vec![Claim::default(); groups.len()];
    let mut of_children = claims.clone();
    for (index, group) in groups.iter().enumerate().rev() {
        let (declared, reserved) = wanted(index);
        let firm = reserved.max(of_children[index].firm).min(ceilings[index]);
        let whole = declared.unwrap_or(of_children[index].whole);
        claims[index] = Claim {
            firm,
            whole: whole.min(ceilings[index]).max(firm),
        };
        if let Some(parent) = group.parent {
            of_children[parent].firm += firm;
            of_children[parent].whole += claims[index].whole;
        }
    }

    for (index, group) in groups.iter().enumerate() {
        let Claim { firm, whole } = claims[index];
        effective[index] = match group.parent {
            Some(parent) => {
                let (budget, all) = (effective[parent], of_children[parent]);
                portion(firm, all.firm, budget)
                    + portion(whole - firm, all.whole - all.firm, budget - all.firm)
            }
            None => whole,
        };
    }
    effective
}

#[derive(Clone, Copy, Default)]
struct Claim {
    firm: Bytes,
    whole: Bytes,
}

pub(super) fn portion(claim: Bytes, all_claims: Bytes, budget: Bytes) -> Bytes {
    if all_claims <= budget {
        claim
    } else {
        claim.scaled(budget.0, all_claims.0)
    }
}
