//! Classifies ignored directories: build output, directories small enough to store, and all others.

use std::fs;
use std::path::Path;

/// Build output, dependencies and tool caches, separated by spaces. A name applies only if git ignores the directory.
const BUILD_DIRECTORY_NAMES: &str = "node_modules bower_components .pnpm-store .yarn .next .nuxt .output .svelte-kit \
    .astro .angular .turbo .nx .vite .parcel-cache .docusaurus .expo .nyc_output storybook-static \
    __pycache__ __pypackages__ .venv venv .tox .nox .eggs .pytest_cache .mypy_cache .ruff_cache .hypothesis htmlcov \
    target build _build .build dist dist-newstyle out bin obj coverage .cache vendor deps \
    .gradle .kotlin .cxx .bloop .dart_tool Pods DerivedData .stack-work .zig-cache zig-cache zig-out .terraform";

/// Entries that identify their parent as a tool-generated directory, regardless of its name.
const TOOL_MARKER_FILES: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg", "CMakeCache.txt", "conda-meta"];

const MAX_SMALL_DIRECTORY_ENTRIES: usize = 2_000;
const MAX_SMALL_DIRECTORY_BYTES: u64 = 32 << 20;

/// Whether a build can regenerate the ignored `directory`.
pub fn is_build_directory(directory: &Path) -> bool {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    BUILD_DIRECTORY_NAMES.split(' ').any(|build_name| build_name == name)
        || name.ends_with(".egg-info")
        || has_tool_marker(directory)
}

/// Whether `directory` is tool-generated even if git does not ignore it. A name such as `bin` is not sufficient.
pub fn is_tool_directory(directory: &Path) -> bool {
    directory.ends_with("__pycache__") || has_tool_marker(directory)
}

fn has_tool_marker(directory: &Path) -> bool {
    TOOL_MARKER_FILES.iter().any(|marker| directory.join(marker).exists())
}

/// Whether `root` is small enough to store, not counting its build directories. Always false if it contains a
/// repository, because other sessions may be working there.
pub fn is_small_directory(root: &Path) -> bool {
    let mut entry_count = 0;
    let mut total_bytes = 0u64;
    let mut pending_directories = vec![root.to_owned()];

    while let Some(directory) = pending_directories.pop() {
        // This is only an estimate. The scan that follows detects unreadable directories and protects them.
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(metadata) if metadata.is_dir() => {
                    let subdirectory = entry.path();
                    if !is_build_directory(&subdirectory) {
                        pending_directories.push(subdirectory);
                    }
                }
                Ok(metadata) => total_bytes = total_bytes.saturating_add(metadata.len()),
                Err(_) => {}
            }

            entry_count += 1;
            let exceeds_limit = entry_count > MAX_SMALL_DIRECTORY_ENTRIES || total_bytes > MAX_SMALL_DIRECTORY_BYTES;
            if exceeds_limit || entry.file_name() == ".git" {
                return false;
            }
        }
    }
    true
}
