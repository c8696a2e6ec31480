//! Argument groups that several commands share.

use super::output::OutputFormat;
use crate::bridge::ProjectContext;

#[derive(clap::Args)]
pub struct FormatArgs {
    /// Print the result as JSON, as the MCP tools return it
    #[arg(long)]
    json: bool,
}

impl FormatArgs {
    pub fn get_output_format(&self) -> OutputFormat {
        if self.json { OutputFormat::Json } else { OutputFormat::Text }
    }
}

#[derive(clap::Args)]
pub struct ChangeArgs {
    /// Changes to send: working, staged, branch, A..B, A...B, or a revision for all changes since it
    #[arg(short, long, value_name = "SPEC", group = "change")]
    diff: Option<String>,
    /// Send the changes of one commit
    #[arg(long, value_name = "REV", group = "change")]
    commit: Option<String>,
    /// Send only the changes in this file, directory or glob; may be repeated
    #[arg(long = "path", value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<String>,
}

impl ChangeArgs {
    /// Returns the value for a request's `diff` field.
    pub fn get_diff_spec(&self) -> Option<String> {
        match &self.commit {
            Some(commit) => Some(format!("{commit}^!")),
            None => self.diff.clone(),
        }
    }

    pub fn resolve_paths(&self, project_context: &ProjectContext) -> Vec<String> {
        project_context.resolve_cli_paths(&self.paths)
    }
}
