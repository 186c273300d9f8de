//! `cuota top`: the status, live.

mod view;

use crate::error::{Error, Exit, Result};
use crate::report::Source;
use cuota_config::parse;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGINT, SIGTERM};
use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use view::View;

/// This is the shortest interval, and also the longest wait before a signal is noticed.
const TICK: Duration = Duration::from_millis(100);

/// Watch devices, groups, processes and the queue, live
#[derive(clap::Args)]
#[command(
    after_help = "Keys: q quits, s changes the order of processes, arrows and page keys scroll.

Example:
  cuota top --interval 250ms"
)]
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
    let mut next_reading = Instant::now();
    while !is_over.load(Ordering::Relaxed) {
        if Instant::now() >= next_reading {
            view.update(source.report());
            next_reading = Instant::now() + interval;
        } else if !event::poll(TICK)? {
            continue;
        } else if let Event::Key(key) = event::read()?
            && press(&mut view, key).is_break()
        {
            break;
        }
        terminal.draw(|frame| view.draw(frame))?;
    }
    Ok(())
}

fn press(view: &mut View, key: KeyEvent) -> ControlFlow<()> {
    match key.code {
        KeyCode::Char('q') | KeyCode::Esc => return ControlFlow::Break(()),
        KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => {
            return ControlFlow::Break(());
        }
        KeyCode::Char('s') => view.next_order(),
        KeyCode::Down | KeyCode::Char('j') => view.scroll_by(1),
        KeyCode::Up | KeyCode::Char('k') => view.scroll_by(-1),
        KeyCode::PageDown | KeyCode::Char(' ') => view.scroll_by(view.page()),
        KeyCode::PageUp => view.scroll_by(-view.page()),
        KeyCode::End => view.scroll_by(isize::MAX),
        KeyCode::Home => view.scroll_by(isize::MIN),
        _ => {}
    }
    ControlFlow::Continue(())
}
