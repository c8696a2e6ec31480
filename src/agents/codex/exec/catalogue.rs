//! Validates a model and an effort against Codex's model list. Codex itself sends any value to the server unchecked.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::AGENT_LABEL;
use crate::agents::provider::model_selection::{
    EFFORT_NAMES, ModelSelection, SelectionSource, SourcedValue, to_bridge_effort,
};
use crate::agents::provider::{ResolvedModel, SelectionError};
use crate::base::json::replace_unpaired_surrogates;

/// Codex replaces this effort without reporting it, so it is never passed on.
const ULTRA_EFFORT: &str = "ultra";

/// The fields that `models_cache.json` and the output of `codex debug models` share.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CodexModelList {
    pub models: Vec<CodexModel>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CodexModel {
    pub slug: String,
    pub description: Option<String>,
    visibility: Option<String>,
    priority: Option<i64>,
    default_reasoning_level: Option<String>,
    supported_reasoning_levels: Option<Vec<ReasoningLevel>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct ReasoningLevel {
    effort: String,
}

impl CodexModelList {
    /// Returns `None` if `json` is invalid or lists no model.
    pub fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(&replace_unpaired_surrogates(json))
            .ok()
            .filter(|model_list: &Self| !model_list.models.is_empty())
    }
}

impl CodexModel {
    /// Returns the native names of the model's efforts, without [`ULTRA_EFFORT`].
    pub fn supported_efforts(&self) -> Vec<&str> {
        let efforts = self.supported_reasoning_levels.iter().flatten().map(|level| level.effort.as_str());
        efforts.filter(|effort| *effort != ULTRA_EFFORT).collect()
    }

    /// Whether the description calls the model fast or cheap.
    pub fn is_fast(&self) -> bool {
        let description = self.description.as_deref().unwrap_or_default().to_lowercase();
        description.contains("fast") || description.contains("cheap")
    }

    fn is_visible(&self) -> bool {
        self.visibility.as_deref().is_none_or(|visibility| visibility == "list")
    }
}

/// The file or command that a catalogue came from.
#[derive(Clone, Copy, Debug)]
pub struct CatalogueSource {
    pub name: &'static str,
    pub fetched_at: SystemTime,
}

#[derive(Debug, Default)]
pub struct ModelCatalogue {
    pub model_list: CodexModelList,
    /// `None` if Codex gave no list.
    pub source: Option<CatalogueSource>,
    /// The list is OpenAI's, but Codex is configured with a custom provider.
    pub is_for_other_provider: bool,
}

impl ModelCatalogue {
    /// Returns the models that Codex shows its users, starting with its default.
    pub fn list_visible_models(&self) -> Vec<&CodexModel> {
        let mut models: Vec<_> = self.model_list.models.iter().filter(|model| model.is_visible()).collect();
        models.sort_by_key(|model| model.priority.unwrap_or(i64::MAX));
        models
    }

    pub fn find_model(&self, slug: &str) -> Option<&CodexModel> {
        self.model_list.models.iter().find(|model| model.slug.eq_ignore_ascii_case(slug))
    }

    /// Whether a model that the list lacks is unavailable.
    pub fn is_authoritative(&self) -> bool {
        !self.is_for_other_provider && self.source.is_some()
    }

    /// Applies defaults to `selection` and validates it. `user_model`, from Codex's settings, is accepted even if unlisted.
    pub fn resolve_model(
        &self,
        selection: ModelSelection,
        user_model: Option<&str>,
    ) -> Result<ResolvedModel, SelectionError> {
        let visible_slugs: Vec<_> = self.list_visible_models().into_iter().map(|model| model.slug.as_str()).collect();
        let mut selection = selection.with_fallback(SelectionSource::Catalogue, visible_slugs.first().copied(), None);
        let listed_model = selection.model().and_then(|slug| self.find_model(slug));

        let mut warnings = Vec::new();
        match (&mut selection.model, listed_model) {
            (Some(requested), Some(model)) if self.is_authoritative() => requested.value.clone_from(&model.slug),
            (Some(requested), None) if self.is_authoritative() && user_model != Some(&requested.value) => {
                return Err(requested.to_unlisted_model_error(AGENT_LABEL, &visible_slugs));
            }
            _ => warnings.push(self.format_unverified_warning()),
        }

        if let Some(effort) = selection.effort.take_if(|effort| !accepts_effort(listed_model, &effort.value)) {
            let slug = selection.model().unwrap_or(AGENT_LABEL);
            if effort.value == ULTRA_EFFORT || is_inherited_effort(&effort, selection.model.as_ref()) {
                let substitute = find_substitute_effort(listed_model, &effort.value);
                warnings.push(format_substitution_warning(slug, &effort, substitute));
                selection.effort =
                    substitute.map(|value| SourcedValue { value: value.into(), source: SelectionSource::Catalogue });
            } else if self.is_authoritative() {
                return Err(effort
                    .to_unsupported_effort_error(slug, listed_model.map_or_default(CodexModel::supported_efforts)));
            } else {
                selection.effort = Some(effort);
            }
        }

        let default_effort = listed_model
            .and_then(|model| model.default_reasoning_level.as_deref())
            .filter(|effort| accepts_effort(listed_model, effort));
        Ok(ResolvedModel {
            selection: selection.with_fallback(SelectionSource::Catalogue, None, default_effort),
            warnings,
        })
    }

    fn format_unverified_warning(&self) -> String {
        let reason = if self.is_for_other_provider {
            "Codex uses a custom provider, which its catalogue does not cover"
        } else if self.source.is_none() {
            "Codex gave no catalogue"
        } else {
            "the model in Codex's own settings is not in its catalogue"
        };
        format!("The model and effort are unverified: {reason}.")
    }
}

/// An unlisted model is assumed to accept every effort except [`ULTRA_EFFORT`].
fn accepts_effort(listed_model: Option<&CodexModel>, effort: &str) -> bool {
    effort != ULTRA_EFFORT && listed_model.is_none_or(|model| model.supported_efforts().contains(&effort))
}

/// Whether `effort` was selected for a different model or for pairs, and so was not requested for `model`.
fn is_inherited_effort(effort: &SourcedValue, model: Option<&SourcedValue>) -> bool {
    match effort.source {
        SelectionSource::ProgramSettings => true,
        SelectionSource::ResumedJob => model.is_some_and(|model| model.source < effort.source),
        _ => false,
    }
}

/// Returns the model's highest effort if `unsupported_effort` is above `high`. `None` selects the model's default.
fn find_substitute_effort(listed_model: Option<&CodexModel>, unsupported_effort: &str) -> Option<&'static str> {
    if !matches!(unsupported_effort, ULTRA_EFFORT | "max" | "xhigh") {
        return None;
    }
    EFFORT_NAMES.iter().rev().map(|(_, native_name)| *native_name).find(|effort| accepts_effort(listed_model, effort))
}

fn format_substitution_warning(slug: &str, effort: &SourcedValue, substitute: Option<&str>) -> String {
    let effort_name = to_bridge_effort(&effort.value);
    let substitute_name = substitute.map_or("its default", to_bridge_effort);
    format!("{slug} is not run with the effort {effort_name:?} (from {}), but with {substitute_name}.", effort.source)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::failure::{Failure, FailureKind};

    fn make_catalogue() -> ModelCatalogue {
        let json = r#"{"models": [
            {"slug": "hidden", "priority": 0, "visibility": "hide"},
            {"slug": "second", "priority": 2},
            {"slug": "first", "priority": 1, "default_reasoning_level": "low",
             "supported_reasoning_levels": [{"effort": "low"}, {"effort": "high"}, {"effort": "ultra"}]}
        ]}"#;
        ModelCatalogue {
            model_list: CodexModelList::parse(json).unwrap(),
            source: Some(CatalogueSource { name: "test", fetched_at: SystemTime::now() }),
            is_for_other_provider: false,
        }
    }

    fn make_selection(model: &str, effort: &str) -> ModelSelection {
        ModelSelection::default().with_fallback(SelectionSource::Call, Some(model), Some(effort))
    }

    #[test]
    fn the_default_is_the_first_visible_model_at_its_default_effort() {
        let resolved = make_catalogue().resolve_model(ModelSelection::default(), Some("user-model")).unwrap();

        assert_eq!(resolved.selection.model(), Some("first"));
        assert_eq!(resolved.selection.effort(), Some("low"));
        assert!(resolved.warnings.is_empty());
    }

    #[test]
    fn an_unlisted_model_or_effort_is_rejected() {
        for (model, effort, expected_kind) in
            [("unlisted", "", FailureKind::RequestedModelUnavailable), ("FIRST", "max", FailureKind::InvalidEffort)]
        {
            let error = make_catalogue().resolve_model(make_selection(model, effort), Some("user-model")).unwrap_err();
            assert_eq!(Failure::from(error).kind, expected_kind);
        }
    }

    #[test]
    fn a_custom_provider_or_the_users_model_is_accepted_as_unverified() {
        for (is_for_other_provider, model) in [(true, "unlisted"), (true, "first"), (false, "user-model")] {
            let catalogue = ModelCatalogue { is_for_other_provider, ..make_catalogue() };

            let resolved = catalogue.resolve_model(make_selection(model, "max"), Some("user-model")).unwrap();

            assert_eq!(resolved.selection.model(), Some(model));
            assert_eq!(resolved.selection.effort(), Some("max"));
            assert!(resolved.warnings.concat().contains("unverified"));
        }
    }

    #[test]
    fn ultra_in_codex_settings_becomes_the_highest_effort_with_a_warning() {
        let selection = ModelSelection::default().with_fallback(SelectionSource::ProgramSettings, None, Some("ultra"));

        let resolved = make_catalogue().resolve_model(selection, Some("user-model")).unwrap();

        assert_eq!(resolved.selection.effort(), Some("high"));
        assert!(resolved.warnings.concat().contains("\"ultra\""));
    }
}
