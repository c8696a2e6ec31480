//! Parses the time at which a limit resets from the error that reported the limit.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, Local, NaiveDateTime, NaiveTime};
use serde_json::Value;

/// No plan's limit lasts longer, so a later time is a parsing error.
const MAX_RESET_DELAY: Duration = Duration::from_hours(32 * 24);
/// The most words that a duration or a time can span.
const MAX_TIME_WORDS: usize = 8;

/// Returns `data.resetsAt`, or else the time that follows one of `prefixes` in `message`. It must be after `now`.
pub fn find_reset_time(data: &Value, message: &str, prefixes: &[String], now: SystemTime) -> Option<SystemTime> {
    let reset_time = match data["resetsAt"].as_str().map(DateTime::parse_from_rfc3339) {
        Some(Ok(timestamp)) => timestamp.into(),
        _ => find_time_after_prefix(message, prefixes, now)?,
    };
    reset_time.duration_since(now).is_ok_and(|delay| delay <= MAX_RESET_DELAY).then_some(reset_time)
}

/// Parses the longest sequence of words after the prefix that is a valid time.
fn find_time_after_prefix(message: &str, prefixes: &[String], now: SystemTime) -> Option<SystemTime> {
    let (_, after_prefix) = prefixes.iter().find_map(|prefix| message.split_once(prefix.as_str()))?;
    let words: Vec<_> = after_prefix
        .split([' ', '"', '\n'])
        .take(MAX_TIME_WORDS)
        .map(|word| strip_ordinal_suffix(word.trim_end_matches(['.', ',', ')'])))
        .collect();

    (1..=words.len()).rev().find_map(|word_count| parse_reset_time(&words[..word_count].join(" "), now))
}

fn strip_ordinal_suffix(word: &str) -> &str {
    let stem = ["st", "nd", "rd", "th"].iter().find_map(|suffix| word.strip_suffix(suffix));
    stem.filter(|day| day.parse::<u8>().is_ok()).unwrap_or(word)
}

/// Parses a duration from `now`, a local date and time, or a local time on the current day.
fn parse_reset_time(text: &str, now: SystemTime) -> Option<SystemTime> {
    if let Ok(delay) = humantime::parse_duration(text) {
        return now.checked_add(delay);
    }

    let today = DateTime::<Local>::from(now).date_naive();
    let local_time = NaiveDateTime::parse_from_str(text, "%b %d %Y %I:%M %p")
        .or_else(|_| NaiveTime::parse_from_str(text, "%I:%M %p").map(|time| today.and_time(time)));
    local_time.ok()?.and_local_timezone(Local).earliest().map(SystemTime::from)
}
