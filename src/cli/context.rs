//! The state shared by the commands that may start an agent.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::hint::HintFormatter;
use super::output::PrintableReport;
use super::render::Render;
use crate::base::state::StateDirectory;
use crate::bridge::{Bridge, CallContext, ProjectContext};
use crate::config::{LimitKey, Settings};
use crate::report::job::BridgeTool;
use crate::report::{Report, ReportBody};

pub struct CommandContext {
    pub bridge: Bridge,
    pub project_context: ProjectContext,
    /// `None` for JSON output, in which hints keep their MCP form.
    hint_formatter: Option<HintFormatter>,
}

impl CommandContext {
    pub fn new(
        mut project_context: ProjectContext,
        state_directory: StateDirectory,
        hint_formatter: Option<HintFormatter>,
    ) -> Self {
        disable_prestart(&mut project_context.settings);
        Self { bridge: Bridge::new(state_directory), project_context, hint_formatter }
    }

    pub fn build_call_context(&self, tool: BridgeTool) -> CallContext {
        build_call_context(&self.project_context, tool)
    }

    /// Deserializes a job's result for use in another report, with its hints in the form of the command's output.
    pub fn deserialize_report<T: DeserializeOwned>(&self, printable: PrintableReport) -> Report<T> {
        let serialized = printable.into_serialized_report();
        match &self.hint_formatter {
            Some(hint_formatter) => hint_formatter.format_report(serialized).to_report(),
            None => serialized.to_report(),
        }
    }

    pub fn to_printable<T: ReportBody + Render>(&self, report: Report<T>) -> PrintableReport {
        PrintableReport::from_report(report, &self.bridge.state_directory)
    }
}

/// A command exits after one call, so a prestarted agent would never be used.
pub fn disable_prestart(settings: &mut Arc<Settings>) {
    Arc::make_mut(settings).prestart = false;
}

pub fn build_call_context(project_context: &ProjectContext, tool: BridgeTool) -> CallContext {
    // Unlike an MCP host, a terminal does not limit the size of a result.
    let max_bytes = usize::try_from(LimitKey::MAX_VALUE).unwrap_or(usize::MAX / 2);
    CallContext {
        tool,
        project_context: project_context.clone(),
        max_bytes,
        identity: None,
        warnings: project_context.settings.warnings.clone(),
    }
}
