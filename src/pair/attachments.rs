//! Loads the files and the diff that are attached to a question, and lists the files that are omitted.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use url::Url;

use super::error::PairArgumentError;
use crate::acp::PromptBlock;
use crate::answer::evidence::SentContent;
use crate::base::blocking::run_blocking;
use crate::base::failure::Result;
use crate::base::text::{join_with_limit, wrap_in_tag};
use crate::git::diff::{self, ResolvedDiff};
use crate::git::layout::is_git_directory;
use crate::project::secrets::{self, SecretScan};
use crate::project::{Project, expand_home};
use crate::report::subject::DiffSubject;

/// With [`MAX_DIFF_BYTES`] about 100,000 tokens, which leaves part of the context window for the pair's own work.
const MAX_TEXT_BYTES: u64 = 200_000;
const MAX_DIFF_BYTES: usize = 200_000;
/// Model APIs reject an image of more than 5 MB in base64.
const MAX_IMAGE_BYTES: u64 = 3_750_000;
const MAX_FILES: usize = 1_000;
const MAX_LISTING_ENTRIES: usize = 200;

/// MIME types by file extension.
const IMAGE_MIME_TYPES: &[(&str, &str)] = &[
    ("png", "image/png"),
    ("jpg", "image/jpeg"),
    ("jpeg", "image/jpeg"),
    ("gif", "image/gif"),
    ("webp", "image/webp"),
];

/// Whether the agent that receives a prompt accepts image blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ImageSupport {
    Supported,
    Unsupported,
}

/// The reason why a path's content is not attached. Its text appears in the prompt as well as in the warnings.
#[derive(Debug, thiserror::Error)]
enum AttachmentOmission {
    #[error("a secret, which is never sent")]
    Secret,
    #[error("in a git directory, which is never sent")]
    InGitDirectory,
    #[error("not a regular file")]
    NotRegularFile,
    #[error("a binary file")]
    Binary,
    #[error("over the budget; the pair can read it from the project")]
    OverBudget,
    #[error("a directory: its entries were listed for the pair to read")]
    ListedDirectory,
    #[error("a directory, for the pair to read")]
    UnlistedDirectory,
    /// The message already has the path, so this comes from `std::fs`, not `fs_err`.
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

struct AttachedFile {
    /// The path as it appears in results.
    display_path: String,
    block: PromptBlock,
}

impl AttachedFile {
    fn is_supported(&self, image_support: ImageSupport) -> bool {
        image_support == ImageSupport::Supported || !matches!(self.block, PromptBlock::Image { .. })
    }
}

#[derive(Default)]
pub struct PromptAttachments {
    files: Vec<AttachedFile>,
    directory_listings: Vec<PromptBlock>,
    pub change: Option<Arc<ResolvedDiff>>,
    /// Each element has the form `path (reason)`.
    omitted_files: Vec<String>,
    text_bytes: u64,
    image_bytes: u64,
}

impl PromptAttachments {
    /// Loads what the arguments `files`, `diff` and `paths` select.
    pub async fn load(
        mut files: Vec<String>,
        diff_spec: Option<&str>,
        mut paths: Vec<String>,
        project: &Project,
    ) -> Result<Self> {
        // Without a diff for `paths` to filter, the caller can only have meant files to attach.
        if diff_spec.is_none() {
            files.append(&mut paths);
        }

        let mut attachments = Self::default();
        if !files.is_empty() {
            let project = project.clone();
            attachments = run_blocking(move || Self::read_files(&files, &project)).await?;
        }

        attachments.change = diff::resolve_prompt_diff(project, diff_spec, &paths, MAX_DIFF_BYTES).await?.map(Arc::new);
        Ok(attachments)
    }

    fn read_files(files: &[String], project: &Project) -> Result<Self> {
        let secret_scan = SecretScan::scan(project);

        let mut attachments = Self::default();
        for FileArgument { requested_path, resolved_path, metadata } in resolve_file_arguments(files, project)? {
            let display_path = project.display_path(&resolved_path);
            let outcome = if secret_scan.is_secret(requested_path) {
                Err(AttachmentOmission::Secret)
            } else if resolved_path.ancestors().take_while(|path| *path != project.root).any(is_git_directory) {
                Err(AttachmentOmission::InGitDirectory)
            } else if metadata.is_dir() {
                // A listing is not the directory's content, so the directory still counts as omitted.
                attachments
                    .add_directory_listing(&display_path, &resolved_path)
                    .and(Err(AttachmentOmission::ListedDirectory))
            } else if metadata.is_file() {
                attachments.add_file(&display_path, &resolved_path, metadata.len())
            } else {
                Err(AttachmentOmission::NotRegularFile)
            };

            if let Err(omission) = outcome {
                attachments.omitted_files.push(format!("{display_path} ({omission})"));
            }
        }
        Ok(attachments)
    }

    fn add_file(&mut self, display_path: &str, path: &Path, file_bytes: u64) -> Result<(), AttachmentOmission> {
        let block = match get_image_mime_type(path) {
            Some(mime_type) => self.read_image(path, mime_type, file_bytes)?,
            None => self.read_text_file(display_path, path, file_bytes)?,
        };

        self.files.push(AttachedFile { display_path: display_path.to_owned(), block });
        Ok(())
    }

    fn read_image(
        &mut self,
        path: &Path,
        mime_type: &'static str,
        file_bytes: u64,
    ) -> Result<PromptBlock, AttachmentOmission> {
        if self.image_bytes + file_bytes > MAX_IMAGE_BYTES {
            return Err(AttachmentOmission::OverBudget);
        }

        let base64 = BASE64_STANDARD.encode(fs::read(path)?);
        self.image_bytes += file_bytes;
        Ok(PromptBlock::Image { mime_type, base64 })
    }

    fn read_text_file(
        &mut self,
        display_path: &str,
        path: &Path,
        file_bytes: u64,
    ) -> Result<PromptBlock, AttachmentOmission> {
        if !self.fits_text_budget(file_bytes) {
            return Err(AttachmentOmission::OverBudget);
        }

        let content = fs::read(path)?;
        if content.contains(&0) {
            return Err(AttachmentOmission::Binary);
        }

        // Line numbers make the text longer than the file.
        let text = format_with_line_numbers(display_path, &String::from_utf8_lossy(&content));
        if !self.fits_text_budget(text.len() as u64) {
            return Err(AttachmentOmission::OverBudget);
        }
        self.text_bytes += text.len() as u64;
        Ok(PromptBlock::Resource { uri: to_file_uri(path), text })
    }

    fn add_directory_listing(&mut self, display_path: &str, path: &Path) -> Result<(), AttachmentOmission> {
        let mut entry_names = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let file_name = entry.file_name();
            if file_name == ".git" || secrets::has_secret_name(Path::new(&file_name)) {
                continue;
            }
            let suffix = if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) { "/" } else { "" };
            entry_names.push(format!("{}{suffix}", file_name.display()));
        }
        entry_names.sort();

        let listing = join_with_limit(&entry_names, MAX_LISTING_ENTRIES, "\n");
        let text = format!("The folder {display_path} holds:\n{listing}");
        if !self.fits_text_budget(text.len() as u64) {
            return Err(AttachmentOmission::UnlistedDirectory);
        }
        self.text_bytes += text.len() as u64;
        self.directory_listings.push(PromptBlock::Resource { uri: to_file_uri(path), text });
        Ok(())
    }

    fn fits_text_budget(&self, additional_bytes: u64) -> bool {
        self.text_bytes + additional_bytes <= MAX_TEXT_BYTES
    }

    fn iter_supported_files(&self, image_support: ImageSupport) -> impl Iterator<Item = &AttachedFile> {
        self.files.iter().filter(move |file| file.is_supported(image_support))
    }

    pub fn to_blocks(&self, image_support: ImageSupport) -> Vec<PromptBlock> {
        let mut blocks: Vec<_> = self.iter_supported_files(image_support).map(|file| file.block.clone()).collect();
        blocks.extend(self.directory_listings.iter().cloned());
        if let Some(change) = &self.change {
            blocks.push(PromptBlock::Resource { uri: "acp-bridge:diff".into(), text: change.render_patch() });
        }
        blocks
    }

    /// Describes what the pair receives, for verifying its quotes.
    pub fn to_sent_content(&self, image_support: ImageSupport) -> SentContent {
        let attached_paths: BTreeSet<_> =
            self.iter_supported_files(image_support).map(|file| file.display_path.clone()).collect();
        let changed_paths = self.change.iter().flat_map(|change| &change.files).map(|file| &file.path);
        let seen_paths = attached_paths.iter().chain(changed_paths).cloned().collect();

        SentContent { change: self.change.clone(), earlier_diffs: String::new(), attached_paths, seen_paths }
    }

    pub fn to_subject(&self) -> Option<DiffSubject> {
        self.change.as_deref().map(ResolvedDiff::to_subject)
    }

    /// Lists the images that are omitted for an agent without image support, each as `path (reason)`.
    pub fn list_omitted_images(&self, image_support: ImageSupport) -> Vec<String> {
        self.files
            .iter()
            .filter(|file| !file.is_supported(image_support))
            .map(|file| format!("{} (this agent takes no images)", file.display_path))
            .collect()
    }

    /// Returns the prompt paragraphs that describe the diff and list the omitted files.
    pub fn format_prompt_notes(&self, image_support: ImageSupport) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(change) = &self.change {
            notes.push(wrap_in_tag("about_the_diff", &change.render_overview()));
        }

        let mut omissions = self.omitted_files.clone();
        omissions.extend(self.list_omitted_images(image_support));
        if !omissions.is_empty() {
            notes.push(wrap_in_tag("left_out", &join_with_limit(&omissions, MAX_FILES, "\n")));
        }
        notes
    }

    /// Returns the warnings that tell the caller what was not sent.
    pub fn format_omission_warnings(&self) -> impl Iterator<Item = String> {
        let file_warnings = self.omitted_files.iter().map(|omission| format!("Left out: {omission}."));
        file_warnings.chain(self.change.as_deref().and_then(ResolvedDiff::format_omission_warning))
    }
}

/// One existing entry of the `files` argument.
pub struct FileArgument {
    /// The path as the caller wrote it, with `~` expanded.
    pub requested_path: PathBuf,
    /// The absolute path, with symbolic links resolved.
    pub resolved_path: PathBuf,
    pub metadata: fs::Metadata,
}

/// Resolves the `files` argument. Of several entries that resolve to the same path, only the first is returned.
pub fn resolve_file_arguments(files: &[String], project: &Project) -> Result<Vec<FileArgument>> {
    if files.len() > MAX_FILES {
        return Err(PairArgumentError::TooManyFiles { count: files.len(), max_count: MAX_FILES }.into());
    }

    let mut arguments = Vec::new();
    let mut seen_paths = HashSet::new();
    for file in files {
        let requested_path = expand_home(file);
        let resolved_path = project
            .resolve_attachable_path(&requested_path)
            .ok_or_else(|| project.unreadable_path_failure("files", file))?;
        let metadata = fs::metadata(&resolved_path).map_err(|source| PairArgumentError::InaccessibleFile {
            file: file.clone(),
            project_root: project.root.clone(),
            source,
        })?;

        if seen_paths.insert(resolved_path.clone()) {
            arguments.push(FileArgument { requested_path, resolved_path, metadata });
        }
    }
    Ok(arguments)
}

fn get_image_mime_type(path: &Path) -> Option<&'static str> {
    let extension = path.extension()?;
    IMAGE_MIME_TYPES
        .iter()
        .find(|(image_extension, _)| extension.eq_ignore_ascii_case(image_extension))
        .map(|(_, mime_type)| *mime_type)
}

fn format_with_line_numbers(display_path: &str, content: &str) -> String {
    let mut text = format!("File {display_path}:\n");
    for (index, line) in content.trim_start_matches('\u{feff}').lines().enumerate() {
        // Writing to a `String` cannot fail.
        let _ = writeln!(text, "{}\t{line}", index + 1);
    }
    text
}

/// `path` must be absolute, since only then does it have a `file:` URI.
fn to_file_uri(path: &Path) -> String {
    Url::from_file_path(path).map(String::from).unwrap_or_default()
}
