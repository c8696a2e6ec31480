//! Renders the reports that do not depend on a job's tool: progress, cancellation, the job list and token usage.

use std::array;

use console::style;
use itertools::Itertools;

use super::work::render_worker_outcome;
use super::{Render, format_job_label, get_short_job_id, style_report_status, style_status};
use crate::cli::text_buffer::{TextBuffer, format_metadata, shorten_id, truncate_to_width};
use crate::job::usage::TokenUsage;
use crate::report::Report;
use crate::report::job::{
    BridgeTool, CancelResult, JobList, JobProgressResult, ListedJob, OrphanedJobResult, UsageTotal, UsageTotals,
};

const DESCRIPTION_COLUMNS: usize = 24;

const USAGE_HEADER: [&str; 7] = ["agent", "model", "turns", "input", "cached", "output", "total"];
/// The number of leading columns that are left-aligned. The others are numbers.
const USAGE_TEXT_COLUMN_COUNT: usize = 2;

type UsageRow = [String; USAGE_HEADER.len()];

impl Render for JobProgressResult {
    fn render(&self, report: &Report<Self>, buffer: &mut TextBuffer) {
        let metadata = format_metadata([
            Some(format!("for {}", format_duration(self.elapsed_ms / 1_000))),
            Some(format!("silent for {}", format_duration(self.idle_ms / 1_000))),
            format_job_label(report),
        ]);
        buffer.write_line(format!("{}  {metadata}", style_report_status(report).bold()));
        buffer.write_hanging_indent("", &self.activity);
    }
}

impl Render for OrphanedJobResult {
    fn render(&self, report: &Report<Self>, buffer: &mut TextBuffer) {
        let metadata = format_metadata([format_job_label(report)]);
        buffer.write_line(format!("{}  {metadata}", style_report_status(report).bold()));

        for answer in &self.answers {
            buffer.write_section(&format!("{} had answered", answer.agent_id), &answer.answer);
        }
        if let Some(worker_result) = &self.work {
            render_worker_outcome(buffer, worker_result, get_short_job_id(report));
        }
    }
}

impl Render for CancelResult {
    fn render(&self, report: &Report<Self>, buffer: &mut TextBuffer) {
        let job_id = get_short_job_id(report);
        let outcome = if self.cancelled { "was stopped" } else { "had already ended" };
        let text = format!("The job {outcome}. `acp-bridge jobs {job_id}` shows what it said and changed.");
        buffer.write_hanging_indent("", &text);
    }
}

impl Render for JobList {
    fn render(&self, _: &Report<Self>, buffer: &mut TextBuffer) {
        if self.jobs.is_empty() {
            buffer.write_line("There have been no jobs here in the last 7 days.");
        }
        for job in &self.jobs {
            buffer.write_line(format_job_row(job).trim_end());
        }
    }
}

fn format_job_row(job: &ListedJob) -> String {
    let id = style(shorten_id(&job.job_id)).cyan();
    let age = format_duration(job.age_seconds);
    let status = style_status(job.status, job.error);
    let command = get_command_name(job.tool);
    let agents = if job.agents.len() > 1 { format!("{} agents", job.agents.len()) } else { job.agents.concat() };
    let description = truncate_to_width(&job.description, DESCRIPTION_COLUMNS);
    let project = job.project.as_deref().unwrap_or_default();

    format!("{id}  {age:>7} ago  {status:9}  {command:8}  {agents:11}  {description:DESCRIPTION_COLUMNS$}  {project}")
}

/// Returns the command that corresponds to `tool`.
pub fn get_command_name(tool: BridgeTool) -> String {
    match tool {
        BridgeTool::AskPair => "ask".into(),
        BridgeTool::ContinuePair => "continue".into(),
        BridgeTool::ConsultPanel => "panel".into(),
        BridgeTool::CodexRun | BridgeTool::AntigravityRun | BridgeTool::Delegate => "run".into(),
        _ => crate::report::get_variant_name(tool).split('_').next().unwrap_or_default().into(),
    }
}

/// Formats `seconds` in the largest unit of which there are at least two.
fn format_duration(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7_200 => format!("{} min", seconds / 60),
        7_200..172_800 => format!("{} h", seconds / 3_600),
        _ => format!("{} d", seconds / 86_400),
    }
}

impl Render for UsageTotals {
    fn render(&self, _: &Report<Self>, buffer: &mut TextBuffer) {
        let period = if self.days == 1 { "24 hours".into() } else { format!("{} days", self.days) };
        if self.totals.is_empty() {
            buffer.write_line(format!("No agent has been used in the last {period}."));
            return;
        }

        let mut rows = vec![USAGE_HEADER.map(String::from)];
        for total in &self.totals {
            let model = total.model.as_deref().unwrap_or("-");
            rows.push(build_usage_row(&total.agent_id, model, std::slice::from_ref(total)));
        }
        if self.totals.len() > 1 {
            rows.push(build_usage_row("all", "", &self.totals));
        }

        buffer.write_line(style(format!("Tokens in the last {period}, in all projects")).bold());
        render_usage_rows(buffer, &rows);
        for UsageTotal { agent_id, uncounted_turns, .. } in &self.totals {
            if *uncounted_turns > 0 {
                buffer
                    .write_line(style(format!("{agent_id} gave no counts for {uncounted_turns} of its turns.")).dim());
            }
        }
    }
}

/// Returns the row for the sum of `totals`. Tokens written to the cache count as input.
fn build_usage_row(agent_id: &str, model: &str, totals: &[UsageTotal]) -> UsageRow {
    let usage: TokenUsage = totals.iter().map(|total| total.usage).sum();
    let turn_count = totals.iter().map(|total| total.turns as u64).sum();

    [
        agent_id.to_owned(),
        model.to_owned(),
        format_with_separators(turn_count),
        format_with_separators(usage.input_tokens.saturating_add(usage.cached_write_tokens)),
        format_with_separators(usage.cached_read_tokens),
        format_with_separators(usage.output_tokens),
        format_with_separators(usage.total_tokens),
    ]
}

fn render_usage_rows(buffer: &mut TextBuffer, rows: &[UsageRow]) {
    let column_widths: [usize; USAGE_HEADER.len()] =
        array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default());

    for row in rows {
        let mut cells = row.iter().enumerate().map(|(column, text)| {
            let width = column_widths[column];
            if column < USAGE_TEXT_COLUMN_COUNT { format!("{text:width$}") } else { format!("{text:>width$}") }
        });
        buffer.write_line(cells.join("  "));
    }
}

/// Formats 1234567 as `1,234,567`.
fn format_with_separators(number: u64) -> String {
    if number < 1_000 {
        return number.to_string();
    }
    format!("{},{:03}", format_with_separators(number / 1_000), number % 1_000)
}
