//! Tests of error classification and reset time parsing.

use chrono::{Local, TimeZone};
use serde_json::json;

use super::*;

#[test]
fn errors_are_classified_by_code_and_message() {
    let cases: &[(&[&str], &str, &str)] = &[
        (&["-32003"], "Come back on Monday", "spent_quota"),
        (&["-32003", "rate_limit"], "You've hit your weekly limit · resets 3pm", "spent_quota"),
        (&[], "You’ve hit your usage limit. Try again at 2:49 PM.", "spent_quota"),
        (&["429"], "Individual quota reached. Resets in 3h2m1s", "spent_quota"),
        (&["-32603", "billing_error"], "Anything", "spent_credits"),
        (&[], "AI credits balance is too low", "spent_credits"),
        (&[], "exceeded retry limit, last status: 429 Too Many Requests", "unnamed_limit"),
        (&["-32603", "rate_limit"], "API Error: Request rejected (429)", "rate_limit"),
        (&["rate_limit"], "Server is temporarily limiting requests (not your usage limit)", "rate_limit"),
        (&["429"], "You exceeded your current quota. Please retry in 23.4s", "rate_limit"),
        (&[], "Quota exceeded for requests per minute", "rate_limit"),
        (&[], "Rate limit reached. Please try again in 20s", "rate_limit"),
        (&["-32603", "server_error"], "API Error: 529 Overloaded", "overloaded"),
        (&[], "Selected model is at capacity", "overloaded"),
        (&["503"], "The quota service is down", "overloaded"),
        (&["-32603", "invalid_request"], "Prompt is too long", "long_context"),
        (&[], "Codex ran out of room in the model's context window", "long_context"),
        (&["400"], "The input token count (9) exceeds the maximum number of tokens allowed", "long_context"),
        (&["-32603", "max_output_tokens"], "It ran into the rate limit", "cut_off"),
        (&[], "Incomplete response returned, reason: max_output_tokens", "cut_off"),
        (&["-32000"], "Authentication required", "signed_out"),
        (&["401"], "API key expired", "expired_sign_in"),
        (&[], "Your access token could not be refreshed", "expired_sign_in"),
        (&[], "Error loading configuration: `wire_api = \"chat\"` is no longer supported", "rejected_settings"),
        (&[], "This model requires a newer version of Codex", "old_version"),
        (&["-32601"], "Method not found", "other_options"),
        (&["model_not_found"], "Anything", "unknown_model"),
        (&["-32603"], "no rollout found for thread id 1", "lost_conversation"),
        (&["-32603"], "thread not found: 1", "lost_conversation"),
        (&["-32603"], "session 1 is archived. Run `codex unarchive 1`", "lost_conversation"),
        (&["-32000"], "Session not found", "lost_conversation"),
        (&["-32000"], "Authentication failed: session not found", "signed_out"),
        (&[], "You hit your spend cap set by the owner of your workspace.", "spent_credits"),
        (&[], "To use Codex with your ChatGPT plan, upgrade to Plus", "spent_quota"),
        (&["-32603", "contextWindowExceeded"], "Codex turn failed.", "long_context"),
        (&[], "write failed: Disk quota exceeded", "unknown"),
        (&["400"], "The widget is malformed", "unknown"),
    ];
    for (codes, message, expected_cause) in cases {
        let error = AgentError::from_codes(codes, message, &Value::Null);
        assert_eq!(error.cause.name, *expected_cause, "{message}");
        assert_eq!(error.retry_at.is_some(), error.kind() == FailureKind::QuotaExhausted, "{message}");
    }
}

#[test]
fn non_fatal_log_entries_are_not_classified() {
    for (log, had_started, expected_cause) in [
        ("quota checked\nTypeError: x is undefined", true, "unknown"),
        ("quota checked\nTypeError: x is undefined", false, "unknown"),
        ("Error: not logged in\nTypeError: x is undefined", true, "unknown"),
        ("429 rate limit, retrying", true, "unknown"),
        ("WARN telemetry: unauthorized\nsegmentation fault", false, "unknown"),
        ("ok\nError: not logged in\n    at main {\n  code: 1\n}\n\nNode.js v22", true, "signed_out"),
        ("error: unexpected argument '--json' found\n\nUsage: codex exec", false, "other_options"),
    ] {
        assert_eq!(AgentError::from_log(log, had_started).cause.name, expected_cause, "{log}");
    }
}

#[test]
fn reset_time_is_parsed_from_the_data_or_the_message() {
    let now = SystemTime::from(Local.with_ymd_and_hms(2027, 1, 20, 12, 0, 0).unwrap());
    let reset_data = json!({"resetsAt": humantime::format_rfc3339(now + Duration::from_secs(600)).to_string()});
    for (data, message, expected_minutes) in [
        (&reset_data, "resets in 3h", Some(10)),
        (&Value::Null, "resets in 3h2m. sorry", Some(182)),
        (&Value::Null, "or try again in 1 day 2 hours 5 minutes.", Some(1_565)),
        (&Value::Null, "try again at 2:49 pm.", Some(169)),
        (&Value::Null, "try again at jan 21st, 2027 1:00 am.", Some(780)),
        (&Value::Null, "try again at 9:00 am.", None),
        (&Value::Null, "resets in 900 years", None),
        (&Value::Null, "try again in a moment", None),
    ] {
        let delay = reset_time::find_reset_time(data, message, &ERROR_PATTERNS.reset_time_prefixes, now)
            .map(|reset_time| reset_time.duration_since(now).unwrap());
        assert_eq!(delay.map(|delay| delay.as_secs() / 60), expected_minutes, "{message}");
    }
}
