//! The headless `agy` provider. It passes only the flags that the installed version's help lists, because agy exits
//! on an unknown flag.

mod error;
mod events;
#[cfg(test)]
mod format_tests;
mod installation;
mod models;
mod program;
mod user_settings;

use std::ffi::OsString;
use std::io;

use async_trait::async_trait;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::error::AgyError;
use self::events::{AgyEventParser, OutputFormat};
use self::installation::{AgyInstallation, fetch_models};
pub use self::program::AgyProgram;
use self::user_settings::AgyUserSettings;
use crate::agents::provider::model_selection::ModelSelection;
use crate::agents::provider::{
    ResolvedModel, ResumeError, WorkerConfinement, WorkerJob, WorkerOutcome, WorkerProvider, headless,
    list_active_layers,
};

use crate::base::failure::Result;
use crate::base::version::parse_version_numbers;
use crate::base::{state, text};
use crate::config::Settings;
use crate::launch;
use crate::process::SandboxWrapper;
use crate::project::Project;
use crate::report::work::WorkerMode;

/// The ACP agent whose settings this provider shares.
const AGENT_ID: &str = "antigravity";
const SIGN_IN_HINT: &str = "Run `agy` and sign in.";
/// The flags that a job passes if they are supported. `doctor` reports the missing ones.
const EXPECTED_FLAGS: &[&str] = &[
    "--input-format",
    "--output-format",
    "--model",
    "--effort",
    "--mode",
    "--settings",
    "--print-timeout",
    "--conversation",
];
const AGENT_LABEL: &str = "Antigravity";

const LONG_PROMPT_TEMPLATE: &str = include_str!("../../../config/worker/long_prompt.md");
const NO_COMMANDS_PROMPT: &str = include_str!("../../../config/worker/no_commands.md");

/// The longest prompt that is passed as an argument. Windows limits a command line to 32,767 characters.
const MAX_PROMPT_ARGUMENT_BYTES: usize = 24_000;

/// Earlier versions list `--model`, `--effort` and `--mode`, and ignore some of them when headless.
const MIN_VERSION_HONORING_OPTIONS: [u32; 3] = [1, 1, 12];

pub struct AgyProvider {
    installation: AgyInstallation,
    user_settings: AgyUserSettings,
    resolved_model: ResolvedModel,
    supported_flags: Vec<String>,
    sandbox: Option<SandboxWrapper>,
    can_run_commands: bool,
}

/// The arguments and stdin that deliver a prompt.
struct PromptInput {
    args: Vec<OsString>,
    stdin: String,
    /// Holds the prompt file, so it must outlive the process.
    _temp_directory: Option<TempDir>,
}

impl AgyProvider {
    pub async fn prepare(selection: ModelSelection, settings: &Settings, project: &Project) -> Result<Self> {
        let installation = AgyInstallation::find(settings, project)?;
        let user_settings = AgyUserSettings::load()?;
        let probe = &installation.probe;
        let (supported_flags, version, model_list) =
            tokio::join!(probe.get_supported_flags(&["--help"]), probe.get_version(), fetch_models(probe));
        let supported_flags = supported_flags.map_err(AgyError::HelpFailed)?;

        let models = model_list?.map_or_default(|model_list| model_list.value);
        let mut resolved_model = installation.resolve_model(selection, user_settings.model.as_deref(), &models).await?;
        if let Some(version) = version
            && parse_version_numbers(&version).as_slice() < MIN_VERSION_HONORING_OPTIONS.as_slice()
        {
            resolved_model.warnings.push(format!(
                "agy {version} may ignore the model, effort and mode, so they are unverified. Update it."
            ));
        }

        let provider = Self {
            installation,
            user_settings,
            resolved_model,
            supported_flags,
            sandbox: None,
            can_run_commands: false,
        };
        let supports_headless = ["--print", "--p", "--input-format"].iter().any(|flag| provider.supports_flag(flag));
        let needs_model_flag = provider.resolved_model.selection.model.is_some();
        if !supports_headless || (needs_model_flag && !provider.supports_flag("--model")) {
            return Err(AgyError::MissingRequiredFlags.into());
        }
        Ok(provider)
    }

    fn supports_flag(&self, flag: &str) -> bool {
        self.supported_flags.iter().any(|supported_flag| supported_flag == flag)
    }

    /// Returns the value of `--settings`. It replaces the user's `permissions`, so their deny rules are copied into it.
    fn build_permissions(&self, mode: WorkerMode) -> Value {
        let mode_deny_rules: &[&str] = match mode {
            WorkerMode::Implement if self.can_run_commands => &["mcp(*)"],
            WorkerMode::Implement => &["command(*)", "mcp(*)"],
            _ => &["write_file(*)", "command(*)", "mcp(*)", "read_url(*)", "execute_url(*)"],
        };
        let mut deny_rules = self.user_settings.deny_rules.clone();
        deny_rules.extend(mode_deny_rules.iter().map(|rule| json!(rule)));

        let allow_rules: &[&str] = if self.can_run_commands { &["command(*)"] } else { &[] };
        json!({"permissions": {"allow": allow_rules, "deny": deny_rules}})
    }

    fn build_arguments(&self, job: &WorkerJob<'_>) -> Vec<OsString> {
        let Project { root, cwd, .. } = job.project;
        let selection = &self.resolved_model.selection;
        let options: [(&str, Option<OsString>); 8] = [
            ("--output-format", Some("stream-json".into())),
            ("--model", selection.model().map(Into::into)),
            ("--effort", selection.effort().map(Into::into)),
            ("--mode", Some(if job.mode == WorkerMode::Implement { "accept-edits" } else { "plan" }.into())),
            ("--settings", Some(self.build_permissions(job.mode).to_string().into())),
            // Just after the bridge's deadline. Older versions default to five minutes.
            ("--print-timeout", Some(format!("{}s", job.timeout.as_secs() + 5).into())),
            ("--conversation", job.conversation.resumed_session_id().map(Into::into)),
            ("--add-dir", (cwd != root).then(|| root.into())),
        ];

        headless::flatten_options(options.into_iter().filter(|(flag, _)| self.supports_flag(flag)))
    }

    /// Delivers `prompt` on stdin if agy supports that, else as an argument, else in a temporary file.
    fn prepare_prompt_input(&self, prompt: String) -> io::Result<PromptInput> {
        if self.supports_flag("--input-format") {
            let event = json!({"event": "user", "message": {"content": prompt}});
            let args = vec!["--input-format".into(), "stream-json".into()];
            return Ok(PromptInput { args, stdin: format!("{event}\n"), _temp_directory: None });
        }

        if prompt.len() <= MAX_PROMPT_ARGUMENT_BYTES && !prompt.contains('\0') {
            return Ok(PromptInput {
                args: vec!["-p".into(), prompt.into()],
                stdin: String::new(),
                _temp_directory: None,
            });
        }

        let temp_directory = tempfile::tempdir()?;
        let prompt_path = temp_directory.path().join("task.md");
        state::write_atomically(&prompt_path, prompt.as_bytes())?;

        let short_prompt = text::fill_template(LONG_PROMPT_TEMPLATE, &[("path", &prompt_path.to_string_lossy())]);
        let args = vec!["--add-dir".into(), temp_directory.path().into(), "-p".into(), short_prompt.into()];
        Ok(PromptInput { args, stdin: String::new(), _temp_directory: Some(temp_directory) })
    }
}

#[async_trait]
impl WorkerProvider for AgyProvider {
    fn name(&self) -> &'static str {
        "antigravity"
    }

    async fn start(&mut self, job: &WorkerJob<'_>) -> Result<WorkerConfinement> {
        let supports_resume = self.supports_flag("--conversation") && self.supports_flag("--output-format");
        if job.conversation.resumed_session_id().is_some() && !supports_resume {
            return Err(ResumeError::Unsupported { program: "agy" }.into());
        }

        let agent = job.settings.get_agent(AGENT_ID)?;
        self.sandbox = launch::build_os_sandbox(job.settings, job.project, job.mode.to_access(), Some(agent)).await?;
        let has_os_layer = self.sandbox.is_some();
        let has_deny_rules = self.supports_flag("--settings");
        let is_implement = job.mode == WorkerMode::Implement;

        // `--mode plan` only instructs the model, and enforces nothing.
        if !(is_implement || has_os_layer || has_deny_rules || agent.trust_read_only) {
            return Err(AgyError::ReadOnlyUnenforceable.into());
        }
        self.can_run_commands = is_implement && has_deny_rules && (has_os_layer || agent.unconfined_commands);

        let has_hooks = job.project.cwd.ancestors().any(|directory| directory.join(".agents/hooks.json").exists());
        let mut warnings = Vec::new();
        if !has_os_layer && !has_deny_rules {
            warnings.push(
                "No OS sandbox is active and agy lacks `--settings`, so it can run whatever its own settings allow."
                    .into(),
            );
        }
        if !has_os_layer && has_hooks {
            warnings.push("No OS sandbox is active, so agy runs the hooks in .agents/hooks.json.".into());
        }

        Ok(WorkerConfinement {
            sandbox: if has_os_layer { "os" } else { "none" },
            is_unconfined: agent.unconfined_commands && !has_os_layer,
            layers: list_active_layers(has_deny_rules && !has_hooks, has_os_layer),
            instructions: String::new(),
            warnings,
        })
    }

    async fn run_prompt(&mut self, job: &WorkerJob<'_>, prompt: String) -> Result<WorkerOutcome> {
        let prompt = if self.can_run_commands { prompt } else { format!("{NO_COMMANDS_PROMPT}\n{prompt}") };
        let PromptInput { args: prompt_args, stdin, _temp_directory } =
            self.prepare_prompt_input(prompt).map_err(AgyError::WritePrompt)?;
        let command = self
            .installation
            .probe
            .build_worker_command(job.project)
            .args(self.build_arguments(job))
            .args(prompt_args)
            .sandbox(self.sandbox.take());

        let selection = &self.resolved_model.selection;
        let output_format =
            if self.supports_flag("--output-format") { OutputFormat::StreamJson } else { OutputFormat::PlainText };
        let mut parser = AgyEventParser::new(output_format);
        let exit =
            headless::run_headless(&command, stdin, job, selection, |line| parser.handle_line(line, job.job_context))
                .await?;

        let resume_failure = parser
            .conversation_id()
            .and_then(|id| job.conversation.record_session_start(job.worker_id, id, selection).err());
        let reported_model = parser.model.take();
        let mut outcome = parser.into_outcome(&exit, job.timeout_failure());
        outcome.failure = outcome.failure.or(resume_failure);

        if let Some((actual_model, requested_model)) = reported_model.zip(selection.model())
            && !models::is_same_model(&actual_model, requested_model)
        {
            outcome
                .warnings
                .push(format!("The model {requested_model:?} was asked for, but {actual_model:?} ran.").into());
            outcome.model = Some(actual_model);
        }
        if let Some(failure) = &mut outcome.failure {
            self.installation.probe.handle_failure(failure).await;
        }

        Ok(exit.finish_turn(outcome, job, selection))
    }

    fn resolved_model(&self) -> &ResolvedModel {
        &self.resolved_model
    }
}
