//! The values in agy's `settings.json` that affect a job.

use std::path::PathBuf;

use serde_json::Value;

use super::error::AgyError;
use crate::base::json::replace_unpaired_surrogates;
use crate::base::not_found::ignore_not_found;
use crate::base::user_file;
use crate::launch::agent_paths::parse_jsonc_object;
use crate::project::expand_home;

const SETTINGS_PATH: &str = "~/.gemini/antigravity-cli/settings.json";

#[derive(Debug, Default)]
pub struct AgyUserSettings {
    pub model: Option<String>,
    pub deny_rules: Vec<Value>,
}

impl AgyUserSettings {
    /// Fails if the file exists and is unusable, because the job would otherwise run without `deny_rules`.
    pub fn load() -> Result<Self, AgyError> {
        Self::load_from(expand_home(SETTINGS_PATH))
    }

    fn load_from(path: PathBuf) -> Result<Self, AgyError> {
        let text = match ignore_not_found(user_file::read_without_bom(&path)) {
            Ok(Some(text)) if !text.trim().is_empty() => text,
            Ok(_) => return Ok(Self::default()),
            Err(source) => return Err(AgyError::UnreadableSettings { path, source }),
        };

        let settings =
            parse_jsonc_object(&replace_unpaired_surrogates(&text)).ok_or(AgyError::InvalidSettings { path })?;
        Ok(Self {
            model: settings["model"].as_str().map(Into::into),
            deny_rules: settings["permissions"]["deny"].as_array().cloned().unwrap_or_default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_missing_or_blank_file_counts_as_no_settings() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("settings.json");
        assert!(AgyUserSettings::load_from(path.clone()).is_ok());

        fs::write(&path, "\n").unwrap();
        assert!(AgyUserSettings::load_from(path.clone()).is_ok());

        fs::write(&path, r#"{"permissions": {"deny": ["#).unwrap();
        assert!(matches!(AgyUserSettings::load_from(path), Err(AgyError::InvalidSettings { .. })));

        let result = AgyUserSettings::load_from(directory.path().to_owned());
        assert!(matches!(result, Err(AgyError::UnreadableSettings { .. })));
    }

    #[test]
    fn a_comment_or_an_unpaired_surrogate_does_not_discard_the_deny_rules() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("settings.json");
        fs::write(&path, r#"{"title": "\ud83d", /* note */ "permissions": {"deny": ["command(rm)"]}}"#).unwrap();

        assert_eq!(AgyUserSettings::load_from(path).unwrap().deny_rules, ["command(rm)"]);
    }
}
