//! Lists the stored jobs of every bridge, and resolves job id prefixes. Every function blocks.

use std::path::Path;

use itertools::Itertools;

use super::JobError;
use super::store::{self, JobRecord, StoredJobState};
use crate::base::failure::FailureKind;
use crate::base::state::{self, LockedDirectory, StateDirectory};
use crate::job::event_log::EventLogReader;
use crate::report::job::{JobList, ListedJob, RunningJob};
use crate::report::work::WorkerResult;
use crate::report::{Report, ReportStatus, to_milliseconds};

/// The length of the ids that the command line prints. A shorter prefix could match another project's job by accident.
const MIN_GLOBAL_PREFIX_CHARS: usize = 8;
/// The maximum number of unreadable jobs that get a warning each.
const MAX_JOB_WARNINGS: usize = 5;

/// Returns the only job id that starts with `id_prefix`. A prefix shorter than [`MIN_GLOBAL_PREFIX_CHARS`] matches only
/// the jobs under `project_root`. A complete id is returned without checking that the job exists.
pub fn resolve_job_id(
    id_prefix: &str,
    project_root: &Path,
    state_directory: &StateDirectory,
) -> Result<String, JobError> {
    if let Some(job_id) = state::parse_id(id_prefix) {
        return Ok(job_id);
    }
    let id_prefix = id_prefix.trim().to_lowercase();
    if id_prefix.is_empty() {
        return Err(JobError::NotFound { job_id: id_prefix });
    }

    let mut matching_ids = store::list_job_ids(state_directory)?;
    matching_ids.retain(|job_id| job_id.starts_with(&id_prefix));

    // A job whose record is unreadable may belong to another project, so a short prefix never selects it.
    let mut load_error = None;
    if id_prefix.len() < MIN_GLOBAL_PREFIX_CHARS {
        matching_ids.retain(|job_id| match store::load_record(job_id, state_directory) {
            Ok(record) => record.project.starts_with(project_root),
            Err(JobError::NotFound { .. }) => false,
            Err(error) => {
                load_error = Some(error);
                false
            }
        });
    }

    match matching_ids.len() {
        0 => Err(load_error.unwrap_or(JobError::NotFound { job_id: id_prefix })),
        1 => Ok(matching_ids.remove(0)),
        _ => Err(JobError::AmbiguousPrefix { id_prefix }),
    }
}

/// Returns the result of [`JobLister::list_recent_jobs`] with its warnings.
pub fn build_job_list(
    project_root: Option<&Path>,
    max_jobs: usize,
    state_directory: &StateDirectory,
) -> Report<JobList> {
    let mut lister = JobLister::new(state_directory);
    let jobs = lister.list_recent_jobs(project_root, max_jobs);

    Report::success(JobList { jobs }).with_warnings(lister.into_warnings())
}

/// Lists jobs, and collects a warning for each job that cannot be loaded, so that it does not prevent the listing.
pub struct JobLister<'a> {
    state_directory: &'a StateDirectory,
    job_ids: Vec<String>,
    warnings: Vec<String>,
}

impl<'a> JobLister<'a> {
    pub fn new(state_directory: &'a StateDirectory) -> Self {
        match store::list_job_ids(state_directory) {
            Ok(job_ids) => Self { state_directory, job_ids, warnings: Vec::new() },
            Err(error) => Self { state_directory, job_ids: Vec::new(), warnings: vec![error.to_string()] },
        }
    }

    /// Lists the newest `max_jobs` jobs under `project_root`, or of every project if it is `None`.
    pub fn list_recent_jobs(&mut self, project_root: Option<&Path>, max_jobs: usize) -> Vec<ListedJob> {
        // A job with no start time sorts last.
        let mut ids_by_start_time: Vec<_> =
            self.job_ids.iter().map(|job_id| (store::get_start_time(job_id, self.state_directory), job_id)).collect();
        ids_by_start_time.sort_unstable();

        let mut jobs = Vec::new();
        for (_, job_id) in ids_by_start_time.into_iter().rev() {
            if jobs.len() == max_jobs {
                break;
            }
            let record = store::load_record(job_id, self.state_directory);
            let Some(record) = warn_if_unreadable(record, &mut self.warnings) else { continue };
            if project_root.is_some_and(|root| !record.project.starts_with(root)) {
                continue;
            }

            let job_state = warn_if_unreadable(store::load_state(job_id, self.state_directory), &mut self.warnings);
            let project = project_root.is_none().then(|| record.project.to_string_lossy().into_owned());
            jobs.push(build_listed_job(job_id.clone(), record, job_state.as_ref(), project));
        }
        jobs
    }

    /// Lists the running jobs of every project, with empty `allowed_paths` and `no_touch`.
    pub fn list_running_jobs(&mut self) -> Vec<RunningJob> {
        let mut jobs = Vec::new();
        for job_id in &self.job_ids {
            let job_directory = store::get_job_directory(job_id, self.state_directory);
            if !LockedDirectory::is_locked(&job_directory) {
                continue;
            }
            let record = store::load_record(job_id, self.state_directory);
            let Some(record) = warn_if_unreadable(record, &mut self.warnings) else { continue };

            let progress = EventLogReader::new(&job_directory).read_progress();
            jobs.push(RunningJob {
                job_id: job_id.clone(),
                project: record.project.to_string_lossy().into_owned(),
                tool: record.tool,
                agents: record.agents,
                activity: progress.to_string(),
                idle_ms: to_milliseconds(progress.idle_time),
                allowed_paths: Vec::new(),
                no_touch: Vec::new(),
            });
        }
        jobs
    }

    pub fn into_warnings(self) -> Vec<String> {
        let mut warnings: Vec<_> = self.warnings.into_iter().unique().collect();
        if warnings.len() > MAX_JOB_WARNINGS {
            let omitted_count = warnings.len() - MAX_JOB_WARNINGS;
            warnings.truncate(MAX_JOB_WARNINGS);
            warnings.push(format!("Other jobs that could not be loaded: {omitted_count}."));
        }
        warnings
    }
}

/// Returns `None` after an error, which is added to `warnings` unless the job does not exist.
fn warn_if_unreadable<T>(result: Result<T, JobError>, warnings: &mut Vec<String>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        // Another bridge is creating or pruning the job's directory.
        Err(JobError::NotFound { .. }) => None,
        Err(error) => {
            warnings.push(error.to_string());
            None
        }
    }
}

/// `job_state` is `None` if the job's result is unreadable.
fn build_listed_job(
    job_id: String,
    record: JobRecord,
    job_state: Option<&StoredJobState>,
    project: Option<String>,
) -> ListedJob {
    let (status, error) = match job_state {
        Some(job_state) => job_state.get_status_and_error(),
        None => (ReportStatus::Failed, Some(FailureKind::UnknownJob)),
    };
    let age_seconds = record.age().as_secs();

    // The record has only the role if the call named no agent, so the worker in the result takes precedence.
    let agents = match job_state.and_then(find_worker_id) {
        Some(worker_id) => vec![worker_id],
        None => record.agents,
    };

    ListedJob {
        job_id,
        tool: record.tool,
        agents,
        status,
        error,
        description: record.description,
        project,
        age_seconds,
    }
}

fn find_worker_id(job_state: &StoredJobState) -> Option<String> {
    let StoredJobState::Finished(result) = job_state else { return None };
    Some(result.to_report::<WorkerResult>().body?.run?.agent_id)
}
