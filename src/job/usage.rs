//! Token counts, normalized across agents, and the usage log, which is retained longer than jobs are.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::iter::Sum;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::failure::Failure;
use crate::base::not_found::ignore_not_found;
use crate::base::state::{self, StateDirectory};

const USAGE_DIRECTORY: &str = "usage";
const SECONDS_PER_DAY: u64 = 24 * 60 * 60;
pub const RETENTION_DAYS: u64 = 366;
/// Far above any real count, and low enough that the sum of one turn's counts cannot overflow.
const MAX_TOKEN_COUNT: u64 = 1 << 60;

/// Deserializes from any agent's field names, which are also the names in results of format 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Map<String, Value>")]
pub struct TokenUsage {
    /// Excludes the tokens that were read from a cache or written to one.
    pub input_tokens: u64,
    pub cached_read_tokens: u64,
    pub cached_write_tokens: u64,
    pub output_tokens: u64,
    pub thought_tokens: u64,
    pub total_tokens: u64,
}

impl From<Map<String, Value>> for TokenUsage {
    fn from(fields: Map<String, Value>) -> Self {
        let counts = NormalizedCounts::from_fields(&fields);
        let reported_input_tokens = counts.find_count(&["input"]).unwrap_or(0);
        let output_tokens = counts.find_count(&["output"]).unwrap_or(0);
        let cached_read_tokens = counts.find_count(&["cachedread", "cachedinput", "cacheread"]).unwrap_or(0);
        let cached_write_tokens = counts.find_count(&["cachedwrite", "cachewriteinput", "cachewrite"]).unwrap_or(0);
        let thought_tokens = counts.find_count(&["thought", "reasoningoutput", "thinking"]).unwrap_or(0);
        let total_tokens = counts.find_count(&["total"]).unwrap_or(reported_input_tokens + output_tokens);

        // Some agents include the cached tokens in the input count. Their total is less than the sum of the counts.
        let cached_tokens = cached_read_tokens + cached_write_tokens;
        let input_tokens = if total_tokens < reported_input_tokens + cached_tokens + output_tokens {
            reported_input_tokens.saturating_sub(cached_tokens)
        } else {
            reported_input_tokens
        };

        Self { input_tokens, cached_read_tokens, cached_write_tokens, output_tokens, thought_tokens, total_tokens }
    }
}

impl TokenUsage {
    /// Returns `None` if `counts` is not an object, which means that the agent reported no usage.
    pub fn from_json(counts: &Value) -> Option<Self> {
        Self::deserialize(counts).ok()
    }

    /// Returns the increase of running totals since `previous`. A lower total means that the counters were reset.
    #[must_use]
    pub fn delta_since(self, previous: Self) -> Self {
        if self.total_tokens < previous.total_tokens { self } else { self.combine_with(previous, u64::saturating_sub) }
    }

    /// Returns `None` only if both operands are `None`.
    pub fn sum_optional(left: Option<Self>, right: Option<Self>) -> Option<Self> {
        match (left, right) {
            (Some(left), Some(right)) => Some(left.combine_with(right, u64::saturating_add)),
            _ => left.or(right),
        }
    }

    fn combine_with(self, other: Self, operator: fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: operator(self.input_tokens, other.input_tokens),
            cached_read_tokens: operator(self.cached_read_tokens, other.cached_read_tokens),
            cached_write_tokens: operator(self.cached_write_tokens, other.cached_write_tokens),
            output_tokens: operator(self.output_tokens, other.output_tokens),
            thought_tokens: operator(self.thought_tokens, other.thought_tokens),
            total_tokens: operator(self.total_tokens, other.total_tokens),
        }
    }
}

impl Sum for TokenUsage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::default(), |total, usage| total.combine_with(usage, u64::saturating_add))
    }
}

/// An agent's counts, keyed by field name in lowercase without underscores, so that camelCase and snake_case match.
struct NormalizedCounts(BTreeMap<String, u64>);

impl NormalizedCounts {
    fn from_fields(fields: &Map<String, Value>) -> Self {
        let mut counts = BTreeMap::new();
        for (name, value) in fields {
            if let Some(count) = value.as_u64() {
                counts.insert(name.replace('_', "").to_lowercase(), count.min(MAX_TOKEN_COUNT));
            }
        }
        Self(counts)
    }

    /// Returns the count named `{prefix}tokens` for the first of `prefixes` that has one.
    fn find_count(&self, prefixes: &[&str]) -> Option<u64> {
        prefixes.iter().find_map(|prefix| self.0.get(&format!("{prefix}tokens"))).copied()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum UsageLogError {
    #[error("Failed to append to the usage log: {0}. `acp-bridge usage` will not count all of this job's tokens.")]
    Write(#[source] io::Error),
    #[error("Failed to read the usage log: {0}. Repair or delete that file.")]
    Read(#[source] io::Error),
}

impl From<UsageLogError> for Failure {
    fn from(error: UsageLogError) -> Self {
        Self::internal(error.to_string())
    }
}

/// The usage of one turn. The usage log has one file for each day, with one record on each line.
#[derive(Debug, Serialize, Deserialize)]
pub struct UsageRecord {
    /// Unix time.
    #[serde(rename = "at")]
    timestamp_seconds: u64,
    pub agent_id: String,
    pub model: Option<String>,
    /// `None` if the agent reported no usage.
    pub usage: Option<TokenUsage>,
}

/// Appends a record to today's file of the usage log.
pub(super) fn record_usage(
    agent_id: &str,
    model: Option<&str>,
    usage: Option<TokenUsage>,
    state_directory: &StateDirectory,
) -> Result<(), UsageLogError> {
    let timestamp_seconds = state::get_unix_time().as_secs();
    let record = UsageRecord { timestamp_seconds, agent_id: agent_id.into(), model: model.map(Into::into), usage };

    let usage_directory = state_directory.create_state_subdirectory(USAGE_DIRECTORY).map_err(UsageLogError::Write)?;
    let path = usage_directory.join(format_day_file_name(timestamp_seconds / SECONDS_PER_DAY));
    append_record(&path, &record).map_err(UsageLogError::Write)
}

fn append_record(path: &Path, record: &UsageRecord) -> io::Result<()> {
    let line = serde_json::to_string(record)? + "\n";
    let mut file = fs_err::File::from_parts(state::open_for_append(path)?, path);

    // A single write keeps the lines of concurrent bridges from interleaving.
    file.write_all(line.as_bytes())
}

#[derive(Debug, Default)]
pub struct RecentUsage {
    pub records: Vec<UsageRecord>,
    /// One for each file that has lines that could not be parsed.
    pub warnings: Vec<String>,
}

/// Loads the records of the last `days` periods of 24 hours, from every bridge and project. Blocks.
pub fn load_recent_usage(days: u64, state_directory: &StateDirectory) -> Result<RecentUsage, UsageLogError> {
    let usage_directory = state_directory.get_state_directory().map_err(UsageLogError::Read)?.join(USAGE_DIRECTORY);
    let end_seconds = state::get_unix_time().as_secs();
    let start_seconds = end_seconds.saturating_sub(days * SECONDS_PER_DAY);

    let mut recent_usage = RecentUsage::default();
    for day in start_seconds / SECONDS_PER_DAY..=end_seconds / SECONDS_PER_DAY {
        let path = usage_directory.join(format_day_file_name(day));
        let Some(lines) = ignore_not_found(fs_err::read(&path)).map_err(UsageLogError::Read)? else { continue };

        let day_records: Vec<UsageRecord> = state::parse_json_lines(&lines).collect();
        let line_count = lines.iter().filter(|byte| **byte == b'\n').count();
        if day_records.len() < line_count {
            recent_usage.warnings.push(format!(
                "The totals exclude {} of the {line_count} lines of {}, which could not be parsed.",
                line_count - day_records.len(),
                path.display()
            ));
        }
        recent_usage.records.extend(day_records.into_iter().filter(|record| record.timestamp_seconds >= start_seconds));
    }
    Ok(recent_usage)
}

/// `day` is the number of days since the Unix epoch.
fn format_day_file_name(day: u64) -> String {
    format!("{day}.jsonl")
}

/// Deletes the files that are older than [`RETENTION_DAYS`]. Blocks.
pub fn prune_usage_records(state_directory: &StateDirectory) {
    let Ok(state_root) = state_directory.get_state_directory() else { return };

    let max_age = Duration::from_secs(RETENTION_DAYS * SECONDS_PER_DAY);
    state::prune_old_entries(&state_root.join(USAGE_DIRECTORY), max_age, |_| false);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_agent_format_and_the_stored_format_parse_to_the_same_usage() {
        let expected = json!({"input_tokens": 60, "cached_read_tokens": 40, "cached_write_tokens": 0, "output_tokens": 20,
            "thought_tokens": 5, "total_tokens": 120});
        for counts in [
            json!({"inputTokens": 60, "cachedReadTokens": 40, "outputTokens": 20, "thoughtTokens": 5, "totalTokens": 120}),
            json!({"inputTokens": 100, "cachedReadTokens": 40, "outputTokens": 20, "thoughtTokens": 5, "totalTokens": 120}),
            json!({"input_tokens": 100, "cached_input_tokens": 40, "output_tokens": 20, "reasoning_output_tokens": 5}),
            json!({"input_tokens": 100, "cache_read_tokens": 40, "output_tokens": 20, "thinking_tokens": 5, "total_tokens": 120}),
            expected.clone(),
        ] {
            assert_eq!(json!(TokenUsage::from_json(&counts)), expected, "{counts}");
        }
        assert_eq!(TokenUsage::from_json(&Value::Null), None);
    }
}
