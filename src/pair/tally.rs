//! Builds a panel's report: counts the stances, lists the dissent and finds shared citations. Nothing is weighted.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::consultation::{PairConsultation, build_pair_report};
use crate::base::failure::{Failure, FailureKind};
use crate::report::pair::{DissentingMember, PanelResult, SharedCitation, Stance, StanceTally};
use crate::report::{Report, ReportStatus};

/// Citations at most this many lines apart count as the same location.
const MAX_CITATION_DISTANCE_LINES: usize = 3;

/// Returns `None` for an unparsed or ungrounded answer.
fn get_counted_stance(member: &PairConsultation) -> Option<Stance> {
    if !member.has_parsed_opinion() || member.is_ungrounded {
        return None;
    }
    member.opinion.as_ref().map(|opinion| opinion.stance)
}

pub fn is_unanimous(members: &[PairConsultation]) -> bool {
    members.iter().filter_map(get_counted_stance).all_equal()
}

/// `first_stances` has the first-round stance of each of `members`. It is empty for a panel with one round.
pub fn build_panel_report(members: &[PairConsultation], first_stances: &[Option<Stance>]) -> Report<PanelResult> {
    let mut results = Vec::new();
    let mut errors = Vec::new();
    let mut warnings = Vec::new();
    for (index, member) in members.iter().enumerate() {
        if member.failure().is_some() {
            errors.push(build_pair_report(member, None));
            continue;
        }

        results.push(build_pair_report(member, first_stances.get(index).copied().flatten()));
        if member.is_ungrounded {
            warnings.push(format!("{} saw none of the code, so its opinion is ungrounded.", member.agent_id));
        }
    }

    let (status, failure) = if errors.is_empty() {
        (ReportStatus::Success, None)
    } else if results.is_empty() {
        let failures = members.iter().filter_map(PairConsultation::failure);
        (ReportStatus::Failed, Some(no_answer_failure("member of the panel", failures)))
    } else {
        (ReportStatus::Partial, None)
    };

    let panel = PanelResult {
        dissent: list_dissenting_members(members),
        shared_citations: find_shared_citations(members),
        stance_tally: count_stances(members),
        results,
        errors,
    };
    Report::new(status, failure, Some(panel)).with_warnings(warnings)
}

fn count_stances(members: &[PairConsultation]) -> StanceTally {
    let mut tally = StanceTally { agree: 0, disagree: 0, partial: 0, insufficient_info: 0, unparsed: 0, ungrounded: 0 };
    for member in members.iter().filter(|member| member.failure().is_none()) {
        match get_counted_stance(member) {
            Some(Stance::Agree) => tally.agree += 1,
            Some(Stance::Disagree) => tally.disagree += 1,
            Some(Stance::Partial) => tally.partial += 1,
            Some(Stance::InsufficientInfo) => tally.insufficient_info += 1,
            None if member.has_parsed_opinion() => tally.ungrounded += 1,
            None => tally.unparsed += 1,
        }
    }
    tally
}

/// Builds the failure of a call in which every agent failed. It has the kind of `failures` if they all share one.
///
/// `role` is a singular noun, such as `reviewer`.
pub fn no_answer_failure<'a>(role: &str, failures: impl Iterator<Item = &'a Failure>) -> Failure {
    let kind = failures.map(|failure| failure.kind).all_equal_value().unwrap_or(FailureKind::AgentFailed);
    Failure::new(kind, format!("No {role} answered. See each agent's error for the cause and the fix."))
}

/// Lists the members that disagree with the caller, followed by those that agree in part.
fn list_dissenting_members(members: &[PairConsultation]) -> Vec<DissentingMember> {
    members
        .iter()
        .filter_map(|member| Some((get_counted_stance(member)?, &member.agent_id)))
        .filter(|(stance, _)| matches!(stance, Stance::Disagree | Stance::Partial))
        .sorted()
        .map(|(stance, agent_id)| DissentingMember { agent_id: agent_id.clone(), stance })
        .collect()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Citation<'a> {
    line: usize,
    agent_id: &'a str,
}

/// Finds the locations that more than one member cites with a quote that exists in the code.
fn find_shared_citations(members: &[PairConsultation]) -> Vec<SharedCitation> {
    let mut citations_by_path = BTreeMap::<&str, Vec<Citation>>::new();
    for member in members.iter().filter(|member| member.failure().is_none()) {
        let Some(opinion) = &member.opinion else { continue };
        for evidence in opinion.evidence.iter().filter(|evidence| evidence.is_found()) {
            if let Some(line) = evidence.line {
                citations_by_path
                    .entry(&evidence.path)
                    .or_default()
                    .push(Citation { line, agent_id: &member.agent_id });
            }
        }
    }

    let mut shared_citations = Vec::new();
    for (path, mut citations) in citations_by_path {
        citations.sort_unstable();
        for group in citations.chunk_by(|previous, next| next.line - previous.line <= MAX_CITATION_DISTANCE_LINES) {
            let agent_ids: BTreeSet<_> = group.iter().map(|citation| citation.agent_id.to_owned()).collect();
            if agent_ids.len() > 1 {
                shared_citations.push(SharedCitation { path: path.into(), line: group[0].line, agent_ids });
            }
        }
    }
    shared_citations
}
