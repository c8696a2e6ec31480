//! Sends one question to several pairs concurrently, for one or two rounds.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::consultation::PairConsultation;
use super::error::PairArgumentError;
use super::prompt::PairQuestion;
use super::request::PanelRequest;
use super::{PairService, parse_agent_ids, resolve_pair_config, tally};
use crate::base::failure::Result;

use crate::config::{LimitKey, Settings};
use crate::job::event_log::CurrentOperation;
use crate::job::{CancelReason, JobContext, clock};
use crate::project::Project;
use crate::report::Report;
use crate::report::pair::{PairOpinion, PanelResult, Stance};

const MIN_PANEL_AGENTS: usize = 2;

pub struct PanelPlan {
    agent_ids: Vec<String>,
    has_second_round: bool,
    /// After this, the members that have not answered are cancelled.
    timeout: Option<Duration>,
    settings: Arc<Settings>,
    project: Project,
}

struct PanelOutcome {
    members: Vec<PairConsultation>,
    /// The first-round stance of each of `members`. Empty for a panel with one round.
    first_stances: Vec<Option<Stance>>,
}

impl PanelPlan {
    pub fn new(request: &PanelRequest, settings: &Arc<Settings>, project: &Project) -> Result<Self> {
        let agent_ids = parse_agent_ids(&request.agent_ids, settings)?;
        let count = agent_ids.len();
        let max_count = settings.get_count_limit(LimitKey::PanelAgents);
        if !(MIN_PANEL_AGENTS..=max_count).contains(&count) {
            return Err(PairArgumentError::PanelSize { count, min_count: MIN_PANEL_AGENTS, max_count }.into());
        }

        Ok(Self {
            agent_ids,
            has_second_round: request.rounds == Some(2),
            timeout: request.deadline_ms.map(|deadline_ms| Duration::from_millis(deadline_ms.min(LimitKey::MAX_VALUE))),
            settings: settings.clone(),
            project: project.clone(),
        })
    }

    pub fn list_agent_ids(&self) -> Vec<&str> {
        self.agent_ids.iter().map(String::as_str).collect()
    }

    pub async fn run_panel(
        &self,
        pair_service: &PairService,
        question: &PairQuestion,
        job_context: &JobContext,
    ) -> Report<PanelResult> {
        // A child context, so that the timeout cancels the members without cancelling the job.
        let panel_context = job_context.for_member("");
        let mut rounds = pin!(self.run_rounds(pair_service, question, &panel_context));

        let outcome = tokio::select! {
            outcome = &mut rounds => outcome,
            () = self.wait_for_timeout() => {
                panel_context.cancellation.cancel(CancelReason::Deadline);
                rounds.await
            }
        };
        tally::build_panel_report(&outcome.members, &outcome.first_stances)
    }

    async fn wait_for_timeout(&self) {
        match self.timeout {
            Some(timeout) => clock::sleep_until_deadline(Instant::now() + timeout).await,
            None => std::future::pending().await,
        }
    }

    async fn run_rounds(
        &self,
        pair_service: &PairService,
        question: &PairQuestion,
        job_context: &JobContext,
    ) -> PanelOutcome {
        let turns =
            self.agent_ids.iter().map(|agent_id| self.ask_member(agent_id, pair_service, question, job_context));
        let mut members = join_with_progress(job_context, 1, turns.collect()).await;
        if !self.has_second_round {
            return PanelOutcome { members, first_stances: Vec::new() };
        }

        let first_stances = members.iter().map(|member| Some(member.opinion.as_ref()?.stance)).collect();
        if !tally::is_unanimous(&members) && !job_context.cancellation.is_cancelled() {
            run_second_round(&mut members, job_context).await;
        }
        PanelOutcome { members, first_stances }
    }

    async fn ask_member(
        &self,
        agent_id: &str,
        pair_service: &PairService,
        question: &PairQuestion,
        job_context: &JobContext,
    ) -> PairConsultation {
        let member_context = job_context.for_member(agent_id);
        let member = match resolve_pair_config(agent_id, &self.settings, &self.project) {
            Ok(config) => pair_service.consult_agent(config, question, &member_context).await,
            Err(failure) => PairConsultation::from_failure(agent_id, self.settings.clone(), failure),
        };

        member_context.report_operation(member.get_final_operation());
        member
    }
}

/// Sends each member that has a parsed opinion the parsed opinions of the others.
async fn run_second_round(members: &mut [PairConsultation], job_context: &JobContext) {
    let participants: Vec<_> = members.iter_mut().filter(|member| member.has_parsed_opinion()).collect();
    let opinions: Vec<_> = participants.iter().filter_map(|member| member.opinion.clone()).collect();

    let mut turns = Vec::with_capacity(participants.len());
    for (index, member) in participants.into_iter().enumerate() {
        let mut other_opinions = [&opinions[..index], &opinions[index + 1..]].concat();
        // Shuffled, because in a fixed order an opinion's index would identify its author.
        other_opinions.sort_by_cached_key(|_| uuid::Uuid::new_v4());
        turns.push(ask_member_again(member, other_opinions, job_context));
    }
    join_with_progress(job_context, 2, turns).await;
}

async fn ask_member_again(member: &mut PairConsultation, other_opinions: Vec<PairOpinion>, job_context: &JobContext) {
    let member_context = job_context.for_member(&member.agent_id);
    member.run_second_round(&other_opinions, &member_context).await;
    member_context.report_operation(member.get_final_operation());
}

/// Runs `turns` concurrently, and reports to `job_context` how many of them have finished.
pub(super) async fn join_with_progress<T>(
    job_context: &JobContext,
    round: usize,
    turns: Vec<impl Future<Output = T>>,
) -> Vec<T> {
    let total = turns.len();
    let finished_count = &AtomicUsize::new(0);
    job_context.report_operation(CurrentOperation::MemberProgress { round, done: 0, total });

    let mut counted_turns = Vec::with_capacity(total);
    for turn in turns {
        counted_turns.push(async move {
            let outcome = turn.await;
            let done = finished_count.fetch_add(1, Ordering::Relaxed) + 1;
            job_context.report_operation(CurrentOperation::MemberProgress { round, done, total });
            outcome
        });
    }
    join_all(counted_turns).await
}
