//! The gate: a host's hooks call it at the start and the end of a turn, and it reviews what the turn changed.
//!
//! It blocks a host from ending its turn only after saving the block count, so no failure can make the host loop.
//! After any error the turn ends, and the user is told that it was not reviewed and why.

mod activation;
mod decision;
mod dismissals;
mod error;
#[cfg(test)]
mod format_tests;
mod turn;

use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;

pub use self::activation::{GateActivation, find_repository};
use self::decision::{DecisionContext, GateDecision};
pub use self::decision::{GateResponse, GateSubject};
pub(super) use self::dismissals::record_resolution;
pub(super) use self::error::GateError;
use self::turn::{HostSessionStore, HostTurn, HostTurnProgress};
use super::input::ReviewInput;
use super::{ReviewPlan, ReviewRequest};
use crate::base::failure::Result;
use crate::base::state::{self, StateDirectory};
use crate::base::text::format_path_list;
use crate::config::Settings;
use crate::git::diff::{TurnBase, WorkTreeState};
use crate::git::layout::GitLayout;
use crate::process::recursion;
use crate::project::{Project, resolve_or_keep};
use crate::report::Report;
use crate::report::review::ReviewResult;
use crate::report::subject::OmittedFile;

const GATE_DIRECTORY: &str = "gate";
const PLAN_INTENT: &str = include_str!("../../../config/review/gate-plan-intent.md");
const MISSING_TURN_START_MESSAGE: &str = "The gate did not see it start in this repository.";
const REVIEW_HINT: &str = "Run `acp-bridge review` to review its changes.";
const OTHER_BRANCH_NOTICE: &str = "The work that this turn committed on another branch was not reviewed.";

pub enum HookEvent {
    TurnStart {
        prompt: String,
        /// The host's id for the turn.
        turn_id: Option<String>,
    },
    TurnEnd,
    /// The host is about to present a plan to the user.
    PlanProposed {
        file: Option<PathBuf>,
        text: String,
    },
}

/// The services that the gate needs from the bridge, which is in a higher layer.
pub trait GateEnvironment {
    /// Returns the project for `work_tree_root`, and the settings that apply in `cwd`, a directory inside it.
    fn load_project(&self, work_tree_root: &Path, cwd: &Path) -> (Project, Arc<Settings>);

    async fn run_review(&self, review: ReviewPlan, work_tree_root: &Path, cwd: &Path) -> Report<ReviewResult>;
}

/// Handles one hook invocation.
pub struct ReviewGate<'a, Environment> {
    environment: &'a Environment,
    /// The built-in agent that the host runs on.
    host_agent_id: Option<&'a str>,
    gate_directory: PathBuf,
    session_store: HostSessionStore,
    /// The session's current turn, or its last one if that has ended.
    stored_turn: Result<Option<HostTurn>, GateError>,
    cwd: PathBuf,
    /// The repository that contains `cwd`, if the gate is enabled there.
    current_repository: Option<GitLayout>,
}

impl<'a, Environment: GateEnvironment> ReviewGate<'a, Environment> {
    /// Returns `None`, without starting a process, if the gate does not apply to this session.
    ///
    /// It applies if it is enabled in the repository of `cwd` or of the stored turn, unless a bridge started the host.
    pub fn open(
        environment: &'a Environment,
        host_agent_id: Option<&'a str>,
        session_id: &str,
        cwd: &Path,
        state_directory: &StateDirectory,
    ) -> Result<Option<Self>> {
        if recursion::ensure_not_nested().is_err() {
            return Ok(None);
        }

        let gate_directory = get_gate_directory(state_directory)?;
        let activation = GateActivation::load_from(&gate_directory)?;
        if !activation.is_enabled_anywhere() {
            return Ok(None);
        }

        let session_store = HostSessionStore::new(host_agent_id.unwrap_or_default(), session_id, &gate_directory);
        let stored_turn = session_store
            .load_turn()
            .map(|turn| turn.filter(|turn| activation.find_enabled_repository(&turn.root).is_some()));
        let has_gated_turn = match &stored_turn {
            Ok(turn) => turn.is_some(),
            // The session's directory is created only for a turn that starts in a repository where the gate is enabled.
            Err(_) => session_store.directory.is_dir(),
        };

        let current_repository = activation.find_enabled_repository(cwd);
        if current_repository.is_none() && !has_gated_turn {
            return Ok(None);
        }

        let cwd = resolve_or_keep(cwd);
        Ok(Some(Self {
            environment,
            host_agent_id,
            gate_directory,
            session_store,
            stored_turn,
            cwd,
            current_repository,
        }))
    }

    /// An error never blocks the host. The caller reports it as the reason why nothing was reviewed.
    pub async fn handle_event(mut self, event: HookEvent) -> Result<GateResponse> {
        let stored_turn = match mem::replace(&mut self.stored_turn, Ok(None)) {
            Ok(stored_turn) => stored_turn,
            Err(error) => return self.handle_unreadable_turn(event, error).await,
        };

        match (event, stored_turn) {
            (HookEvent::TurnStart { prompt, turn_id }, previous_turn) => {
                self.handle_turn_start(&prompt, turn_id, previous_turn).await
            }
            (HookEvent::TurnEnd, Some(turn)) => self.handle_turn_end(turn).await,
            (HookEvent::PlanProposed { file, text }, Some(turn)) => self.handle_plan(turn, file, &text).await,
            (HookEvent::TurnEnd, None) => Ok(GateSubject::Change.build_unreviewed_response(MISSING_TURN_START_MESSAGE)),
            (HookEvent::PlanProposed { .. }, None) => {
                Ok(GateSubject::Plan.build_unreviewed_response(MISSING_TURN_START_MESSAGE))
            }
        }
    }

    /// Without the turn's record there is no start state to compare with and no block count, so nothing is reviewed.
    async fn handle_unreadable_turn(&self, event: HookEvent, error: GateError) -> Result<GateResponse> {
        match event {
            // This prompt continues the blocked turn. Starting a new one would reset the block count, so the record
            // stays for the end of the turn to report.
            HookEvent::TurnStart { prompt, .. } if decision::is_block_prompt(&prompt) => Ok(GateResponse::default()),
            HookEvent::TurnStart { prompt, turn_id } => {
                let mut response = self.handle_turn_start(&prompt, turn_id, None).await?;
                response.notices.push(format!("The previous turn may not have been reviewed. {error} {REVIEW_HINT}"));
                Ok(response)
            }
            HookEvent::TurnEnd => {
                // Otherwise the next turn's start would report the same record again.
                self.session_store.delete_after_failure();
                let mut response = GateSubject::Change.build_unreviewed_response(&error.to_string());
                response.notices.push(REVIEW_HINT.to_owned());
                Ok(response)
            }
            HookEvent::PlanProposed { .. } => Err(error.into()),
        }
    }

    async fn handle_turn_start(
        &self,
        prompt: &str,
        turn_id: Option<String>,
        previous_turn: Option<HostTurn>,
    ) -> Result<GateResponse> {
        let unfinished_turn = previous_turn.as_ref().filter(|turn| !turn.progress.has_ended);
        if let Some(unfinished_turn) = unfinished_turn {
            let has_same_id = turn_id.is_some() && turn_id == unfinished_turn.progress.id;
            if has_same_id || decision::is_block_prompt(prompt) {
                return Ok(GateResponse::default());
            }
        }
        let Some(repository) = &self.current_repository else {
            self.session_store.delete()?;
            return Ok(GateResponse::default());
        };

        let (project, _) = self.environment.load_project(&repository.work_tree_root, &self.cwd);
        let started_at = SystemTime::now();
        // If the capture fails, the previous turn's start must not be taken for this turn's.
        let start_state =
            WorkTreeState::capture(&project).await.inspect_err(|_| self.session_store.delete_after_failure())?;
        let turn = HostTurn {
            root: repository.work_tree_root.clone(),
            cwd: self.cwd.clone(),
            start_state,
            started_at,
            progress: HostTurnProgress { id: turn_id, ..HostTurnProgress::default() },
        };
        self.session_store.begin_turn(&turn, previous_turn.as_ref(), &project).await?;

        let mut response = GateResponse::default();
        if let Some(unfinished_turn) = unfinished_turn {
            // The user may have edited files since the interruption, so the change is not attributed to the new turn.
            if unfinished_turn.start_state != turn.start_state {
                response.notices.push(format!("The previous turn was interrupted and was not reviewed. {REVIEW_HINT}"));
            }
            response.notices.extend(self.format_turn_dismissals(unfinished_turn));
        }
        Ok(response)
    }

    async fn handle_turn_end(&self, mut turn: HostTurn) -> Result<GateResponse> {
        let (project, settings) = self.environment.load_project(&turn.root, &turn.cwd);
        let ended_at = SystemTime::now();
        let end_state = WorkTreeState::capture(&project).await?;

        let mut response = GateResponse::default();
        if end_state != turn.start_state {
            response = self
                .review_turn_change(&mut turn, &end_state, &project, &settings)
                .await
                .unwrap_or_else(|failure| GateSubject::Change.build_unreviewed_response(&failure.message));
        }
        if response.block_reason.is_some() {
            turn.progress.block_count += 1;
            turn.progress.has_ended = false;
            self.session_store.save_turn(&turn)?;
            return Ok(response);
        }

        response.notices.extend(self.format_turn_dismissals(&turn));
        if let Some(GitLayout { work_tree_root, .. }) = &self.current_repository
            && *work_tree_root != turn.root
            && !end_state.has_nested_repository(&turn.root, work_tree_root)
        {
            let directory = work_tree_root.display();
            response.notices.push(format!("The turn continued in {directory}, where it was not reviewed."));
        }

        // Another hook may still make the host continue. The next review then starts from `end_state`, and the block
        // count carries over.
        let ended_turn = HostTurn {
            root: turn.root.clone(),
            cwd: turn.cwd.clone(),
            start_state: end_state,
            started_at: ended_at,
            progress: HostTurnProgress { has_ended: true, ..turn.progress.clone() },
        };
        if let Err(failure) = self.session_store.begin_turn(&ended_turn, Some(&turn), &project).await {
            self.session_store.delete_after_failure();
            response
                .notices
                .push(format!("If this turn continues, its further changes will not be reviewed. {failure}"));
        }
        Ok(response)
    }

    async fn review_turn_change(
        &self,
        turn: &mut HostTurn,
        end_state: &WorkTreeState,
        project: &Project,
        settings: &Arc<Settings>,
    ) -> Result<GateResponse> {
        let start_seconds = turn.get_start_unix_seconds();
        let base =
            TurnBase::compute(project, &turn.start_state, start_seconds, end_state, &self.session_store.directory)
                .await?;
        let input = ReviewInput::from_turn(&base, settings, project).await?;
        let omitted_files = input.subject.left_out.iter().filter(|file| !file.reason.is_low_priority());
        let omissions: Vec<_> = omitted_files.map(OmittedFile::to_string).collect();

        let mut response = GateResponse::default();
        if !input.files.is_empty() {
            let patch: String = input.files.iter().map(|file| file.patch.as_str()).collect();
            let request = ReviewRequest::default();
            let review =
                ReviewPlan::from_input(async { Ok(input) }, &request, self.host_agent_id, settings, project).await?;
            response = self.review_and_decide(review, turn, GateSubject::Change, &patch).await;
        }

        if !omissions.is_empty() {
            response.notices.push(format!("Not reviewed: {}.", format_path_list(&omissions)));
        }
        if base.has_work_elsewhere {
            response.notices.push(OTHER_BRANCH_NOTICE.to_owned());
        }
        Ok(response)
    }

    async fn handle_plan(&self, mut turn: HostTurn, plan_file: Option<PathBuf>, text: &str) -> Result<GateResponse> {
        let (mut project, settings) = self.environment.load_project(&turn.root, &turn.cwd);
        let plan_path = match plan_file {
            Some(path) if path.is_file() && project.resolve_attachable_path(&path).is_some() => path,
            _ if text.trim().is_empty() => {
                return Ok(GateSubject::Plan
                    .build_unreviewed_response("The hook's input has neither its text nor a readable file."));
            }
            _ => {
                let path = self.session_store.save_plan(text)?;
                project.read_roots.extend(path.parent().map(Path::to_owned));
                path
            }
        };

        let request = ReviewRequest {
            files: vec![plan_path.to_string_lossy().into_owned()],
            intent: Some(PLAN_INTENT.trim().to_owned()),
            ..ReviewRequest::default()
        };
        let review = ReviewPlan::from_request(request, self.host_agent_id, settings, &project).await?;
        let response = self.review_and_decide(review, &mut turn, GateSubject::Plan, "").await;

        turn.progress.was_plan_blocked |= response.block_reason.is_some();
        self.session_store.save_turn(&turn)?;
        Ok(response)
    }

    /// Runs `review`, and adds any findings that block the host to `turn`. `patch` is empty for a plan.
    async fn review_and_decide(
        &self,
        review: ReviewPlan,
        turn: &mut HostTurn,
        subject: GateSubject,
        patch: &str,
    ) -> GateResponse {
        let report = self.environment.run_review(review, &turn.root, &turn.cwd).await;

        let bridge_path = std::env::current_exe().unwrap_or_else(|_| "acp-bridge".into());
        let bridge_command = shell_words::quote(&bridge_path.to_string_lossy()).into_owned();
        let context = DecisionContext {
            subject,
            can_block: turn.progress.can_block(subject),
            blocking_finding_ids: &turn.progress.blocking_finding_ids,
            patch,
            bridge_command: &bridge_command,
        };

        let GateDecision { response, blocking_finding_ids } = decision::decide_response(&report, &context);
        turn.progress.blocking_finding_ids.extend(blocking_finding_ids);
        response
    }

    /// Returns the notice that lists the findings dismissed during `turn`, or the error that prevents listing them.
    fn format_turn_dismissals(&self, turn: &HostTurn) -> Option<String> {
        match dismissals::list_dismissed_since(turn.started_at, &turn.root, &self.gate_directory) {
            Ok(findings) => decision::format_dismissal_notice(&findings),
            Err(error) => Some(error.to_string()),
        }
    }
}

fn get_gate_directory(state_directory: &StateDirectory) -> Result<PathBuf, GateError> {
    let state_root = state_directory.get_state_directory().map_err(|source| GateError::NoStateDirectory { source })?;
    Ok(state_root.join(GATE_DIRECTORY))
}

fn save_gate_record(path: PathBuf, record: &impl Serialize) -> Result<(), GateError> {
    state::save_record(&path, record).map_err(|source| GateError::Write { path, source })
}
