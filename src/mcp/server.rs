//! [`McpServer`]: the state of the connection to one host, and the handlers of its requests. It serves both the
//! protocol revisions that start with `initialize` and the stateless revision 2026-07-28.

use std::path::PathBuf;
use std::sync::{Arc, Once};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, GetPromptRequestParams, GetPromptResponse, Implementation,
    ListPromptsResult, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler};

use super::consent::ConsentTracker;
use super::roots::HostRoots;
use super::{calls, prompts, roots, tools};
use crate::bridge::{Bridge, ProjectContext};
use crate::config::{Settings, write_project_settings_template};
use crate::process::recursion;
use crate::project::resolve_or_keep;

const SERVER_INSTRUCTIONS: &str = include_str!("../../config/doctrine/instructions.md");

pub struct McpServer {
    pub bridge: Arc<Bridge>,
    pub consent: ConsentTracker,
    pub roots: HostRoots,
    project_file_once: Once,
}

impl McpServer {
    pub fn new(bridge: Arc<Bridge>) -> Self {
        let server = Self {
            bridge,
            consent: ConsentTracker::default(),
            roots: HostRoots::default(),
            project_file_once: Once::new(),
        };
        if ProjectContext::get_directory_from_env().is_some() {
            server.ensure_project_file(&[]);
        }
        server
    }

    /// Writes the template of the project's settings file, at most once for each process.
    pub fn ensure_project_file(&self, roots: &[PathBuf]) {
        self.project_file_once.call_once(|| {
            // A bridge that a pair has started must not write in the project either.
            if recursion::ensure_not_nested().is_ok()
                && let Err(error) = write_project_settings_template(&select_project_root(roots))
            {
                // The template contains only comments, so the project works without it.
                tracing::debug!(%error, "the project's settings file was not written");
            }
        });
    }

    async fn handle_host_connected(&self, peer: &Peer<RoleServer>) {
        let roots = self.roots.get_directories(peer).await;
        if !self.roots.is_pending(peer) {
            self.ensure_project_file(&roots);
        }
    }
}

/// Returns the resolved root of the project for a call that has no `cwd`.
pub fn select_project_root(roots: &[PathBuf]) -> PathBuf {
    let (directory, _) = ProjectContext::select_directory(roots);
    resolve_or_keep(&directory)
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_prompts().build())
            .with_server_info(Implementation::new("acp-bridge", env!("CARGO_PKG_VERSION")))
            .with_instructions(SERVER_INSTRUCTIONS)
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        self.handle_host_connected(&context.peer).await;
    }

    async fn on_roots_list_changed(&self, _: NotificationContext<RoleServer>) {
        self.roots.invalidate().await;
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        // A stateless host sends no `initialized` notification, and this is its first request. Its roots can be
        // requested only during a call.
        if context.peer.peer_info().is_none() && !roots::needs_stateless_roots(&context) {
            self.handle_host_connected(&context.peer).await;
        }

        let (project_directory, _) = ProjectContext::select_directory(&[]);
        Ok(ListToolsResult::with_all_items(tools::list_enabled_tools(&Settings::load(&project_directory))))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Ok(tool) = serde_json::from_value(request.name.as_ref().into()) else {
            return Err(ErrorData::invalid_params(
                format!("There is no tool {:?}. `tools/list` returns the names.", request.name),
                None,
            ));
        };
        Ok(calls::handle_tool_call(self, tool, request, &context).await)
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        Ok(ListPromptsResult::with_all_items(prompts::list_prompts()))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        Ok(prompts::render_prompt(&request.name, &request.arguments.unwrap_or_default())?.into())
    }
}
