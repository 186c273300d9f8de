use super::*;

const BASE: DeviceAddr = DeviceAddr(1 << 30);
const SIZE: Bytes = Bytes(1000);

fn one_block() -> (Slabs, SpanId, DeviceAddr) {
    let mut slabs = Slabs::default();
    let id = slabs.add(Class::of(SIZE), BASE);
    let addr = slabs.take(Class::of(SIZE), SIZE).unwrap();
    (slabs, id, addr)
}

#[test]
fn interior_and_double_frees_change_nothing() {
    let (mut slabs, id, addr) = one_block();
    assert_eq!(slabs.give(id, addr + Bytes(512)), Err(NotLive::Invalid));
    assert_eq!(slabs.give(id, addr), Ok(None));
    assert_eq!(slabs.give(id, addr), Err(NotLive::Invalid));
    assert_eq!(slabs.take_spares().len(), 1);
    assert_eq!(slabs.give(id, addr), Err(NotLive::Foreign));
}

#[test]
fn every_slot_of_every_class_is_freed_by_its_start_alone() {
    for class in Class::all().take(SLAB_CLASSES) {
        let mut slabs = Slabs::default();
        let id = slabs.add(class, BASE);
        let starts: Vec<_> = std::iter::from_fn(|| slabs.take(class, class.size())).collect();
        for offset in (0..class.span_len().0).step_by(256) {
            let addr = BASE + Bytes(offset);
            assert_eq!(slabs.give(id, addr).is_ok(), starts.contains(&addr));
        }
    }
}

#[test]
fn emptied_spans_are_used_again_and_only_so_many_are_kept() {
    let (mut slabs, class) = (Slabs::default(), Class::of(SIZE));
    let mut blocks = Vec::new();
    for span in 0..RESERVE as u64 + 3 {
        let id = slabs.add(class, BASE + Bytes::mib(span));
        blocks.extend(std::iter::from_fn(|| Some((id, slabs.take(class, SIZE)?))));
    }
    let returned = blocks
        .iter()
        .flat_map(|(id, addr)| slabs.give(*id, *addr).unwrap());
    assert_eq!(returned.count(), 2);
    let ready = std::iter::from_fn(|| slabs.take(class, SIZE)).count();
    assert_eq!(ready, (RESERVE + 1) * class.slots() as usize);
}

#[test]
fn a_block_ends_where_its_request_did() {
    let (mut slabs, id, addr) = one_block();
    let last = slabs.find(id, addr + Bytes(999), false);
    assert!(matches!(last, Lookup::Live(block) if (block.start, block.size) == (addr, SIZE)));
    assert_eq!(slabs.find(id, addr + SIZE, false), Lookup::Dead);
}

#[test]
fn a_retired_slot_is_not_handed_out_until_it_is_recycled() {
    let (mut slabs, id, addr) = one_block();
    slabs.find(id, addr, true);
    assert!(matches!(slabs.retire(id, addr), Ok(block) if block.marked));
    assert_ne!(slabs.take(Class::of(SIZE), SIZE), Some(addr));
    assert_eq!(slabs.recycle(id, addr), Ok(None));
    assert_eq!(slabs.take(Class::of(SIZE), SIZE), Some(addr));
    assert!(matches!(slabs.find(id, addr, false), Lookup::Live(block) if !block.marked));
}
