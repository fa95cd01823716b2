//! Walks a JSON object that is too large to keep in memory, one member or array item at a time.
//!
//! `serde_json` is several times faster on a slice than on a reader, so each value is parsed from a window
//! that slides over the input.

use std::io::Read;

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;

use crate::input::count_lines;

const WINDOW_BYTES: usize = 1 << 20;
/// The largest single value. Kubernetes stores no object above 1.5 MiB.
const VALUE_BYTES: usize = 32 << 20;

pub(crate) struct JsonStream<'a> {
    reader: &'a mut dyn Read,
    window: Vec<u8>,
    position: usize,
    /// How many lines ended before the window.
    lines_before: usize,
}

impl<'a> JsonStream<'a> {
    /// Calls `member` with each key of the one object in `reader`. It must take that key's value.
    pub(crate) fn object(
        reader: &'a mut dyn Read,
        mut member: impl FnMut(&mut Self, String) -> Result<()>,
    ) -> Result<()> {
        let mut stream = Self { reader, window: Vec::new(), position: 0, lines_before: 0 };
        ensure!(stream.peek()?.is_some(), "it is empty");
        stream.sequence(*b"{}", |stream| {
            let key = stream.value()?;
            stream.expect(b':')?;
            member(stream, key)
        })?;
        match stream.peek()? {
            None => Ok(()),
            Some(_) => bail!("line {}: more follows the JSON object; keep one in each file", stream.line()),
        }
    }

    /// Takes an array, or null, item by item.
    pub(crate) fn items<T: DeserializeOwned>(&mut self, mut item: impl FnMut(T) -> Result<()>) -> Result<()> {
        if self.peek()? == Some(b'n') {
            return self.value();
        }
        self.sequence(*b"[]", |stream| {
            let (value, start) = stream.value_and_start()?;
            item(value).map_err(|error| error.context(format!("line {}", stream.line_at(start))))
        })
    }

    pub(crate) fn value<T: DeserializeOwned>(&mut self) -> Result<T> {
        Ok(self.value_and_start()?.0)
    }

    fn value_and_start<T: DeserializeOwned>(&mut self) -> Result<(T, usize)> {
        self.peek()?;
        loop {
            let rest = &self.window[self.position..];
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
            let (parsed, length) = (values.next(), values.byte_offset());
            // Where the window ends inside a value, any outcome may be due to that alone.
            let is_whole = matches!(parsed, Some(Ok(_))) && length < rest.len();
            if !is_whole && rest.len() < VALUE_BYTES && self.slide()? {
                continue;
            }
            let start = self.position;
            self.position += length;
            return match parsed {
                Some(Ok(value)) => Ok((value, start)),
                Some(Err(error)) if !error.is_eof() => {
                    let message = error.to_string();
                    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
                    bail!("line {}: {cause:.300}", self.line_at(start) + error.line().saturating_sub(1))
                }
                _ if self.window.len() - start >= VALUE_BYTES => {
                    bail!("line {}: a value is larger than {} MiB", self.line(), VALUE_BYTES >> 20)
                }
                _ => Err(self.cut_short()),
            };
        }
    }

    fn sequence(
        &mut self,
        [open, close]: [u8; 2],
        mut each: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.expect(open)?;
        if self.peek()? != Some(close) {
            each(self)?;
            while self.peek()? == Some(b',') {
                self.position += 1;
                each(self)?;
            }
        }
        self.expect(close)
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        let found = self.peek()?.ok_or_else(|| self.cut_short())?;
        let (wanted, shown) = (char::from(byte), found.escape_ascii());
        ensure!(
            found == byte,
            "line {}: expected JSON with `{wanted}` here, but found `{shown}`",
            self.line()
        );
        self.position += 1;
        Ok(())
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let rest = self.window[self.position..].trim_ascii_start();
            self.position = self.window.len() - rest.len();
            let next = rest.first().copied();
            if next.is_some() || !self.slide()? {
                return Ok(next);
            }
        }
    }

    /// Drops what was taken and at least doubles the rest. Returns whether there was more.
    fn slide(&mut self) -> Result<bool> {
        self.lines_before += count_lines(&self.window[..self.position]);
        self.window.drain(..self.position);
        self.position = 0;
        let wanted = self.window.len().max(WINDOW_BYTES);
        self.window.reserve(wanted);
        Ok(self.reader.take(wanted as u64).read_to_end(&mut self.window)? > 0)
    }

    fn cut_short(&self) -> anyhow::Error {
        anyhow!("line {}: the JSON is cut short", self.line_at(self.window.len()))
    }

    fn line(&self) -> usize {
        self.line_at(self.position)
    }

    fn line_at(&self, position: usize) -> usize {
        1 + self.lines_before + count_lines(&self.window[..position])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(text: &str) -> Result<Vec<f64>> {
        let mut numbers = Vec::new();
        JsonStream::object(&mut text.as_bytes(), |stream, _| {
            stream.items(|number| {
                numbers.push(number);
                Ok(())
            })
        })?;
        Ok(numbers)
    }

    #[test]
    fn a_value_may_lie_across_the_end_of_the_window() {
        for padding in WINDOW_BYTES - 20..WINDOW_BYTES {
            let text = format!("{{\"n\":[{}-12.5e1,7]}}", " ".repeat(padding));
            assert_eq!(numbers(&text).unwrap(), [-125.0, 7.0]);
        }
    }

    #[test]
    fn an_error_names_its_line_in_the_whole_input() {
        let text = format!("{{\"n\":[{}\"seven\"]}}", "\n".repeat(3 * WINDOW_BYTES));
        let error = numbers(&text).unwrap_err().to_string();
        assert!(error.starts_with(&format!("line {}: invalid type", 3 * WINDOW_BYTES + 1)), "{error}");
    }

    #[test]
    fn every_cut_is_refused() {
        let text = r#"{"a": [1, 25], "b": null, "c": []}"#;
        assert_eq!(numbers(text).unwrap(), [1.0, 25.0]);
        assert!((0..text.len()).all(|length| numbers(&text[..length]).is_err()));
    }
}
