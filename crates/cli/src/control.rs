//! `cuota trim`, `compact`, `suspend` and `resume`: ask running processes to act, and report the result.

use crate::error::{Error, Result};
use crate::words::{self, Obstacle};
use crate::{group, output, settings};
use cuota_config::{GroupKey, PoolMode, parse, printable};
use cuota_ledger::{Answer, MemberReport, Observer, Outcome, Request, Snapshot, Target, Usage};
use cuota_policy::Bytes;
use indicatif::{ProgressBar, ProgressStyle};
use std::time::Duration;

const PROGRESS_PERIOD: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// A CUDA process, a `cuota run` for its whole job, or a group; / is everything
    #[arg(value_name = "PID|GROUP")]
    target: String,
    /// How long to wait for the answers [default: 10s for trim, otherwise 5min]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    timeout: Option<Duration>,
}

/// What a process has published, over all its devices.
#[derive(Default)]
struct Figures {
    evicted: Bytes,
    evictable: Bytes,
    guarded: Bytes,
    moved: Bytes,
    is_suspended: bool,
    is_movable: bool,
    is_checkpointed: bool,
    obstacle: Option<Obstacle>,
    checkpoint_obstacle: Option<Obstacle>,
}

impl Args {
    pub fn run(self, request: Request) -> Result {
        let observer = Observer::open(&settings::load_and_warn())?;
        let before = observer.snapshot(&[]);
        before.problems.iter().for_each(output::warn);
        let target = self.target(&before)?;
        let usual = Duration::from_secs(if request == Request::Trim { 10 } else { 300 });
        let send = || observer.send(&target, request, self.timeout.unwrap_or(usual));
        let answers = std::thread::scope(|threads| {
            let sending = threads.spawn(send);
            show_progress(&observer, &before, &target, request, || {
                sending.is_finished()
            });
            sending
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        if answers.is_empty() {
            let message = format!("{} has no CUDA process", printable(&self.target));
            return match request {
                Request::Suspend => Err(Error::new(message)),
                _ => output::line(message),
            };
        }
        let (after, mut all_done) = (observer.snapshot(&[]), true);
        for answer in &answers {
            let who = words::process(&answer.command, answer.pid, Some(answer.user));
            let [before, after] =
                [&before, &after].map(|snapshot| Figures::of(snapshot, answer.id));
            match outcome(request, answer, &before, &after) {
                Ok(done) => output::line(format_args!("{who}: {done}"))?,
                Err(failure) => {
                    output::say(format_args!("{who}: {failure}"));
                    all_done = false;
                }
            }
        }
        all_done.then_some(()).ok_or_else(Error::silent)
    }

    fn target(&self, snapshot: &Snapshot) -> Result<Target> {
        if let Ok(pid) = self.target.trim().parse() {
            let mut members = snapshot.members.iter();
            return match members.find(|member| member.pid == Some(pid)) {
                Some(job) if job.is_job => Ok(Target::Exact(GroupKey {
                    owner: Some(job.user),
                    path: job.group.clone(),
                })),
                Some(_) => Ok(Target::Pid(pid)),
                None => Err(Error::new(format_args!(
                    "{pid} is not a CUDA process under cuota, nor a `cuota run`; see `cuota status`"
                ))),
            };
        }
        let name = group::canonical_name(&self.target)?;
        let groups = || snapshot.groups.iter();
        let named = |name: &str| groups().find(|group| group.name == name);
        let same_path = || groups().find(|group| group.key.path.as_str() == name);
        let found = named(&name).or_else(|| named(&group::own_name(&name)));
        match found.or_else(same_path) {
            Some(group) if name.starts_with('@') => Ok(Target::Exact(group.key.clone())),
            Some(group) => Ok(Target::Group(group.key.path.clone())),
            None => Err(group::unknown(&name)),
        }
    }
}

/// Says what one process did, or why it could not, given the ledger before and after it was asked.
pub fn describe(request: Request, answer: &Answer, before: &Snapshot, after: &Snapshot) -> String {
    let [before, after] = [before, after].map(|snapshot| Figures::of(snapshot, answer.id));
    outcome(request, answer, &before, &after).unwrap_or_else(|failure| failure)
}

/// Draws a bar on a terminal, from what the processes publish, until `is_over`.
fn show_progress(
    observer: &Observer,
    before: &Snapshot,
    target: &Target,
    request: Request,
    is_over: impl Fn() -> bool,
) {
    let is_asked = |member: &&MemberReport| match target {
        Target::Pid(pid) => member.pid == Some(*pid),
        Target::Group(path) => path.contains(&member.group),
        Target::Exact(group) => group.covers(member.user, &member.group),
        Target::Member(id) => member.id == *id,
    };
    let sum = |snapshot: &Snapshot, figure: fn(&Figures) -> Bytes| {
        let asked = before.members.iter().filter(is_asked);
        let each = asked.map(|member| figure(&Figures::of(snapshot, member.id)).0);
        each.sum::<u64>()
    };
    let on_host = sum(before, |figures| figures.evicted);
    let evictable = sum(before, |figures| figures.evictable);
    let (verb, length) = match request {
        Request::Suspend => ("moving to the host", evictable),
        Request::Resume => ("moving back", on_host),
        _ => return,
    };
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {bytes} of {total_bytes}");
    let bar = ProgressBar::new(length)
        .with_style(style.expect("the template is valid"))
        .with_prefix(verb);
    while !is_over() {
        let now = sum(&observer.snapshot(&[]), |figures| figures.evicted);
        bar.set_position(now.abs_diff(on_host).min(length));
        std::thread::sleep(PROGRESS_PERIOD);
    }
    bar.finish_and_clear();
}

impl Figures {
    fn of(snapshot: &Snapshot, id: u64) -> Self {
        let member = snapshot.members.iter().filter(|member| member.id == id);
        let usages: Vec<_> = member
            .flat_map(|member| &member.accounts)
            .map(|account| account.usage)
            .collect();
        let sum = |figure: fn(&Usage) -> Bytes| usages.iter().map(figure).sum();
        Self {
            evicted: sum(|usage| usage.evicted),
            evictable: sum(|usage| usage.evictable),
            guarded: sum(|usage| usage.guarded),
            moved: sum(|usage| usage.relocation.moved),
            is_suspended: usages.iter().any(|usage| usage.suspended),
            is_movable: usages.is_empty()
                || usages.iter().any(|usage| usage.pool == PoolMode::Movable),
            is_checkpointed: usages.iter().any(|usage| usage.checkpointed > Bytes::ZERO),
            checkpoint_obstacle: usages.iter().find_map(Obstacle::to_checkpoint),
            obstacle: usages.iter().find_map(Obstacle::of),
        }
    }
}

/// Describes what one process did, or why it could not.
fn outcome(
    request: Request,
    answer: &Answer,
    before: &Figures,
    after: &Figures,
) -> std::result::Result<String, String> {
    let (held, freed) = (answer.held_after, answer.held_before - answer.held_after);
    let is_about_checkpoint =
        after.is_checkpointed || !after.is_movable && request == Request::Suspend;
    let obstacle = match &after.checkpoint_obstacle {
        Some(obstacle) if is_about_checkpoint => Some(obstacle),
        _ => after.obstacle.as_ref(),
    };
    let reason = match (obstacle, request) {
        (Some(obstacle), _) => &obstacle.reason,
        // A process does not publish a shortage as an obstacle.
        (None, Request::Resume) => "there is no room for it",
        (None, _) => "it gave no reason; see its standard error",
    };
    let is_done = answer.outcome == Outcome::Done;
    match (answer.outcome, request) {
        (Outcome::Gone, _) => Ok("it has ended".into()),
        (Outcome::NoAnswer, _) => {
            Err("no answer in time; it may be stopped, or still working on the request".into())
        }
        (Outcome::NotAllowed, _) => Err("only its own user or root may ask for that".into()),
        (_, Request::Trim | Request::Evict { .. } | Request::GiveWay { .. }) if is_done => {
            Ok(format!("gave back {freed}, holds {held}"))
        }
        (_, Request::Trim | Request::Evict { .. } | Request::GiveWay { .. }) => Err(format!(
            "gave back {freed}, but could not give back the rest of its cache; its GPU work may still be running"
        )),
        (_, Request::Resume) if before.evicted == Bytes::ZERO && !before.is_suspended => {
            Ok("it was not suspended".into())
        }
        (_, Request::Resume) if is_done && after.evicted < before.evicted => Ok(format!(
            "resumed; {} moved back, holds {held}",
            before.evicted - after.evicted
        )),
        (_, Request::Resume) => Err(format!(
            "cannot resume: {reason}; its {} on the host is safe",
            after.evicted
        )),
        (_, Request::Compact) if is_done && after.is_movable => Ok(format!(
            "moved {}, gave back {freed}, holds {held}",
            after.moved - before.moved
        )),
        (_, Request::Compact) => Err(format!("cannot be compacted: {reason}")),
        (_, Request::Suspend) if is_done && after.is_checkpointed => Ok(format!(
            "suspended; {} is on the host, and nothing stays",
            after.evicted
        )),
        (_, Request::Suspend)
            if is_done
                && !after.is_suspended
                && (after.moved > before.moved || !after.is_movable && held > Bytes::ZERO) =>
        {
            Ok(format!(
                "it was suspended, and woke again to use the GPU; it holds {held}"
            ))
        }
        (_, Request::Suspend) if is_done && !after.is_movable => {
            Err("was not suspended, because it holds no memory".into())
        }
        (_, Request::Suspend)
            if obstacle.is_some_and(|it| {
                matches!(it.name, "no-checkpoint" | "managed-memory" | "profiler")
            }) =>
        {
            Err(format!(
                "cannot be suspended: {reason}; for the other way, start it with CUOTA_POOL=movable"
            ))
        }
        (_, Request::Suspend) if !after.is_movable || !is_done && !after.is_suspended => {
            Err(format!("cannot be suspended: {reason}"))
        }
        (_, Request::Suspend) if !after.is_suspended || after.evicted == Bytes::ZERO => {
            Err(format!(
                "was not suspended, because it has no memory that can move; {held} stays{}",
                staying(held, after, reason)
            ))
        }
        (_, Request::Suspend) => {
            let report = format!(
                "{} is on the host, and {held} stays{}",
                after.evicted,
                staying(held, after, reason)
            );
            match is_done {
                true => Ok(format!("suspended; {report}")),
                false => Err(format!("partly suspended; {report}")),
            }
        }
    }
}

/// Returns lines that account for what a suspended process still holds.
fn staying(held: Bytes, figures: &Figures, reason: &str) -> String {
    let others = "is contexts, modules and memory from other allocators";
    let parts = [
        (
            figures.guarded,
            "is shared with another process or prepared for RDMA".into(),
        ),
        (figures.evictable, format!("could not move: {reason}")),
        (
            held - figures.guarded - figures.evictable,
            match &figures.checkpoint_obstacle {
                Some(obstacle) => format!(
                    "{others}, which only a checkpoint could move: {}",
                    obstacle.reason
                ),
                None => others.into(),
            },
        ),
    ];
    let present = parts.into_iter().filter(|(bytes, _)| *bytes > Bytes::ZERO);
    present
        .map(|(bytes, why): (Bytes, String)| format!("\n  {bytes} {why}"))
        .collect()
}
