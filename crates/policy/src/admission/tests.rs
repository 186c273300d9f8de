use super::*;

fn device(index: usize) -> DeviceId {
    DeviceId([index as u8; 16])
}

/// `devices` holds each one's room and what later jobs have there, in GiB.
fn applicant(count: usize, need: u64, devices: &[(u64, u64)]) -> Applicant {
    let candidate = |(index, &(room, passed))| Candidate {
        device: device(index),
        need: Bytes::gib(need),
        bounds: vec![Bound {
            id: 0,
            room: Bytes::gib(room),
            passed: Bytes::gib(passed),
        }],
    };
    let candidates = devices.iter().enumerate().map(candidate).collect();
    Applicant {
        count,
        candidates,
        lane: None,
    }
}

fn start(devices: &[usize]) -> Verdict {
    Verdict::Start(devices.iter().copied().map(device).collect())
}

fn spread(applicant: &Applicant, ahead: &[Applicant]) -> Verdict {
    decide(applicant, ahead, Placement::Spread)
}

#[test]
fn a_job_never_fits_unless_enough_single_devices_are_large_enough() {
    let machine = |need| [8, 8, 24].map(|size| (Bytes::gib(need), Bytes::gib(size)));
    assert!(ever_fits(1, machine(24)));
    assert!(ever_fits(3, machine(8)));
    assert!(!ever_fits(1, machine(25)));
    assert!(!ever_fits(2, machine(9)));
    assert!(!ever_fits(4, machine(1)));
}

#[test]
fn spreading_takes_the_emptiest_device_and_packing_the_fullest_that_will_do() {
    let job = applicant(1, 3, &[(2, 0), (4, 0), (8, 0), (8, 0)]);
    assert_eq!(spread(&job, &[]), start(&[2]));
    assert_eq!(decide(&job, &[], Placement::Pack), start(&[1]));
}

#[test]
fn a_job_gets_all_its_devices_or_none() {
    let devices = [(4, 0), (1, 0), (8, 0)];
    assert_eq!(spread(&applicant(2, 4, &devices), &[]), start(&[2, 0]));
    assert_eq!(spread(&applicant(3, 4, &devices), &[]), Verdict::NoRoom);
}

#[test]
fn jobs_that_arrive_together_are_spread_before_any_has_started() {
    let job = applicant(1, 2, &[(8, 0), (8, 0)]);
    assert_eq!(spread(&job, std::slice::from_ref(&job)), start(&[1]));
}

#[test]
fn of_two_equal_waiters_the_first_gets_the_room() {
    let job = applicant(1, 6, &[(8, 0)]);
    assert_eq!(spread(&job, std::slice::from_ref(&job)), Verdict::Behind(0));
}

#[test]
fn a_small_job_passes_one_that_waits_for_earlier_jobs() {
    let large = applicant(1, 7, &[(2, 1)]);
    assert_eq!(spread(&applicant(1, 1, &[(2, 0)]), &[large]), start(&[0]));
}

#[test]
fn nobody_passes_a_waiter_that_has_only_later_jobs_in_its_way() {
    let large = applicant(1, 7, &[(5, 2), (1, 0)]);
    let small = |need| {
        spread(
            &applicant(1, need, &[(5, 0), (1, 0)]),
            std::slice::from_ref(&large),
        )
    };
    assert_eq!(small(2), Verdict::Behind(0));
    assert_eq!(small(1), start(&[1]));
}

#[test]
fn a_waiter_held_by_its_own_group_keeps_nothing_from_others() {
    let mut limited = applicant(1, 8, &[(8, 0)]);
    limited.candidates[0].bounds.push(Bound {
        id: 1,
        room: Bytes::gib(1),
        passed: Bytes::ZERO,
    });
    assert_eq!(spread(&applicant(1, 8, &[(8, 0)]), &[limited]), start(&[0]));
}

#[test]
fn a_lane_keeps_room_only_as_far_as_its_jobs_can_start() {
    let in_lane = |need| Applicant {
        lane: Some((1, 1)),
        ..applicant(1, need, &[(4, 0)])
    };
    let outsider = applicant(1, 2, &[(4, 0)]);
    assert_eq!(
        spread(&outsider, &[in_lane(2), in_lane(2)]),
        Verdict::Behind(1)
    );
    assert_eq!(spread(&outsider, &[in_lane(8), in_lane(4)]), start(&[0]));
}

#[derive(Clone)]
struct Job {
    arrival: u64,
    count: usize,
    need: u64,
    end: u64,
    devices: Vec<DeviceId>,
}

/// Two devices of 16 GiB.
fn applicant_among(job: &Job, running: &[Job]) -> Applicant {
    let figures = [0, 1].map(|index| {
        let here = running
            .iter()
            .filter(|other| other.devices.contains(&device(index)));
        let later = here.clone().filter(|other| other.arrival > job.arrival);
        let sum = |jobs: &mut dyn Iterator<Item = &Job>| jobs.map(|other| other.need).sum::<u64>();
        (16 - sum(&mut { here }), sum(&mut { later }))
    });
    applicant(job.count, job.need, &figures)
}

#[test]
fn an_endless_stream_of_small_jobs_starves_nobody_even_beside_a_job_that_never_ends() {
    const LONGEST: u64 = 12;
    const LARGE_ARRIVES: u64 = 30;
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let job = |arrival, count, need| Job {
            arrival,
            count,
            need,
            end: u64::MAX,
            devices: vec![device(0)],
        };
        let (mut running, mut queue) = (vec![job(0, 1, 2)], Vec::new());
        let large_starts = (1..200).find(|&now| {
            running.retain(|job| job.end > now);
            queue.push(match now {
                LARGE_ARRIVES => job(now, random.usize(1..=2), 14),
                _ => job(now, 1, random.u64(1..=4)),
            });
            // The latest look first, which is the worst order for those who wait.
            for place in (0..queue.len()).rev() {
                let all: Vec<_> = queue[..=place]
                    .iter()
                    .map(|job| applicant_among(job, &running))
                    .collect();
                if let Verdict::Start(devices) = spread(&all[place], &all[..place]) {
                    let end = now + random.u64(6..=LONGEST);
                    running.push(Job {
                        devices,
                        end,
                        ..queue.remove(place)
                    });
                }
            }
            running.iter().any(|job| job.arrival == LARGE_ARRIVES)
        });
        let is_timely = large_starts.is_some_and(|start| start <= LARGE_ARRIVES + 3 * LONGEST);
        assert!(is_timely, "seed {seed}: {large_starts:?}");
    }
}
