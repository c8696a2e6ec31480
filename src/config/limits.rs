//! The keys of `[limits]`.

use super::SettingsArea;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitKey {
    PromptTimeout,
    WorkerTimeout,
    CheckTimeout,
    OperationTimeout,
    PairSessions,
    SessionIdleTimeout,
    HibernateAfter,
    PanelAgents,
    ResultBytes,
}

pub(super) struct LimitDefinition {
    pub limit: LimitKey,
    /// The key in `[limits]`.
    pub name: &'static str,
    default_value: u64,
    /// The calls that fail if the value is invalid.
    pub area: SettingsArea,
}

/// Indexed by [`LimitKey`], so the order must match that enum.
pub(super) static LIMIT_DEFINITIONS: [LimitDefinition; 9] = [
    LimitDefinition::new(LimitKey::PromptTimeout, "prompt_timeout_ms", 600_000, SettingsArea::Pairs),
    LimitDefinition::new(LimitKey::WorkerTimeout, "worker_timeout_ms", 1_800_000, SettingsArea::Workers),
    LimitDefinition::new(LimitKey::CheckTimeout, "check_timeout_ms", 600_000, SettingsArea::Workers),
    LimitDefinition::new(LimitKey::OperationTimeout, "operation_timeout_ms", 60_000, SettingsArea::All),
    LimitDefinition::new(LimitKey::PairSessions, "max_pair_sessions", 20, SettingsArea::Pairs),
    LimitDefinition::new(LimitKey::SessionIdleTimeout, "pair_session_idle_timeout_ms", 1_800_000, SettingsArea::Pairs),
    LimitDefinition::new(LimitKey::HibernateAfter, "hibernate_after_ms", 180_000, SettingsArea::Pairs),
    LimitDefinition::new(LimitKey::PanelAgents, "max_consult_panel_agents", 5, SettingsArea::Pairs),
    LimitDefinition::new(LimitKey::ResultBytes, "max_result_chars", 24_000, SettingsArea::All),
];

impl LimitDefinition {
    const fn new(limit: LimitKey, name: &'static str, default_value: u64, area: SettingsArea) -> Self {
        Self { limit, name, default_value, area }
    }

    pub fn find(name: &str) -> Option<&'static Self> {
        LIMIT_DEFINITIONS.iter().find(|definition| definition.name == name)
    }
}

impl LimitKey {
    /// More than thirty years in milliseconds, yet small enough to add to an `Instant` without overflow.
    pub const MAX_VALUE: u64 = 1_000_000_000_000;

    pub(super) fn default_value(self) -> u64 {
        LIMIT_DEFINITIONS[self as usize].default_value
    }
}
