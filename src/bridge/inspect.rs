//! Read-only queries on jobs: pages of a job's event log and patch, and the token usage of all jobs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::jobs::JobHandle;
use crate::base::blocking::run_blocking;
use crate::base::failure::Result;
use crate::base::redaction::redact_credentials;
use crate::base::state::StateDirectory;
use crate::changes::{self, PatchAudience};
use crate::job::event_log::JobEvent;
use crate::job::usage::{self, RecentUsage, UsageRecord};
use crate::project::Project;
use crate::project::patterns::PathPatterns;
use crate::report::job::{JobDiffPage, JobLogPage, UsageTotal, UsageTotals};
use crate::report::{Report, ReportStatus};

/// The part of a page's size limit that is reserved for its other fields and its warnings.
const PAGE_OVERHEAD_BYTES: usize = 1_000;

/// Returns the events from index `offset` that fit in `max_bytes`. If `paths` is not empty, only the reads and edits
/// of matching files are counted and returned.
pub async fn read_log_page(
    job: &JobHandle,
    paths: &[String],
    offset: usize,
    max_bytes: usize,
) -> Result<Report<JobLogPage>> {
    // The status is read before the log, so that a job that ends in between loses no event.
    let job_status = job.get_status()?;
    let project = Project::from_root(&job.record.project, &job.state_directory);
    let path_patterns = PathPatterns::new(&project, "paths", paths)?;

    let mut warnings = Vec::new();
    let mut events = job.read_log_entries(&mut warnings).await?;
    if !paths.is_empty() {
        events.retain(|entry| match &entry.event {
            JobEvent::Read { path } | JobEvent::Edit { path } => path_patterns.is_match(path),
            _ => false,
        });
    }
    events.drain(..offset.min(events.len()));

    let event_count = count_fitting_items(&events, max_bytes);
    let has_next_page = event_count < events.len() || job_status == ReportStatus::Running;
    events.truncate(event_count);

    let page = JobLogPage { job_status, events, next_offset: has_next_page.then_some(offset + event_count) };
    Ok(job.attach_job_metadata(Report::success(page).with_warnings(warnings)))
}

/// Returns the lines of the job's patch from index `offset` that fit in `max_bytes`.
pub async fn read_diff_page(
    job: &JobHandle,
    paths: &[String],
    offset: usize,
    max_bytes: usize,
) -> Result<Report<JobDiffPage>> {
    job.ensure_has_checkpoint()?;
    let patch = changes::build_job_patch(&job.id, paths, PatchAudience::Model, &job.state_directory).await?;

    // Redaction precedes paging, since a private key spans several lines.
    let redacted_patch = redact_credentials(&String::from_utf8_lossy(&patch.bytes));
    let lines: Vec<_> = redacted_patch.split_inclusive('\n').skip(offset).collect();
    let line_count = count_fitting_items(&lines, max_bytes.saturating_sub(count_json_bytes(&patch.warnings)));

    let next_offset = (line_count < lines.len()).then_some(offset + line_count);
    let page = JobDiffPage { diff: lines[..line_count].concat(), next_offset };
    Ok(job.attach_job_metadata(Report::success(page).with_warnings(patch.warnings)))
}

/// Returns the number of leading `items` that fit in a page of `max_bytes`. The first item always counts, and is
/// truncated like any other result if it is too large.
fn count_fitting_items(items: &[impl Serialize], max_bytes: usize) -> usize {
    let mut page_bytes = PAGE_OVERHEAD_BYTES;
    for (index, item) in items.iter().enumerate() {
        page_bytes += count_json_bytes(item) + ",".len();
        if index > 0 && page_bytes > max_bytes {
            return index;
        }
    }
    items.len()
}

fn count_json_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// Sums the usage of the last `days` days by agent and model, in descending order of total tokens.
pub async fn compute_usage_totals(days: u64, state_directory: StateDirectory) -> Result<Report<UsageTotals>> {
    let RecentUsage { records, warnings } =
        run_blocking(move || usage::load_recent_usage(days, &state_directory)).await?;

    let mut usages_by_model = BTreeMap::<_, Vec<_>>::new();
    for UsageRecord { agent_id, model, usage, .. } in records {
        usages_by_model.entry((agent_id, model)).or_default().push(usage);
    }

    let mut totals = Vec::new();
    for ((agent_id, model), turn_usages) in usages_by_model {
        totals.push(UsageTotal {
            agent_id,
            model,
            turns: turn_usages.len(),
            uncounted_turns: turn_usages.iter().filter(|usage| usage.is_none()).count(),
            usage: turn_usages.into_iter().flatten().sum(),
        });
    }
    totals.sort_by_key(|total| Reverse(total.usage.total_tokens));

    Ok(Report::success(UsageTotals { days, totals }).with_warnings(warnings))
}
