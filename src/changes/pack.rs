//! A pack: the raw contents of many files, concatenated in one file so that storing them needs only one sync.

use std::collections::HashMap;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use fs_err::{File, OpenOptions};
use serde::{Deserialize, Serialize};

use super::storage_error::CorruptionError;
use crate::base::not_found::ignore_not_found;
use crate::project::file_stat::{FileStat, FileType};
use crate::project::repo_path;

/// The first 128 bits of a BLAKE3 hash.
pub type ContentHash = u128;

/// The name of the pack in a cache directory or a checkpoint directory.
pub const PACK_FILE_NAME: &str = "bytes";

/// Bounds on the size budget of a job's baseline and, separately, of its changes.
const MAX_PACK_BUDGET_BYTES: u64 = 4 << 30;
const MIN_PACK_BUDGET_BYTES: u64 = 64 << 20;

const WRITE_BUFFER_BYTES: usize = 1 << 20;

/// The location of one file's content in a pack. The content of a symbolic link is its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContentRef {
    #[serde(with = "postcard::fixint::le")]
    pub hash: ContentHash,
    #[serde(rename = "at")]
    offset: u64,
    pub len: u64,
}

impl ContentRef {
    /// Whether the file at `path`, whose metadata is `stat`, has this content. False if the file is unreadable.
    pub fn matches_file(&self, path: &Path, stat: FileStat) -> bool {
        (self.len == stat.len || stat.file_type == FileType::Symlink)
            && hash_file(path, stat.file_type) == Some(self.hash)
    }
}

/// A file's content, or the reason why it is not stored. Serialized by variant index, so add new variants at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StoredContent {
    TooLarge,
    #[serde(rename = "Kept")]
    Stored(ContentRef),
    Unreadable,
    /// The content was stored, but no longer matches its hash.
    Damaged,
    /// The file is in a directory whose contents are not stored.
    #[serde(rename = "OutOfReach")]
    NotScanned,
}

impl StoredContent {
    /// Returns the predicate of a sentence whose subject is a list of files, or `None` if the content is stored.
    pub fn describe_unstored_reason(self) -> Option<&'static str> {
        match self {
            Self::Stored(_) => None,
            Self::TooLarge => Some("were too large to store"),
            Self::Unreadable => Some("could not be read"),
            Self::Damaged => Some("were lost from a damaged checkpoint"),
            Self::NotScanned => Some("are in a git directory or a large ignored directory, which is not stored"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContentPack {
    pub path: PathBuf,
}

impl ContentPack {
    pub fn new(path: PathBuf) -> Self {
        Self { path }
    }

    /// Creates the pack if necessary. The caller must ensure that it has only one writer at a time.
    pub fn open_writer(&self) -> io::Result<PackWriter> {
        // Append mode would prevent truncation on Windows, which a rollback needs.
        let mut file = build_private_write_options().create(true).truncate(false).open(&self.path)?;
        let end_offset = file.seek(SeekFrom::End(0))?;
        Ok(PackWriter {
            file: BufWriter::with_capacity(WRITE_BUFFER_BYTES, file),
            start_offset: end_offset,
            end_offset,
            copied_by_hash: HashMap::new(),
        })
    }

    /// Returns 0 if the size is unknown. It is used only for size limits.
    pub fn size_bytes(&self) -> u64 {
        self.path.metadata().map_or(0, |metadata| metadata.len())
    }

    /// Fails with `InvalidData` if the pack is missing or the stored bytes do not match `content.hash`.
    pub fn copy_content_to(&self, content: ContentRef, destination: impl Write) -> io::Result<()> {
        let Some(mut file) = ignore_not_found(File::open(&self.path))? else {
            return Err(CorruptionError::MissingPack { path: self.path.clone() }.into());
        };
        file.seek(SeekFrom::Start(content.offset))?;

        match copy_and_hash(file.take(content.len), destination)? {
            Some((hash, _)) if hash == content.hash => Ok(()),
            _ => Err(CorruptionError::DamagedPack { path: self.path.clone() }.into()),
        }
    }

    pub fn read_content(&self, content: ContentRef) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy_content_to(content, &mut bytes)?;
        Ok(bytes)
    }

    /// Creates a file or a symbolic link at `path`, which must not exist.
    pub fn extract_to_new_file(&self, content: ContentRef, file_type: FileType, path: &Path) -> io::Result<()> {
        let FileType::File { mode } = file_type else {
            return create_symlink(&repo_path::to_path(&self.read_content(content)?), path);
        };

        let file = build_private_write_options().create_new(true).open(path)?;
        self.copy_content_to(content, &file)?;
        // Windows cannot sync a file after it is marked read-only.
        if cfg!(windows) && mode & 0o200 == 0 {
            file.sync_all()?;
        }
        set_mode(path, mode)
    }
}

pub struct PackWriter {
    file: BufWriter<File>,
    /// The size of the pack when this writer was opened.
    start_offset: u64,
    end_offset: u64,
    /// Deduplicates [`Self::copy_from_pack`].
    copied_by_hash: HashMap<ContentHash, ContentRef>,
}

impl PackWriter {
    /// Returns `Unreadable` if `path` cannot be read. Only a failure to write the pack is an error.
    pub fn append_file(&mut self, path: &Path, stat: FileStat) -> io::Result<StoredContent> {
        let Ok(reader) = open_content_reader(path, stat.file_type) else { return Ok(StoredContent::Unreadable) };
        // Without a limit, reading a log that is still being appended to might never end.
        let max_bytes = stat.len.saturating_mul(2).max(1 << 20);
        self.append_from_reader(reader.take(max_bytes))
    }

    pub fn append_from_reader(&mut self, reader: impl Read) -> io::Result<StoredContent> {
        let offset = self.end_offset;
        Ok(match copy_and_hash(reader, self)? {
            Some((hash, len)) => StoredContent::Stored(ContentRef { hash, offset, len }),
            None => StoredContent::Unreadable,
        })
    }

    /// Copies `stored_content` from `source`, and returns its location in this pack.
    pub fn copy_from_pack(&mut self, source: &ContentPack, stored_content: StoredContent) -> io::Result<StoredContent> {
        let StoredContent::Stored(content) = stored_content else { return Ok(stored_content) };
        if let Some(copy) = self.copied_by_hash.get(&content.hash) {
            return Ok(StoredContent::Stored(*copy));
        }

        let copy = ContentRef { offset: self.end_offset, ..content };
        match source.copy_content_to(content, &mut *self) {
            Ok(()) => {
                self.copied_by_hash.insert(content.hash, copy);
                Ok(StoredContent::Stored(copy))
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(StoredContent::Damaged),
            Err(error) => Err(error),
        }
    }

    pub fn size_bytes(&self) -> u64 {
        self.end_offset
    }

    /// Returns the size to which this pack may grow, given the free disk space.
    pub fn compute_budget_bytes(&self) -> u64 {
        #[cfg(unix)]
        if let Ok(statistics) = rustix::fs::fstatvfs(self.file.get_ref().file()) {
            let free_bytes = statistics.f_bavail.saturating_mul(statistics.f_frsize);
            return compute_pack_budget(self.end_offset.saturating_add(free_bytes));
        }
        compute_pack_budget(u64::MAX)
    }

    /// Runs `append` and syncs the pack. Returns its result and the number of bytes appended.
    ///
    /// On failure the pack is truncated to its previous size, so that a write that filled the disk frees the space.
    pub fn run_transaction<T>(mut self, append: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<(T, u64)> {
        let result = append(&mut self).and_then(|value| Ok((value, self.sync()?)));
        if result.is_err() {
            let (file, _unwritten_buffer) = self.file.into_parts();
            // No record refers to the appended bytes, so a failure only wastes space.
            if let Err(error) = file.set_len(self.start_offset) {
                tracing::warn!(%error, "failed to truncate a pack");
            }
        }
        result
    }

    /// Makes the appended bytes durable before any record refers to them, and returns their count.
    fn sync(&mut self) -> io::Result<u64> {
        if self.end_offset > self.start_offset {
            self.file.flush()?;
            self.file.get_ref().sync_data()?;
        }
        Ok(self.end_offset - self.start_offset)
    }
}

impl Write for PackWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let byte_count = self.file.write(bytes)?;
        self.end_offset += byte_count as u64;
        Ok(byte_count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Returns options for writing a file that, if created, is accessible only to the user.
fn build_private_write_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true);
    #[cfg(unix)]
    fs_err::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// Returns `None` if the file cannot be read.
fn hash_file(path: &Path, file_type: FileType) -> Option<ContentHash> {
    let reader = open_content_reader(path, file_type).ok()?;
    let (hash, _) = copy_and_hash(reader, io::sink()).ok()??;
    Some(hash)
}

fn open_content_reader(path: &Path, file_type: FileType) -> io::Result<Box<dyn Read>> {
    if file_type == FileType::Symlink {
        let target = std::fs::read_link(path)?;
        return Ok(Box::new(io::Cursor::new(target.into_os_string().into_encoded_bytes())));
    }

    let mut options = std::fs::OpenOptions::new();
    // The file may have been replaced with a symbolic link or a FIFO since it was listed.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        (rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK).bits().cast_signed(),
    );
    Ok(Box::new(options.read(true).open(path)?))
}

/// Copies `reader` to `writer`, and returns the content's hash and length. A read error gives `Ok(None)`, so that
/// callers can distinguish it from a write error.
fn copy_and_hash(mut reader: impl Read, mut writer: impl Write) -> io::Result<Option<(ContentHash, u64)>> {
    let mut hasher = blake3::Hasher::new();
    let mut buffer = [0; 32 * 1024];
    loop {
        let Ok(byte_count) = reader.read(&mut buffer) else { return Ok(None) };
        if byte_count == 0 {
            break;
        }
        hasher.update(&buffer[..byte_count]);
        writer.write_all(&buffer[..byte_count])?;
    }

    let mut hash_bytes = [0; size_of::<ContentHash>()];
    hasher.finalize_xof().fill(&mut hash_bytes);
    Ok(Some((ContentHash::from_le_bytes(hash_bytes), hasher.count())))
}

/// Limits large files to half of `available_bytes`. The lower bound makes a job fail if even small files do not fit,
/// instead of running without them.
pub fn compute_pack_budget(available_bytes: u64) -> u64 {
    (available_bytes / 2).clamp(MIN_PACK_BUDGET_BYTES, MAX_PACK_BUDGET_BYTES)
}

/// On Windows only the owner's write bit of `mode` has an effect.
pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    #[cfg(unix)]
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(mode);
    #[cfg(windows)]
    let permissions = {
        let mut permissions = fs_err::metadata(path)?.permissions();
        permissions.set_readonly(mode & 0o200 == 0);
        permissions
    };
    fs_err::set_permissions(path, permissions)
}

pub fn create_symlink(target: &Path, link: &Path) -> io::Result<()> {
    cfg_select! {
        unix => fs_err::os::unix::fs::symlink(target, link),
        windows => fs_err::os::windows::fs::symlink_file(target, link),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_transaction_truncates_the_pack() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let pack = ContentPack::new(file.path().to_owned());
        pack.open_writer().unwrap().run_transaction(|writer| writer.write_all(b"kept")).unwrap();

        let result = pack.open_writer().unwrap().run_transaction(|writer| {
            writer.write_all(&vec![0; 3 << 20])?;
            writer.write_all(b"buffered")?;
            Err::<(), _>(io::ErrorKind::StorageFull.into())
        });

        assert!(result.is_err());
        assert_eq!(fs_err::read(file.path()).unwrap(), b"kept");
    }
}
