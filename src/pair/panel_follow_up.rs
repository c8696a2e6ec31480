//! Sends a follow-up question to the existing sessions of a panel's members.

use std::sync::Arc;

use super::consultation::PairConsultation;
use super::error::PairError;
use super::panel::join_with_progress;
use super::prompt::PairQuestion;
use super::session_entry::SessionTicket;
use super::{PairService, tally};

use crate::config::{LimitKey, Settings};
use crate::job::JobContext;
use crate::report::Report;
use crate::report::pair::PanelResult;

pub struct PanelFollowUp {
    members: Vec<PanelMember>,
    settings: Arc<Settings>,
}

struct PanelMember {
    agent_id: String,
    /// An error fails only this member, so that the others can still answer.
    ticket: Result<SessionTicket, PairError>,
}

impl PanelFollowUp {
    /// Joins the queue of each session. Each element of `sessions` is `(agent_id, session_id)`.
    pub fn new(sessions: Vec<(String, String)>, pair_service: &PairService, settings: Arc<Settings>) -> Self {
        let max_sessions = settings.get_count_limit(LimitKey::PairSessions);

        let mut members = Vec::with_capacity(sessions.len());
        for (agent_id, session_id) in sessions {
            let ticket = pair_service.sessions.enqueue_call(&session_id, &settings, max_sessions);
            members.push(PanelMember { agent_id, ticket });
        }
        Self { members, settings }
    }

    pub fn list_agent_ids(&self) -> Vec<&str> {
        self.members.iter().map(|member| member.agent_id.as_str()).collect()
    }

    pub async fn ask_members(self, question: &PairQuestion, job_context: &JobContext) -> Report<PanelResult> {
        let turns =
            self.members.into_iter().map(|member| member.ask_question(question, self.settings.clone(), job_context));
        let consultations = join_with_progress(job_context, 1, turns.collect()).await;

        tally::build_panel_report(&consultations, &[])
    }
}

impl PanelMember {
    async fn ask_question(
        self,
        question: &PairQuestion,
        settings: Arc<Settings>,
        job_context: &JobContext,
    ) -> PairConsultation {
        let member_context = job_context.for_member(&self.agent_id);
        let consultation = match self.ticket {
            Ok(ticket) => PairConsultation::ask_in_existing_session(ticket, settings, question, &member_context).await,
            Err(error) => PairConsultation::from_failure(&self.agent_id, settings, error.into()),
        };

        member_context.report_operation(consultation.get_final_operation());
        consultation
    }
}
