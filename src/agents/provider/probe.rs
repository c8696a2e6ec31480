//! Queries a worker program for its version, flags and models, and caches the results so that only the first job
//! waits for them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::agent_error::AgentError;
use crate::base::failure::{Failure, FailureKind, Result};
use crate::base::message::message;
use crate::base::not_found::ignore_not_found;
use crate::base::redaction::redact_credentials;
use crate::base::state::{self, StateDirectory};
use crate::base::text;
use crate::config::{LimitKey, Settings};
use crate::process::{self, Command, ProcessOutput, ResolvedProgram, TokenRefresh};
use crate::project::Project;

pub const PROBES_DIRECTORY: &str = "probes";

/// The cache key cannot detect every update: a version manager's shim is unchanged when its target is updated.
const MAX_CACHE_AGE: Duration = Duration::from_hours(6);

/// `agy models` can take 13 seconds.
const MAX_PROBE_TIMEOUT: Duration = Duration::from_secs(20);

/// A worker program and the environment in which it runs.
#[derive(Clone, Debug)]
pub struct ProgramProbe {
    pub program: ResolvedProgram,
    env: BTreeMap<String, String>,
    pub token_refresh: Option<TokenRefresh>,
    timeout: Duration,
    /// Cached results are ignored, though new results are still stored.
    bypasses_cache: bool,
    state_directory: StateDirectory,
}

/// A query result, and the time at which the program produced it.
pub struct TimestampedValue<T> {
    pub value: T,
    pub fetched_at: SystemTime,
}

/// Finds the program `name`, or `configured_path` if that is set. `configured_path` is the value of `path_env_var`.
pub fn find_worker_program(
    name: &str,
    configured_path: Option<&str>,
    path_env_var: &str,
    install_hint: &str,
    project: &Project,
) -> Result<ResolvedProgram> {
    process::find_program(configured_path.unwrap_or(name), &project.root).map_err(|failure| {
        let fix = if configured_path.is_some() {
            format!("Correct {path_env_var}.")
        } else {
            format!("{install_hint} Or set {path_env_var} to its path.")
        };
        Failure { message: message!(failure.message, " ", fix), ..failure }
    })
}

impl ProgramProbe {
    pub fn new(
        program: ResolvedProgram,
        env: BTreeMap<String, String>,
        settings: &Settings,
        state_directory: &StateDirectory,
    ) -> Self {
        Self {
            program,
            env,
            token_refresh: None,
            timeout: settings.get_duration_limit(LimitKey::OperationTimeout).min(MAX_PROBE_TIMEOUT),
            bypasses_cache: false,
            state_directory: state_directory.clone(),
        }
    }

    #[must_use]
    pub fn without_cache(&self) -> Self {
        Self { bypasses_cache: true, ..self.clone() }
    }

    /// Returns the command, without arguments, that runs the program as a worker in `project`.
    pub fn build_worker_command(&self, project: &Project) -> Command {
        self.apply_env(Command::new_agent(&self.program, &project.cwd))
    }

    fn apply_env(&self, command: Command) -> Command {
        with_env_vars(command.with_sign_in(self.token_refresh.clone(), &self.state_directory), &self.env)
    }

    pub async fn run(&self, args: &[&str]) -> Result<ProcessOutput> {
        // Any directory outside the project will do. In the project, its settings could start hooks.
        let working_directory = self
            .state_directory
            .create_state_subdirectory(PROBES_DIRECTORY)
            .ok()
            .or_else(std::env::home_dir)
            .unwrap_or_else(std::env::temp_dir);

        self.apply_env(Command::new(&self.program, &working_directory)).args(args).output(self.timeout).await
    }

    /// Runs the program with `args` and returns the result of `parse_output`. Only a success is cached.
    pub async fn query_cached<T: Serialize + DeserializeOwned>(
        &self,
        args: &[&str],
        parse_output: impl FnOnce(&ProcessOutput) -> Result<T>,
    ) -> Result<TimestampedValue<T>> {
        let cache_path = self.create_cache_directory().map(|directory| directory.join(args.join("_")));
        if !self.bypasses_cache
            && let Ok(cache_path) = &cache_path
            && let Some(cached) = load_cache_entry(cache_path)
        {
            return Ok(cached);
        }

        let result = parse_output(&self.run(args).await?);

        let update_result = cache_path.and_then(|cache_path| match &result {
            Ok(value) => state::save_record(&cache_path, value),
            Err(_) => ignore_not_found(fs::remove_file(cache_path)).map(drop),
        });
        if let Err(error) = update_result {
            // The next job only has to repeat the query.
            tracing::debug!(%error, "failed to update the probe cache");
        }

        result.map(|value| TimestampedValue { value, fetched_at: SystemTime::now() })
    }

    /// Returns `None` if `--version` fails or prints no version.
    pub async fn get_version(&self) -> Option<String> {
        self.query_cached(&["--version"], parse_version).await.ok()?.value
    }

    /// Returns the flags that the output of `help_args` lists, each with the prefix `--`.
    pub async fn get_supported_flags(&self, help_args: &[&str]) -> Result<Vec<String>> {
        Ok(self.query_cached(help_args, parse_help_output).await?.value)
    }

    /// Clears the cache if a stale entry could have caused `failure`, and adds the version to a `cli_incompatible`.
    pub async fn handle_failure(&self, failure: &mut Failure) {
        use FailureKind::{AuthenticationRequired, CliIncompatible, InvalidEffort, RequestedModelUnavailable};

        if matches!(failure.kind, AuthenticationRequired | CliIncompatible | InvalidEffort | RequestedModelUnavailable)
        {
            self.clear_cache();
        }
        if failure.kind == CliIncompatible
            && let Some(version) = self.get_version().await
        {
            failure.message.push(format!(" Its version is {version}."));
        }
    }

    pub fn clear_cache(&self) {
        if let Err(error) = self.create_cache_directory().and_then(fs_err::remove_dir_all) {
            // A stale entry still expires after `MAX_CACHE_AGE`.
            tracing::warn!(%error, "failed to clear the probe cache");
        }
    }

    /// The directory's name is a hash of the program's path, size, modification time and environment.
    fn create_cache_directory(&self) -> io::Result<PathBuf> {
        let canonical_path = dunce::canonicalize(&self.program.path)?;
        let metadata = fs::metadata(&canonical_path)?;
        let cache_key = format!(
            "{:?} {canonical_path:?} {} {:?} {:?}",
            self.program.path,
            metadata.len(),
            metadata.modified()?,
            self.env
        );

        self.state_directory
            .create_state_subdirectory(Path::new(PROBES_DIRECTORY).join(state::hash_path(cache_key.as_ref())))
    }
}

/// Returns `command` with each of `env_vars` set.
pub fn with_env_vars(command: Command, env_vars: &BTreeMap<String, String>) -> Command {
    env_vars.iter().fold(command, |command, (name, value)| command.env(name, value))
}

/// Returns `None` if the entry is missing, expired or unreadable. The caller then rebuilds it.
fn load_cache_entry<T: DeserializeOwned>(path: &Path) -> Option<TimestampedValue<T>> {
    let fetched_at = fs::metadata(path).ok()?.modified().ok()?;
    if fetched_at.elapsed().ok()? >= MAX_CACHE_AGE {
        return None;
    }

    Some(TimestampedValue { value: state::load_record(path).ok()?, fetched_at })
}

/// Returns the stdout of a probe that exited successfully, and otherwise a failure that quotes its output.
pub fn get_checked_stdout(output: &ProcessOutput) -> Result<String> {
    if output.exit.is_success() {
        return Ok(output.stdout_text());
    }

    let combined_output = format!("{} {}", output.stderr_tail, output.stdout_text());
    let summary = text::to_single_line(&redact_credentials(&combined_output), 300);
    Err(Failure::new(AgentError::from_message(&summary).kind(), format!("it {}: {summary}", output.exit)))
}

/// Returns the first token of stdout that starts with a digit.
fn parse_version(output: &ProcessOutput) -> Result<Option<String>> {
    let stdout = get_checked_stdout(output)?;
    let version =
        stdout.split_whitespace().find(|token| token.starts_with(|character: char| character.is_ascii_digit()));
    Ok(version.map(str::to_owned))
}

fn parse_help_output(output: &ProcessOutput) -> Result<Vec<String>> {
    let flags = parse_help_flags(&format!("{}\n{}", output.stdout_text(), output.stderr_tail));
    // Some argument parsers exit with an error after printing the help, so the status matters only without flags.
    if flags.is_empty() {
        get_checked_stdout(output)?;
    }
    Ok(flags)
}

/// Reads only the flags at the start of each line, because a description may mention a flag that does not exist.
fn parse_help_flags(help: &str) -> Vec<String> {
    let mut flags = Vec::new();
    for line in help.lines() {
        let tokens = line.split([' ', '\t', ',']).filter(|token| !token.is_empty());
        for token in tokens.take_while(|token| token.starts_with('-')) {
            let name = token.trim_start_matches('-').split(['=', '[']).next().unwrap_or_default();
            flags.push(format!("--{name}"));
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_flag_in_a_description_is_not_supported() {
        let help = "Usage:\n  -m, --model <MODEL>\n  -mode string\n\tIgnores --settings\n  --color=auto  Like --json";
        assert_eq!(super::parse_help_flags(help), ["--m", "--model", "--mode", "--color"]);
    }
}
