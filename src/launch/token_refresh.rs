//! Resolves the paths of the files that show an agent's token refresh.

use super::agent_paths::{AgentPaths, resolve_path_patterns};
use crate::config::AgentDefinition;
use crate::process::TokenRefresh;

/// Returns `None` if `agent` defines no token refresh, or the path of its token file does not resolve.
pub fn resolve_token_refresh(agent: &AgentDefinition) -> Option<TokenRefresh> {
    let definition = agent.renewal.as_ref()?;
    let base_directory = AgentPaths::from_agent(agent).join_state_directory("");

    Some(TokenRefresh {
        token_file: resolve_path_patterns(&[&definition.file], agent, &base_directory).pop()?,
        expiry_pointer: definition.expiry.clone(),
        lock_file: resolve_path_patterns(definition.lock.as_slice(), agent, &base_directory).pop(),
    })
}
