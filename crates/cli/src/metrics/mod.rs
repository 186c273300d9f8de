//! `cuota metrics`: a report in Prometheus's text format.

mod server;

use crate::error::Result;
use crate::report::{Device, Gpu, Group, GroupUse, Process, Report, Source};
use crate::{output, words};
use cuota_config::printable;
use cuota_policy::Bytes;
use std::io::Write;
use std::net::SocketAddr;

/// Print or serve metrics for Prometheus
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cuota metrics --listen 9836
  cuota metrics > cuota.tmp && mv cuota.tmp /var/lib/prometheus/node-exporter/cuota.prom")]
pub struct Args {
    /// Serve /metrics until stopped: a port on the loopback address, or HOST:PORT
    #[arg(long, value_name = "ADDRESS", value_parser = server::address)]
    listen: Option<SocketAddr>,
}

impl Args {
    pub fn run(self) -> Result {
        if let Some(address) = self.listen {
            return server::serve(address, render);
        }
        let report = Source::open()?.report();
        report.problems.iter().for_each(output::warn);
        Ok(std::io::stdout().write_all(render(&report).as_bytes())?)
    }
}

/// A family is the end of a metric's name, its help, and the function that gives a sample's value.
type Family<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn bytes(amount: impl Into<Option<Bytes>>) -> Option<f64> {
    amount.into().map(|Bytes(amount)| amount as f64)
}

#[rustfmt::skip]
const DEVICE: &[Family<Device>] = &[
    ("size_bytes", "The device's memory.", |it| bytes(it.total_bytes)),
    ("used_bytes", "Memory in use by anything.", |it| bytes(it.used_bytes)),
    ("held_bytes", "Memory held by processes under cuota.", |it| bytes(it.held_bytes)),
    ("outside_bytes", "Memory held outside cuota.", |it| bytes(it.outside_bytes)),
    ("unused_reserved_bytes", "Memory reserved and not in use.", |it| bytes(it.unused_reserved_bytes)),
    ("reserved_taken_bytes", "Reserved memory that programs outside cuota have taken.", |it| bytes(it.reserved_taken_bytes)),
    ("available_bytes", "Memory neither used nor reserved.", |it| bytes(it.available_bytes)),
    ("pressure", "From 0, low, to 3, extreme.", |it| Some(f64::from(it.pressure as u8))),
];

#[rustfmt::skip]
const GROUP: &[Family<Group>] = &[
    ("processes", "CUDA processes in the group and below it.", |it| Some(it.processes as f64)),
    ("reservation_expiry_seconds", "Time until the group's reservation ends.", |it| Some(it.expires_in_seconds? as f64)),
    ("overall_max_bytes", "The limit over all devices together.", |it| bytes(it.total_max_bytes)),
];

#[rustfmt::skip]
const GROUP_USE: &[Family<GroupUse>] = &[
    ("capacity_bytes", "The smallest limit on or above the group.", |it| bytes(it.capacity_bytes)),
    ("current_bytes", "Memory held in the group and below it.", |it| bytes(it.current_bytes)),
    ("peak_bytes", "The most that the group has held.", |it| bytes(it.peak_bytes)),
    ("max_bytes", "The group's limit.", |it| bytes(it.max_bytes)),
    ("min_bytes", "Memory guaranteed to the group.", |it| bytes(it.min_bytes)),
    ("reserved_bytes", "The group's own reservation, which is not just the sum of those below it.", |it| bytes(it.reserved_bytes)),
    ("low_bytes", "Memory that is evicted last.", |it| bytes(it.low_bytes)),
    ("refusals_total", "Allocations refused to its members, by any limit.", |it| Some(it.refusals as f64)),
    ("limit_hits_total", "Allocations refused by this group's limit.", |it| Some(it.limit_hits as f64)),
    ("would_refuse_total", "Requests that observe-only mode let through, and a limit would have refused.", |it| Some(it.would_refuse.requests as f64)),
    ("would_refuse_largest_bytes", "The largest of those requests.", |it| bytes(it.would_refuse.largest_bytes)),
    ("would_refuse_limit_bytes", "The limit that the largest did not fit.", |it| bytes(it.would_refuse.limit_bytes)),
];

#[rustfmt::skip]
const PROCESS: &[Family<Process>] = &[
    ("held_bytes", "What the process is charged, with its cache and contexts.", |it| bytes(it.held_bytes)),
    ("live_bytes", "What the process holds, less its cache.", |it| bytes(it.live_bytes)),
    ("cached_bytes", "Memory kept for reuse.", |it| bytes(it.cached_bytes)),
    ("tensor_bytes", "The live memory that frameworks use.", |it| bytes(it.tensor_bytes)),
    ("framework_cached_bytes", "The live memory that frameworks keep for reuse.", |it| bytes(it.framework_cached_bytes)),
    ("peak_bytes", "The most that the process has held.", |it| bytes(it.peak_bytes)),
    ("limit_bytes", "The process's own limit.", |it| bytes(it.limit_bytes)),
    ("idle_seconds", "Time since the process last used the GPU.", |it| it.idle_seconds),
    ("pressure", "From 0, low, to 4, out of memory.", |it| Some(f64::from(it.pressure as u8))),
    ("refusals_total", "Allocations refused.", |it| Some(it.refusals as f64)),
    ("calls_total", "Allocations and frees asked for.", |it| Some(it.calls_served as f64)),
    ("driver_calls_total", "Memory calls made to the driver.", |it| Some(it.driver_calls as f64)),
    ("suspended", "1 while the process is suspended.", |it| Some(it.suspended.into())),
    ("evicted_bytes", "Memory that is on the host for now.", |it| bytes(it.evicted_bytes)),
    ("moved_bytes_total", "Memory copied by relocation.", |it| bytes(it.relocation.moved_bytes)),
    ("returned_bytes_total", "Memory given back by relocation.", |it| bytes(it.relocation.returned_bytes)),
    ("pauses_total", "Pauses for relocation.", |it| Some(it.relocation.pauses as f64)),
    ("pause_seconds_total", "Time paused for relocation.", |it| Some(it.relocation.pause_seconds)),
];

#[rustfmt::skip]
const MACHINE: &[Family<Report>] = &[
    ("jobs_running", "Jobs started by cuota run.", |it| Some(it.jobs.len() as f64)),
    ("jobs_queued", "Jobs that wait for room.", |it| Some(it.queue.len() as f64)),
    ("queue_longest_wait_seconds", "How long the first has waited.", |it| Some(it.queue.first().map_or(0.0, |first| first.waited_seconds))),
    ("evicted_bytes", "Host memory that holds evicted GPU memory.", |it| bytes(it.processes.iter().map(|process| process.evicted_bytes).sum::<Bytes>())),
    ("escaped_processes", "Processes that use the GPU outside the limit that they were started under.", |it| Some(it.escaped.len() as f64)),
    ("driver_up", "1 if NVML has given the devices' figures. Without it, only memory under cuota shows as used.", |it| Some(it.devices.iter().any(|device| device.outside_bytes.is_some()).into())),
    ("problems", "The warnings that cuota status would print.", |it| Some(it.problems.len() as f64)),
];

fn render(report: &Report) -> String {
    let (devices, groups) = (report.devices.iter(), report.groups.iter());
    let devices = devices.map(|device| (labels(Some(&device.at), &[]), device));
    let groups = groups.map(|group| (labels(None, &[("group", &group.name)]), group));
    let uses = report.groups.iter().flat_map(|group| {
        let uses = group.devices.iter();
        uses.map(|here| (labels(Some(&here.at), &[("group", &group.name)]), here))
    });
    let processes = report.processes.iter().map(|process| {
        let who = &process.who;
        // Arguments may hold secrets, and would make an unbounded number of series.
        let program = words::command(&who.command).split(' ').next();
        let pid = who.pid.map_or_else(String::new, |pid| pid.to_string());
        let mut named = vec![
            ("id", &*who.id),
            ("pid", &pid),
            ("user", &who.user),
            ("group", &who.group),
            ("program", program.unwrap_or_default()),
        ];
        named.extend(who.container.as_deref().map(|name| ("container", name)));
        (labels(Some(&process.at), &named), process)
    });
    [
        families("cuota_device", DEVICE, devices),
        families("cuota_group", GROUP, groups),
        families("cuota_group", GROUP_USE, uses),
        families("cuota_process", PROCESS, processes),
        families("cuota", MACHINE, [(String::new(), report)].into_iter()),
    ]
    .concat()
}

fn families<'a, T: 'a>(
    prefix: &str,
    families: &[Family<T>],
    things: impl Iterator<Item = (String, &'a T)>,
) -> String {
    let things: Vec<_> = things.collect();
    let mut text = String::new();
    for (name, help, value) in families {
        let sample = |(labels, thing): &(String, &T)| {
            Some(format!("{prefix}_{name}{labels} {}\n", value(thing)?))
        };
        let samples: String = things.iter().filter_map(sample).collect();
        if !samples.is_empty() {
            let is_counter = name.ends_with("_total");
            let kind = if is_counter { "counter" } else { "gauge" };
            text +=
                &format!("# HELP {prefix}_{name} {help}\n# TYPE {prefix}_{name} {kind}\n{samples}");
        }
    }
    text
}

fn labels(device: Option<&Gpu>, others: &[(&str, &str)]) -> String {
    let label = |name: &str, value: &str| {
        let value = printable(value).replace('\\', r"\\").replace('"', "\\\"");
        format!("{name}=\"{value}\"")
    };
    let of_device = device
        .into_iter()
        .flat_map(|at| [label("gpu", &at.label()), label("uuid", &at.uuid)]);
    let others = others.iter().map(|(name, value)| label(name, value));
    let all: Vec<_> = others.chain(of_device).collect();
    format!("{{{}}}", all.join(","))
}
