//! The test controls of `include/cusim.h`, and the report at exit.

use crate::gate::{self, with_rules};
use crate::prelude::*;
use crate::{device, entry, thread};
use cuota_sim_machine::abort;
use cuota_sim_machine::accounts::{Member, accounts};
use cuota_sim_machine::rules::{Failure, Names, When};
use std::sync::{LazyLock, atomic::AtomicU64};
use std::{fs::File, io::Write, time::Duration};

/// By entry point, its count at the last reset.
static CALLS_BEFORE: LazyLock<Vec<AtomicU64>> =
    LazyLock::new(|| entry::all().iter().map(|_| 0.into()).collect());

fn place(device: i32) -> usize {
    match usize::try_from(device) {
        Ok(device) if device < settings().devices.len() => device,
        _ if device == -1 => HOST,
        _ => abort(format_args!("the machine has no device {device}")),
    }
}

fn process(pid: i32) -> Option<Member> {
    match pid {
        0 => gate::member(),
        _ => accounts()
            .members()
            .find(|member| member.pid() == pid as u32),
    }
}

fn names(list: In<c_char>) -> Names {
    let names = Names::new(list.text().as_deref().unwrap_or("*"));
    names.check(gate::symbols(), None);
    names
}

#[unsafe(no_mangle)]
extern "C" fn cusim_device_count() -> i32 {
    settings().devices.len() as i32
}

#[unsafe(no_mangle)]
extern "C" fn cusim_physical_device(ordinal: i32) -> i32 {
    let visible =
        gate::member().map_or_else(device::visible_devices, |_| Driver::lock().visible.clone());
    visible
        .get(ordinal as usize)
        .map_or(-2, |device| *device as i32)
}

#[unsafe(no_mangle)]
extern "C" fn cusim_used(device: i32) -> u64 {
    accounts().used(place(device))
}

#[unsafe(no_mangle)]
extern "C" fn cusim_peak(device: i32) -> u64 {
    accounts().peak(place(device))
}

#[unsafe(no_mangle)]
extern "C" fn cusim_process_used(device: i32, pid: i32) -> u64 {
    process(pid).map_or(0, |member| member.used(place(device)))
}

#[unsafe(no_mangle)]
extern "C" fn cusim_process_peak(device: i32, pid: i32) -> u64 {
    process(pid).map_or(0, |member| member.peak(place(device)))
}

#[unsafe(no_mangle)]
extern "C" fn cusim_reset_peak(device: i32) {
    accounts().reset_peak(place(device));
    if let Some(member) = gate::member() {
        let _no_charge_meanwhile = Driver::lock();
        member.reset_peak(place(device));
    }
}

#[unsafe(no_mangle)]
extern "C" fn cusim_calls(list: In<c_char>) -> u64 {
    let names = names(list);
    let indices = entry::all()
        .iter()
        .filter(|entry| names.contains(entry.symbol))
        .map(|entry| entry.index());
    indices
        .map(|index| thread::calls(index).saturating_sub(CALLS_BEFORE[index].load(Relaxed)))
        .sum()
}

#[unsafe(no_mangle)]
extern "C" fn cusim_reset_calls() {
    for (index, before) in CALLS_BEFORE.iter().enumerate() {
        before.store(thread::calls(index), Relaxed);
    }
}

#[unsafe(no_mangle)]
extern "C" fn cusim_fail(list: In<c_char>, nth: u64, count: u64, error: i32) {
    let failure = Failure {
        names: names(list),
        when: When::from_call(nth, count),
        error,
    };
    with_rules(|rules| rules.failures.push(failure));
}

#[unsafe(no_mangle)]
extern "C" fn cusim_fail_randomly(list: In<c_char>, probability: f64, seed: u64, error: i32) {
    let failure = Failure {
        names: names(list),
        when: When::randomly(probability, seed),
        error,
    };
    with_rules(|rules| rules.failures.push(failure));
}

#[unsafe(no_mangle)]
extern "C" fn cusim_fail_clear() {
    with_rules(|rules| rules.failures.clear());
}

#[unsafe(no_mangle)]
extern "C" fn cusim_failures() -> u64 {
    with_rules(|rules| rules.calls_failed)
}

#[unsafe(no_mangle)]
extern "C" fn cusim_set_latency(list: In<c_char>, microseconds: u64) {
    let names = names(list);
    with_rules(|rules| {
        rules.delays.retain(|(delayed, _)| *delayed != names);
        rules
            .delays
            .push((names, Duration::from_micros(microseconds)));
        if rules.delays.iter().all(|(_, delay)| delay.is_zero()) {
            rules.delays.clear();
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn cusim_set_empty_launch(on: i32) {
    gate::EMPTY_LAUNCH.store(on != 0, Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn cusim_pending() -> u64 {
    gate::member().map_or(0, |_| Driver::lock().pending().count() as u64)
}

pub fn write_report(member: Member) {
    let Some(path) = &settings().report else {
        return;
    };
    let peaks: Vec<u64> = (0..settings().devices.len())
        .map(|device| member.peak(device))
        .collect();
    let counts = entry::all()
        .iter()
        .map(|entry| (entry.symbol, thread::calls(entry.index())));
    let calls: BTreeMap<&str, u64> = counts.filter(|(_, count)| *count > 0).collect();
    // Lists of numbers, and maps from identifiers to numbers, are debug-printed as valid JSON.
    let line = format!(
        "{{\"pid\": {}, \"peak\": {peaks:?}, \"calls\": {calls:?}}}\n",
        member.pid()
    );
    let file = File::options().append(true).create(true).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(line.as_bytes())) {
        abort(format_args!("cannot write CUSIM_REPORT {path:?}: {error}"));
    }
}
