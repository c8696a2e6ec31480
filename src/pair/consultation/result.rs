//! Converts a finished consultation into the report that the caller receives.

use super::PairConsultation;
use crate::base::message::{Hint, Message, message};
use crate::report::pair::{PairReply, PairResult, ReplyMetadata, Stance};
use crate::report::{Report, to_milliseconds};

/// A failed report still has the pair's partial answer, and the session id if the session is open.
///
/// `first_stance` is the member's stance in the first round of a two-round panel.
pub fn build_pair_report(consultation: &PairConsultation, first_stance: Option<Stance>) -> Report<PairResult> {
    let result = PairResult {
        agent_id: consultation.agent_id.clone(),
        session_id: consultation.ticket.as_ref().map(|ticket| ticket.session_id().to_owned()),
        reply: consultation.was_prompted().then(|| build_reply(consultation)),
        first_stance,
    };

    Report::from_outcome(consultation.failure().cloned(), result)
        .with_warnings(consultation.is_ungrounded.then(build_ungrounded_warning))
        .with_warnings(&consultation.warnings)
        .with_warnings(&consultation.turn.activity.notices)
}

fn build_reply(consultation: &PairConsultation) -> PairReply {
    let turn = &consultation.turn;
    let structured_opinion = if turn.failure.is_none() { consultation.opinion.clone() } else { None };

    PairReply {
        opinion_range: structured_opinion.is_some().then(|| consultation.opinion_range.clone()),
        structured_opinion,
        blind_answer: consultation.blind_answer.clone(),
        answer: turn.text.clone(),
        answer_truncated: false,
        meta: ReplyMetadata {
            elapsed_ms: to_milliseconds(consultation.elapsed),
            stop_reason: turn.stop_reason.clone(),
            agent_id: consultation.agent_id.clone(),
            agent_model: turn.model.clone(),
            usage: turn.usage,
            read_only: consultation.protection_layers.clone(),
            denied: turn.activity.denied.clone(),
            files_read: consultation.sent_content.seen_paths.clone(),
            files_opened: turn.activity.files_read.clone(),
        },
    }
}

fn build_ungrounded_warning() -> Message {
    message!(
        "This opinion is ungrounded: the pair was sent no code, and every read it tried failed. Ask again with ",
        Hint::argument("files"),
        " or ",
        Hint::argument("diff"),
        "."
    )
}
