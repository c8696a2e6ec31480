//! Reads a thread's rollout file, Codex's own log, for the data that the events of `codex exec` omit: a short command
//! that the sandbox blocked, even if it changed other files first, and the token usage of an incomplete turn.
//!
//! Every function blocks.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use fs_err::File;
use serde::Deserialize;
use serde_json::Value;

use crate::base::json::replace_unpaired_surrogates;
use crate::base::timestamp::{self, TimestampNanos};
use crate::job::usage::TokenUsage;

/// A line that records a tool call or its output. Other lines fail to deserialize.
#[derive(Deserialize)]
struct ToolCallRecord {
    timestamp: String,
    payload: ToolCallPayload,
}

#[derive(Deserialize)]
struct ToolCallPayload {
    r#type: String,
    call_id: String,
}

/// Returns the start and end time of each tool call of `thread_id` that started at or after `since`.
pub fn read_tool_call_times(
    codex_home: &Path,
    thread_id: &str,
    since: TimestampNanos,
) -> Vec<(TimestampNanos, TimestampNanos)> {
    let mut times_by_call_id = BTreeMap::new();

    for line in read_rollout_lines(codex_home, thread_id) {
        let Ok(ToolCallRecord { timestamp, payload }) = serde_json::from_str(&replace_unpaired_surrogates(&line))
        else {
            continue;
        };
        let Ok(time) = humantime::parse_rfc3339(&timestamp).map(timestamp::to_timestamp_nanos) else { continue };

        if payload.r#type.ends_with("_call") && time >= since {
            times_by_call_id.insert(payload.call_id, (time, TimestampNanos::MAX));
        } else if payload.r#type.ends_with("_call_output")
            && let Some((_, end_time)) = times_by_call_id.get_mut(&payload.call_id)
        {
            // Timestamps in the file are truncated to milliseconds.
            *end_time = time + timestamp::NANOS_PER_MILLISECOND;
        }
    }
    times_by_call_id.into_values().collect()
}

/// Returns the cumulative token usage of `thread_id`.
pub fn read_total_usage(codex_home: &Path, thread_id: &str) -> Option<TokenUsage> {
    read_rollout_lines(codex_home, thread_id)
        .filter(|line| line.contains("total_token_usage"))
        .filter_map(|line| parse_total_usage(&line))
        .last()
}

fn parse_total_usage(line: &str) -> Option<TokenUsage> {
    let record: Value = serde_json::from_str(&replace_unpaired_surrogates(line)).ok()?;
    TokenUsage::from_json(&record["payload"]["info"]["total_token_usage"])
}

/// Yields no lines if the file is unavailable. It only supplements the events, so that does not fail the job.
fn read_rollout_lines(codex_home: &Path, thread_id: &str) -> impl Iterator<Item = String> {
    let path = find_rollout_file(&codex_home.join("sessions"), &format!("{thread_id}.jsonl"));
    let file = path.and_then(|path| File::open(path).inspect_err(log_read_error).ok());
    file.into_iter()
        .flat_map(|file| BufReader::new(file).lines().map_while(|line| line.inspect_err(log_read_error).ok()))
}

fn log_read_error(error: &io::Error) {
    tracing::warn!(%error, "failed to read Codex's rollout file");
}

/// Searches `directory` recursively in reverse order, since subdirectories are named by date and the thread is recent.
fn find_rollout_file(directory: &Path, suffix: &str) -> Option<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).ok()?.flatten().map(|entry| entry.path()).collect();
    paths.sort();

    paths.into_iter().rev().find_map(|path| {
        if path.to_string_lossy().ends_with(suffix) { Some(path) } else { find_rollout_file(&path, suffix) }
    })
}
