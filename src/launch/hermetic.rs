//! Builds the hermetic sandbox of a proof's test: it has no network, and its writes are not visible to a later run.

use std::path::{Path, PathBuf};

use super::agent_paths::resolve_path_patterns;
use super::error::LaunchError;
use super::{AccessLevel, DefaultDriver, LaunchRequest, build_directories, os_sandbox, to_confinement_failure};
use crate::base::failure::Result;
use crate::config::{AgentDefinition, Settings};
use crate::git::layout::GitLayout;
use crate::process::SandboxWrapper;
use crate::project::{Project, resolve_path};
use crate::sandbox::{PathRule, PathRules, SandboxProgram};

const TEMP_DIRECTORIES: &[&str] = &["/tmp", "/var/tmp", "/dev/shm", "${TMPDIR:-}"];

/// The variables that name caches which their tools must be able to write.
const REQUIRED_CACHE_ENV_VARS: [&str; 3] = ["GOCACHE", "UV_CACHE_DIR", "npm_config_cache"];

/// Finds the sandbox program for an ordinary command, if `settings` and the machine allow one.
pub async fn find_sandbox_program(settings: &Settings, project: &Project) -> Result<Option<SandboxProgram>> {
    let agent = &AgentDefinition::default();
    let request = LaunchRequest { agent, driver: &DefaultDriver, settings, project, access: AccessLevel::Implement };
    os_sandbox::select_sandbox_program(request).await
}

pub async fn require_sandbox_program(settings: &Settings, project: &Project) -> Result<SandboxProgram> {
    find_sandbox_program(settings, project).await?.ok_or_else(|| LaunchError::ProofNeedsSandbox.into())
}

/// `project` is a private copy, and `temp_directory` is empty. Only writes to those two persist after the run.
pub async fn build_hermetic_sandbox(
    settings: &Settings,
    project: &Project,
    temp_directory: &Path,
) -> Result<SandboxWrapper> {
    let sandbox_program = require_sandbox_program(settings, project).await?;
    let agent = &AgentDefinition::default();
    let request = LaunchRequest { agent, driver: &DefaultDriver, settings, project, access: AccessLevel::Implement };
    let inputs = super::collect_launch_inputs(request).await;

    let mounts = project.private_copy_mounts.as_ref();
    let has_overlays = mounts.is_some_and(|mounts| mounts.repository_mount.overlay_work_directory.is_some());
    let mut rules = os_sandbox::build_path_rules(&inputs);
    for (path, rule) in &mut rules {
        if *rule == PathRule::Writable && *path != project.root {
            *rule = if has_overlays && path.is_dir() { PathRule::TemporaryOverlay } else { PathRule::ReadOnly };
        }
    }
    if sandbox_program.mount_program().is_some() {
        replace_temp_directories(&mut rules, agent, project);
    }
    rules.insert(temp_directory.to_owned(), PathRule::Writable);

    let mut sandbox = build_directories::create_build_sandbox(&inputs, &sandbox_program, rules)
        .map_err(|error| to_confinement_failure(error, &project.state_directory))?
        .without_network();

    let mut redirected_env_vars = if has_overlays { Vec::new() } else { REQUIRED_CACHE_ENV_VARS.to_vec() };
    if mounts.is_none() && std::env::var_os("CARGO_TARGET_DIR").is_some() {
        redirected_env_vars.push("CARGO_TARGET_DIR");
    }
    for name in redirected_env_vars {
        sandbox.env.push((name.to_owned(), temp_directory.join(name).to_string_lossy().into_owned()));
    }
    sandbox.env.push(("TMPDIR".to_owned(), temp_directory.to_string_lossy().into_owned()));
    Ok(sandbox)
}

/// Replaces each system temporary directory with an empty tmpfs. An entry that contains a referenced path stays
/// visible.
fn replace_temp_directories(rules: &mut PathRules, agent: &AgentDefinition, project: &Project) {
    let referenced_paths = list_referenced_paths(project);

    for directory in resolve_path_patterns(TEMP_DIRECTORIES, agent, Path::new("")) {
        if !directory.is_dir() {
            continue;
        }
        for path in &referenced_paths {
            if let Ok(relative_path) = path.strip_prefix(&directory)
                && let Some(entry_name) = relative_path.iter().next()
            {
                rules.entry(directory.join(entry_name)).or_insert(PathRule::ReadOnly);
            }
        }
        rules.insert(directory, PathRule::EmptyTmpfs);
    }
}

/// Lists the project, its git directory and every existing path in an environment variable, since the home directory or
/// a toolchain may be inside a temporary directory.
fn list_referenced_paths(project: &Project) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for (_, value) in std::env::vars_os() {
        let existing_paths = std::env::split_paths(&value).filter(|path| path.is_absolute() && path.exists());
        paths.extend(existing_paths.filter_map(|path| resolve_path(&path)));
    }

    paths.extend(GitLayout::discover(&project.root).map(|layout| layout.common_dir));
    paths.push(project.root.clone());
    paths
}
