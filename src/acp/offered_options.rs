//! The modes, models and efforts that an agent offers, as config options or in the legacy `modes` and `models` fields.

use serde_json::Value;

use super::error::SessionError;
use crate::agents::provider::model_selection::to_native_effort;
use crate::base::failure::FailureKind;
use crate::base::text;

const MAX_MODEL_NAME_CHARS: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum OptionCategory {
    Mode,
    Model,
    Effort,
}

impl OptionCategory {
    /// The kind of failure for a value of this category that cannot be set.
    pub fn failure_kind(self) -> FailureKind {
        match self {
            Self::Mode => FailureKind::ReadOnlyUnavailable,
            Self::Model => FailureKind::RequestedModelUnavailable,
            Self::Effort => FailureKind::InvalidEffort,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct OfferedOptions {
    pub mode: Option<OfferedOption>,
    pub model: Option<OfferedOption>,
    pub effort: Option<OfferedOption>,
}

impl OfferedOptions {
    /// Parses the response to `session/new` or `session/load`.
    pub fn from_reply(reply: &Value) -> Self {
        let mut options = Self {
            mode: OfferedOption::from_legacy_field(&reply["modes"], "currentModeId", "availableModes", "id"),
            model: OfferedOption::from_legacy_field(&reply["models"], "currentModelId", "availableModels", "modelId"),
            effort: None,
        };
        options.update_from_reply(reply);
        options
    }

    /// Applies the `configOptions` of `reply`, if it has any. A model change can change or remove the efforts.
    pub fn update_from_reply(&mut self, reply: &Value) {
        if reply["configOptions"].is_array() {
            self.mode = OfferedOption::from_config_options(reply, "mode").or(self.mode.take());
            self.model = OfferedOption::from_config_options(reply, "model").or(self.model.take());
            self.effort = OfferedOption::from_config_options(reply, "thought_level");
        }
    }

    pub fn get(&self, category: OptionCategory) -> Option<&OfferedOption> {
        match category {
            OptionCategory::Mode => self.mode.as_ref(),
            OptionCategory::Model => self.model.as_ref(),
            OptionCategory::Effort => self.effort.as_ref(),
        }
    }
}

#[derive(Clone, Debug)]
struct OfferedValue {
    id: String,
    display_name: String,
}

#[derive(Clone, Debug, Default)]
pub struct OfferedOption {
    /// The ID of the config option. `None` if it is set by the legacy `session/set_mode` or `session/set_model`.
    pub option_id: Option<String>,
    pub current_value: Option<String>,
    offered_values: Vec<OfferedValue>,
}

impl OfferedOption {
    fn from_legacy_field(field: &Value, current_key: &str, list_key: &str, id_key: &str) -> Option<Self> {
        field.is_object().then(|| Self {
            option_id: None,
            current_value: field[current_key].as_str().map(str::to_owned),
            offered_values: parse_offered_values(&field[list_key], id_key),
        })
    }

    fn from_config_options(reply: &Value, category: &str) -> Option<Self> {
        let option = find_config_option(reply, category)?;
        Some(Self {
            option_id: option["id"].as_str().map(str::to_owned),
            current_value: option["currentValue"].as_str().map(str::to_owned),
            offered_values: parse_offered_values(&option["options"], "value"),
        })
    }

    pub fn list_values(&self) -> Vec<String> {
        self.offered_values.iter().map(|value| value.id.clone()).collect()
    }

    /// Returns the ID of the value whose ID, or else display name, equals `requested` case-insensitively.
    pub fn find_value(&self, requested: &str) -> Option<&str> {
        let requested = requested.trim();
        let values = &self.offered_values;
        let value = values
            .iter()
            .find(|value| value.id.eq_ignore_ascii_case(requested))
            .or_else(|| values.iter().find(|value| value.display_name.eq_ignore_ascii_case(requested)))?;
        Some(&value.id)
    }

    /// The current value, if a request for it would be accepted.
    pub fn selectable_current_value(&self) -> Option<String> {
        self.find_value(self.current_value.as_deref()?).map(str::to_owned)
    }
}

/// Parses a `list` in which each item is a value, or a group with its values in `options`.
fn parse_offered_values(list: &Value, id_key: &str) -> Vec<OfferedValue> {
    let mut values = Vec::new();
    for item in list.as_array().into_iter().flatten() {
        for value in item["options"].as_array().map_or(std::slice::from_ref(item), Vec::as_slice) {
            if let Some(id) = value[id_key].as_str() {
                let display_name = value["name"].as_str().unwrap_or_default().to_owned();
                values.push(OfferedValue { id: id.to_owned(), display_name });
            }
        }
    }
    values
}

fn find_config_option<'a>(message: &'a Value, category: &str) -> Option<&'a Value> {
    message["configOptions"].as_array()?.iter().find(|option| option["category"] == category)
}

/// Returns the current value of the config option of `category` in a response or an update.
pub fn get_current_value<'a>(message: &'a Value, category: &str) -> Option<&'a str> {
    find_config_option(message, category)?["currentValue"].as_str()
}

pub fn select_model(
    agent_label: &str,
    option: Option<&OfferedOption>,
    requested: &str,
) -> Result<String, SessionError> {
    match option.and_then(|option| option.find_value(requested)) {
        Some(model) => Ok(model.to_owned()),
        None => Err(make_not_offered_error(OptionCategory::Model, agent_label, requested, option)),
    }
}

pub fn select_effort(
    agent_label: &str,
    option: Option<&OfferedOption>,
    requested: &str,
) -> Result<String, SessionError> {
    let native_effort = to_native_effort(requested).unwrap_or(requested);
    match option.and_then(|option| option.find_value(requested).or(option.find_value(native_effort))) {
        Some(effort) => Ok(effort.to_owned()),
        None => Err(make_not_offered_error(OptionCategory::Effort, agent_label, requested, option)),
    }
}

fn make_not_offered_error(
    category: OptionCategory,
    agent_label: &str,
    requested: &str,
    option: Option<&OfferedOption>,
) -> SessionError {
    SessionError::ValueNotOffered {
        agent_label: agent_label.to_owned(),
        category,
        requested: requested.to_owned(),
        offered_values: option.map_or_default(OfferedOption::list_values),
    }
}

/// Limits a model name that an agent reported to one short printable line.
pub fn sanitize_model_name(name: &str) -> String {
    text::to_single_line(name, MAX_MODEL_NAME_CHARS)
}

/// Whether `actual` is the `requested` model. Agents offer aliases, such as `opus` or `sonnet[1m]`, but report full
/// names.
pub fn is_same_model(requested: &str, actual: &str) -> bool {
    let requested_tokens = split_model_name(requested);
    let actual_tokens = split_model_name(actual);

    if requested_tokens.iter().any(|token| token == "default" || token == "auto") {
        return true;
    }
    let is_alias = !requested_tokens.iter().any(|token| contains_digit(token));
    if is_alias {
        return requested_tokens.iter().all(|token| actual_tokens.contains(token));
    }

    // A full name may gain a provider prefix and a date or stage suffix, but not `mini` or a minor version.
    strip_release_suffix(&actual_tokens).ends_with(strip_release_suffix(&requested_tokens))
}

/// Splits `name` into lowercase alphanumeric tokens, without a suffix such as `[1m]`.
fn split_model_name(name: &str) -> Vec<String> {
    let base_name = name.split('[').next().unwrap_or(name).to_lowercase();
    base_name.split(|character: char| !character.is_alphanumeric()).map(str::to_owned).collect()
}

/// Returns the `tokens` before the first date or release stage.
fn strip_release_suffix(tokens: &[String]) -> &[String] {
    let suffix_index = tokens.iter().position(|token| {
        let is_date = token.len() >= 4 && contains_digit(token);
        is_date || matches!(token.as_str(), "preview" | "latest" | "customtools")
    });
    &tokens[..suffix_index.unwrap_or(tokens.len())]
}

fn contains_digit(token: &str) -> bool {
    token.contains(|character: char| character.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    #[test]
    fn alias_or_release_matches_its_model_but_another_variant_does_not() {
        for (requested, actual, expected) in [
            ("medium[1m]", "maker-medium-4-5-20250929", true),
            ("maker-medium-4-5", "us.cloud.maker-medium-4-5-20250929-v1:0", true),
            ("maker-3.1-pro-preview-customtools", "maker-3.1-pro-preview", true),
            ("auto-maker-3", "maker-3-flash", true),
            ("large", "maker-medium-4-5", false),
            ("maker-5.5", "maker-5.4", false),
            ("maker-5", "maker-5.5", false),
            ("maker-5.5", "maker-5.5-mini", false),
        ] {
            assert_eq!(super::is_same_model(requested, actual), expected, "{requested}, {actual}");
        }
    }
}
