//! Parses the output of `agy models`, and resolves a model name and an effort to one listed id.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::AGENT_LABEL;
use super::error::AgyError;
use crate::agents::provider::model_selection::{
    ModelSelection, SelectionSource, SourcedValue, to_bridge_effort, to_native_effort,
};
use crate::agents::provider::{ResolvedModel, SelectionError};
use crate::base::failure::Result;
use crate::base::version::parse_version_numbers;

/// A model's id or label, normalized so that `Gemini Flash 3.7 (High)` equals `gemini-3.7-flash-high`.
#[derive(Debug, PartialEq)]
struct ParsedModelName {
    /// The lowercase tokens of the name, without `gemini` and the effort.
    tokens: BTreeSet<String>,
    effort: Option<&'static str>,
}

impl ParsedModelName {
    fn parse(name: &str) -> Self {
        let name = name.to_lowercase();
        let mut tokens: Vec<_> = name
            .split(|character: char| !character.is_alphanumeric() && character != '.')
            .filter(|token| !token.is_empty())
            .collect();

        let effort = pop_effort_suffix(&mut tokens);
        Self { tokens: tokens.into_iter().filter(|token| *token != "gemini").map(Into::into).collect(), effort }
    }
}

/// Removes a trailing effort from `tokens` and returns its native name. `extra high` is two tokens.
fn pop_effort_suffix(tokens: &mut Vec<&str>) -> Option<&'static str> {
    for suffix_length in [2, 1] {
        if let Some(start) = tokens.len().checked_sub(suffix_length)
            && let Some(effort) = to_native_effort(&tokens[start..].concat())
        {
            tokens.truncate(start);
            return Some(effort);
        }
    }
    None
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct AgyModel {
    /// The value for `--model`. It equals `label` in versions that list only labels.
    pub id: String,
    label: String,
}

impl AgyModel {
    /// Parses one line of `agy models`, which has a label, an id, or an id and a label.
    fn parse(line: &str) -> Self {
        let columns = line.split_once(char::is_whitespace).filter(|(id, _)| id.contains('-'));
        let (id, label) = columns.unwrap_or((line, line));
        Self { id: id.into(), label: label.trim().into() }
    }

    pub fn effort(&self) -> Option<&'static str> {
        ParsedModelName::parse(&self.id).effort
    }

    /// The id without its effort suffix.
    pub fn family(&self) -> &str {
        if self.effort().is_some()
            && let Some((family, _)) = self.id.rsplit_once(" (").or_else(|| self.id.rsplit_once('-'))
        {
            return family;
        }
        &self.id
    }

    fn matches_name(&self, name: &ParsedModelName) -> bool {
        [&self.id, &self.label].iter().any(|listed_name| ParsedModelName::parse(listed_name).tokens == name.tokens)
    }
}

fn is_gemini_model(name: &str) -> bool {
    name.to_lowercase().starts_with("gemini")
}

/// Returns the Gemini models in the output of `agy models`.
pub fn parse_model_list(stdout: &str) -> Vec<AgyModel> {
    stdout.lines().map(str::trim).filter(|line| is_gemini_model(line)).map(AgyModel::parse).collect()
}

/// Whether two names refer to the same model, ignoring the effort.
pub fn is_same_model(left_name: &str, right_name: &str) -> bool {
    ParsedModelName::parse(left_name).tokens == ParsedModelName::parse(right_name).tokens
}

pub fn contains_model(models: &[AgyModel], name: &str) -> bool {
    let name = ParsedModelName::parse(name);
    models.iter().any(|model| model.matches_name(&name))
}

fn find_newest_flash_model(models: &[AgyModel]) -> Option<&str> {
    models
        .iter()
        .map(|model| (model, ParsedModelName::parse(&model.id)))
        .filter(|(_, name)| name.tokens.contains("flash"))
        .max_by_key(|(_, name)| rank_model_name(name))
        .map(|(model, _)| model.family())
}

/// Orders by version. Within a version the shortest name ranks highest, which avoids `lite` and `preview` variants.
fn rank_model_name(name: &ParsedModelName) -> impl Ord + use<> {
    // A longer token, such as a date, is not a version.
    let short_tokens = name.tokens.iter().filter(|token| token.len() < 6);
    let version =
        short_tokens.map(|token| parse_version_numbers(token)).max_by_key(|numbers| (numbers.len(), numbers.clone()));
    (version, Reverse(name.tokens.len()))
}

/// Applies defaults to `selection` and validates it against `models`, which is empty if agy gave no list.
pub fn resolve_model(models: &[AgyModel], selection: ModelSelection) -> Result<ResolvedModel> {
    if models.is_empty() {
        return resolve_unverified_model(selection);
    }

    let selection = selection.with_fallback(SelectionSource::Catalogue, find_newest_flash_model(models), None);
    let Some(requested_model) = selection.model else {
        let default_model = SourcedValue { value: "Flash".into(), source: SelectionSource::Catalogue };
        return Err(default_model.to_unlisted_model_error(AGENT_LABEL, &list_ids(models)).into());
    };

    let name = ParsedModelName::parse(&requested_model.value);
    let variants: Vec<_> = models.iter().filter(|model| model.matches_name(&name)).collect();
    if variants.is_empty() {
        let subject = "Antigravity, which runs only Gemini here,";
        return Err(requested_model.to_unlisted_model_error(subject, &list_ids(models)).into());
    }

    let effort = resolve_effort(&requested_model, selection.effort)?;
    let model = select_variant(&variants, effort.as_ref())?;

    let mut warnings = Vec::new();
    if model.id != requested_model.value {
        warnings.push(format!("The model {:?} was resolved to {}.", requested_model.value, model.id));
    }
    let selection = ModelSelection { model: Some(SourcedValue { value: model.id.clone(), ..requested_model }), effort };
    Ok(ResolvedModel { selection: selection.with_fallback(SelectionSource::Catalogue, None, model.effort()), warnings })
}

fn list_ids(models: &[AgyModel]) -> Vec<&str> {
    models.iter().map(|model| model.id.as_str()).collect()
}

/// Returns the variant with `effort`, or a default variant. `variants` is one model at each effort, and is not empty.
fn select_variant<'a>(
    variants: &[&'a AgyModel],
    effort: Option<&SourcedValue>,
) -> Result<&'a AgyModel, SelectionError> {
    let Some(effort) = effort else {
        let default_variant =
            [None, Some("medium"), Some("high")].into_iter().find_map(|effort| find_variant(variants, effort));
        return Ok(default_variant.unwrap_or(variants[0]));
    };

    find_variant(variants, Some(&effort.value)).ok_or_else(|| {
        effort.to_unsupported_effort_error(variants[0].family(), variants.iter().filter_map(|model| model.effort()))
    })
}

fn find_variant<'a>(variants: &[&'a AgyModel], effort: Option<&str>) -> Option<&'a AgyModel> {
    variants.iter().copied().find(|model| model.effort() == effort)
}

/// Chooses between `effort` and an effort in the name of `model`. The source with the higher precedence applies, and
/// two efforts from the same source must be equal.
fn resolve_effort(model: &SourcedValue, effort: Option<SourcedValue>) -> Result<Option<SourcedValue>, SelectionError> {
    let Some(name_effort) = ParsedModelName::parse(&model.value).effort else { return Ok(effort) };

    match effort {
        Some(effort) if effort.source < model.source => Ok(Some(effort)),
        Some(effort) if effort.source == model.source && effort.value != name_effort => {
            let subject = format!("{:?}, whose name says {},", model.value, to_bridge_effort(name_effort));
            Err(effort.to_unsupported_effort_error(&subject, [name_effort]))
        }
        _ => Ok(Some(SourcedValue { value: name_effort.into(), source: model.source })),
    }
}

fn resolve_unverified_model(mut selection: ModelSelection) -> Result<ResolvedModel> {
    if let Some(model) = &selection.model {
        if !is_gemini_model(&model.value) {
            return Err(AgyError::NotGeminiModel { model: model.value.clone() }.into());
        }
        selection.effort = resolve_effort(model, selection.effort.take())?;
    }

    Ok(ResolvedModel {
        selection,
        warnings: vec!["The model and effort are unverified: `agy models` gave no list.".into()],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::failure::FailureKind;

    const SAMPLE_MODEL_LIST: &str = "Fetching available models...\r\n\
        gemini-3.9-flash-low\tGemini 3.9 Flash (Low)\r\n\
        gemini-3.10-flash-lite\tGemini 3.10 Flash Lite\n\
        gemini-3.10-flash-low     Gemini 3.10 Flash (Low)\n\
        gemini-3.10-flash-high\n\
        gemini-4-neon-xhigh\tGemini 4 Neon (Extra High)\n\
        Gemini 3.1 Pro (High)\n\
        claude-opus-5-5-high\tClaude Opus 5.5 (High)\n";

    fn resolve_model_id(model: &str, effort: &str) -> Result<String, FailureKind> {
        let result = resolve_model(
            &parse_model_list(SAMPLE_MODEL_LIST),
            ModelSelection::default().with_fallback(SelectionSource::Call, Some(model), Some(effort)),
        );
        result.map(|resolved| resolved.selection.model().unwrap().to_owned()).map_err(|failure| failure.kind)
    }

    #[test]
    fn a_label_and_an_effort_resolve_to_one_listed_id() {
        for (model, effort, expected_id) in [
            ("", "", "gemini-3.10-flash-high"),
            ("", "light", "gemini-3.10-flash-low"),
            ("Gemini Flash 3.9", "light", "gemini-3.9-flash-low"),
            ("Gemini 4 Neon (Extra High)", "", "gemini-4-neon-xhigh"),
            ("gemini-3.10-flash-lite", "", "gemini-3.10-flash-lite"),
            ("pro 3.1", "high", "Gemini 3.1 Pro (High)"),
        ] {
            assert_eq!(resolve_model_id(model, effort).as_deref(), Ok(expected_id));
        }
    }

    #[test]
    fn a_similar_model_or_effort_is_never_substituted() {
        for model in ["Gemini Flash 3", "gemini-3.9-flash-lite", "claude-opus-5-5-high", "gemini"] {
            assert_eq!(resolve_model_id(model, ""), Err(FailureKind::RequestedModelUnavailable), "{model}");
        }
        for (model, effort) in
            [("Flash 3.9", "max"), ("gemini-3.10-flash-low", "high"), ("gemini-3.10-flash-lite", "high")]
        {
            assert_eq!(resolve_model_id(model, effort), Err(FailureKind::InvalidEffort), "{model}");
        }
    }
}
