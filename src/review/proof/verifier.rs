//! Decides whether a test and a fix reproduce a finding. Any ambiguous result is rejected.

use std::io::ErrorKind;
use std::path::Path;

use super::error::ProofError;
use super::prover_answer::ProverAnswer;
use super::rejection::ProofRejection;
use crate::base::failure::{Failure, FailureKind, Result};
use crate::changes::{HeldChange, OnConflict};
use crate::config::Settings;
use crate::git::test_paths::is_test_path;
use crate::job::JobContext;
use crate::project::Project;
use crate::project::patterns::PathPatterns;
use crate::report::review::{Finding, Proof};
use crate::report::work::{ChangeKind, FileChange};
use crate::sandbox::SandboxProgram;
use crate::worker::{CheckCommand, HermeticRunOutcome, run_hermetic_check};

/// Lowercase phrases with which compilers and runtimes report a missing file.
const MISSING_FILE_PHRASES: &[&str] = &[
    "no module named",
    "cannot import name",
    "cannot find",
    "could not find",
    "could not resolve",
    "failed to resolve",
    "unresolved import",
    "cannot load such file",
    "no such file",
];

/// File stems for which the module is named after the directory.
const DIRECTORY_MODULE_STEMS: &[&str] = &["__init__", "mod", "index"];

/// The reason why verification stopped.
#[derive(Debug, thiserror::Error)]
pub enum VerificationError {
    /// The proof is invalid. The call still succeeds.
    #[error(transparent)]
    Rejected(#[from] ProofRejection),
    /// The proof could not be checked, for example after cancellation. The call fails.
    #[error(transparent)]
    Failed(#[from] Failure),
}

/// The result of a test command that ran to completion.
pub enum TestOutcome {
    Passed,
    Failed(TestFailure),
}

pub struct TestFailure {
    output: String,
    output_tail: String,
    /// Whether the copy was mounted at the project's path. If not, the test may have imported the original code.
    is_at_project_path: bool,
}

impl TestOutcome {
    pub fn is_passed(&self) -> bool {
        matches!(self, Self::Passed)
    }
}

pub struct ProofVerifier<'a> {
    pub finding: &'a Finding,
    pub settings: &'a Settings,
    pub project: &'a Project,
    pub sandbox_program: SandboxProgram,
    pub job_context: &'a JobContext,
}

impl ProofVerifier<'_> {
    /// Succeeds if `changes` reproduce the finding. Sets the command, paths and failing output of `proof`, as far as
    /// verification gets.
    pub async fn verify_new_proof(
        &self,
        answer: ProverAnswer,
        changes: &[FileChange],
        proof: &mut Proof,
    ) -> Result<(), VerificationError> {
        let added_paths = self.partition_changes(answer, changes, proof)?;
        let held_change = HeldChange::find(&proof.job_id, &self.project.state_directory).await?;

        // The runs are without, with, with and without the fix. In that order, neither a one-time change nor a result
        // that alternates can be mistaken for the effect of the fix.
        let TestOutcome::Failed(failure) = self.run_test(&held_change, proof, &[], OnConflict::Fail).await? else {
            return Err(ProofRejection::PassesWithoutFix.into());
        };
        proof.failing_output = failure.output_tail;
        reject_unrelated_failure(&failure.output, proof, &added_paths)?;

        if let TestOutcome::Failed(failure) = self.run_test(&held_change, proof, &proof.fix, OnConflict::Fail).await? {
            let output = failure.output_tail;
            let rejection = if failure.is_at_project_path {
                ProofRejection::FailsWithFix { output }
            } else {
                ProofRejection::FailsWithFixAtOtherPath { output }
            };
            return Err(rejection.into());
        }

        if !self.run_test(&held_change, proof, &proof.fix, OnConflict::Fail).await?.is_passed()
            || self.run_test(&held_change, proof, &[], OnConflict::Fail).await?.is_passed()
        {
            return Err(ProofRejection::Flaky.into());
        }

        if !added_paths.is_empty()
            && self.run_test(&held_change, proof, &added_paths, OnConflict::Fail).await?.is_passed()
        {
            return Err(ProofRejection::AddedFilesSuffice.into());
        }
        Ok(())
    }

    /// Runs the stored test twice on the current code, and returns the outcome if both runs agree.
    pub async fn rerun_test(
        &self,
        held_change: &HeldChange,
        proof: &mut Proof,
    ) -> Result<TestOutcome, VerificationError> {
        let first_outcome = self.run_stored_test(held_change, proof).await?;
        let second_outcome = self.run_stored_test(held_change, proof).await?;

        if first_outcome.is_passed() != second_outcome.is_passed() {
            return Err(ProofRejection::Flaky.into());
        }
        Ok(second_outcome)
    }

    async fn run_stored_test(
        &self,
        held_change: &HeldChange,
        proof: &mut Proof,
    ) -> Result<TestOutcome, VerificationError> {
        // The stored test overwrites the project's version, so that an edit to the test is not mistaken for a fix.
        let outcome = self.run_test(held_change, proof, &[], OnConflict::Overwrite).await?;
        if let TestOutcome::Failed(failure) = &outcome {
            proof.failing_output.clone_from(&failure.output_tail);
        }
        Ok(outcome)
    }

    /// Sets `command`, `tests` and `fix` of `proof`, and validates them. Returns the paths that the fix adds.
    fn partition_changes(
        &self,
        answer: ProverAnswer,
        changes: &[FileChange],
        proof: &mut Proof,
    ) -> Result<Vec<String>, ProofRejection> {
        proof.command = answer.command;
        let test_patterns =
            PathPatterns::new(self.project, "tests", &answer.test_paths).map_err(ProofRejection::InvalidTestPaths)?;
        let (test_changes, fix_changes): (Vec<_>, Vec<_>) =
            changes.iter().partition(|change| test_patterns.is_match(&change.path));

        proof.tests = self.list_test_paths(&answer.test_paths, &test_changes);
        proof.fix = list_changed_paths(&fix_changes);

        let command =
            CheckCommand::parse(&proof.command, &self.project.root).map_err(|_| ProofRejection::NeedsShell)?;
        let (added_files, existing_files): (Vec<&FileChange>, Vec<&FileChange>) =
            fix_changes.iter().partition(|change| change.kind == ChangeKind::Added);

        let test_edit = existing_files.iter().find(|change| self.affects_test_run(change, &command));
        let test_deletion = test_changes.iter().find(|change| change.kind == ChangeKind::Deleted);
        if let Some(change) = test_edit.or(test_deletion) {
            Err(ProofRejection::FixChangesTest { path: change.path.clone() })
        } else if proof.tests.is_empty() {
            Err(ProofRejection::NoTest)
        } else if fix_changes.is_empty() {
            Err(ProofRejection::NoFix)
        } else if existing_files.is_empty() {
            Err(ProofRejection::FixOnlyAddsFiles)
        } else if test_changes.iter().any(|change| change.path == self.finding.path) {
            Err(ProofRejection::TestChangesCode { path: self.finding.path.clone() })
        } else {
            Ok(list_changed_paths(&added_files))
        }
    }

    /// Includes the unchanged files among `declared_paths`, because an existing test may already fail.
    fn list_test_paths(&self, declared_paths: &[String], test_changes: &[&FileChange]) -> Vec<String> {
        let mut paths = list_changed_paths(test_changes);
        for path in declared_paths {
            if self.project.root.join(path).is_file() {
                paths.push(self.project.display_path(path));
            }
        }

        paths.sort();
        paths.dedup();
        paths
    }

    /// Whether `change` edits a test or a file that defines `command`. A test file that the finding is about may be
    /// modified.
    fn affects_test_run(&self, change: &FileChange, command: &CheckCommand) -> bool {
        let modifies_finding_file = change.path == self.finding.path && change.kind == ChangeKind::Modified;
        command.is_defined_by(&self.project.root.join(&change.path))
            || (is_test_path(&change.path) && !modifies_finding_file)
    }

    /// Runs the command of `proof` in a clean copy of the project, with its tests and `fix_paths` applied.
    async fn run_test(
        &self,
        held_change: &HeldChange,
        proof: &Proof,
        fix_paths: &[String],
        on_conflict: OnConflict,
    ) -> Result<TestOutcome, VerificationError> {
        let create_copy = held_change.create_scratch_copy(
            self.project,
            Some(&self.sandbox_program),
            |path| proof.tests.iter().chain(fix_paths).any(|applied_path| applied_path == path),
            on_conflict,
        );
        let scratch_copy = match self.job_context.run_until_cancelled(create_copy).await {
            Err(failure) if failure.kind == FailureKind::Conflict => return Err(ProofRejection::ProjectChanged.into()),
            result => result?,
        };

        let copy = scratch_copy.project();
        let original_hashes: Vec<_> = proof.tests.iter().map(|path| hash_file(copy, path)).collect::<Result<_>>()?;

        match run_hermetic_check(&proof.command, copy, self.settings, self.job_context).await? {
            HermeticRunOutcome::Passed => {
                for (path, original_hash) in proof.tests.iter().zip(original_hashes) {
                    // The test was readable before the run, so an error now means that the run changed it.
                    if !hash_file(copy, path).is_ok_and(|hash| hash == original_hash) {
                        return Err(ProofRejection::RunChangesTest { path: path.clone() }.into());
                    }
                }
                Ok(TestOutcome::Passed)
            }
            HermeticRunOutcome::Failed { output, output_tail } => {
                let is_at_project_path = copy.private_copy_mounts.is_some();
                Ok(TestOutcome::Failed(TestFailure { output, output_tail, is_at_project_path }))
            }
            HermeticRunOutcome::TimedOut => Err(ProofRejection::TimedOut.into()),
            HermeticRunOutcome::NotStarted(reason) => Err(ProofRejection::NotStarted { reason }.into()),
        }
    }
}

fn list_changed_paths(changes: &[&FileChange]) -> Vec<String> {
    changes.iter().map(|change| change.path.clone()).collect()
}

/// Returns `None` if `path` is not a file, such as a symlink to a directory of test data.
fn hash_file(project: &Project, path: &str) -> Result<Option<blake3::Hash>> {
    match fs_err::read(project.to_storage_path(&project.root.join(path))) {
        Ok(content) => Ok(Some(blake3::hash(&content))),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => Ok(None),
        Err(error) => Err(ProofError::ReadTest(error).into()),
    }
}

/// Returns the name by which code imports the file at `path`.
fn get_module_name(path: &str) -> &str {
    let path = Path::new(path);
    let stem = path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
    if !DIRECTORY_MODULE_STEMS.contains(&stem) {
        return stem;
    }

    path.parent().and_then(Path::file_name).and_then(|name| name.to_str()).unwrap_or(stem)
}

/// Rejects a failing run, with `output`, that may have failed for a reason other than the test's assertions.
fn reject_unrelated_failure(output: &str, proof: &Proof, added_paths: &[String]) -> Result<(), ProofRejection> {
    let missing_file_errors: Vec<_> = output.lines().filter(|line| is_missing_file_error(line)).collect();
    for path in added_paths {
        let module_name = get_module_name(path).split('.').next().unwrap_or_default();
        if missing_file_errors.iter().any(|line| contains_word(line, module_name)) {
            return Err(ProofRejection::TestNeedsAddedFile { path: path.clone() });
        }
    }

    let mut test_names = proof.tests.iter().map(|path| get_module_name(path));
    if !test_names.any(|name| output.contains(name) || proof.command.contains(name)) {
        return Err(ProofRejection::FailureNamesNoTest);
    }
    Ok(())
}

fn is_missing_file_error(line: &str) -> bool {
    let line = line.to_lowercase();
    MISSING_FILE_PHRASES.iter().any(|phrase| line.contains(phrase))
}

fn contains_word(line: &str, word: &str) -> bool {
    let mut words = line.split(|character: char| !character.is_alphanumeric() && !matches!(character, '_' | '-'));
    !word.is_empty() && words.any(|candidate| candidate == word)
}
