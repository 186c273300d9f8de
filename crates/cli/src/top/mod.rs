//! `cuota top`: the status, live.

mod action;
mod sections;
mod view;

use crate::error::{Error, Exit, Result};
use crate::history::History;
use crate::report::Source;
use action::Action;
use cuota_config::parse;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use sections::Reading;
use signal_hook::consts::{SIGINT, SIGTERM};
use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use view::{Prompt, View};

/// This is the shortest interval, and also the longest wait before a signal is noticed.
const TICK: Duration = Duration::from_millis(100);

/// Watch devices, jobs, processes and the queue, live
#[derive(clap::Args)]
#[command(after_help = "Keys:
  q                quits
  up, down, j, k   select a job; the page keys, Home and End scroll
  t, z, r, c       trim, suspend, resume or cancel that job, after asking
  /                filters the rows; Esc clears the filter
  s                changes the order of processes

Example:
  cuota top --interval 250ms")]
pub struct Args {
    /// Time between readings
    #[arg(long, short = 'n', value_name = "TIME", default_value = "1s", value_parser = parse::duration)]
    interval: Duration,
}

impl Args {
    pub fn run(self) -> Result {
        if !std::io::stdout().is_terminal() {
            let message = "top needs a terminal; `cuota status` prints the same once";
            return Err(Error::with(Exit::Usage, message));
        }
        let source = Source::open()?;
        // These signals would leave the terminal in raw mode. `SIGHUP` must still kill, because
        // reading keys from a terminal that has gone never returns.
        let is_over = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&is_over))?;
        }
        let mut terminal = ratatui::try_init()?;
        let outcome = watch(&mut terminal, &source, self.interval.max(TICK), &is_over);
        let restored = ratatui::try_restore();
        if restored.is_err() {
            // Its destructor would print an error to the terminal that has gone, and panic.
            std::mem::forget(terminal);
        }
        outcome.and(Ok(restored?))
    }
}

fn watch(
    terminal: &mut DefaultTerminal,
    source: &Source,
    interval: Duration,
    is_over: &AtomicBool,
) -> Result {
    let mut view = View::default();
    let (mut next_reading, (notify, notices)) = (Instant::now(), mpsc::channel());
    while !is_over.load(Ordering::Relaxed) {
        if Instant::now() >= next_reading {
            view.update(read(source));
            next_reading = Instant::now() + interval;
        } else if let Ok(notice) = notices.try_recv() {
            view.notice = Some(notice);
        } else if !event::poll(TICK)? {
            continue;
        } else if let Event::Key(key) = event::read()?
            && press(&mut view, key, &notify).is_break()
        {
            break;
        }
        terminal.draw(|frame| view.draw(frame))?;
    }
    Ok(())
}

fn read(source: &Source) -> Reading {
    let history = History::read(&source.observer);
    Reading {
        report: source.report(),
        jobs: history.rows(&source.devices, |entry| !entry.state.has_ended()),
        events: source.observer.events(),
    }
}

fn press(view: &mut View, key: KeyEvent, notify: &Sender<String>) -> ControlFlow<()> {
    if key.modifiers == KeyModifiers::CONTROL {
        return match key.code {
            KeyCode::Char('c') => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
    }
    view.notice = None;
    match (view.prompt.take(), key.code) {
        (Some(Prompt::Confirm(action)), KeyCode::Char('y' | 'Y')) => action.start(notify.clone()),
        (Some(Prompt::Confirm(_)), _) | (Some(Prompt::Filter), KeyCode::Enter) => {}
        (_, KeyCode::Esc) if !view.filter.is_empty() => view.filter.clear(),
        (Some(Prompt::Filter), KeyCode::Esc) => {}
        (Some(Prompt::Filter), code) => {
            match code {
                KeyCode::Char(typed) => view.filter.push(typed),
                KeyCode::Backspace => _ = view.filter.pop(),
                _ => {}
            }
            view.prompt = Some(Prompt::Filter);
        }
        (None, KeyCode::Char('q') | KeyCode::Esc) => return ControlFlow::Break(()),
        (None, code) => command(view, code),
    }
    ControlFlow::Continue(())
}

fn command(view: &mut View, key: KeyCode) {
    match key {
        KeyCode::Char('s') => view.next_order(),
        KeyCode::Char('/') => view.prompt = Some(Prompt::Filter),
        KeyCode::Char('t') => ask(view, "trim"),
        KeyCode::Char('z') => ask(view, "suspend"),
        KeyCode::Char('r') => ask(view, "resume"),
        KeyCode::Char('c') => ask(view, "cancel"),
        KeyCode::Down | KeyCode::Char('j') => view.select_by(1),
        KeyCode::Up | KeyCode::Char('k') => view.select_by(-1),
        KeyCode::PageDown | KeyCode::Char(' ') => view.scroll_by(view.page()),
        KeyCode::PageUp => view.scroll_by(-view.page()),
        KeyCode::End => view.scroll_by(isize::MAX),
        KeyCode::Home => view.scroll_by(isize::MIN),
        _ => {}
    }
}

fn ask(view: &mut View, verb: &'static str) {
    let job = view
        .selected_job()
        .ok_or("select a job first, with the arrow keys".into());
    match job.and_then(|job| Action::new(verb, job)) {
        Ok(action) => view.prompt = Some(Prompt::Confirm(action)),
        Err(reason) => view.notice = Some(reason),
    }
}
