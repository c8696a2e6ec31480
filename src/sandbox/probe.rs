//! Detects whether the platform's sandbox program is installed and works.

use std::path::Path;
use std::time::Duration;

use tokio::sync::OnceCell;

use super::{PathRule, PathRules, SandboxProgram};
use crate::base::failure::Result;
use crate::base::text;
use crate::process::{Command, ResolvedProgram, find_program};

pub const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_STDERR_CHARS: usize = 200;

#[derive(Clone, Debug)]
pub enum SandboxSupport {
    Available(SandboxProgram),
    /// No sandbox program could be run. The value is the reason.
    Missing(String),
    /// The sandbox program failed. The value contains its error output.
    Unusable(String),
}

/// Probes the platform's sandbox program, once for each bridge process.
pub async fn detect_sandbox_support(project_root: &Path) -> SandboxSupport {
    static CACHED_SUPPORT: OnceCell<SandboxSupport> = OnceCell::const_new();

    // An error is not cached, because a timeout depends on the current load and not on the machine.
    match CACHED_SUPPORT.get_or_try_init(|| probe_sandbox_program(project_root)).await {
        Ok(support) => support.clone(),
        Err(failure) => SandboxSupport::Missing(failure.to_string()),
    }
}

async fn probe_sandbox_program(project_root: &Path) -> Result<SandboxSupport> {
    let (program_name, missing_reason) = match std::env::consts::OS {
        "linux" => ("bwrap", "bubblewrap is not installed"),
        "macos" => ("/usr/bin/sandbox-exec", "sandbox-exec is missing"),
        _ => return Ok(SandboxSupport::Missing("this platform has no sandbox program".into())),
    };
    let (Ok(program), Ok(true_program)) =
        (find_program(program_name, project_root), find_program("true", project_root))
    else {
        return Ok(SandboxSupport::Missing(missing_reason.into()));
    };

    let mut sandbox = SandboxProgram::new(program);
    if cfg!(target_os = "linux") && can_nest_bubblewrap(&sandbox, &true_program).await? {
        sandbox.supports_nesting = true;
        return Ok(SandboxSupport::Available(sandbox));
    }

    let output = build_probe_command(&sandbox, &true_program).output(PROBE_TIMEOUT).await?;
    if output.exit.is_success() {
        return Ok(SandboxSupport::Available(sandbox));
    }

    let stderr = text::to_single_line(&output.stderr_tail, MAX_STDERR_CHARS);
    Ok(SandboxSupport::Unusable(format!("{program_name} cannot run here ({stderr})")))
}

async fn can_nest_bubblewrap(sandbox: &SandboxProgram, true_program: &ResolvedProgram) -> Result<bool> {
    let command = build_probe_command(sandbox, &sandbox.program)
        .args(["--ro-bind", "/", "/", "--unshare-user", "--unshare-pid"])
        .arg(&true_program.path);
    Ok(command.output(PROBE_TIMEOUT).await?.exit.is_success())
}

/// Returns a command that runs `program` in `sandbox` with a read-only file system.
fn build_probe_command(sandbox: &SandboxProgram, program: &ResolvedProgram) -> Command {
    let rules = PathRules::from([("/".into(), PathRule::ReadOnly)]);
    Command::new(program, Path::new("/")).sandbox(Some(sandbox.build_wrapper(&rules, Path::new(""))))
}
