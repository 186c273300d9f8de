//! What `cuota top` draws. Each part of a bar has its own character, so colour is never needed.

use super::action::Action;
use super::sections::Reading;
use crate::history::Row;
use crate::report::Device;
use crate::table::cut;
use cuota_config::printable;
use cuota_policy::{Bytes, pressure::Pressure};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;
use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

const HISTORY: usize = 512;
const LEVELS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The parts of a device's bar.
const PARTS: [(&str, &str, Color); 4] = [
    ("█", "cuota", Color::Green),
    ("▒", "outside", Color::Magenta),
    ("░", "reserved", Color::Cyan),
    ("·", "available", Color::DarkGray),
];

#[derive(Clone, Copy, Default)]
enum Order {
    #[default]
    Memory,
    Idle,
    Age,
}

/// What the next key answers.
pub enum Prompt {
    Filter,
    Confirm(Action),
}

#[derive(Default)]
pub struct View {
    pub prompt: Option<Prompt>,
    pub filter: String,
    /// This stays on the last line until the next key.
    pub notice: Option<String>,
    reading: Reading,
    /// The id of the selected job.
    selected: Option<String>,
    /// The jobs that were last drawn, each with the number of its line.
    selectable: Vec<(usize, String)>,
    /// Each device's readings of memory in use, by its UUID. The newest comes first.
    history: HashMap<String, VecDeque<Bytes>>,
    order: Order,
    first_line: usize,
    height: usize,
}

impl View {
    pub fn update(&mut self, reading: Reading) {
        for device in &reading.report.devices {
            let readings = self.history.entry(device.at.uuid.clone()).or_default();
            readings.push_front(device.used_bytes);
            readings.truncate(HISTORY);
        }
        self.reading = reading;
    }

    pub fn next_order(&mut self) {
        self.order = match self.order {
            Order::Memory => Order::Idle,
            Order::Idle => Order::Age,
            Order::Age => Order::Memory,
        };
    }

    pub fn page(&self) -> isize {
        self.height as isize
    }

    pub fn scroll_by(&mut self, lines: isize) {
        self.first_line = self.first_line.saturating_add_signed(lines);
    }

    fn selected_place(&self) -> Option<usize> {
        let mut ids = self.selectable.iter().map(|(_, id)| id);
        ids.position(|id| Some(id) == self.selected.as_ref())
    }

    /// A job that the filter hides is not selected.
    pub fn selected_job(&self) -> Option<&Row> {
        let (_, id) = &self.selectable[self.selected_place()?];
        self.reading.jobs.iter().find(|job| job.id == *id)
    }

    /// Moves the selection and brings it into view. Past the first or the last job, it scrolls.
    pub fn select_by(&mut self, step: isize) {
        let first_in_view = || {
            self.selectable
                .iter()
                .position(|(line, _)| *line >= self.first_line)
        };
        let place = self
            .selected_place()
            .map_or_else(first_in_view, |it| it.checked_add_signed(step));
        let Some((line, id)) = place.and_then(|place| self.selectable.get(place)) else {
            return self.scroll_by(step);
        };
        self.selected = Some(id.clone());
        self.first_line = self
            .first_line
            .min(*line)
            .max((line + 1).saturating_sub(self.height));
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let [body, foot] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
        let order = self.sort();
        let mut lines = self.lines(body.width.into());
        self.height = body.height.into();
        self.first_line = self.first_line.min(lines.len().saturating_sub(self.height));
        let below = (lines.len() - self.first_line).saturating_sub(self.height);
        frame.render_widget(Paragraph::new(lines.split_off(self.first_line)), body);

        let width = usize::from(foot.width);
        let message = match &self.prompt {
            Some(Prompt::Confirm(action)) => Some(action.question()),
            Some(Prompt::Filter) => Some(format!("filter: {}_", self.filter)),
            None => self.notice.clone(),
        };
        if let Some(message) = message {
            return frame.render_widget(Span::from(cut(&printable(&message), width)).bold(), foot);
        }
        let mut keys = format!("q quit  s sort: {order}");
        keys.extend((below > 0).then(|| format!("  ↓ {below} more")));
        keys += &match self.filter.as_str() {
            "" => "  / filter".into(),
            filter => format!("  / filter: {}", printable(filter)),
        };
        keys += match self.selected_job() {
            Some(_) => "  t trim  z suspend  r resume  c cancel",
            None => "  ↑↓ select a job",
        };
        let legend = PARTS.map(|(mark, name, colour)| {
            [format!("  {mark}").fg(colour), format!(" {name}").into()]
        });
        let legend = Line::from_iter(legend.into_iter().flatten());
        if legend.width() + keys.chars().count() <= width {
            frame.render_widget(legend.right_aligned(), foot);
        }
        frame.render_widget(Span::from(cut(&keys, width)).dim(), foot);
    }

    /// Sorts the processes, and returns the name of their order.
    fn sort(&mut self) -> &'static str {
        let processes = &mut self.reading.report.processes;
        let longest = |seconds: f64| Reverse((seconds * 1e3) as u64);
        match self.order {
            Order::Memory => {
                processes.sort_by_key(|process| Reverse(process.held_bytes));
                "memory"
            }
            Order::Idle => {
                processes.sort_by_key(|process| longest(process.idle_seconds.unwrap_or_default()));
                "idle"
            }
            Order::Age => {
                processes.sort_by_key(|process| longest(process.who.age_seconds));
                "age"
            }
        }
    }

    fn lines(&mut self, width: usize) -> Vec<Line<'static>> {
        let problems = self.reading.report.problems.iter();
        let mut lines: Vec<_> = problems
            .map(|problem| Line::from(cut(&printable(problem), width)).yellow())
            .collect();
        for device in &self.reading.report.devices {
            lines.extend([
                title(device, width),
                bar(device, width),
                self.history_line(device, width),
            ]);
        }
        self.selectable.clear();
        // The first column is kept for the mark of the selected job.
        for section in self.reading.sections(width.saturating_sub(1), &self.filter) {
            lines.extend([
                Line::default(),
                Line::from(section.heading).bold(),
                Line::from(format!(" {:width$}", section.titles)).reversed(),
            ]);
            for (row, id) in section.rows {
                let line = match id.is_some() && id == self.selected {
                    true => Line::from(format!(">{row}")).bold(),
                    false => Line::from(format!(" {row}")),
                };
                self.selectable.extend(id.map(|id| (lines.len(), id)));
                lines.push(line);
            }
        }
        lines
    }

    /// Draws one column for each reading, with the newest on the right.
    fn history_line(&self, device: &Device, width: usize) -> Line<'static> {
        let level = |used: &Bytes| {
            let total = device.total_bytes.0.max(1);
            let eighths = used.0.saturating_mul(8).div_ceil(total);
            LEVELS[eighths.min(8) as usize]
        };
        let readings = self.history[&device.at.uuid].iter().take(width).rev();
        Line::from(readings.map(level).collect::<String>())
            .right_aligned()
            .blue()
    }
}

/// The most important parts come first, and those that do not fit are left out.
fn title(device: &Device, width: usize) -> Line<'static> {
    let colour = match device.pressure {
        Pressure::Low => Color::Reset,
        Pressure::Moderate => Color::Yellow,
        _ => Color::Red,
    };
    let name = printable(device.name.as_deref().unwrap_or_default());
    let busy = device
        .utilisation_percent
        .map(|percent| format!(", {percent}% busy"));
    let parts = [
        format!("GPU {}", device.at.label()).bold(),
        format!("  {} of {} used", device.used_bytes, device.total_bytes).into(),
        busy.unwrap_or_default().into(),
        format!(", {} available", device.available_bytes).into(),
        format!(", pressure {}", device.pressure.name()).fg(colour),
        format!("  {name}").dim(),
    ];
    let mut used = 0;
    let fits = |part: &Span| {
        used += part.width();
        used <= width
    };
    Line::from_iter(parts.into_iter().take_while(fits))
}

fn bar(device: &Device, width: usize) -> Line<'static> {
    let total = device.total_bytes;
    let ends = [
        device.held_bytes.min(device.used_bytes),
        device.used_bytes,
        total - device.available_bytes,
        total,
    ];
    let mut drawn = 0;
    let part = |(end, (mark, _, colour)): (Bytes, (&str, &str, Color))| {
        let scaled = end.min(total).0.saturating_mul(width as u64);
        let column = scaled.div_ceil(total.0.max(1)) as usize;
        let length = column.saturating_sub(drawn);
        drawn += length;
        mark.repeat(length).fg(colour)
    };
    Line::from_iter(ends.into_iter().zip(PARTS).map(part))
}

#[cfg(test)]
mod tests {
    use super::*;
    use ratatui::{Terminal, backend::TestBackend};

    fn device(used: u64) -> Device {
        Device {
            total_bytes: Bytes::gib(8),
            used_bytes: Bytes::gib(used),
            held_bytes: Bytes::gib(2),
            available_bytes: Bytes::gib(1),
            ..Device::default()
        }
    }

    #[test]
    fn a_bar_gives_each_part_its_share_of_the_width() {
        assert_eq!(bar(&device(3), 16).to_string(), "████▒▒░░░░░░░░··");
    }

    #[test]
    fn history_keeps_the_newest_readings_that_fit_at_any_size() {
        let mut view = View::default();
        for used in [1, 2, 4, 8] {
            let mut reading = Reading::default();
            reading.report.devices.push(device(used));
            view.update(reading);
        }
        assert_eq!(view.history_line(&device(8), 3).to_string(), "▂▄█");
        for size in 0..8 {
            view.scroll_by(isize::MAX);
            Terminal::new(TestBackend::new(size, size))
                .unwrap()
                .draw(|frame| view.draw(frame))
                .unwrap();
        }
    }
}
