//! Builds a worker program's entry in `bridge_status`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::model_selection::EFFORT_NAMES;
use super::probe::ProgramProbe;
use crate::base::agent_error::AgentError;
use crate::base::failure::{Failure, FailureKind};
use crate::report::status::{ModelAvailability, ModelStatus, ProgramStatus, WorkerStatus};
use crate::report::to_milliseconds;

/// Bounds the size of the result for a provider with hundreds of models.
const MAX_LISTED_MODELS: usize = 24;

impl WorkerStatus {
    pub fn not_installed(failure: Failure) -> Self {
        Self { program: ProgramStatus { fix: Some(failure.to_string()), ..Default::default() }, ..Self::default() }
    }

    /// Reports the program's version, and those of `expected_flags` that the output of `help_args` lacks.
    ///
    /// `dry_run_args` are the arguments of a job without a prompt, for a program that then exits immediately.
    pub async fn from_probe(
        probe: &ProgramProbe,
        help_args: &[&str],
        expected_flags: &[&'static str],
        dry_run_args: Option<&[&str]>,
    ) -> Self {
        let (version, supported_flags) = tokio::join!(probe.get_version(), probe.get_supported_flags(help_args));
        let path = Some(probe.program.path.display().to_string());
        let program = ProgramStatus { installed: true, version, path, ..Default::default() };
        let mut status = Self { program, ..Self::default() };

        match supported_flags {
            // A wrapper script may print no help at all, so an empty list does not mean that flags are missing.
            Ok(flags) if flags.is_empty() => {
                if let Some(dry_run_args) = dry_run_args
                    && let Ok(output) = probe.run(dry_run_args).await
                {
                    status.add_fix_from_log(&output.stderr_tail, FailureKind::CliIncompatible);
                }
            }
            Ok(flags) => {
                status.missing_flags = expected_flags.to_vec();
                status.missing_flags.retain(|expected_flag| !flags.iter().any(|flag| flag == expected_flag));
            }
            Err(failure) => status.add_fix(&format!("Reinstall it. `--help` failed: {}", failure.message)),
        }

        if !status.missing_flags.is_empty() {
            status.add_fix(&format!("Update it: this version does not support {}.", status.missing_flags.join(", ")));
        }
        status
    }

    /// Appends the sentence `fix` to the program's `fix` text.
    pub fn add_fix(&mut self, fix: &str) {
        self.program.fix = Some(match self.program.fix.take() {
            Some(previous_fixes) => format!("{previous_fixes} {fix}"),
            None => fix.into(),
        });
    }

    /// Adds a fix if `log` contains an error of `kind`.
    pub fn add_fix_from_log(&mut self, log: &str, kind: FailureKind) {
        let error = AgentError::from_log(log, false);
        if error.kind() == kind {
            self.add_fix(&error.to_failure("It", "").message);
        }
    }

    pub fn set_model_source(&mut self, source: &'static str, fetched_at: SystemTime) {
        self.model_source = Some(source);
        self.model_source_age_ms = Some(to_milliseconds(fetched_at.elapsed().unwrap_or_default()));
    }

    fn has_model(&self, model: &str) -> bool {
        self.model_status.iter().any(|(listed_model, _)| listed_model == model)
    }

    /// `get_effort_value` maps a native effort to the value that selects it in the program, if `model` supports it.
    pub fn add_listed_model<'a>(
        &mut self,
        model: &str,
        status: ModelAvailability,
        get_effort_value: impl Fn(&'static str) -> Option<&'a str>,
    ) {
        if self.model_status.len() >= MAX_LISTED_MODELS || self.has_model(model) {
            return;
        }

        let mut efforts = BTreeMap::new();
        let mut unsupported_efforts = Vec::new();
        for (bridge_name, native_name) in EFFORT_NAMES {
            if let Some(value) = get_effort_value(native_name) {
                efforts.insert(bridge_name, value.into());
            } else {
                unsupported_efforts.push(bridge_name);
            }
        }

        self.model_status.push((model.into(), ModelStatus { status, efforts: Some(efforts) }));
        if !unsupported_efforts.is_empty() {
            self.unsupported_efforts.insert(model.into(), unsupported_efforts);
        }
    }

    /// Adds a model that the settings name and the program does not list.
    pub fn add_unlisted_model(&mut self, model: &str, status: ModelAvailability) {
        if self.has_model(model) {
            return;
        }

        self.model_status.push((model.into(), ModelStatus { status, efforts: None }));
        if matches!(status, ModelAvailability::Unavailable) {
            self.add_fix(&format!("Your settings name the model {model:?}; choose a listed one."));
        }
    }
}
