//! Looks up the agent that a user or a host names.

use crate::base::failure::{Failure, FailureKind, Result};
use crate::config::{AgentDefinition, Settings};
use crate::launch;
use crate::project::Project;

/// An agent id that is neither defined nor an alias.
#[derive(Debug, thiserror::Error)]
#[error("There is no agent {agent_id:?}. {}", format_fix(installed_ids))]
pub struct UnknownAgentError {
    pub agent_id: String,
    /// The ids that the caller can use instead.
    pub installed_ids: Vec<String>,
}

fn format_fix(installed_ids: &[String]) -> String {
    if installed_ids.is_empty() {
        "No agent is installed. Run `acp-bridge init`.".to_owned()
    } else {
        format!("Use one of: {}.", installed_ids.join(", "))
    }
}

impl From<UnknownAgentError> for Failure {
    fn from(error: UnknownAgentError) -> Self {
        Self::new(FailureKind::UnknownAgent, error.to_string()).with_detail("available_agents", error.installed_ids)
    }
}

/// Like [`Settings::get_agent`], but the failure for an unknown `name` lists the installed agents.
pub fn get_requested_agent<'a>(name: &str, settings: &'a Settings, project: &Project) -> Result<&'a AgentDefinition> {
    match settings.get_agent(name) {
        Err(failure) if failure.kind == FailureKind::UnknownAgent => {
            let agent_id = settings.resolve_agent_id(name);
            Err(UnknownAgentError { agent_id, installed_ids: list_installed_agent_ids(settings, project) }.into())
        }
        result => result,
    }
}

/// Returns the ids of the agents whose settings are valid and whose program is installed.
fn list_installed_agent_ids(settings: &Settings, project: &Project) -> Vec<String> {
    settings
        .agents
        .iter()
        .filter(|agent| settings.get_agent(&agent.id).is_ok() && launch::find_agent_program(agent, project).is_ok())
        .map(|agent| agent.id.clone())
        .collect()
}
