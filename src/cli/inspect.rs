//! `acp-bridge jobs`, `logs`, `diff`, `cancel` and `usage`. They start no agent, so they need no Ctrl-C handler.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use super::hint::HintFormatter;
use super::input::FormatArgs;
use super::output::{OutputFormat, PrintableReport};
use super::render::{get_command_name, log, patch};
use super::terminal::{Terminal, write_stderr, write_warning};
use super::text_buffer::TextBuffer;
use crate::base::failure::Result;
use crate::base::state::StateDirectory;
use crate::base::text::{escape_control_chars, format_terminal_safe_json};
use crate::bridge::ProjectContext;
use crate::bridge::inspect::compute_usage_totals;
use crate::bridge::jobs::{JobHandle, JobManager, build_job_list};
use crate::changes::{PatchAudience, build_job_patch};
use crate::job::usage::RETENTION_DAYS;
use crate::project::Project;
use crate::report::{EmptyBody, Report, ReportStatus};

const LOG_POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum InspectCommand {
    /// List this project's jobs, or show one
    Jobs {
        /// The job to show: its id, or a prefix of it
        job: Option<String>,
        /// Maximum number of jobs to list
        #[arg(short = 'n', long, default_value_t = 20)]
        limit: usize,
        /// List the jobs of all projects
        #[arg(short, long)]
        all: bool,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Show what a job read, ran, edited and answered
    Logs {
        /// The job's id, or a prefix of it
        job: String,
        /// Keep printing new events until the job finishes
        #[arg(short, long)]
        follow: bool,
        /// Print each event as a line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a job's changes as a patch for `git apply`
    Diff {
        /// The job's id, or a prefix of it
        job: String,
        /// Limit the patch to these files, directories or globs
        #[arg(value_hint = clap::ValueHint::AnyPath)]
        paths: Vec<String>,
    },
    /// Cancel a job, even one that another process started
    Cancel {
        /// The job's id, or a prefix of it
        job: String,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Show token usage by agent and model
    Usage {
        /// Number of past days to include
        #[arg(long, value_name = "N", default_value_t = 7, value_parser = clap::value_parser!(u64).range(1..=RETENTION_DAYS))]
        days: u64,
        #[command(flatten)]
        format: FormatArgs,
    },
}

impl InspectCommand {
    fn get_output_format(&self) -> OutputFormat {
        match self {
            Self::Jobs { format, .. } | Self::Cancel { format, .. } | Self::Usage { format, .. } => {
                format.get_output_format()
            }
            Self::Logs { json: true, .. } => OutputFormat::Json,
            Self::Logs { json: false, .. } | Self::Diff { .. } => OutputFormat::Text,
        }
    }

    /// Returns `None` if the command has printed all of its output.
    async fn execute(
        self,
        project_context: &ProjectContext,
        terminal: &mut Terminal,
    ) -> Result<Option<PrintableReport>> {
        let format = self.get_output_format();
        let project = &project_context.project;
        let state_directory = &project.state_directory;

        let report = match self {
            Self::Jobs { job: None, limit, all, .. } => {
                let project_filter = (!all).then_some(project.root.as_path());
                PrintableReport::from_report(build_job_list(project_filter, limit, state_directory), state_directory)
            }
            Self::Jobs { job: Some(id_prefix), .. } => {
                let job = find_job(&id_prefix, project)?;
                // The hints in a job's result refer to the arguments of the command that starts such a job.
                terminal.hint_formatter = HintFormatter::from_command_name(&get_command_name(job.record.tool));
                show_job(&job).await?
            }
            Self::Logs { job, follow, .. } => {
                print_logs(&find_job(&job, project)?, follow, format, terminal).await?;
                return Ok(None);
            }
            Self::Diff { job, paths } => {
                print_diff(&find_job(&job, project)?, &project_context.resolve_cli_paths(&paths), terminal).await?
            }
            Self::Cancel { job, .. } => {
                PrintableReport::from_report(find_job(&job, project)?.cancel().await?, state_directory)
            }
            Self::Usage { days, .. } => {
                let totals = compute_usage_totals(days, state_directory.clone()).await?;
                PrintableReport::from_report(totals, state_directory)
            }
        };
        Ok(Some(report))
    }
}

pub async fn run_inspect(
    command: InspectCommand,
    state_directory: &StateDirectory,
    terminal: &mut Terminal,
) -> ExitCode {
    let format = command.get_output_format();
    let project_context = match ProjectContext::from_working_directory(state_directory) {
        Ok(project_context) => project_context,
        Err(failure) => return PrintableReport::from_failure(failure, state_directory).print(format, terminal),
    };

    let report = match command.execute(&project_context, terminal).await {
        Ok(None) => return ExitCode::SUCCESS,
        Ok(Some(report)) => report,
        Err(failure) => PrintableReport::from_failure(failure, state_directory),
    };
    report.with_default_project(&project_context.project.root).print(format, terminal)
}

fn find_job(id_prefix: &str, project: &Project) -> Result<JobHandle> {
    JobManager::new(project.state_directory.clone()).find_job(id_prefix, &project.root)
}

async fn show_job(job: &JobHandle) -> Result<PrintableReport> {
    let job_state = job.wait(Duration::ZERO).await?;
    let report = PrintableReport::from_job_state(job.record.tool, job_state, &job.state_directory);
    Ok(report.with_default_project(&job.record.project))
}

async fn print_logs(job: &JobHandle, follow: bool, format: OutputFormat, terminal: &mut Terminal) -> Result<()> {
    let mut reader = job.open_log();
    loop {
        // The status is read before the log, so that no event is lost if the job finishes between the two reads.
        let is_running = job.get_status()? == ReportStatus::Running;

        let mut buffer = TextBuffer::default();
        for entry in reader.read_new_entries()? {
            match format {
                OutputFormat::Text => log::render_entry(&mut buffer, &entry),
                OutputFormat::Json => {
                    buffer.write_line(format_terminal_safe_json(&serde_json::json!(entry).to_string()))
                }
            }
        }

        terminal.write(buffer.into_string());

        if !(follow && is_running && terminal.is_stdout_writable()) {
            break;
        }
        tokio::time::sleep(LOG_POLL_INTERVAL).await;
    }

    if let Some(warning) = reader.format_damage_warning() {
        write_warning(escape_control_chars(&warning));
    }
    if format == OutputFormat::Text {
        let (status, failure_kind) = job.get_status_and_error()?;
        write_stderr(log::format_final_status(status, failure_kind, &job.get_progress()) + "\n");
    }
    Ok(())
}

/// Prints the job's patch, unmodified unless stdout is a terminal. The returned report has only the warnings.
async fn print_diff(job: &JobHandle, paths: &[String], terminal: &mut Terminal) -> Result<PrintableReport> {
    job.ensure_has_checkpoint()?;
    let job_patch = build_job_patch(&job.id, paths, PatchAudience::User, &job.state_directory).await?;
    let bytes =
        if io::stdout().is_terminal() { patch::render_patch(&job_patch.bytes).into_bytes() } else { job_patch.bytes };
    terminal.write(bytes);

    let report = Report::success(EmptyBody {}).with_warnings(job_patch.warnings);
    Ok(PrintableReport::from_report(report, &job.state_directory))
}
