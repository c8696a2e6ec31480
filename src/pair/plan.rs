//! Validates the request for a consultation before any agent is started.

use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use super::attachments::ImageSupport;
use super::panel::PanelPlan;
use super::panel_follow_up::PanelFollowUp;
use super::prompt::{PairQuestion, PositionDisclosure};
use super::request::{AskRequest, FollowUpRequest, PanelRequest, QuestionArgs};
use super::session_entry::SessionTicket;
use super::{PairService, check_pairs_allowed, resolve_pair_config};
use crate::acp::SessionConfig;
use crate::agents::get_requested_agent;
use crate::base::failure::Result;
use crate::config::{LimitKey, Settings};
use crate::project::Project;

/// A validated call that has started no process yet. The caller asks for consent before running it.
pub struct ConsultationPlan {
    /// Stored with the job. It often reveals the caller's position, so it is never sent to a pair.
    pub user_request: String,
    pub(super) question: PairQuestion,
    pub(super) target: ConsultationTarget,
}

/// The sessions that receive the question.
pub(super) enum ConsultationTarget {
    NewSession(Box<SessionConfig>),
    ExistingSession(SessionTicket, Arc<Settings>),
    NewPanel(PanelPlan),
    ExistingPanel(PanelFollowUp),
}

impl ConsultationPlan {
    pub async fn from_ask_request(request: AskRequest, settings: Arc<Settings>, project: Project) -> Result<Self> {
        check_pairs_allowed(&settings)?;

        let mut config = resolve_pair_config(&request.agent_id, &settings, &project)?;
        config.model = request.model.map(|model| model.trim().to_owned()).or(config.model);
        config.effort = request.effort.or(config.effort);
        config.check_quota()?;

        let target = ConsultationTarget::NewSession(Box::new(config));
        let disclosure = PositionDisclosure::from_blind_argument(request.blind);
        Self::new(target, request.question, Some(request.main_agent_position), disclosure, &project).await
    }

    /// Joins the session's queue before the first `await`, so that follow-ups run in arrival order.
    ///
    /// `caller_settings` belong to the project at `caller_root`, which may differ from the session's project.
    pub async fn from_follow_up_request(
        request: FollowUpRequest,
        pair_service: &PairService,
        caller_settings: Arc<Settings>,
        caller_root: &Path,
    ) -> Result<Self> {
        let max_sessions = caller_settings.get_count_limit(LimitKey::PairSessions);
        let ticket = pair_service.sessions.enqueue_call(&request.session_id, &caller_settings, max_sessions)?;

        let project = ticket.project().clone();
        let settings =
            if project.root == caller_root { caller_settings } else { Arc::new(Settings::load(&project.root)) };
        check_pairs_allowed(&settings)?;
        get_requested_agent(ticket.agent_id(), &settings, &project)?;

        let target = ConsultationTarget::ExistingSession(ticket, settings);
        Self::new(target, request.question, request.main_agent_position, PositionDisclosure::WithQuestion, &project)
            .await
    }

    pub async fn from_panel_request(request: PanelRequest, settings: Arc<Settings>, project: Project) -> Result<Self> {
        check_pairs_allowed(&settings)?;

        let target = ConsultationTarget::NewPanel(PanelPlan::new(&request, &settings, &project)?);
        let disclosure = PositionDisclosure::from_blind_argument(request.blind);
        Self::new(target, request.question, Some(request.main_agent_position), disclosure, &project).await
    }

    /// Plans a follow-up to every member of a panel. Each element of `sessions` is `(agent_id, session_id)`.
    pub async fn from_panel_sessions(
        sessions: Vec<(String, String)>,
        question_args: QuestionArgs,
        position: Option<String>,
        pair_service: &PairService,
        settings: Arc<Settings>,
        project: &Project,
    ) -> Result<Self> {
        check_pairs_allowed(&settings)?;

        let target = ConsultationTarget::ExistingPanel(PanelFollowUp::new(sessions, pair_service, settings));
        Self::new(target, question_args, position, PositionDisclosure::WithQuestion, project).await
    }

    async fn new(
        target: ConsultationTarget,
        mut question_args: QuestionArgs,
        position: Option<String>,
        disclosure: PositionDisclosure,
        project: &Project,
    ) -> Result<Self> {
        let user_request = std::mem::take(&mut question_args.user_request);
        let question = PairQuestion::new(question_args, position, disclosure, project).await?;
        Ok(Self { user_request, question, target })
    }

    pub fn get_description(&self) -> &str {
        &self.question.prompt
    }

    /// Hashes the attached content, so that equal arguments do not count as the same call after the code has changed.
    pub fn hash_attachments(&self, hasher: &mut impl Hasher) {
        self.question.attachments.to_blocks(ImageSupport::Supported).hash(hasher);
    }

    /// For a follow-up, returns the root of the session's project, which may differ from the caller's.
    pub fn get_session_project(&self) -> Option<&Path> {
        match &self.target {
            ConsultationTarget::ExistingSession(ticket, _) => Some(&ticket.project().root),
            _ => None,
        }
    }

    /// Returns the agents whose quota the call would use.
    pub fn list_agent_ids(&self) -> Vec<&str> {
        match &self.target {
            ConsultationTarget::NewSession(config) => vec![&config.agent.id],
            ConsultationTarget::ExistingSession(ticket, _) => vec![ticket.agent_id()],
            ConsultationTarget::NewPanel(panel) => panel.list_agent_ids(),
            ConsultationTarget::ExistingPanel(panel) => panel.list_agent_ids(),
        }
    }
}
