//! The model and effort that a job requests, and the source of each.

use std::fmt;

use super::SelectionError;
use crate::base::failure::Result;
pub use crate::report::work::SelectionSource;

/// Each effort as the bridge's name and the native name, which Codex and agy share. Ordered from lowest to highest.
pub const EFFORT_NAMES: [(&str, &str); 5] =
    [("light", "low"), ("medium", "medium"), ("high", "high"), ("extra high", "xhigh"), ("max", "max")];

/// Native efforts for which the bridge has no name.
const NATIVE_ONLY_EFFORTS: [&str; 2] = ["none", "minimal"];

/// Returns the native name of `effort`, ignoring case and separators.
pub fn to_native_effort(effort: &str) -> Option<&'static str> {
    let effort = normalize_effort(effort);

    for (bridge_name, native_name) in EFFORT_NAMES {
        if normalize_effort(bridge_name) == effort || native_name == effort {
            return Some(native_name);
        }
    }
    NATIVE_ONLY_EFFORTS.into_iter().find(|native_name| *native_name == effort)
}

fn normalize_effort(effort: &str) -> String {
    effort.to_lowercase().replace([' ', '_', '-'], "")
}

/// Returns the bridge's name for `native_effort`, or `native_effort` itself if there is none.
pub fn to_bridge_effort(native_effort: &str) -> &str {
    let names = EFFORT_NAMES.iter().find(|(_, native_name)| *native_name == native_effort);
    names.map_or(native_effort, |(bridge_name, _)| bridge_name)
}

impl fmt::Display for SelectionSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Call => "the call",
            Self::ResumedJob => "the resumed job",
            Self::Role => "the role",
            Self::Settings => "acp-bridge's settings",
            Self::ProgramSettings => "the program's own settings",
            Self::Catalogue => "the catalogue",
        })
    }
}

/// A model or an effort, and the source that selected it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourcedValue {
    pub value: String,
    pub source: SelectionSource,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModelSelection {
    pub model: Option<SourcedValue>,
    /// The native name, if the effort has one.
    pub effort: Option<SourcedValue>,
}

impl ModelSelection {
    /// Sets the model and the effort from `source`, unless an earlier source has set them.
    #[must_use]
    pub fn with_fallback(self, source: SelectionSource, model: Option<&str>, effort: Option<&str>) -> Self {
        let effort = effort.map(|effort| to_native_effort(effort).unwrap_or(effort));
        Self {
            model: self.model.or_else(|| SourcedValue::from_non_blank(model?, source)),
            effort: self.effort.or_else(|| SourcedValue::from_non_blank(effort?, source)),
        }
    }

    pub fn model(&self) -> Option<&str> {
        self.model.as_ref().map(|model| model.value.as_str())
    }

    pub fn effort(&self) -> Option<&str> {
        self.effort.as_ref().map(|effort| effort.value.as_str())
    }

    /// Rejects a model or an effort that no worker accepts.
    ///
    /// The effort is checked only for a headless worker, since an ACP agent lists its efforts in the session. An effort
    /// from the agent's settings is exempt too: pairs share those, so it may exist only in the ACP agent.
    pub fn validate(&self, is_headless: bool) -> Result<()> {
        if let Some(model) = self.model()
            && (model.starts_with('-') || model.contains(char::is_control))
        {
            return Err(SelectionError::InvalidModelName { model: model.to_owned() }.into());
        }

        if is_headless
            && let Some(effort) = &self.effort
            && matches!(effort.source, SelectionSource::Call | SelectionSource::Role)
            && to_native_effort(&effort.value).is_none()
        {
            let native_efforts = EFFORT_NAMES.map(|(_, native_name)| native_name);
            return Err(effort.to_unsupported_effort_error("A worker", native_efforts).into());
        }
        Ok(())
    }
}

impl SourcedValue {
    fn from_non_blank(value: &str, source: SelectionSource) -> Option<Self> {
        let value = value.trim();
        (!value.is_empty()).then(|| Self { value: value.into(), source })
    }

    /// Returns the error for this model if it is not in `available_models`. `subject` starts the message.
    pub fn to_unlisted_model_error(&self, subject: &'static str, available_models: &[&str]) -> SelectionError {
        let available_models = available_models.iter().map(ToString::to_string).collect();
        SelectionError::UnlistedModel { subject, model: self.clone(), available_models }
    }

    /// Returns the error for this effort if it is not in `native_efforts`. `subject` starts the message.
    pub fn to_unsupported_effort_error<'a>(
        &self,
        subject: &str,
        native_efforts: impl IntoIterator<Item = &'a str>,
    ) -> SelectionError {
        let supported_efforts = native_efforts.into_iter().filter_map(to_native_effort).map(to_bridge_effort).collect();
        SelectionError::UnsupportedEffort { subject: subject.to_owned(), effort: self.clone(), supported_efforts }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_effort_spelling_is_accepted_except_ultra() {
        for spelling in ["extra high", "Extra-High", "extra_high", "XHIGH", "x-high"] {
            assert_eq!(to_native_effort(spelling), Some("xhigh"));
        }
        assert_eq!(["light", "low", "ultra"].map(to_native_effort), [Some("low"), Some("low"), None]);
    }

    #[test]
    fn the_first_source_with_a_value_takes_precedence() {
        let selection = ModelSelection::default()
            .with_fallback(SelectionSource::Call, Some(" "), Some("light"))
            .with_fallback(SelectionSource::Role, Some("m"), Some("max"));

        assert_eq!(selection.model, Some(SourcedValue { value: "m".into(), source: SelectionSource::Role }));
        assert_eq!(selection.effort, Some(SourcedValue { value: "low".into(), source: SelectionSource::Call }));
    }
}
