//! Sets a session's model, effort and mode, and confirms each against the agent's response.

use agent_client_protocol::v1::schema::SetSessionModeRequest;
use serde_json::json;

use super::error::{AgentFault, SessionError};
use super::offered_options::{OfferedOptions, OptionCategory, select_effort, select_model};
use super::session::AgentSession;
use super::session_config::SessionConfig;
use crate::base::failure::{Failure, FailureKind, Result};

impl AgentSession {
    /// `was_loaded` is true for a session from `session/load`. The mode is set last, since a model change can reset it.
    pub(super) async fn pin_options(self, was_loaded: bool) -> Result<Self> {
        let mut options = self.options.clone();
        let mut warnings = self.warnings.clone();

        let pin_all = async {
            // Older agents list their options only for a new session.
            if was_loaded && options.model.is_none() && options.effort.is_none() {
                self.pin_without_option_list(&mut warnings).await?;
            } else {
                self.pin_model(&mut options, &mut warnings).await?;
                self.pin_effort(&mut options).await?;
            }
            self.pin_mode(&mut options).await
        };
        self.connection.run_with_operation_timeout(&self.config.settings, pin_all).await?;

        Ok(Self { options, warnings, ..self })
    }

    /// Sets the model without a list to validate it against. Adds a warning for each option that could not be set.
    async fn pin_without_option_list(&self, warnings: &mut Vec<String>) -> Result<()> {
        let SessionConfig { agent, model, effort, .. } = &self.config;
        if let Some(effort) = effort {
            warnings.push(self.format_unconfirmed_warning(OptionCategory::Effort, effort));
        }

        if let Some(model) = model
            && agent.model_flag.is_none()
        {
            match self.set_model(model).await {
                Err(failure) if is_request_rejected(&failure) => {
                    warnings.push(self.format_unconfirmed_warning(OptionCategory::Model, model));
                }
                result => result?,
            }
        }
        Ok(())
    }

    fn format_unconfirmed_warning(&self, category: OptionCategory, value: &str) -> String {
        format!("{} loaded the session without confirming its {category} {value:?}.", self.config.agent.label)
    }

    async fn set_model(&self, model: &str) -> Result<()> {
        self.connection.send_request("session/set_model", json!({"sessionId": self.id, "modelId": model})).await?;
        Ok(())
    }

    async fn pin_model(&self, options: &mut OfferedOptions, warnings: &mut Vec<String>) -> Result<()> {
        let Some(requested_model) = &self.config.model else { return Ok(()) };
        let is_set_by_flag = self.config.agent.model_flag.is_some();
        // An older agent that received the model on its command line has no list to validate it against.
        if is_set_by_flag && options.model.is_none() {
            return Ok(());
        }

        let model = match select_model(&self.config.agent.label, options.model.as_ref(), requested_model) {
            Err(_) if is_set_by_flag && self.config.get_unlisted_model_env().is_some() => {
                warnings.push(self.config.format_unverified_warning());
                options.model = None;
                return Ok(());
            }
            result => result?,
        };

        match &mut options.model {
            Some(option) if option.option_id.is_none() => {
                // Some agents list their models but do not implement `session/set_model`.
                if !is_set_by_flag && option.current_value.as_ref() != Some(&model) {
                    self.set_model(&model).await?;
                }
                option.current_value = Some(model);
                Ok(())
            }
            _ => self.set_option(options, OptionCategory::Model, &model).await,
        }
    }

    async fn pin_effort(&self, options: &mut OfferedOptions) -> Result<()> {
        let Some(requested_effort) = &self.config.effort else { return Ok(()) };
        let effort = select_effort(&self.config.agent.label, options.effort.as_ref(), requested_effort)?;
        self.set_option(options, OptionCategory::Effort, &effort).await
    }

    async fn pin_mode(&self, options: &mut OfferedOptions) -> Result<()> {
        let Some(requested_mode) = &self.mode else { return Ok(()) };
        let mode = match &options.mode {
            None => requested_mode.clone(),
            Some(option) => match option.find_value(requested_mode) {
                Some(mode) => mode.to_owned(),
                None => {
                    let fault = AgentFault::ModeNotOffered {
                        mode: requested_mode.clone(),
                        available_modes: option.list_values(),
                    };
                    return Err(self.connection.stop_with_failure(fault));
                }
            },
        };

        self.connection.lock_observer().reported_mode = None;
        let is_config_option = options.mode.as_ref().is_some_and(|option| option.option_id.is_some());
        let result = if is_config_option {
            self.set_option(options, OptionCategory::Mode, &mode).await
        } else {
            let request = SetSessionModeRequest::new(self.id.clone(), mode.clone());
            self.connection.send_request("session/set_mode", request).await.map(drop)
        };
        match result {
            Err(failure) if is_request_rejected(&failure) => {
                let fault = AgentFault::ModeRejected { mode, cause: failure.message };
                return Err(self.connection.stop_with_failure(fault));
            }
            result => result?,
        }

        // `set_option` has confirmed the value. `session/set_mode` has an empty response, so the last report is
        // checked.
        let confirmation = {
            let mut observer = self.connection.lock_observer();
            let reported_mode = observer.reported_mode.take().filter(|_| !is_config_option);
            observer.pinned_mode = Some(mode);
            observer.handle_mode_report(reported_mode.as_deref())
        };
        confirmation.map_err(|fault| self.connection.stop_with_failure(fault))
    }

    /// Sets one config option, and checks that the response, which lists all the options, has the new `value`.
    async fn set_option(&self, options: &mut OfferedOptions, category: OptionCategory, value: &str) -> Result<()> {
        let option_id = options.get(category).and_then(|option| option.option_id.as_deref());
        let params = json!({"sessionId": self.id, "configId": option_id, "value": value});
        let reply = self.connection.send_request("session/set_config_option", params).await?;
        options.update_from_reply(&reply);

        let actual_value = options.get(category).and_then(|option| option.current_value.as_deref());
        if actual_value == Some(value) {
            return Ok(());
        }

        let error = SessionError::ValueNotApplied {
            agent_label: self.config.agent.label.clone(),
            category,
            requested: value.to_owned(),
            actual: actual_value.unwrap_or("nothing").to_owned(),
        };
        Err(error.into())
    }
}

/// Whether the agent responded with an error about the request itself, rather than about its account, its provider or
/// the session. codex-acp loads a deleted conversation without an error, and fails only the request after that.
fn is_request_rejected(failure: &Failure) -> bool {
    let is_unrelated = matches!(
        failure.kind,
        FailureKind::AuthenticationRequired
            | FailureKind::QuotaExhausted
            | FailureKind::RateLimited
            | FailureKind::Overloaded
            | FailureKind::SessionLost
    );
    failure.agent_error_code().is_some() && !is_unrelated
}
