//! Checks that each top-level module imports only from lower layers. `docs/architecture.md` describes the layers.

use std::fs;
use std::path::{Path, PathBuf};

/// The top-level modules, lowest layer first.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["job", "project"],
    &["config", "process"],
    &["report", "sandbox"],
    &["git"],
    &["answer", "changes", "launch"],
    &["agents"],
    &["acp"],
    &["pair", "worker"],
    &["review"],
    &["bridge"],
    &["mcp", "setup"],
    &["cli"],
];

fn find_layer_index(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn list_source_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(list_source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// Returns the first segment of each path in `use_tree`: `a` for `a::b`, and `a` and `c` for `{a::{b}, c}`.
fn parse_first_segments(use_tree: &str) -> Vec<&str> {
    let Some(group) = use_tree.strip_prefix('{') else {
        let mut words = use_tree.trim_start().split(|character: char| !character.is_alphanumeric() && character != '_');
        return Vec::from_iter(words.next());
    };

    let mut segments = parse_first_segments(group);
    let mut depth = 0;
    for (index, character) in group.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth == 0 => break,
            '}' => depth -= 1,
            ',' if depth == 0 => segments.extend(parse_first_segments(&group[index + 1..])),
            _ => {}
        }
    }
    segments
}

/// Returns the modules of the same or a higher layer that `source` names. `file` is relative to `src`.
fn find_forbidden_imports(file: &Path, source: &str) -> Vec<String> {
    let module = file.iter().next().unwrap().to_str().unwrap();
    let layer_index = find_layer_index(module).unwrap_or_else(|| panic!("Add module `{module}` to LAYERS."));
    let module_depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));

    let code_lines: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code_lines.join("\n");

    let mut forbidden = Vec::new();
    for root_prefix in ["crate::".to_owned(), "super::".repeat(module_depth)] {
        for use_tree in code.split(&root_prefix).skip(1) {
            for imported in parse_first_segments(use_tree) {
                if imported != module && find_layer_index(imported).is_some_and(|index| index >= layer_index) {
                    forbidden.push(format!("{} imports {imported}", file.display()));
                }
            }
        }
    }
    forbidden
}

#[test]
fn modules_import_only_from_lower_layers() {
    let source_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut forbidden = Vec::new();

    for path in list_source_files(&source_directory) {
        let file = path.strip_prefix(&source_directory).unwrap();
        if file != "lib.rs" && file != "main.rs" {
            forbidden.extend(find_forbidden_imports(file, &fs::read_to_string(&path).unwrap()));
        }
    }

    assert_eq!(forbidden, Vec::<String>::new());
}

#[test]
fn upward_and_same_layer_imports_are_detected_in_every_form() {
    let file = Path::new("pair/panel.rs");
    for (source, expected) in [
        ("use crate::cli::Cli;", "cli"),
        ("use crate::worker;", "worker"),
        ("use crate::{\n    base::{cli, text},\n    mcp,\n};", "mcp"),
        ("let job = crate::bridge::start();", "bridge"),
        ("use super::super::review::Ledger;", "review"),
    ] {
        assert_eq!(find_forbidden_imports(file, source), [format!("{} imports {expected}", file.display())]);
    }

    let allowed = "use crate::{acp, pair::queue};\nuse super::review;\n/// See [`crate::cli`].";
    assert_eq!(find_forbidden_imports(file, allowed), Vec::<String>::new());
}
