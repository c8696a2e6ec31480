//! Renders the results of `run`, `apply` and `undo`.

use std::collections::HashMap;

use console::style;

use super::{Render, format_job_label, get_short_job_id, style_report_status};
use crate::cli::text_buffer::{TextBuffer, format_metadata, format_seconds, take_last_lines};
use crate::report::work::{ApplyResult, ChangeKind, ChangedFiles, CheckRun, FileChange, UndoResult, WorkerResult};
use crate::report::{Report, get_variant_name};

const MAX_CHECK_OUTPUT_LINES: usize = 15;

impl Render for WorkerResult {
    fn render(&self, report: &Report<Self>, buffer: &mut TextBuffer) {
        let mut fields = Vec::new();
        if let Some(run) = &self.run {
            fields.extend([
                Some(run.agent_id.clone()),
                run.model.clone(),
                run.effort.clone(),
                Some(get_variant_name(run.mode)),
                Some(format_seconds(run.duration_ms)),
            ]);
        }
        fields.push(format_job_label(report));
        buffer.write_line(format!("{}  {}", style_report_status(report).bold(), format_metadata(fields)));

        if let Some(run) = &self.run {
            buffer.write_hanging_indent("", &run.summary);
        }
        render_worker_outcome(buffer, self, get_short_job_id(report));
    }
}

/// Renders the changed files and the checks of job `job_id`, and the commands to run next.
pub fn render_worker_outcome(buffer: &mut TextBuffer, result: &WorkerResult, job_id: &str) {
    let changed_files = &result.changed_files;
    render_changed_files(buffer, changed_files);
    if let Some(run) = &result.run {
        render_checks(buffer, &run.verification);
        buffer.write_list("Concerns", &run.concerns_or_blockers);
    }

    if !changed_files.files_changed.is_empty() {
        let next_step = if changed_files.held {
            "To apply it: acp-bridge apply"
        } else {
            "To restore these files: acp-bridge undo"
        };
        buffer.write_footer(&format!("To see the patch: acp-bridge diff {job_id}\n{next_step} {job_id}"));
    }
}

fn render_changed_files(buffer: &mut TextBuffer, changed_files: &ChangedFiles) {
    let changes_by_path: HashMap<_, _> = changed_files.changes.iter().map(|change| (&change.path, change)).collect();
    let mut items = Vec::new();
    for path in &changed_files.files_changed {
        items.push(changes_by_path.get(path).map_or_else(|| path.clone(), |change| format_file_change(change)));
    }

    buffer.write_list(if changed_files.held { "Held, and not yet in the project" } else { "Changed" }, &items);
    buffer.write_list("Changed outside the scope", &changed_files.scope_violations);
    buffer.write_list("Changed by this job or by someone else", &changed_files.ambiguous_changes);
    buffer.write_list("Changed meanwhile by someone else", &changed_files.other_changes);
    if let Some(patch_path) = &changed_files.rejected_patch_path {
        buffer.write_section("Not applied, and saved as a patch", &patch_path.to_string_lossy());
    }
}

fn format_file_change(FileChange { path, kind, added, removed }: &FileChange) -> String {
    let line_counts = added.zip(*removed).map(|(added, removed)| format!("+{added} -{removed}"));
    let kind_name = (*kind != ChangeKind::Modified).then(|| get_variant_name(kind));
    format!("{path}  {}", format_metadata([line_counts, kind_name]))
}

fn render_checks(buffer: &mut TextBuffer, checks: &[CheckRun]) {
    if !checks.is_empty() {
        buffer.write_heading("Checks");
    }

    for check in checks {
        let outcome = match check {
            CheckRun { ok: true, .. } => style("passed").green(),
            CheckRun { timed_out: true, .. } => style("timed out").red(),
            _ => style("failed").red(),
        };
        let duration = style(format_seconds(check.duration_ms)).dim();
        buffer.write_line(format!("  {outcome}  {}  {duration}", check.command));

        if !check.ok {
            for line in take_last_lines(&check.output_tail, MAX_CHECK_OUTPUT_LINES) {
                buffer.write_line(style(format!("    | {line}")).dim());
            }
        }
    }
}

impl Render for ApplyResult {
    fn render(&self, report: &Report<Self>, buffer: &mut TextBuffer) {
        buffer.write_line(format!("{}  {}", style_report_status(report), format_metadata([format_job_label(report)])));
        buffer.write_list("Applied", &self.files_changed);
        buffer.write_list("Merged with later edits", &self.merged);
        render_undo_command(buffer, get_short_job_id(report));
    }
}

impl Render for UndoResult {
    fn render(&self, report: &Report<Self>, buffer: &mut TextBuffer) {
        let job_id = get_short_job_id(report);
        let label = if self.dry_run { "a dry run, so nothing was changed".into() } else { format!("job {job_id}") };
        buffer.write_line(format!("{}  {}", style_report_status(report), format_metadata([Some(label)])));

        buffer.write_list(if self.dry_run { "Would restore" } else { "Restored" }, &self.restored);
        buffer.write_list(if self.dry_run { "Would remove" } else { "Removed" }, &self.removed);
        buffer.write_list("With later edits kept", &self.merged);
        buffer.write_list("Left as they are", &self.not_restored);

        if !self.dry_run {
            render_undo_command(buffer, job_id);
        }
    }
}

fn render_undo_command(buffer: &mut TextBuffer, job_id: &str) {
    buffer.write_footer(&format!("To take this back: acp-bridge undo {job_id}"));
}
