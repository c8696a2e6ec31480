//! Separates a missing file from one that cannot be accessed.

use std::io;

/// Returns `None` for `NotFound`. Every other error is returned, so that damage is never mistaken for absence.
pub fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Whether `error` means that its path does not exist: it is `NotFound`, or an ancestor of the path is a file.
pub fn is_path_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
