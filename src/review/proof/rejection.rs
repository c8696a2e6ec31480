//! The reasons why a proof does not reproduce its finding.

use crate::base::failure::Failure;
use crate::base::text::take_last_chars;

const MAX_OUTPUT_CHARS: usize = 600;

/// A result, not a failure of the call: its message becomes the proof's `reason`.
#[derive(Debug, thiserror::Error)]
pub enum ProofRejection {
    #[error("The worker left no test.")]
    NoTest,
    #[error("The worker left no test at a valid path: {0}")]
    InvalidTestPaths(Failure),
    #[error("The worker did not say which command runs its test.")]
    NoCommand,
    #[error("The command is not one program with its arguments, and no shell is used.")]
    NeedsShell,
    #[error("The worker changed only tests, so there is no fix to verify.")]
    NoFix,
    #[error("The fix changes no file that existed.")]
    FixOnlyAddsFiles,
    #[error("The fix changes {path}, which is a test or configures the test command.")]
    FixChangesTest { path: String },
    #[error("The test changes {path}, the code under test.")]
    TestChangesCode { path: String },
    #[error("Running the command changed the test {path}.")]
    RunChangesTest { path: String },
    #[error("The test fails because it cannot find {path}, which the fix adds.")]
    TestNeedsAddedFile { path: String },
    #[error("The test passes with only the files that the fix adds.")]
    AddedFilesSuffice,
    #[error("Neither the command nor its output names the test, so a different test may have failed.")]
    FailureNamesNoTest,
    #[error("The test passes without the fix.")]
    PassesWithoutFix,
    #[error("The test still fails with the fix.\n{}", take_last_chars(.output, MAX_OUTPUT_CHARS))]
    FailsWithFix { output: String },
    #[error(
        "The test still fails with the fix. The copy could not be mounted at the project's path, so the test may have run the \
         original code.\n{}",
        take_last_chars(.output, MAX_OUTPUT_CHARS)
    )]
    FailsWithFixAtOtherPath { output: String },
    #[error("The test is flaky: two runs on the same code had different results.")]
    Flaky,
    #[error("The command timed out (`check_timeout_ms`).")]
    TimedOut,
    #[error("The command could not be started: {}", take_last_chars(.reason, MAX_OUTPUT_CHARS))]
    NotStarted { reason: String },
    #[error("The proof's changes conflict with later edits to the project.")]
    ProjectChanged,
}
