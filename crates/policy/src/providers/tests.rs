use super::*;

const MINUTE: Option<Duration> = Some(seconds(60));

const CONTEXT: Bytes = Bytes::mib(64);

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Sizes are in MiB. The peaks are those of a job that has had 1,000 in tensors and held 4,000.
fn reading(tensors: u64, cached: u64) -> Reading {
    Reading {
        now: CacheUse {
            tensors: Bytes::mib(tensors),
            cached: Bytes::mib(cached),
        },
        peak_tensors: Bytes::mib(1000),
        peak_held: Bytes::mib(4000),
        peak_gaps: Bytes::mib(100),
    }
}

fn hoarding() -> Caches {
    let mut caches = Caches::default();
    caches.observe(1, reading(300, 3700), seconds(0));
    caches
}

fn releases(caches: &Caches, occasion: Occasion, idle: u64, now: u64) -> bool {
    caches.should_release(1, occasion, seconds(idle), MINUTE, seconds(now))
}

fn waste_a_release(caches: &mut Caches, at: u64) {
    caches.observe_release(1, reading(300, 0), seconds(at));
    caches.observe(1, reading(300, 3700), seconds(at));
}

#[test]
fn a_busy_process_keeps_its_cache_until_somebody_needs_it() {
    let caches = hoarding();
    assert!(!releases(&caches, Occasion::Routine, 59, 100));
    assert!(releases(&caches, Occasion::Routine, 60, 100));
    assert!(releases(&caches, Occasion::Needed, 0, 100));
    assert!(!caches.should_release(1, Occasion::Routine, seconds(9999), None, seconds(9999)));
}

#[test]
fn each_wasted_release_doubles_the_wait_up_to_64_seconds() {
    let (mut caches, mut at) = (hoarding(), 0);
    for wait in [2, 4, 8, 16, 32, 64, 64] {
        waste_a_release(&mut caches, at);
        assert!(!releases(&caches, Occasion::Needed, 0, at + wait - 1));
        assert!(releases(&caches, Occasion::Needed, 0, at + wait));
        at += wait;
    }
}

#[test]
fn backing_off_holds_back_neither_a_person_nor_a_process_at_rest() {
    let mut caches = hoarding();
    (0..6).for_each(|_| waste_a_release(&mut caches, 0));
    assert!(releases(&caches, Occasion::Asked, 0, 1));
    assert!(releases(&caches, Occasion::Needed, 2, 3));
}

#[test]
fn a_release_that_lasts_ends_the_backing_off() {
    let mut caches = hoarding();
    waste_a_release(&mut caches, 0);
    assert!(!releases(&caches, Occasion::Routine, 60, 60));
    caches.observe_release(1, reading(300, 0), seconds(100));
    caches.observe(1, reading(300, 3700), seconds(111));
    assert!(releases(&caches, Occasion::Routine, 60, 171));
}

#[test]
fn what_stayed_is_asked_for_again_only_by_a_person() {
    let mut caches = hoarding();
    let released = caches.observe_release(1, reading(300, 50), seconds(0));
    assert_eq!(released, Bytes::mib(3650));
    assert!(!releases(&caches, Occasion::Needed, 99, 99));
    assert!(releases(&caches, Occasion::Asked, 0, 0));
}

#[test]
fn the_need_is_the_tensors_the_rest_and_a_margin() {
    let mut caches = hoarding();
    caches.observe_process(Bytes::mib(4064), CONTEXT);
    assert_eq!(
        caches.need(Bytes::mib(4064), false).limit(),
        Bytes::mib(1000 + 64 + 282)
    );
    let peak_gaps = Bytes::mib(950);
    let pinned = Reading {
        peak_gaps,
        ..reading(300, 0)
    };
    caches.observe(1, pinned, seconds(1));
    caches.forget(1);
    assert_eq!(caches.total(), None);
    assert_eq!(
        caches.need(Bytes::mib(4064), false).limit(),
        Bytes::mib(1000 + 64 + 950 + 32)
    );
}

#[test]
fn another_allocator_adds_to_the_need_if_it_came_first_and_otherwise_needs_the_peak() {
    let (mut first, mut last, peak) = (Caches::default(), hoarding(), Bytes::mib(4664));
    first.observe_process(Bytes::mib(664), CONTEXT);
    first.observe(1, reading(300, 3700), seconds(1));
    first.observe_process(peak, CONTEXT);
    assert_eq!(first.need(peak, false).rest, Bytes::mib(664));

    last.observe_process(Bytes::mib(4064), CONTEXT);
    assert_eq!(last.need(peak, false).limit(), peak);
    last.observe_process(peak, CONTEXT);
    assert_eq!(last.need(peak, false).limit(), peak);
}

#[test]
fn all_of_the_peak_is_needed_where_the_peak_in_tensors_says_too_little() {
    let (mut caches, peak) = (hoarding(), Bytes::mib(4064));
    caches.observe_process(peak, CONTEXT);
    assert_eq!(Caches::default().need(peak, false).limit(), peak);
    assert_eq!(caches.need(peak, true).limit(), peak);
    let peak_tensors = Bytes::mib(300);
    let reset = Reading {
        peak_tensors,
        ..reading(300, 3700)
    };
    caches.observe(1, reset, seconds(1));
    assert_eq!(caches.need(peak, false).limit(), peak);
}
