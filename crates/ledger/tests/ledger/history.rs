use crate::harness::Machine;
use cuota_config::Settings;
use cuota_ledger::{JobRecorder, KEPT_RUNS, RunRecord};

fn open(settings: &Settings) -> (u64, JobRecorder) {
    let mut record = RunRecord::default();
    let recorder = JobRecorder::open(settings, &mut record).unwrap().unwrap();
    (record.id, recorder)
}

#[test]
fn jobs_that_are_submitted_together_get_different_ids() {
    let machine = Machine::new();
    let settings = machine.settings("");
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                for _ in 0..100 {
                    let mut record = RunRecord::default();
                    drop(JobRecorder::open(&settings, &mut record).unwrap());
                }
            });
        }
    });
    assert_eq!(machine.observer().runs().0.len(), 400);
}

#[test]
fn the_oldest_ended_job_makes_way_and_one_that_lives_never_does() {
    let machine = Machine::new();
    let settings = machine.settings("");
    drop(open(&settings));
    let (lasting, _recorder) = open(&settings);
    let latest = (0..KEPT_RUNS + 10).map(|_| open(&settings).0).max();
    let (runs, problems) = machine.observer().runs();
    assert_eq!((runs.len(), problems.len()), (KEPT_RUNS as usize, 0));
    assert_eq!((runs[0].record.id, runs[0].is_alive), (lasting, true));
    assert!(runs[1].record.id > 10 && runs[1..].iter().all(|run| !run.is_alive));
    assert_eq!(runs.last().map(|run| run.record.id), latest);
    assert!(machine.file("jobs").metadata().unwrap().len() <= (16 << 20) + 2048);
}
