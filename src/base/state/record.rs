//! Reads and writes stored JSON records, which carry a format version.

use std::io;
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::error::StateFileError;
use super::write_atomically;

/// Increase this only together with a migration from every earlier version.
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct VersionedRecord<T> {
    format: u32,
    record: T,
}

pub fn save_record<T: Serialize>(path: &Path, record: &T) -> io::Result<()> {
    write_atomically(path, &serde_json::to_vec(&VersionedRecord { format: FORMAT_VERSION, record })?)
}

/// Fails with `NotFound` if there is no record at `path`, and with `InvalidData` if it is damaged or has another
/// format version.
pub fn load_record<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    let bytes = fs_err::read(path)?;

    // The version is read first, because a record of another version need not deserialize as `T`.
    let version = parse_versioned_record::<IgnoredAny>(&bytes, path)?.format;
    if version != FORMAT_VERSION {
        return Err(StateFileError::UnsupportedVersion { path: path.to_owned(), version }.into());
    }

    Ok(parse_versioned_record(&bytes, path)?.record)
}

fn parse_versioned_record<T: DeserializeOwned>(
    bytes: &[u8],
    path: &Path,
) -> Result<VersionedRecord<T>, StateFileError> {
    serde_json::from_slice(bytes).map_err(|source| StateFileError::Damaged { path: path.to_owned(), source })
}

/// Parses the records of a JSON Lines file. A line that is truncated, or that a later release wrote, is skipped.
pub fn parse_json_lines<T: DeserializeOwned>(lines: &[u8]) -> impl Iterator<Item = T> {
    lines.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}
