//! Where documents come from.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use gpuledger_schema::Time;
use reqwest::Url;
use serde::{Deserialize, Deserializer};

use crate::Settings;
use crate::http::Http;

/// The most that is read of a document that has to fit in memory.
pub(crate) const DOCUMENT_BYTES: u64 = 1 << 30;

/// Told of each further number of bytes that was read.
pub type Progress<'a> = &'a dyn Fn(u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    File(PathBuf),
    Stdin,
    Url(Url),
}

impl FromStr for Input {
    type Err = anyhow::Error;

    /// An error never repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self> {
        if text == "-" {
            return Ok(Self::Stdin);
        } else if !text.contains("://") {
            return Ok(Self::File(text.into()));
        }
        let url = Url::parse(text).context("the URL is not valid")?;
        ensure!(matches!(url.scheme(), "http" | "https"), "a URL starts with http:// or https://");
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "keep credentials out of the URL: set GPULEDGER_SOURCE_USER and GPULEDGER_SOURCE_PASSWORD"
        );
        Ok(Self::Url(url))
    }
}

impl fmt::Display for Input {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(formatter),
            Self::Stdin => formatter.write_str("standard input"),
            Self::Url(url) => formatter.write_str(&crate::http::shown(url)),
        }
    }
}

impl Input {
    pub fn url(&self) -> Option<&Url> {
        if let Self::Url(url) = self { Some(url) } else { None }
    }

    fn metadata(&self) -> Option<std::fs::Metadata> {
        let Self::File(path) = self else { return None };
        path.metadata().ok().filter(std::fs::Metadata::is_file)
    }

    /// Known for a plain file.
    pub fn size(&self) -> Option<u64> {
        self.metadata().map(|metadata| metadata.len())
    }

    pub(crate) fn modified(&self) -> Option<Time> {
        let since_1970 = self.metadata()?.modified().ok()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        since_1970.as_micros().try_into().ok().map(Time::from_micros)
    }

    /// What tells it from other inputs of its kind, in a default source name.
    fn stem(&self) -> String {
        let path = match self {
            Self::File(path) => path,
            Self::Stdin => Path::new("stdin"),
            Self::Url(url) => Path::new(url.path()),
        };
        path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// Inputs that are each one document.
pub(crate) struct Files<'a> {
    pub(crate) inputs: &'a [Input],
    pub(crate) settings: &'a Settings,
    pub(crate) progress: Progress<'a>,
}

impl Files<'_> {
    /// Streams each in turn, and names it in any error.
    pub(crate) fn each(&self, mut read: impl FnMut(&mut dyn Read) -> Result<()>) -> Result<()> {
        self.inputs.iter().try_for_each(|input| self.open(input, &mut read))
    }

    /// Hands over the first one's text and stem.
    pub(crate) fn only<T>(&self, translate: impl FnOnce(&str, &str) -> Result<T>) -> Result<T> {
        let input = self.inputs.first().context("there is no input")?;
        self.open(input, |reader| translate(&text(reader)?, &input.stem()))
    }

    fn open<T>(&self, input: &Input, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let bytes: Box<dyn Read> = match input {
            Input::File(path) => Box::new(File::open(path).with_context(|| input.to_string())?),
            Input::Stdin => Box::new(io::stdin().lock()),
            Input::Url(url) => Box::new(Http::new(url, self.settings)?.get_standard(url.clone())?),
        };
        read(&mut decoded(bytes, self.progress)).with_context(|| input.to_string())
    }
}

/// UTF-8 without a byte-order mark, from UTF-8 or from the UTF-16 that Windows shells write.
pub(crate) fn decoded<'a>(bytes: impl Read + 'a, progress: Progress<'a>) -> impl Read + 'a {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(Counted { bytes, progress })
}

struct Counted<'a, R> {
    bytes: R,
    progress: Progress<'a>,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer).inspect(|&count| (self.progress)(count as u64))
    }
}

pub(crate) fn text(reader: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    reader.take(DOCUMENT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= DOCUMENT_BYTES, "it is larger than {} MiB", DOCUMENT_BYTES >> 20);
    String::from_utf8(bytes).map_err(|error| {
        let line = 1 + count_lines(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        anyhow!("line {line}: this is not UTF-8 text; save it as UTF-8 (in a spreadsheet, \"CSV UTF-8\")")
    })
}

pub(crate) fn count_lines(bytes: &[u8]) -> usize {
    // Sums of single bytes compile to vector instructions, and 255 of them cannot overflow.
    let in_chunk = |chunk: &[u8]| chunk.iter().map(|&byte| u8::from(byte == b'\n')).sum::<u8>();
    bytes.chunks(255).map(|chunk| usize::from(in_chunk(chunk))).sum()
}

/// Reads JSON, or says where and why it is wrong.
pub(crate) fn json<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    gpuledger_schema::parse_json(text).map_err(|refusal| anyhow!(refusal.detail))
}

/// For fields that other systems leave out or set to null as they please.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Declares the part of another system's JSON that matters here. Other fields are ignored, and those
/// after `..` may be missing or null.
macro_rules! foreign {
    ($case:literal $(
        $(#[$meta:meta])*
        struct $name:ident {
            $($(#[$required_meta:meta])* $required:ident: $required_type:ty,)*
            $(.. $($(#[$optional_meta:meta])* $optional:ident: $optional_type:ty,)*)?
        }
    )*) => {$(
        #[derive(serde::Deserialize)]
        #[serde(rename_all = $case, expecting = "an object")]
        $(#[$meta])*
        pub(super) struct $name {
            $($(#[$required_meta])* pub(super) $required: $required_type,)*
            $($(
                $(#[$optional_meta])*
                #[serde(default, deserialize_with = "crate::input::or_default")]
                pub(super) $optional: $optional_type,
            )*)?
        }
    )*};
}
pub(crate) use foreign;
