//! What `cuota top` draws. Each part of a bar has its own character, so colour is never needed.

use crate::report::{Device, Report, columns};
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

#[derive(Default)]
pub struct View {
    report: Report,
    /// Each device's readings of memory in use, by its UUID. The newest comes first.
    history: HashMap<String, VecDeque<Bytes>>,
    order: Order,
    first_line: usize,
    height: usize,
}

impl View {
    pub fn update(&mut self, report: Report) {
        for device in &report.devices {
            let readings = self.history.entry(device.at.uuid.clone()).or_default();
            readings.push_front(device.used_bytes);
            readings.truncate(HISTORY);
        }
        self.report = report;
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

    pub fn draw(&mut self, frame: &mut Frame) {
        let [body, foot] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
        let order = self.sort();
        let mut lines = self.lines(body.width.into());
        self.height = body.height.into();
        self.first_line = self.first_line.min(lines.len().saturating_sub(self.height));
        let below = (lines.len() - self.first_line).saturating_sub(self.height);
        frame.render_widget(Paragraph::new(lines.split_off(self.first_line)), body);

        let mut keys = format!("q quit  s sort: {order}");
        keys.extend((below > 0).then(|| format!("  ↓ {below} more")));
        let legend = PARTS.map(|(mark, name, colour)| {
            [format!("  {mark}").fg(colour), format!(" {name}").into()]
        });
        let legend = Line::from_iter(legend.into_iter().flatten());
        if legend.width() + keys.chars().count() <= foot.width.into() {
            frame.render_widget(legend.right_aligned(), foot);
        }
        frame.render_widget(Span::from(keys).dim(), foot);
    }

    /// Sorts the processes, and returns the name of their order.
    fn sort(&mut self) -> &'static str {
        let processes = &mut self.report.processes;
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

    fn lines(&self, width: usize) -> Vec<Line<'static>> {
        let problems = self.report.problems.iter();
        let mut lines: Vec<_> = problems
            .map(|problem| Line::from(cut(&printable(problem), width)).yellow())
            .collect();
        for device in &self.report.devices {
            lines.extend([
                title(device, width),
                bar(device, width),
                self.history_line(device, width),
            ]);
        }
        for (heading, table) in columns::sections(&self.report) {
            let mut rows = table.lines(Some(width)).into_iter();
            let titles = format!("{:width$}", rows.next().unwrap_or_default());
            lines.extend([
                Line::default(),
                Line::from(heading).bold(),
                Line::from(titles).reversed(),
            ]);
            lines.extend(rows.map(Line::from));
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
    let parts = [
        format!("GPU {}", device.at.label()).bold(),
        format!("  {} of {} used", device.used_bytes, device.total_bytes).into(),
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
            view.update(Report {
                devices: vec![device(used)],
                ..Report::default()
            });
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
