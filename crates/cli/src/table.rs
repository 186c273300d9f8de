//! Aligned text. To fit a width, a table cuts its last column and drops the least needed ones.

use crate::error::Result;
use crate::output::{self, BOLD};
use cuota_config::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const GAP: &str = "  ";
/// The last column is not cut to less than this while another can be dropped.
const MIN_LAST_WIDTH: usize = 16;
/// Text before the last column is cut to this when there is a width to fit.
const MAX_CELL_WIDTH: usize = 32;

#[derive(Clone, Copy)]
pub struct Column {
    title: &'static str,
    is_figure: bool,
    /// The column with the highest number is dropped first. One with 0 is never dropped.
    drop_order: u8,
}

/// A column, and the function that gives its cell for one row.
pub type Field<T> = (Column, fn(&T) -> String);

pub const fn text(title: &'static str, drop_order: u8) -> Column {
    Column {
        title,
        is_figure: false,
        drop_order,
    }
}

pub const fn figure(title: &'static str, drop_order: u8) -> Column {
    Column {
        title,
        is_figure: true,
        drop_order,
    }
}

pub struct Table {
    columns: Vec<Column>,
    /// The first row holds the titles.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<const N: usize>(
        columns: [Column; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        Self::from_cells(columns.into(), rows.into_iter().map(Vec::from))
    }

    /// Every cell is made printable.
    fn from_cells(columns: Vec<Column>, rows: impl Iterator<Item = Vec<String>>) -> Self {
        let titles = columns.iter().map(|column| column.title.into()).collect();
        let cells = |row: Vec<String>| row.iter().map(|cell| printable(cell)).collect();
        let rows = [titles].into_iter().chain(rows.map(cells)).collect();
        Self { columns, rows }
    }

    pub fn of<'a, T: 'a>(fields: &[Field<T>], items: impl IntoIterator<Item = &'a T>) -> Self {
        let columns = Vec::from_iter(fields.iter().map(|(column, _)| *column));
        let row = |item| Vec::from_iter(fields.iter().map(|(_, cell)| cell(item)));
        Self::from_cells(columns, items.into_iter().map(row))
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    /// The titles' line comes first.
    pub fn lines(&self, width: Option<usize>) -> Vec<String> {
        let shown = self.layout(width);
        let line = |row: &Vec<String>| {
            let cell = |&(index, width): &(usize, usize)| {
                let text = cut(&row[index], width);
                let padding = " ".repeat(width.saturating_sub(text.width()));
                match self.columns[index].is_figure {
                    true => padding + &text,
                    false => text + &padding,
                }
            };
            let cells: Vec<_> = shown.iter().map(cell).collect();
            cut(cells.join(GAP).trim_end(), width.unwrap_or(usize::MAX))
        };
        self.rows.iter().map(line).collect()
    }

    /// The columns to show, each with its width.
    fn layout(&self, limit: Option<usize>) -> Vec<(usize, usize)> {
        let widest = |index: usize| self.rows.iter().map(|row| row[index].width()).max();
        let column = |index| (index, widest(index).unwrap_or(0));
        let mut shown: Vec<_> = (0..self.columns.len()).map(column).collect();
        let Some(limit) = limit else { return shown };
        let last = self.columns.len() - 1;
        for (_, width) in &mut shown[..last] {
            *width = MAX_CELL_WIDTH
                .min(limit / 3)
                .max(MIN_LAST_WIDTH / 2 + 3)
                .min(*width);
        }
        loop {
            let needed = |&(index, width): &(usize, usize)| match index == last {
                true => width.min(MIN_LAST_WIDTH),
                false => width + GAP.len(),
            };
            let too_wide = shown.iter().map(needed).sum::<usize>() > limit;
            let drop_order = |place: &usize| self.columns[shown[*place].0].drop_order;
            match (0..shown.len()).max_by_key(drop_order) {
                Some(place) if too_wide && drop_order(&place) > 0 => _ = shown.remove(place),
                _ => return shown,
            }
        }
    }

    /// On a terminal it fits the width. Anywhere else nothing is left out.
    pub fn print(&self) -> Result {
        let width = terminal_size::terminal_size_of(std::io::stdout());
        let lines = self.lines(width.map(|(columns, _)| columns.0.into()));
        output::line(format_args!("{BOLD}{}{BOLD:#}", lines[0]))?;
        lines[1..].iter().try_for_each(output::line)
    }
}

/// Shortens `text` to `width` columns, and ends it with an ellipsis if anything was left out.
pub fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used < width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jobs() -> Table {
        let columns = [
            figure("PID", 0),
            text("USER", 2),
            figure("HELD", 1),
            text("COMMAND", 0),
        ];
        let rows = [
            ["7", "実験", "1 GiB", "python train.py --epochs 9"],
            ["1234", "ana", "2 B", "a\x1b[2J"],
        ];
        Table::new(columns, rows.map(|row| row.map(String::from)))
    }

    #[test]
    fn wide_letters_stay_aligned_and_escapes_are_spelt_out() {
        assert_eq!(
            jobs().lines(None),
            [
                " PID  USER   HELD  COMMAND",
                "   7  実験  1 GiB  python train.py --epochs 9",
                r"1234  ana     2 B  a\u{1b}[2J"
            ]
        );
    }

    #[test]
    fn a_narrow_table_drops_its_least_needed_column_and_cuts_its_last() {
        assert_eq!(jobs().lines(Some(30))[1], "   7  1 GiB  python train.py …");
        for width in 1..50 {
            assert!(
                jobs()
                    .lines(Some(width))
                    .iter()
                    .all(|line| line.width() <= width)
            );
        }
    }
}
