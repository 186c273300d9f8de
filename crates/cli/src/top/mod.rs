//! `cuota top`: the status, live.

mod view;

use crate::error::{Error, Exit, Result};
use crate::report::Source;
use cuota_ledger::settings::parse;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGINT, SIGTERM};
use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use view::View;

/// The shortest interval, and how soon a signal is noticed.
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
            return Err(Error::with(
                Exit::Usage,
                "top needs a terminal; `cuota status` prints the same once",
            ));
        }
        let source = Source::open()?;
        // Dying of these would leave the terminal raw. `SIGHUP` must kill: there is no terminal
        // left then, and reading keys from it never returns.
        let is_over = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&is_over))?;
        }
        let mut terminal = ratatui::try_init()?;
        let outcome = watch(&mut terminal, &source, self.interval.max(TICK), &is_over);
        let restored = ratatui::try_restore();
        if restored.is_err() {
            // Its destructor would panic on complaining to a terminal that is gone.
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
