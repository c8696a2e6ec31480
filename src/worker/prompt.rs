//! Builds a worker's prompt. The call's arguments are its only input.

use std::cell::LazyCell;

use itertools::Itertools;

use super::request::RequestError;
use super::{WorkerMode, WorkerRequest};
use crate::base::failure::Result;
use crate::base::message::{Hint, Message, message};
use crate::base::text::{fill_template, format_path_list, wrap_in_tag};
use crate::changes::WriteScope;
use crate::git::diff::{self, ResolvedDiff};
use crate::process::MAX_OUTPUT_BYTES;
use crate::project::Project;
use crate::project::secrets::SecretScan;
use crate::report::subject::DiffSubject;

const BRIEF_TEMPLATE: &str = include_str!("../../config/worker/brief.md");
const REPORT_INSTRUCTIONS: &str = include_str!("../../config/worker/report.md");

const MAX_DIFF_BYTES: usize = 300_000;

fn get_mode_rules(mode: WorkerMode) -> &'static str {
    match mode {
        WorkerMode::Analyze => include_str!("../../config/worker/analyze.md"),
        WorkerMode::Review => include_str!("../../config/worker/review.md"),
        WorkerMode::Implement => include_str!("../../config/worker/implement.md"),
    }
}

pub struct WorkerPrompt {
    mode: WorkerMode,
    /// The caller's arguments, each wrapped in an XML tag.
    sections: String,
    closing_instructions: &'static str,
    pub subject: Option<DiffSubject>,
    pub warnings: Vec<Message>,
}

impl WorkerPrompt {
    pub async fn build(request: &WorkerRequest, scope: &WriteScope, project: &Project) -> Result<Self> {
        let mut warnings = Vec::new();
        let relevant_files = resolve_relevant_files(&request.relevant_files, project, &mut warnings)?;
        let resolved_diff =
            diff::resolve_prompt_diff(project, request.diff.as_deref(), &request.paths, MAX_DIFF_BYTES).await?;
        warnings.extend(resolved_diff.as_ref().and_then(ResolvedDiff::format_omission_warning).map(Message::from));

        let verify_commands = if request.skip_verification { &[][..] } else { &request.verify_commands };
        let sections = join_sections(&[
            ("goal", request.goal.clone()),
            ("context", request.context.clone().unwrap_or_default()),
            ("checks_that_failed_after_your_last_turn", request.failed_checks.join("\n\n")),
            ("relevant_files", format_bullet_list(&relevant_files)),
            ("allowed_paths", format_bullet_list(scope.allowed_paths())),
            ("no_touch", format_bullet_list(scope.no_touch())),
            ("contract", request.contract.clone().unwrap_or_default()),
            ("acceptance_criteria", format_bullet_list(&request.acceptance_criteria)),
            ("tests", format_bullet_list(&request.tests)),
            ("verified_afterwards_with", format_bullet_list(verify_commands)),
            ("about_the_diff", resolved_diff.as_ref().map_or_default(ResolvedDiff::render_overview)),
            ("diff", resolved_diff.as_ref().map_or_default(ResolvedDiff::render_patch)),
        ])?;

        Ok(Self {
            mode: request.mode(),
            sections,
            closing_instructions: request.closing_instructions.unwrap_or(REPORT_INSTRUCTIONS),
            subject: resolved_diff.as_ref().map(ResolvedDiff::to_subject),
            warnings,
        })
    }

    /// The prompt starts with the bridge's text, so that a goal is never parsed as an option or a slash command.
    pub fn render(&self, worker_project: &Project, provider_instructions: &str) -> String {
        let brief = fill_template(BRIEF_TEMPLATE, &[("root", &worker_project.root.to_string_lossy())]);
        let parts =
            [&brief, get_mode_rules(self.mode), provider_instructions, &self.sections, self.closing_instructions];

        parts.into_iter().map(str::trim).filter(|part| !part.is_empty()).join("\n\n")
    }
}

fn format_bullet_list(items: &[String]) -> String {
    items.iter().map(|item| format!("- {item}")).join("\n")
}

/// Wraps each body that is not blank in its tag, and concatenates the results.
fn join_sections(sections: &[(&'static str, String)]) -> Result<String, RequestError> {
    let mut joined_sections = String::new();
    for (tag, body) in sections {
        if body.len() > MAX_OUTPUT_BYTES {
            return Err(RequestError::TooLarge { field: tag, byte_count: body.len() });
        }
        if !body.trim().is_empty() {
            joined_sections.push_str(&wrap_in_tag(tag, body));
            joined_sections.push_str("\n\n");
        }
    }
    Ok(joined_sections)
}

/// Returns the display paths of the `paths` that are not secret files. The prompt has only the paths, so the worker
/// reads the current contents itself.
fn resolve_relevant_files(paths: &[String], project: &Project, warnings: &mut Vec<Message>) -> Result<Vec<String>> {
    let secret_scan = LazyCell::new(|| SecretScan::scan(project));
    let mut relevant_paths = Vec::new();
    let mut secret_paths = Vec::new();

    for path in paths.iter().map(|path| path.trim()).filter(|path| !path.is_empty()) {
        let resolved_path = project
            .resolve_readable_path(path)
            .ok_or_else(|| project.unreadable_path_failure("relevant_files", path))?;
        let display_path = project.display_path(resolved_path);
        if secret_scan.is_secret(path) {
            secret_paths.push(display_path);
        } else {
            relevant_paths.push(display_path);
        }
    }

    if !secret_paths.is_empty() {
        warnings.push(message!(
            "Omitted from ",
            Hint::argument("relevant_files"),
            format!(" as secrets: {}.", format_path_list(&secret_paths))
        ));
    }
    Ok(relevant_paths)
}
