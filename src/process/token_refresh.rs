//! Detects when an agent is refreshing its access token. A refresh token may be single-use, so terminating an agent
//! between its refresh request and its write of the new tokens signs the user out.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::table;
use crate::base::user_file::read_without_bom;

/// Agents refresh a token five minutes before it expires. The extra minute is a margin.
const REFRESH_LEAD_TIME: Duration = Duration::from_mins(6);
/// The longest wait for an agent that holds its lock file. An older lock file is stale.
const LOCKED_REFRESH_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest wait for an agent whose token is due, but which holds no lock file.
pub(super) const POSSIBLE_REFRESH_TIMEOUT: Duration = Duration::from_secs(15);
/// An agent with no refresh activity for this long has failed to refresh the token, or does not use it.
const INACTIVITY_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The part of the five-second shutdown deadline that a refresh may use.
pub(super) const SHUTDOWN_REFRESH_TIMEOUT: Duration = Duration::from_millis(4_400);
/// A larger timestamp is in milliseconds: as seconds, it would be after the year 5000.
const MAX_TIMESTAMP_SECONDS: u64 = 100_000_000_000;

/// The files that show whether an agent's token is due for refresh, or is being refreshed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenRefresh {
    /// The JSON file that holds the tokens.
    #[serde(rename = "file")]
    pub token_file: PathBuf,
    /// A JSON pointer to the expiry time in `token_file`.
    #[serde(rename = "expiry")]
    pub expiry_pointer: String,
    /// The file that the agent creates during a refresh, if it uses one.
    #[serde(rename = "lock")]
    pub lock_file: Option<PathBuf>,
}

impl TokenRefresh {
    /// Returns the token's expiry as a Unix timestamp, if the agent would refresh the token now.
    pub(super) fn get_expiry_if_due(&self) -> Option<u64> {
        // The agent cannot refresh a token that it cannot read either.
        let json = read_without_bom(&self.token_file).ok()?;
        let Ok(tokens) = serde_json::from_str::<Value>(&json) else {
            // Invalid JSON with a recent mtime is a write in progress.
            return is_modified_within(&self.token_file, INACTIVITY_TIMEOUT).then_some(0);
        };

        let due_before = (SystemTime::now() + REFRESH_LEAD_TIME).duration_since(UNIX_EPOCH).ok()?.as_secs();
        parse_expiry_seconds(tokens.pointer(&self.expiry_pointer)?).filter(|expiry| *expiry < due_before)
    }

    fn is_locked(&self) -> bool {
        self.lock_file.as_ref().is_some_and(|lock_file| is_modified_within(lock_file, LOCKED_REFRESH_TIMEOUT))
    }

    pub(super) fn is_due_or_in_progress(&self) -> bool {
        self.is_locked() || self.get_expiry_if_due().is_some()
    }

    /// Waits until this process's descendants are neither refreshing the token nor about to. After
    /// `possible_refresh_deadline`, only the agent's lock file extends the wait.
    pub(super) async fn wait_until_idle(&self, possible_refresh_deadline: Instant) {
        let start_time = Instant::now();
        let mut last_activity = start_time;

        while start_time.elapsed() < LOCKED_REFRESH_TIMEOUT {
            let is_locked = self.is_locked();
            let may_refresh = Instant::now() < possible_refresh_deadline && self.get_expiry_if_due().is_some();
            if is_locked || (may_refresh && self.lock_file.is_none() && table::has_connected_descendant()) {
                last_activity = Instant::now();
            } else if !may_refresh || last_activity.elapsed() > INACTIVITY_TIMEOUT {
                return;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    #[cfg(unix)]
    pub(super) async fn wait_until_refreshed(&self) {
        while self.get_expiry_if_due().is_some() {
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn is_modified_within(path: &Path, max_age: Duration) -> bool {
    let mtime = fs::metadata(path).and_then(|metadata| metadata.modified());
    mtime.is_ok_and(|mtime| mtime.elapsed().unwrap_or_default() < max_age)
}

/// Parses a timestamp in seconds or milliseconds, or a JWT with an `exp` claim.
fn parse_expiry_seconds(expiry: &Value) -> Option<u64> {
    match expiry.as_u64().or_else(|| parse_jwt_expiry(expiry.as_str()?))? {
        // Signing out sets the expiry to 0.
        0 => None,
        seconds @ ..=MAX_TIMESTAMP_SECONDS => Some(seconds),
        milliseconds => Some(milliseconds / 1_000),
    }
}

fn parse_jwt_expiry(jwt: &str) -> Option<u64> {
    let claims = base64::prelude::BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn expiry_is_parsed_from_seconds_milliseconds_and_a_jwt() {
        for expiry in [json!(1_800_000_000), json!(1_800_000_000_999_u64), json!("e30.eyJleHAiOjE4MDAwMDAwMDB9.x")] {
            assert_eq!(parse_expiry_seconds(&expiry), Some(1_800_000_000));
        }
        assert_eq!([json!(0), json!("opaque"), json!(null)].map(|expiry| parse_expiry_seconds(&expiry)), [None; 3]);
    }
}
