//! Rows under a header, however a spreadsheet or a person saved them.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;

/// How far down a header is looked for.
const TITLE_ROWS: usize = 100;

pub(crate) struct Table {
    /// The header's cells as written.
    pub(crate) titles: Vec<String>,
    /// The same, as [`key`] spells them.
    keys: Vec<String>,
    /// Without empty rows and repeats of the header.
    pub(crate) rows: Vec<Row>,
    ends_in_mid_line: bool,
}

pub(crate) struct Row {
    pub(crate) line: usize,
    pub(crate) cells: Vec<String>,
}

/// A column's title without its case, punctuation and unit: `memory.total [MiB]` is `memorytotal`.
pub(crate) fn key(title: &str) -> String {
    let name = title.split('[').next().unwrap_or_default();
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Table {
    /// Finds the first row whose keys `is_header` accepts. The delimiter is the one that makes it so.
    pub(crate) fn find(text: &str, is_header: impl Fn(&[String]) -> bool) -> Result<Option<Self>> {
        // The parser lets an open quote run to the end in silence. It then swallows this row too.
        let marked = format!("{text}\n\0");
        let keys = |row: &Row| row.cells.iter().map(|cell| key(cell)).collect_vec();
        let headers = b",;\t|".iter().filter_map(|&delimiter| {
            let mut rows = rows(&marked, delimiter);
            let header = rows.by_ref().take(TITLE_ROWS).find(|row| is_header(&keys(row)))?;
            Some((header, rows))
        });
        let Some((header, rows)) = headers.max_by_key(|(header, _)| header.cells.len()) else {
            return Ok(None);
        };
        let mut rows = rows.filter(|row| row.cells != header.cells).collect_vec();
        let last = rows.pop();
        let line = last.as_ref().unwrap_or(&header).line;
        ensure!(last.is_some_and(|row| row.cells == ["\0"]), "line {line}: a quote is never closed");
        ensure!(!rows.is_empty(), "line {}: no row follows the header", header.line);
        let ends_in_mid_line = !text.ends_with(['\n', '\r']);
        Ok(Some(Self { keys: keys(&header), titles: header.cells, rows, ends_in_mid_line }))
    }

    /// The column that has one of these keys.
    pub(crate) fn column(&self, keys: &[&str]) -> Result<Option<usize>> {
        // An earlier key is the better name, and leaves a column with a later one to be a label.
        let Some(key) = keys.iter().find(|&key| self.keys.iter().any(|own| own == key)) else {
            return Ok(None);
        };
        let found = self.keys.iter().positions(|own| own == key).at_most_one();
        found.map_err(|_| anyhow!("the header has two columns for `{key}`"))
    }

    /// Refuses a row whose cells do not line up with the header.
    pub(crate) fn check_width(&self, row: &Row) -> Result<()> {
        let width =
            |cells: &[String]| cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        let (wanted, found) = (width(&self.titles), row.cells.len());
        ensure!(found >= wanted, "it has {found} of the header's {wanted} cells; is the file cut short?");
        ensure!(
            width(&row.cells) <= wanted,
            "it has more cells than the header; quote a cell that holds the delimiter"
        );
        Ok(())
    }

    /// A file that is cut inside its last cell is still a table, and only the cell above gives it away: by
    /// going on from there or, in a column of `ids`, by being longer.
    pub(crate) fn check_ending(&self, ids: &[Option<usize>]) -> Result<()> {
        let [.., above, last] = &self.rows[..] else { return Ok(()) };
        let column = last.cells.len() - 1;
        let (cell, above) = (&last.cells[column], above.cells.get(column).map_or("", String::as_str));
        let is_cut = cell.len() < above.len() && (above.starts_with(cell) || ids.contains(&Some(column)));
        ensure!(
            !(self.ends_in_mid_line && is_cut && !cell.is_empty()),
            "line {}: the file seems cut short after {cell:?}; if it is whole, end it with a line break",
            last.line
        );
        Ok(())
    }
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder.has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    let (mut line, mut counted) = (1, 0);
    let rows = reader.into_records().map(move |record| {
        let record = record.expect("text in memory is always a flexible table");
        // The parser's own position is that of the blank lines before a record.
        let from = record.position().map_or(0, |position| position.byte() as usize);
        let start = text.len() - text[from..].trim_start_matches(['\r', '\n']).len();
        line += crate::input::count_lines(&text.as_bytes()[counted..start]);
        counted = start;
        Row { line, cells: record.iter().map(tidy).collect() }
    });
    rows.filter(|row| row.cells.iter().any(|cell| !cell.is_empty()))
}

/// The parser keeps quotes that follow a space, and text from a web page has no-break spaces.
fn tidy(cell: &str) -> String {
    let cell = cell.trim();
    cell.strip_circumfix('"', '"').unwrap_or(cell).replace('\u{a0}', " ")
}

impl Row {
    /// Absent where there is no such column, or the cell is empty.
    pub(crate) fn cell(&self, column: Option<usize>) -> Option<&str> {
        self.cells.get(column?).map(String::as_str).filter(|cell| !cell.is_empty())
    }

    pub(crate) fn parse<T: FromStr<Err: Display>>(&self, column: Option<usize>) -> Result<Option<T>> {
        self.cell(column).map(|cell| cell.parse().map_err(|error| anyhow!("{error}"))).transpose()
    }
}

/// Reads `8`, and the `8.0`, `8,00` or `8E+00` that a spreadsheet makes of it. `8.000` may be thousands.
pub(crate) fn whole_number<T: FromStr>(cell: &str, what: &str) -> Result<T> {
    let plain = cell.trim_end_matches("E+00");
    let digits =
        [".0", ".00", ",0", ",00"].iter().find_map(|zeros| plain.strip_suffix(zeros)).unwrap_or(plain);
    digits.parse().ok().with_context(|| format!("{what} is {cell:?}; write a plain whole number, such as 8"))
}
