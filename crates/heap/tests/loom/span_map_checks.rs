//! Spans of different arenas share cells, and are listed and removed under different locks.

use crate::check::{always_holds, weaken_each};
use crate::span_map::{Owner, SpanMap};
use cuota_policy::alloc::SpanId;
use cuota_policy::alloc::classes::SHORTEST_SPAN;
use cuota_policy::{Bytes, DeviceAddr};
use std::sync::Arc;

const LEN: Bytes = Bytes(SHORTEST_SPAN.0 + 1536);

/// Three spans side by side. Each shares a cell with the next.
fn spans() -> [(DeviceAddr, Owner); 3] {
    let owners = [(0, 0, 0), (63, 7, (1 << 20) - 2), (5, 3, 9)];
    std::array::from_fn(|n| {
        let (pool, arena, span) = owners[n];
        let base = DeviceAddr((1 << 46) + 512 + n as u64 * LEN.0);
        (base, Owner::new(pool, arena, SpanId(span)).unwrap())
    })
}

fn owners_of_ends(map: &SpanMap, base: DeviceAddr) -> [Option<Owner>; 2] {
    [base, base + Bytes(LEN.0 - 1)].map(|addr| map.get(addr))
}

#[test]
fn neighbours_that_share_a_cell_are_told_apart() {
    loom::model(|| {
        let (map, spans) = (SpanMap::default(), spans());
        for n in [2, 0, 1] {
            map.insert(spans[n].0, LEN, spans[n].1);
        }
        for (base, owner) in spans {
            assert_eq!(owners_of_ends(&map, base), [Some(owner); 2]);
        }
        let last = spans[2].1;
        assert_eq!((last.pool(), last.arena(), last.span()), (5, 3, SpanId(9)));
        map.remove(spans[0].0, LEN, spans[0].1);
        assert_eq!(map.get(spans[0].0), None);
        assert_eq!(map.get(spans[1].0), Some(spans[1].1));
        assert_eq!(map.get(DeviceAddr(u64::MAX)), None);
    });
}

/// One thread lists the middle span and looks it up, while another removes one neighbour and lists the other.
fn a_span_is_found_while_its_neighbours_come_and_go() -> bool {
    let (map, [low, middle, high]) = (Arc::new(SpanMap::default()), spans());
    map.insert(low.0, Bytes(3 * LEN.0), low.1);
    map.remove(low.0, Bytes(3 * LEN.0), low.1);
    map.insert(low.0, LEN, low.1);
    let others = map.clone();
    let others = loom::thread::spawn(move || {
        others.remove(low.0, LEN, low.1);
        others.insert(high.0, LEN, high.1);
    });
    map.insert(middle.0, LEN, middle.1);
    let meanwhile = owners_of_ends(&map, middle.0);
    others.join().unwrap();
    let afterwards = [low, middle, high].map(|(base, _)| owners_of_ends(&map, base));
    meanwhile == [Some(middle.1); 2] && afterwards == [[None; 2], meanwhile, [Some(high.1); 2]]
}

#[test]
fn concurrent_changes_to_one_cell_lose_nothing() {
    assert!(always_holds(
        a_span_is_found_while_its_neighbours_come_and_go
    ));
}

#[test]
fn changing_a_cell_in_two_steps_fails_the_check() {
    let weakened = weaken_each(&[a_span_is_found_while_its_neighbours_come_and_go]);
    assert_eq!(weakened, (1, Vec::new()));
}
