//! A second MCP server, which reads and searches one project. It serves a pair whose built-in file tools cannot start.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::stdio::StdioTransport;
use crate::base::failure::Failure;
use crate::base::state::StateDirectory;
use crate::base::{text, user_file};
use crate::config::Settings;
use crate::git;
use crate::project::Project;
use crate::project::secrets::SecretScan;

const MAX_FILE_BYTES: u64 = 8 * 1024 * 1024;
const MAX_OUTPUT_CHARS: usize = 30_000;
const USAGE_EXIT_CODE: u8 = 2;

#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Read")]
struct ReadFileRequest {
    path: String,
    /// The first line to return, from 1.
    from_line: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Search")]
struct SearchRequest {
    /// An extended regular expression. Without one, the files are listed.
    pattern: Option<String>,
    /// By default the whole project.
    #[serde(rename = "folder")]
    directory: Option<String>,
}

/// Each `path` is as the agent wrote it.
#[derive(Debug, thiserror::Error)]
enum ReaderError {
    #[error("There is no tool {name:?}. Use `read_file` or `search`.")]
    UnknownTool { name: String },
    #[error("Invalid arguments: {0}.")]
    InvalidArguments(serde_json::Error),
    #[error("{path} is outside the project.")]
    OutsideProject { path: String },
    #[error("{path} may hold a secret, so it is hidden.")]
    Secret { path: String },
    #[error("{path} is not a regular file of at most {} MB. Use `search` instead.", MAX_FILE_BYTES >> 20)]
    UnsupportedFile { path: String },
    #[error("Failed to read {path}: {source}.")]
    Read { path: String, source: io::Error },
    #[error(transparent)]
    RunGit(#[from] Failure),
    #[error("The search failed: {stderr}")]
    Search { stderr: String },
}

/// Serves one agent on stdio until it disconnects. `project_json` is a serialized [`Project`].
pub async fn serve_reader(project_json: &str, state_directory: StateDirectory) -> ExitCode {
    let project = match serde_json::from_str::<Project>(project_json) {
        Ok(project) => Project { state_directory, ..project },
        Err(error) => {
            eprintln!("acp-bridge serve-reader: the project argument is invalid: {error}");
            return ExitCode::from(USAGE_EXIT_CODE);
        }
    };
    // Loading the settings applies the user's overrides to the list of secrets.
    Settings::load(&project.root);

    match rmcp::serve_server(ReaderServer { project }, StdioTransport::new()).await {
        Ok(service) => service.waiting().await.map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS),
        Err(error) => {
            eprintln!("acp-bridge serve-reader: the handshake failed: {error}");
            ExitCode::FAILURE
        }
    }
}

struct ReaderServer {
    project: Project,
}

impl ReaderServer {
    async fn dispatch_call(&self, request: CallToolRequestParams) -> Result<String, ReaderError> {
        match request.name.as_ref() {
            "read_file" => self.read_file(parse_arguments(request)?),
            "search" => self.search_files(parse_arguments(request)?).await,
            name => Err(ReaderError::UnknownTool { name: name.to_owned() }),
        }
    }

    fn read_file(&self, ReadFileRequest { path, from_line }: ReadFileRequest) -> Result<String, ReaderError> {
        let resolved_path = self.resolve_readable_path(&path)?;
        let content = match read_text_file(&resolved_path) {
            Ok(Some(content)) => content,
            Ok(None) => return Err(ReaderError::UnsupportedFile { path }),
            Err(source) => return Err(ReaderError::Read { path, source }),
        };

        let skipped_count = from_line.unwrap_or(1).saturating_sub(1);
        let numbered_lines = (1_usize..).zip(content.lines()).skip(skipped_count);
        Ok(numbered_lines.map(|(line_number, line)| format!("{line_number}\t{line}\n")).collect())
    }

    async fn search_files(&self, SearchRequest { pattern, directory }: SearchRequest) -> Result<String, ReaderError> {
        let directory = self.resolve_readable_path(directory.as_deref().unwrap_or("."))?;
        let pattern = pattern.unwrap_or_default();
        let output = git::grep_directory(&self.project, &directory, &pattern).await?;
        // `git grep` exits with 1 if nothing matches.
        if output.exit.code().is_some_and(|code| code > 1) {
            return Err(ReaderError::Search { stderr: output.stderr_tail });
        }

        Ok(self.format_non_secret_matches(&output.stdout_text(), &directory))
    }

    /// Each line of `grep_output` starts with a path relative to `directory`, and has NUL between its fields.
    fn format_non_secret_matches(&self, grep_output: &str, directory: &Path) -> String {
        let secret_scan = SecretScan::scan(&self.project);
        let mut is_secret_by_path = HashMap::new();
        let mut matches = String::new();

        for line in grep_output.lines() {
            let Some((path, _)) = line.split_once('\0') else { continue };
            let is_secret =
                *is_secret_by_path.entry(path).or_insert_with(|| secret_scan.is_secret(directory.join(path)));
            if !is_secret {
                matches.push_str(&line.replace('\0', ":"));
                matches.push('\n');
            }
        }
        matches
    }

    /// Resolves `path`, which is absolute or relative to the working directory, unless it may not be read.
    fn resolve_readable_path(&self, path: &str) -> Result<PathBuf, ReaderError> {
        let absolute_path = self.project.cwd.join(path);
        let Some(resolved_path) = self.project.resolve_readable_path(&absolute_path) else {
            return Err(ReaderError::OutsideProject { path: path.to_owned() });
        };
        if SecretScan::scan(&self.project).is_secret(&absolute_path) {
            return Err(ReaderError::Secret { path: path.to_owned() });
        }
        Ok(resolved_path)
    }
}

impl ServerHandler for ReaderServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![
            define_tool::<ReadFileRequest>("read_file", "Reads a text file of the project, with line numbers."),
            define_tool::<SearchRequest>(
                "search",
                "Searches the project's files, or lists them with their numbers of lines.",
            ),
        ]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = match self.dispatch_call(request).await {
            Ok(output) => CallToolResult::success(vec![ContentBlock::text(truncate_output(&output))]),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]),
        };
        Ok(result.into())
    }
}

fn define_tool<Arguments: JsonSchema + 'static>(name: &'static str, description: &'static str) -> Tool {
    let schema = schemars::schema_for!(Arguments).as_object().cloned().unwrap_or_default();
    Tool::new(name, description, schema).with_annotations(ToolAnnotations::new().read_only(true))
}

fn parse_arguments<T: DeserializeOwned>(request: CallToolRequestParams) -> Result<T, ReaderError> {
    serde_json::from_value(request.arguments.unwrap_or_default().into()).map_err(ReaderError::InvalidArguments)
}

/// Returns `None` if `path` is not a regular file, or is larger than [`MAX_FILE_BYTES`].
fn read_text_file(path: &Path) -> io::Result<Option<String>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Ok(None);
    }
    user_file::read_without_bom(path).map(Some)
}

fn truncate_output(output: &str) -> String {
    let prefix = text::take_first_chars(output, MAX_OUTPUT_CHARS);
    let marker = if prefix.len() < output.len() { "\n[There is more. Ask for a later or narrower part.]" } else { "" };
    format!("{prefix}{marker}")
}
