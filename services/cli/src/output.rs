//! Everything that is printed goes through here, so that no name can steer a terminal.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use comfy_table::presets::NOTHING;
use gpuledger_schema::{Reasons, Time};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

/// The reader has had enough, as `head` does. It ends the program quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub(crate) struct ClosedPipe;

/// Writes bytes as they are: for CSV, exports and scripts.
pub(crate) fn raw(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    })
}

/// For output that comes before an exit status which a closed pipe must not hide.
pub(crate) fn even_if_closed(printed: Result<()>) -> Result<()> {
    printed.or_else(|error| if error.is::<ClosedPipe>() { Ok(()) } else { Err(error) })
}

pub(crate) fn line(text: impl Display) -> Result<()> {
    raw(format!("{}\n", plain(&text.to_string())).as_bytes())
}

/// A line on standard error.
pub(crate) fn note(text: impl Display) {
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "{}", plain(&text.to_string()));
}

pub(crate) fn warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| note(format_args!("warning: {}", as_typed(warning))));
}

/// The ledger's advice names commands and fields as the API does. This names them as they are typed here.
pub(crate) fn as_typed(advice: &str) -> String {
    const TERMS: [(&str, &str); 8] = [
        ("createFabric", "`gpuledger fabric create`"),
        ("updateFabric", "`gpuledger fabric update`"),
        ("createTenant", "`gpuledger tenant create`"),
        ("updateTenant", "`gpuledger tenant update`"),
        ("forgetSource", "`gpuledger forget-source`"),
        ("maxGpusAllowed", "--max-gpus"),
        ("serverCount", "--server-count"),
        ("use force", "use --force"),
    ];
    TERMS.iter().fold(advice.to_owned(), |advice, (term, typed)| advice.replace(term, typed))
}

/// It is drawn only on a terminal, and leaves no trace once it is dropped.
pub(crate) fn progress(template: &str, length: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

pub(crate) fn reasons(reasons: &Reasons) {
    if !reasons.is_empty() {
        note(format_args!("servers turned down: {}", pairs(reasons)));
    }
}

pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    json_text(&serde_json::to_string_pretty(value)?)
}

/// One value on one line, for streams.
pub(crate) fn json_line(value: &impl Serialize) -> Result<()> {
    json_text(&serde_json::to_string(value)?)
}

/// JSON itself escapes only ASCII's control characters. The others get escapes that mean the same.
fn json_text(text: &str) -> Result<()> {
    let escaped = escape(text, |c| c != '\n' && steers(c), |c| format!("\\u{:04x}", u32::from(c)));
    raw(format!("{escaped}\n").as_bytes())
}

/// Whether it moves the cursor, starts an escape sequence or reorders the text around it.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn plain(text: &str) -> Cow<'_, str> {
    escape(text, steers, |c| c.escape_default().to_string())
}

fn escape(text: &str, needs: impl Fn(char) -> bool, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(&needs) {
        return text.into();
    }
    text.chars().map(|c| if needs(c) { spell(c) } else { c.into() }).collect::<String>().into()
}

/// Aligned columns without borders.
pub(crate) struct Table(comfy_table::Table);

impl Table {
    /// With no headings it is a list of facts.
    pub(crate) fn new(headings: impl IntoIterator<Item: Display>) -> Self {
        let mut table = Self(comfy_table::Table::new());
        table.0.load_style(NOTHING);
        let headings = headings.into_iter().collect_vec();
        if !headings.is_empty() {
            table.row(headings);
        }
        table
    }

    /// An empty cell shows as `-`, so that `awk` finds its column.
    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item: Display>) {
        let cells = cells.into_iter().map(|cell| match plain(&cell.to_string()) {
            text if text.is_empty() => "-".to_owned(),
            text => text.into_owned(),
        });
        self.0.add_row(cells.collect_vec());
    }

    pub(crate) fn print(mut self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        for column in self.0.column_iter_mut() {
            column.set_padding((0, 2));
        }
        raw(format!("{}\n", self.0.trim_fmt()).as_bytes())
    }
}

/// The cells of a row, from values of any printable types.
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use cells;

/// Quoted where a shell would read anything into it.
pub(crate) fn shell_word(text: &str) -> Cow<'_, str> {
    shlex::try_quote(text).expect("no name, path or URL holds a NUL")
}

/// Empty for `None`.
pub(crate) fn optional(value: &Option<impl Display>) -> String {
    value.iter().join("")
}

/// `a=1,b=2`
pub(crate) fn pairs(map: impl IntoIterator<Item = (impl Display, impl Display)>) -> String {
    map.into_iter().map(|(key, value)| format!("{key}={value}")).join(",")
}

/// To the second, in UTC, in a form that `--at` takes.
pub(crate) fn time(time: Time) -> String {
    format!("{:.0}", Timestamp::from(time))
}

/// How long ago, in its two largest units: `3d4h`.
pub(crate) fn age(since: Time) -> String {
    match Time::now().micros_since(since) / Time::SECOND.unsigned_abs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{}h", seconds / 86400, seconds % 86400 / 3600),
    }
}
