//! Renders the result of a proof.

use console::style;

use super::{Render, format_job_label};
use crate::cli::text_buffer::{TextBuffer, format_metadata, shorten_id, style_location, take_last_lines};
use crate::report::proof::ProofResult;
use crate::report::review::{Finding, FindingState, Proof, ProofStatus};
use crate::report::{Report, get_variant_name};

const MAX_FAILING_OUTPUT_LINES: usize = 30;

impl Render for ProofResult {
    fn render(&self, report: &Report<Self>, buffer: &mut TextBuffer) {
        let Self { proof, test, finding, prover } = self;
        render_proof_header(buffer, self, report);
        if is_confirmed_fixed(self) {
            buffer.write_section("Passes now", &proof.command);
            return;
        }

        if let Some(prover) = prover {
            buffer.write_section("The worker says", &prover.summary);
        }
        buffer.write_verbatim_section("Test", test);
        buffer.write_section("Command", &proof.command);
        if !proof.failing_output.is_empty() {
            buffer.write_heading("Without the fix");
            for line in take_last_lines(&proof.failing_output, MAX_FAILING_OUTPUT_LINES) {
                buffer.write_line(style(format!("  | {line}")).dim());
            }
        }

        buffer.write_list("Fix", &proof.fix);
        let reason = proof.reason.as_deref().unwrap_or_default();
        buffer.write_section("Not reproduced, which does not refute the finding", reason);
        render_ready_fixes(buffer, std::slice::from_ref(finding));
    }
}

/// Returns whether the stored test was run again, without a worker, and passed.
fn is_confirmed_fixed(result: &ProofResult) -> bool {
    result.prover.is_none() && result.finding.state == FindingState::Fixed
}

fn render_proof_header(buffer: &mut TextBuffer, result: &ProofResult, report: &Report<ProofResult>) {
    let ProofResult { proof, finding, prover, .. } = result;
    let outcome = if is_confirmed_fixed(result) {
        get_variant_name(finding.state)
    } else {
        get_variant_name(proof.status).replace('_', " ")
    };
    let outcome = if finding.is_reproduced() { style(outcome).green() } else { style(outcome).yellow() };

    let job_label = format_job_label(report);
    let metadata = match prover {
        Some(prover) => format_metadata([Some(prover.agent_id.clone()), prover.model.clone(), job_label]),
        None => format_metadata([Some("the stored test, run again".into()), job_label]),
    };
    buffer.write_line(format!("{}  {metadata}", outcome.bold()));

    let location = style_location(&finding.path, finding.line);
    buffer.write_line(format!("{}  {location}  {}", style(&finding.id).bold(), finding.title));
}

/// Describes the outcome of `proof` on one line.
pub fn format_proof_summary(proof: &Proof) -> String {
    match proof.status {
        ProofStatus::Reproduced => format!("Reproduced: `{}` failed, and passed with a fix.", proof.command),
        ProofStatus::NotReproduced => {
            let reason = proof.reason.as_deref().and_then(|reason| reason.lines().next()).unwrap_or_default();
            format!("Not reproduced, which does not refute it. {reason}")
        }
    }
}

/// Lists the commands that apply the held fixes. Writes nothing unless an unresolved finding has a proof.
pub fn render_ready_fixes(buffer: &mut TextBuffer, findings: &[Finding]) {
    let mut has_proof = false;
    let mut apply_commands = Vec::new();

    for finding in findings.iter().filter(|finding| finding.state.is_unresolved()) {
        let Some(proof) = &finding.proof else { continue };
        has_proof = true;
        if finding.is_reproduced() {
            let job_id = shorten_id(&proof.job_id);
            let diff_command = style(format!("(see it: acp-bridge diff {job_id})")).dim();
            apply_commands.push(format!("{}  acp-bridge apply {job_id}  {diff_command}", finding.id));
        }
    }

    buffer.write_list("Ready to apply", &apply_commands);
    if has_proof && apply_commands.is_empty() {
        buffer.write_line("\nNo fix is ready to apply.");
    }
}
