//! Formats a [`Hint`] as the command or flag to type in a terminal. Flags are looked up in the clap definitions, so a
//! hint never names a flag that its command lacks.

use clap::{Arg, ArgMatches, Command, CommandFactory};

use super::CliArgs;
use super::text_buffer::shorten_id;
use crate::base::message::Hint;
use crate::report::SerializedReport;

/// MCP argument names, each with the ids of the clap arguments that may supply it. Any other name is its own id.
const ARGUMENT_IDS: &[(&str, &[&str])] = &[
    ("agent_id", &["agent", "prover", "agents"]),
    ("agent_ids", &["agents"]),
    ("allowed_paths", &["allow"]),
    ("diff", &["diff", "commit"]),
    ("finding_id", &["id"]),
    ("goal", &["goal", "prompt"]),
    ("job_id", &["job", "resume"]),
    ("main_agent_position", &["position"]),
    ("relevant_files", &["files"]),
    ("user_request", &["prompt"]),
    ("verify_commands", &["verify"]),
];

/// Result fields, each with the name of the part of the terminal output that shows it.
const RESULT_FIELD_NAMES: &[(&str, &str)] = &[
    ("files_changed", "the list of changes"),
    ("rejected_patch_path", "the saved patch"),
    ("summary", "summary"),
    ("verification", "the output of the checks"),
];

#[derive(Clone, Default)]
pub struct HintFormatter {
    /// The subcommand whose arguments the hints refer to.
    command_name: String,
    /// The ids of the arguments that have a value on the command line.
    passed_ids: Vec<clap::Id>,
}

impl HintFormatter {
    pub fn from_command_name(command_name: &str) -> Self {
        Self { command_name: command_name.to_owned(), passed_ids: Vec::new() }
    }

    /// `matches` is that of the top-level command.
    pub fn from_matches(matches: &ArgMatches) -> Self {
        let Some((command_name, command_matches)) = matches.subcommand() else { return Self::default() };
        Self { command_name: command_name.to_owned(), passed_ids: command_matches.ids().cloned().collect() }
    }

    /// Formats the hints in `report`. Call this before deserializing it, which keeps only each message's text.
    pub fn format_report(&self, report: SerializedReport) -> SerializedReport {
        let job_id = report.to_common_fields().job_id;
        report.format_hints(|hint| self.format_hint(hint, job_id.as_deref()))
    }

    /// `job_id` is the job that the message is about, if any.
    pub fn format_hint(&self, hint: &Hint, job_id: Option<&str>) -> String {
        let job_id = job_id.map_or("JOB", shorten_id);
        match hint {
            Hint::Argument(name) => self.format_argument(name),
            Hint::ResultField(name) => format_result_field(name),
            Hint::AskPair => "`acp-bridge ask`".into(),
            Hint::ListJobs => "`acp-bridge jobs`".into(),
            Hint::HoldChange => self.format_argument("no_apply"),
            Hint::ResumeJob => format!("continue with `acp-bridge continue {job_id} \"...\"`"),
            Hint::UndoJob => format!("`acp-bridge undo {job_id}`"),
            Hint::UndoPaths => format!("`acp-bridge undo {job_id} PATH...`"),
        }
    }

    /// If the current command has no such argument, the result also names a command that does.
    fn format_argument(&self, mcp_name: &str) -> String {
        let cli = CliArgs::command();
        if let Some(command) = cli.find_subcommand(&self.command_name)
            && let Some(argument) = self.find_argument(command, mcp_name)
        {
            return format_argument_name(argument);
        }

        let related_command = cli.find_subcommand(self.get_related_command_name());
        for command in related_command.into_iter().chain(cli.get_subcommands()) {
            if let Some(argument) = self.find_argument(command, mcp_name) {
                return format!("{} of `acp-bridge {}`", format_argument_name(argument), command.get_name());
            }
        }
        format!("`{mcp_name}`")
    }

    /// Returns the command that does the same kind of work as the current one, with more options.
    fn get_related_command_name(&self) -> &'static str {
        match self.command_name.as_str() {
            "panel" => "ask",
            "gate" => "review",
            _ => "run",
        }
    }

    /// Of several arguments that supply `mcp_name`, such as `--diff` and `--commit`, prefers one that the user passed.
    fn find_argument<'a>(&self, command: &'a Command, mcp_name: &str) -> Option<&'a Arg> {
        let default_ids = [mcp_name];
        let ids = ARGUMENT_IDS.iter().find(|(name, _)| *name == mcp_name).map_or(&default_ids[..], |(_, ids)| ids);

        let candidates = ids.iter().filter_map(|id| command.get_arguments().find(|argument| argument.get_id() == id));
        candidates.min_by_key(|argument| !self.passed_ids.contains(argument.get_id()))
    }
}

/// Returns a flag in backticks, or a positional argument's name as in the usage line.
fn format_argument_name(argument: &Arg) -> String {
    match argument.get_long() {
        Some(long) => format!("`--{long}`"),
        None => argument.get_id().as_str().to_uppercase(),
    }
}

fn format_result_field(field_name: &str) -> String {
    match RESULT_FIELD_NAMES.iter().find(|(name, _)| *name == field_name) {
        Some((_, terminal_name)) => (*terminal_name).into(),
        None => format!("`{field_name}`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_argument_id_in_a_hint_exists() {
        let cli = CliArgs::command();
        let arguments = cli.get_subcommands().flat_map(Command::get_arguments);
        let known_ids: Vec<_> = arguments.map(|argument| argument.get_id().as_str()).collect();

        let mut ids = ARGUMENT_IDS.iter().flat_map(|(_, ids)| *ids);

        assert_eq!(ids.find(|id| !known_ids.contains(id)), None);
    }

    #[test]
    fn an_argument_is_formatted_for_the_current_command() {
        for (command_line, mcp_name, expected) in [
            ("review", "paths", "`--path`"),
            ("undo JOB", "paths", "PATHS"),
            ("review", "diff", "`--diff`"),
            ("review --commit HEAD", "diff", "`--commit`"),
            ("prove F1", "diff", "`--diff` of `acp-bridge run`"),
            ("gate status", "diff", "`--diff` of `acp-bridge review`"),
            ("ask codex -p Yes", "agent_id", "AGENT"),
            ("review --prove", "agent_id", "`--prover`"),
            ("continue JOB", "goal", "PROMPT"),
            ("continue JOB", "timeout_ms", "`--timeout-ms` of `acp-bridge run`"),
            ("dismiss F1 why", "reason", "REASON"),
            ("run", "cwd", "`cwd`"),
        ] {
            let arguments = ["acp-bridge"].into_iter().chain(command_line.split(' '));
            let formatter = HintFormatter::from_matches(&CliArgs::command().try_get_matches_from(arguments).unwrap());

            assert_eq!(formatter.format_hint(&Hint::argument(mcp_name), None), expected, "{command_line}");
        }
    }
}
