//! Lists and renders the MCP prompts that `config/doctrine/prompts.toml` defines.

use std::sync::LazyLock;

use rmcp::ErrorData;
use rmcp::model::{GetPromptResult, JsonObject, Prompt, PromptArgument, PromptMessage, Role};
use serde::Deserialize;
use serde_json::Value;

use crate::base::text::fill_template;

static PROMPT_CATALOGUE: LazyLock<PromptCatalogue> = LazyLock::new(|| {
    toml::from_str(include_str!("../../config/doctrine/prompts.toml")).expect("config/doctrine/prompts.toml is valid")
});

#[derive(Deserialize)]
struct PromptCatalogue {
    #[serde(rename = "prompt")]
    prompts: Vec<PromptDefinition>,
}

#[derive(Deserialize)]
struct PromptDefinition {
    name: String,
    description: String,
    argument: Option<PromptArgumentDefinition>,
    /// Has a placeholder for `argument`.
    text: String,
}

impl PromptDefinition {
    fn to_mcp_prompt(&self) -> Prompt {
        let arguments = self.argument.as_ref().map(|argument| vec![argument.to_mcp_argument()]);
        Prompt::new(&self.name, Some(&self.description), arguments)
    }
}

#[derive(Deserialize)]
struct PromptArgumentDefinition {
    name: String,
    description: String,
    /// An argument without a default is required.
    default: Option<String>,
}

impl PromptArgumentDefinition {
    fn to_mcp_argument(&self) -> PromptArgument {
        PromptArgument::new(&self.name).with_description(&self.description).with_required(self.default.is_none())
    }

    /// Returns this argument's value in `arguments`, or the default if that is missing or blank.
    fn find_value<'a>(&'a self, arguments: &'a JsonObject) -> Option<&'a str> {
        let value = arguments.get(&self.name).and_then(Value::as_str).filter(|value| !value.trim().is_empty());
        value.or(self.default.as_deref())
    }
}

pub fn list_prompts() -> Vec<Prompt> {
    PROMPT_CATALOGUE.prompts.iter().map(PromptDefinition::to_mcp_prompt).collect()
}

pub fn render_prompt(name: &str, arguments: &JsonObject) -> Result<GetPromptResult, ErrorData> {
    let Some(prompt) = PROMPT_CATALOGUE.prompts.iter().find(|prompt| prompt.name == name) else {
        return Err(ErrorData::invalid_params(
            format!("There is no prompt {name:?}. `prompts/list` returns the names."),
            None,
        ));
    };

    let mut text = prompt.text.clone();
    if let Some(argument) = &prompt.argument {
        let Some(value) = argument.find_value(arguments) else {
            let message = format!("`{}` is required. {}", argument.name, argument.description);
            return Err(ErrorData::invalid_params(message, None));
        };
        text = fill_template(&text, &[(&argument.name, value)]);
    }

    Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)]).with_description(&prompt.description))
}
