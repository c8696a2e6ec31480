//! Matches the markers with which agents report events that the protocol does not define. They are listed in
//! `config/event-markers.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

static EVENT_MARKERS: LazyLock<EventMarkerFile> = LazyLock::new(|| {
    toml::from_str(include_str!("../../config/event-markers.toml")).expect("config/event-markers.toml is valid")
});

#[derive(Deserialize)]
struct EventMarkerFile {
    markers: Vec<EventMarker>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MarkerKind {
    /// The turn has failed regardless of its stop reason, and the message text that follows is the error.
    Failure,
    /// The model's stream was interrupted, and the current message restarts from its beginning.
    Retry,
    /// The marker names the model that is responding.
    Model,
    /// The marker names the session's new mode.
    Mode,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventMarker {
    kind: MarkerKind,
    required_values: BTreeMap<String, Value>,
    name_pointer: Option<String>,
    #[serde(default)]
    name_prefix: String,
    #[serde(default)]
    name_word_index: usize,
}

impl EventMarker {
    /// If `notification` matches, returns the name in it, which is empty for a marker without `name_pointer`.
    fn match_notification<'a>(&self, notification: &'a Value) -> Option<&'a str> {
        if !self.required_values.iter().all(|(pointer, value)| notification.pointer(pointer) == Some(value)) {
            return None;
        }
        let Some(name_pointer) = &self.name_pointer else { return Some("") };

        let text = notification.pointer(name_pointer)?.as_str().filter(|text| text.starts_with(&self.name_prefix))?;
        let name = text.split_whitespace().nth(self.name_word_index)?;
        // A placeholder such as `<synthetic>` is not a model.
        (!name.starts_with('<')).then_some(name)
    }
}

/// Returns the kind of the first marker that matches `notification`, with the model or mode that it names.
pub fn match_event_marker(notification: &Value) -> Option<(MarkerKind, &str)> {
    EVENT_MARKERS.markers.iter().find_map(|marker| Some((marker.kind, marker.match_notification(notification)?)))
}
