//! Renders the results of pairs and panels.

use console::{StyledObject, style};
use itertools::Itertools;

use super::{Render, ReportDiagnostics, format_job_label};
use crate::cli::text_buffer::{TextBuffer, format_metadata, format_seconds, style_location, truncate_to_width};
use crate::report::pair::{
    PairOpinion, PairResult, PanelResult, ParseStatus, QuoteCheck, QuoteEvidence, Stance, StanceTally,
};
use crate::report::{ProtectionLayer, Report, get_variant_name};

const MAX_QUOTE_COLUMNS: usize = 60;
const MEMBER_SEPARATOR_COLUMNS: usize = 40;

impl Render for PairResult {
    fn render(&self, report: &Report<Self>, buffer: &mut TextBuffer) {
        let Some(reply) = &self.reply else { return };
        let opinion = reply.structured_opinion.as_ref().filter(|opinion| opinion.parse_status == ParseStatus::Parsed);

        let stance = match opinion {
            Some(opinion) => style_stance(opinion.stance),
            None => style("no stance".into()).yellow(),
        };
        let changed_from = self.first_stance.filter(|stance| opinion.is_some_and(|opinion| opinion.stance != *stance));
        let metadata = format_metadata([
            changed_from.map(|stance| format!("at first {}", get_variant_name(stance))),
            reply.meta.agent_model.clone(),
            Some(format_seconds(reply.meta.elapsed_ms)),
            Some(format!("read-only: {}", ProtectionLayer::format_list(&reply.meta.read_only))),
            format_job_label(report),
        ]);
        buffer.write_line(format!("{}  {}  {metadata}", style(&self.agent_id).bold(), stance.bold()));

        buffer.write_hanging_indent("", opinion.map_or(&reply.answer, |opinion| &opinion.summary));
        buffer.write_section("Before seeing your position", reply.blind_answer.as_deref().unwrap_or_default());
        if let Some(opinion) = opinion {
            render_opinion_details(buffer, opinion);
            buffer.write_verbatim_section("It also wrote", &PairOpinion::extract_surrounding_text(&reply.answer));
        }
        buffer.write_list("Refused", &reply.meta.denied);
    }
}

fn style_stance(stance: Stance) -> StyledObject<String> {
    let name = style(get_variant_name(stance));
    match stance {
        Stance::Agree => name.green(),
        Stance::Disagree => name.red(),
        _ => name.yellow(),
    }
}

fn render_opinion_details(buffer: &mut TextBuffer, opinion: &PairOpinion) {
    if !opinion.concerns.is_empty() {
        buffer.write_heading("Concerns");
    }
    for (index, concern) in opinion.concerns.iter().enumerate() {
        buffer.write_hanging_indent(&format!("  {}. ", index + 1), concern);
        for evidence in list_evidence(opinion, Some(index)) {
            render_evidence(buffer, evidence);
        }
    }

    let general_evidence = list_evidence(opinion, None);
    if !general_evidence.is_empty() {
        buffer.write_heading("Evidence");
    }
    for evidence in general_evidence {
        render_evidence(buffer, evidence);
    }

    buffer.write_list("Agreements", &opinion.agreements);
    buffer.write_section("Recommendation", &opinion.recommendation);
    buffer.write_list("Questions", &opinion.follow_up_questions);
}

/// Returns the evidence for the concern at `concern_index`. `None` selects evidence with no index or an invalid one.
fn list_evidence(opinion: &PairOpinion, concern_index: Option<usize>) -> Vec<&QuoteEvidence> {
    let concern_count = opinion.concerns.len();
    opinion
        .evidence
        .iter()
        .filter(|evidence| evidence.concern.filter(|index| *index < concern_count) == concern_index)
        .collect()
}

fn render_evidence(buffer: &mut TextBuffer, QuoteEvidence { path, line, quote, check, .. }: &QuoteEvidence) {
    let check_name = style(get_variant_name(check));
    let check_name = match check {
        QuoteCheck::Verified => check_name.green(),
        QuoteCheck::Moved | QuoteCheck::Removed => check_name.yellow(),
        QuoteCheck::NotFound | QuoteCheck::OutsideProject => check_name.red(),
    };

    let quote = style(truncate_to_width(quote, MAX_QUOTE_COLUMNS)).dim();
    buffer.write_line(format!("     {}  {check_name}  {quote}", style_location(path, *line)));
}

impl Render for PanelResult {
    fn render(&self, report: &Report<Self>, buffer: &mut TextBuffer) {
        let tally = format_stance_tally(&self.stance_tally);
        if tally.is_empty() {
            return;
        }
        let metadata = format_metadata([format_job_label(report)]);
        buffer.write_line(format!("{}  {tally}  {metadata}", style("Panel").bold()));

        if !self.dissent.is_empty() {
            let mut members =
                self.dissent.iter().map(|member| format!("{} ({})", member.agent_id, get_variant_name(member.stance)));
            buffer.write_line(format!("Dissent: {}", members.join(", ")));
        }
        for citation in &self.shared_citations {
            let location = style_location(&citation.path, Some(citation.line));
            buffer.write_line(format!("{location} is cited by {}", citation.agent_ids.iter().join(", ")));
        }

        render_member_opinions(buffer, self);
    }

    fn list_member_diagnostics(&self) -> Vec<ReportDiagnostics<'_>> {
        self.results
            .iter()
            .chain(&self.errors)
            .filter_map(|report| Some(ReportDiagnostics::from_report(&report.body.as_ref()?.agent_id, report)))
            .collect()
    }
}

/// Formats the non-zero counts, as in `2 agree, 1 disagree`.
fn format_stance_tally(tally: &StanceTally) -> String {
    let counts = [
        (tally.agree, style_stance(Stance::Agree)),
        (tally.disagree, style_stance(Stance::Disagree)),
        (tally.partial, style_stance(Stance::Partial)),
        (tally.insufficient_info, style_stance(Stance::InsufficientInfo)),
        (tally.unparsed, style("unparsed".into()).yellow()),
        (tally.ungrounded, style("ungrounded".into()).yellow()),
    ];
    counts.iter().filter(|(count, _)| *count > 0).map(|(count, label)| format!("{count} {label}")).join(", ")
}

/// Renders each member's result, with the dissenting members first.
fn render_member_opinions(buffer: &mut TextBuffer, panel: &PanelResult) {
    let mut members: Vec<_> = panel.results.iter().filter_map(|report| Some((report.body.as_ref()?, report))).collect();
    members.sort_by_key(|(result, _)| {
        panel.dissent.iter().position(|member| member.agent_id == result.agent_id).unwrap_or(usize::MAX)
    });

    for (result, report) in members {
        buffer.write_line(format!("\n{}", style("─".repeat(MEMBER_SEPARATOR_COLUMNS)).dim()));
        result.render(report, buffer);
    }
}
