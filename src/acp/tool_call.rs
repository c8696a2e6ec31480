//! The state of one of an agent's tool calls, merged from its updates and its permission request.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::Value;

use super::tool_input::InputPaths;
use crate::base::redaction::redact_credentials;
use crate::base::text;
use crate::job::event_log::{CurrentOperation, ToolCallDetails};
use crate::job::timeline::{FileEffect, ToolCallState, ToolCallUpdate};
use crate::project::{Project, expand_home};

const MAX_KIND_CHARS: usize = 40;
const MAX_TITLE_CHARS: usize = 200;
const MAX_COMMAND_CHARS: usize = 2_000;
const MAX_TARGET_PATHS: usize = 5;
const MAX_TARGET_CHARS: usize = 300;
/// The length of the start of a serialized update that is searched for [`REFUSAL_PHRASES`].
const REFUSAL_SEARCH_CHARS: usize = 8_000;

/// The programs with which an agent that has only a shell reads code.
const READ_COMMANDS: &[&str] = &["cat", "nl", "sed", "head", "tail", "rg", "grep", "ls", "find", "diff", "show"];

/// Phrases in the error of a call that the agent's own rules or a sandbox denied.
const REFUSAL_PHRASES: &[&str] = &[
    "no such tool",
    "not available",
    "unavailable tool",
    "not found in registry",
    "\\\" not found",
    "denied",
    "not permitted",
    "read-only file system",
    "not in workspace",
];

#[derive(Clone, Debug, Default)]
pub struct ToolCall {
    pub kind: Option<String>,
    title: String,
    /// Absolute or relative to the agent's working directory, as the agent sent them.
    paths: Vec<String>,
    /// Other strings in the input that a tool could interpret as paths.
    possible_paths: Vec<String>,
    pub has_input: bool,
    /// The input holds a shell command. `kind` is unreliable for this, since an agent may label a command as `read`.
    pub has_command: bool,
    command: Option<String>,
    exit_code: Option<i32>,
    pub is_refused: bool,
}

impl ToolCall {
    pub fn merge_update(&mut self, update: &Value) {
        if let Some(kind) = update["kind"].as_str() {
            self.kind = Some(text::take_first_chars(kind, MAX_KIND_CHARS).to_owned());
        }

        let fallback_title = update["content"][0]["content"]["text"].as_str().filter(|_| self.title.is_empty());
        if let Some(title) = update["title"].as_str().or(fallback_title) {
            self.title = text::to_single_line(&redact_credentials(title), MAX_TITLE_CHARS);
        }

        let input = &update["rawInput"];
        self.has_input |= input.as_object().is_some_and(|fields| !fields.is_empty());
        self.has_command |= ["command", "commands", "cmd"].iter().any(|key| !input[key].is_null());
        match &input["command"] {
            Value::String(command_line) => self.set_command(command_line),
            Value::Array(argv) => self.set_command(&shell_words::join(argv.iter().filter_map(Value::as_str))),
            _ => {}
        }
        if let Some(Ok(exit_code)) = update["rawOutput"]["exit_code"].as_i64().map(i32::try_from) {
            self.exit_code = Some(exit_code);
        }

        let InputPaths { mut explicit_paths, possible_paths } = InputPaths::from_input(input);
        for item in ["locations", "content"].into_iter().filter_map(|key| update[key].as_array()).flatten() {
            explicit_paths.extend(item["path"].as_str().map(str::to_owned));
        }
        merge_paths(&mut self.paths, explicit_paths);
        merge_paths(&mut self.possible_paths, possible_paths);
    }

    fn set_command(&mut self, command_line: &str) {
        self.command = Some(text::truncate_middle(&redact_credentials(command_line), MAX_COMMAND_CHARS).into());
    }

    pub fn kind(&self) -> &str {
        self.kind.as_deref().unwrap_or("other")
    }

    pub fn absolute_paths(&self, project: &Project) -> Vec<PathBuf> {
        to_absolute_paths(&self.paths, project)
    }

    pub fn absolute_possible_paths(&self, project: &Project) -> Vec<PathBuf> {
        to_absolute_paths(&self.possible_paths, project)
    }

    pub fn display_paths(&self, project: &Project) -> Vec<String> {
        self.absolute_paths(project).iter().map(|path| project.display_path(path)).collect()
    }

    /// The total length of the strings that this holds.
    pub fn size_bytes(&self) -> usize {
        self.title.len()
            + self.command.as_ref().map_or(0, String::len)
            + self.paths.iter().chain(&self.possible_paths).map(String::len).sum::<usize>()
    }

    pub fn is_edit(&self) -> bool {
        matches!(self.kind(), "edit" | "delete" | "move")
    }

    pub fn is_read_or_search(&self) -> bool {
        matches!(self.kind(), "read" | "search")
    }

    pub fn is_read_command(&self) -> bool {
        self.kind() == "execute" && self.title.split([' ', '`', '\'', '"']).any(|word| READ_COMMANDS.contains(&word))
    }

    /// Returns the call's first paths, or its title if it has none.
    fn describe_target(&self, project: &Project) -> String {
        if self.paths.is_empty() {
            return self.title.clone();
        }
        let paths = self.absolute_paths(project);
        let path_list = paths.iter().take(MAX_TARGET_PATHS).map(|path| project.display_path(path)).join(", ");
        text::to_single_line(&path_list, MAX_TARGET_CHARS)
    }

    pub fn describe_denial(&self, reason: &str, project: &Project) -> String {
        format!("{}: {} ({reason})", self.kind(), self.describe_target(project))
    }

    /// Converts the call for a progress line. The title of a `think` call is the agent's reasoning, so it is omitted.
    pub fn to_operation(&self, project: &Project) -> CurrentOperation {
        match self.kind() {
            "read" => CurrentOperation::Reading(self.describe_target(project)),
            "search" => CurrentOperation::Searching(self.describe_target(project)),
            "fetch" => CurrentOperation::Fetching(self.describe_target(project)),
            "execute" => CurrentOperation::Running(self.describe_target(project)),
            "think" => CurrentOperation::Thinking,
            _ if self.is_edit() => CurrentOperation::Editing(self.describe_target(project)),
            _ => CurrentOperation::UsingTool("a tool".into()),
        }
    }

    /// Converts the call for the job's timeline. `update` is the one that was merged last.
    pub fn to_timeline_update(&self, call_id: &str, update: &Value, project: &Project) -> ToolCallUpdate {
        let state = match update["status"].as_str() {
            Some("completed") => ToolCallState::Done,
            Some("failed") => ToolCallState::Failed,
            _ if self.is_refused => ToolCallState::Failed,
            _ => ToolCallState::Running,
        };
        ToolCallUpdate::new(call_id, self.get_file_effect(update, project), state)
            .with_details(self.to_details(project))
    }

    fn get_file_effect(&self, update: &Value, project: &Project) -> FileEffect {
        let input = &update["rawInput"];
        match self.kind() {
            _ if self.is_refused => FileEffect::None,
            _ if input["run_in_background"] == true || input["is_background"] == true => FileEffect::Background,
            _ if self.has_command => match &input["command"] {
                Value::String(command_line) => FileEffect::from_command_line(command_line),
                command => FileEffect::from_command_line(&command.to_string()),
            },
            // Some agents send the command only as the title.
            "execute" => FileEffect::from_command_line(update["title"].as_str().unwrap_or_default()),
            "read" | "search" | "fetch" | "think" | "switch_mode" => FileEffect::None,
            _ if self.is_edit() => FileEffect::from_edited_paths(self.absolute_paths(project)),
            _ => FileEffect::Command,
        }
    }

    /// Converts the call for the event log. A denied call has no details, since the log has a refusal event for it.
    fn to_details(&self, project: &Project) -> ToolCallDetails {
        if self.is_refused {
            return ToolCallDetails::default();
        }

        // An agent that sends the command only as the title does not report its exit status either.
        let is_outcome_unreported = self.kind() == "execute" && self.command.is_none();
        ToolCallDetails {
            command: if is_outcome_unreported { Some(self.title.clone()) } else { self.command.clone() },
            exit_code: self.exit_code,
            is_outcome_unreported,
            read_paths: if self.kind() == "read" { self.display_paths(project) } else { Vec::new() },
            edited_paths: if self.is_edit() { self.display_paths(project) } else { Vec::new() },
        }
    }
}

fn merge_paths(paths: &mut Vec<String>, new_paths: Vec<String>) {
    paths.extend(new_paths);
    paths.sort();
    paths.dedup();
}

fn to_absolute_paths(paths: &[String], project: &Project) -> Vec<PathBuf> {
    paths.iter().map(|path| project.cwd.join(expand_home(path))).collect()
}

/// Whether the `update` of a failed call reports a denial rather than an ordinary error.
pub fn is_refusal_update(update: &Value) -> bool {
    let update_text = text::take_first_chars(&update.to_string(), REFUSAL_SEARCH_CHARS).to_lowercase();
    REFUSAL_PHRASES.iter().any(|phrase| update_text.contains(phrase))
}
