//! Paths in git's representation: bytes, relative to a root and separated by `/`. The root is the empty path.
//! They need not be UTF-8, because a file with such a name must still be restored.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

pub type RepoPath = Vec<u8>;

/// On macOS the composed (NFC) and decomposed (NFD) forms of `é` name the same file. Git and users write NFC, and the
/// file system may store NFD.
pub const IS_NORMALIZATION_INSENSITIVE: bool = cfg!(target_os = "macos");

/// Converts `path` to NFC, as git does, if the file system `is_normalization_insensitive` and `path` is UTF-8.
pub fn normalize_nfc(path: &[u8], is_normalization_insensitive: bool) -> Cow<'_, [u8]> {
    if is_normalization_insensitive
        && !path.is_ascii()
        && let Ok(text) = str::from_utf8(path)
    {
        return text.nfc().collect::<String>().into_bytes().into();
    }
    path.into()
}

pub fn join_child(directory: &[u8], child: &[u8]) -> RepoPath {
    if directory.is_empty() { child.to_vec() } else { [directory, b"/", child].concat() }
}

/// Iterates over the ancestors of `path`, outermost first, without the root.
pub fn iter_ancestors(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.iter().positions(|byte| *byte == b'/').map(|end| &path[..end])
}

/// Whether `path` is `directory` or a descendant of it. `src/api2` is not within `src/api`.
pub fn is_within(path: &[u8], directory: &[u8]) -> bool {
    directory.is_empty() || matches!(path.strip_prefix(directory), Some([] | [b'/', ..]))
}

/// Splits the `output` of a git command that was run with `-z`.
pub fn split_nul_separated(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

pub fn get_parent(path: &[u8]) -> &[u8] {
    iter_ancestors(path).next_back().unwrap_or_default()
}

pub fn to_string_lossy(path: &[u8]) -> String {
    String::from_utf8_lossy(path).into_owned()
}

pub fn to_path(path: &[u8]) -> PathBuf {
    cfg_select! {
        unix => { <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path).into() }
        _ => { to_string_lossy(path).into() }
    }
}

pub fn to_absolute_path(root: &Path, path: &[u8]) -> PathBuf {
    root.join(to_path(path))
}

/// Formats `path` relative to `root`, separated by `/`, without resolving symlinks. Returns `None` if it is outside.
pub fn to_relative_string(path: &Path, root: &Path) -> Option<String> {
    Some(join_with_slashes(path.strip_prefix(root).ok()?))
}

pub(super) fn join_with_slashes(path: &Path) -> String {
    path.iter().map(|component| component.to_string_lossy()).join("/")
}

/// Replaces `old_prefix` in `path` with `new_prefix`. Returns `new_prefix` if `path` is outside `old_prefix`.
pub fn replace_prefix(path: &Path, old_prefix: &Path, new_prefix: &Path) -> PathBuf {
    new_prefix.join(path.strip_prefix(old_prefix).unwrap_or(Path::new(""))).components().collect()
}

/// Formats `path` relative to `root`, with `..` if it is outside, such as `../api/main.rs`.
pub fn format_relative_path(root: &Path, path: &Path) -> String {
    let common_count = root.iter().zip(path).take_while(|(left, right)| left == right).count();
    let parent_components = root.iter().skip(common_count).map(|_| "..".as_ref());
    let relative_path: PathBuf = parent_components.chain(path.iter().skip(common_count)).collect();
    join_with_slashes(&relative_path)
}

#[cfg(test)]
mod tests {
    use super::normalize_nfc;

    #[test]
    fn paths_are_normalized_only_on_a_normalization_insensitive_file_system() {
        let decomposed = "cafe\u{301}/a".as_bytes();
        let composed = "caf\u{e9}/a".as_bytes();

        assert_eq!([normalize_nfc(decomposed, true), normalize_nfc(composed, true)], [composed; 2]);
        assert_eq!(normalize_nfc(decomposed, false), decomposed);
        assert_eq!(normalize_nfc(b"caf\xe9", true), &b"caf\xe9"[..]);
    }
}
