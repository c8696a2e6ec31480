//! The results of consultations.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{ProtectionLayer, Report, ReportBody};
use crate::base::message::Message;
use crate::job::usage::TokenUsage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stance {
    Disagree,
    Partial,
    InsufficientInfo,
    Agree,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ParseStatus {
    Parsed,
    Fallback,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PairOpinion {
    pub stance: Stance,
    pub summary: String,
    pub agreements: Vec<String>,
    pub concerns: Vec<String>,
    pub recommendation: String,
    pub follow_up_questions: Vec<String>,
    pub evidence: Vec<QuoteEvidence>,
    pub parse_status: ParseStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw_answer: Option<String>,
}

/// The outcome of searching the project for a quote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuoteCheck {
    Verified,
    Moved,
    Removed,
    NotFound,
    OutsideProject,
}

impl QuoteCheck {
    pub fn is_found(self) -> bool {
        matches!(self, Self::Verified | Self::Moved | Self::Removed)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuoteEvidence {
    pub path: String,
    pub line: Option<usize>,
    pub quote: String,
    pub concern: Option<usize>,
    pub check: QuoteCheck,
    /// The line number that the pair cited, if `line` was corrected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cited_line: Option<usize>,
}

/// The result of one pair, consulted alone or as a panel member.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PairResult {
    pub agent_id: String,
    /// Present while the session is open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    /// `None` if the pair was never prompted.
    #[serde(flatten)]
    pub reply: Option<PairReply>,
    /// The stance in the first round, if the panel had two rounds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_stance: Option<Stance>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PairReply {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured_opinion: Option<PairOpinion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blind_answer: Option<String>,
    pub answer: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub answer_truncated: bool,
    /// The byte range of `answer` that `structured_opinion` repeats.
    #[serde(skip)]
    pub opinion_range: Option<Range<usize>>,
    pub meta: ReplyMetadata,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplyMetadata {
    pub elapsed_ms: u64,
    pub stop_reason: Option<String>,
    pub agent_id: String,
    pub agent_model: Option<String>,
    pub usage: Option<TokenUsage>,
    pub read_only: Vec<ProtectionLayer>,
    pub denied: Vec<String>,
    /// The files that were attached to the prompt or opened by the agent.
    pub files_read: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub files_opened: BTreeSet<String>,
}

impl ReportBody for PairResult {
    fn abridge(&mut self) {
        let Some(reply) = &mut self.reply else { return };
        if let Some(range) = reply.opinion_range.take()
            && reply.answer.get(range.clone()).is_some()
        {
            reply.answer.replace_range(range, "[see structured_opinion]");
            reply.answer_truncated = true;
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PanelResult {
    /// The members that do not agree with the caller, the strongest disagreement first.
    pub dissent: Vec<DissentingMember>,
    pub shared_citations: Vec<SharedCitation>,
    pub stance_tally: StanceTally,
    pub results: Vec<Report<PairResult>>,
    pub errors: Vec<Report<PairResult>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DissentingMember {
    pub agent_id: String,
    pub stance: Stance,
}

/// A location that several members cite with quotes that were found in the project.
#[derive(Debug, Serialize, Deserialize)]
pub struct SharedCitation {
    pub path: String,
    pub line: usize,
    pub agent_ids: BTreeSet<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StanceTally {
    pub agree: usize,
    pub disagree: usize,
    pub partial: usize,
    pub insufficient_info: usize,
    pub unparsed: usize,
    pub ungrounded: usize,
}

/// The result of `ask_pair`, `continue_pair` or `consult_panel`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ConsultationResult {
    Panel(PanelResult),
    Single(Box<PairResult>),
}

impl ReportBody for ConsultationResult {
    fn collect_messages(&self) -> Vec<&Message> {
        let Self::Panel(panel) = self else { return Vec::new() };
        panel.results.iter().chain(&panel.errors).flat_map(Report::collect_messages).collect()
    }

    fn abridge(&mut self) {
        match self {
            Self::Panel(panel) => {
                for pair_result in panel.results.iter_mut().flat_map(|report| &mut report.body) {
                    pair_result.abridge();
                }
            }
            Self::Single(pair_result) => pair_result.abridge(),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct CloseSessionResult {
    pub session_id: String,
    pub closed: bool,
}

#[derive(Debug, Serialize)]
pub struct AgentList {
    pub agents: Vec<ListedAgent>,
}

#[derive(Debug, Serialize)]
pub struct ListedAgent {
    pub agent_id: String,
    pub label: String,
    pub description: String,
    pub available: bool,
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl ReportBody for CloseSessionResult {}
impl ReportBody for AgentList {}
