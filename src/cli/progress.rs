//! Draws a progress spinner on stderr for each agent of a running job.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::output::PrintableReport;
use crate::base::text::to_single_line;
use crate::bridge::jobs::{JobState, LocalJob};

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
const SPINNER_TEMPLATE: &str = "{spinner:.cyan} {prefix:12.bold} {elapsed:>4.dim}  {wide_msg}";
const MAX_LABEL_CHARS: usize = 24;

/// Shared, because `doctor --live` and `review --prove` wait for several jobs concurrently.
static PROGRESS_BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Waits for the result of `job`. `job_label` labels the spinner for operations that belong to no panel member or
/// reviewer. Nothing is drawn unless stderr is a terminal.
pub async fn wait_with_progress(job: &LocalJob, job_label: &str) -> PrintableReport {
    let mut spinners = HashMap::new();

    let result = loop {
        tokio::select! {
            biased;
            result = job.wait_for_result() => break result,
            () = tokio::time::sleep(REDRAW_INTERVAL) => redraw_spinners(&mut spinners, job, job_label),
        }
    };
    PrintableReport::from_job_state(job.record.tool, JobState::Finished(result), &job.job_context.state_directory)
}

/// `spinners` is keyed by member name.
fn redraw_spinners(spinners: &mut HashMap<String, ProgressBar>, job: &LocalJob, job_label: &str) {
    for (member, operation) in job.job_context.event_log.get_progress().operations {
        let spinner = spinners
            .entry(member)
            .or_insert_with_key(|member| add_spinner(if member.is_empty() { job_label } else { member }));
        spinner.set_message(operation.to_string());
        spinner.tick();
    }

    // indicatif leaves the cursor in the last column, where an echoed `^C` would wrap and leave a stale line above it.
    if !PROGRESS_BARS.is_hidden() {
        // A failed write affects only the cursor's position.
        let _ = console::Term::stderr().write_str("\r");
    }
}

fn add_spinner(label: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(SPINNER_TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner()
        .with_style(style)
        .with_prefix(to_single_line(label, MAX_LABEL_CHARS))
        .with_finish(ProgressFinish::AndClear);
    PROGRESS_BARS.add(spinner)
}
