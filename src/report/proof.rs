//! The results of proofs.

use serde::{Deserialize, Serialize};

use super::ReportBody;
use super::review::{Finding, Proof};
use crate::job::usage::TokenUsage;

#[derive(Debug, Serialize, Deserialize)]
pub struct ProofResult {
    pub proof: Proof,
    /// The test, as a patch.
    pub test: String,
    pub finding: Finding,
    /// `None` if the stored test was run again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prover: Option<ProverSummary>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ProverSummary {
    pub agent_id: String,
    pub model: Option<String>,
    pub usage: Option<TokenUsage>,
    pub summary: String,
}

impl ReportBody for ProofResult {}
