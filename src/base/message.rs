//! The text of an error or a warning, with typed hints wherever it names something that each interface spells
//! differently, such as an argument. Nothing searches a finished message, so a user's path in it is never rewritten.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// Concatenates texts, [`Hint`]s and other messages into a [`Message`].
macro_rules! message {
    ($($part:expr),+ $(,)?) => {{
        let mut message = $crate::base::message::Message::default();
        $(message.push($part);)+
        message
    }};
}
pub(crate) use message;

/// An argument, a result field or a next step. Variant names are stored with a job's result.
///
/// `Display` gives the MCP form, which is also the form in stored results and `--json`. `cli::hint` has the terminal's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hint {
    /// An argument, by its name in the MCP tool's schema.
    Argument(String),
    /// A field of the result, by its name in JSON.
    ResultField(String),
    /// The call that consults one agent.
    AskPair,
    /// The call that lists recent jobs.
    ListJobs,
    /// The argument value that holds a job's change instead of applying it.
    HoldChange,
    /// A verb phrase: resume the job that the result is about.
    ResumeJob,
    /// The call that undoes the job that the result is about.
    UndoJob,
    /// The argument that limits an undo to some paths.
    UndoPaths,
}

impl Hint {
    pub fn argument(name: &str) -> Self {
        Self::Argument(name.to_owned())
    }

    pub fn result_field(name: &str) -> Self {
        Self::ResultField(name.to_owned())
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Argument(name) | Self::ResultField(name) => write!(formatter, "`{name}`"),
            Self::AskPair => formatter.write_str("ask_pair"),
            Self::ListJobs => formatter.write_str("bridge_status"),
            Self::HoldChange => formatter.write_str("`apply` false"),
            Self::ResumeJob => formatter.write_str("`resume` this job"),
            Self::UndoJob => formatter.write_str("undo_job"),
            Self::UndoPaths => formatter.write_str("the `paths` of `undo_job`"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessagePart {
    Text(String),
    Hint(Hint),
}

/// Dereferences and serializes to its MCP form. Both that and `format!` discard the hints, so use [`message!`] to
/// embed one message in another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Message {
    parts: Vec<MessagePart>,
    /// `parts` in the MCP form.
    text: String,
}

impl Message {
    pub fn push(&mut self, suffix: impl Into<Self>) {
        let suffix = suffix.into();
        self.text.push_str(&suffix.text);
        for part in suffix.parts {
            // Adjacent texts are merged, so that redaction sees a credential that spans them.
            match (self.parts.last_mut(), part) {
                (Some(MessagePart::Text(last_text)), MessagePart::Text(text)) => last_text.push_str(&text),
                (_, part) => self.parts.push(part),
            }
        }
    }

    pub fn parts(&self) -> &[MessagePart] {
        &self.parts
    }

    pub fn has_hints(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, MessagePart::Hint(_)))
    }

    /// Returns the message with `format_hint` applied to each hint. Text is copied unchanged.
    pub fn format_with(&self, format_hint: impl Fn(&Hint) -> String) -> String {
        let mut formatted = String::with_capacity(self.text.len());
        for part in &self.parts {
            match part {
                MessagePart::Text(text) => formatted.push_str(text),
                MessagePart::Hint(hint) => formatted.push_str(&format_hint(hint)),
            }
        }
        formatted
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self { parts: vec![MessagePart::Text(text.clone())], text }
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&String> for Message {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl From<&Message> for Message {
    fn from(message: &Message) -> Self {
        message.clone()
    }
}

impl From<Hint> for Message {
    fn from(hint: Hint) -> Self {
        Self { text: hint.to_string(), parts: vec![MessagePart::Hint(hint)] }
    }
}

impl From<MessagePart> for Message {
    fn from(part: MessagePart) -> Self {
        match part {
            MessagePart::Text(text) => text.into(),
            MessagePart::Hint(hint) => hint.into(),
        }
    }
}

impl From<Message> for String {
    fn from(message: Message) -> Self {
        message.text
    }
}

impl<T: Into<Message>> FromIterator<T> for Message {
    fn from_iter<I: IntoIterator<Item = T>>(parts: I) -> Self {
        let mut message = Self::default();
        for part in parts {
            message.push(part);
        }
        message
    }
}

impl Deref for Message {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hints_are_formatted() {
        let message = message!(Hint::argument("files"), " names `files`/ask_pair.py. Use ", Hint::AskPair, ".");

        assert_eq!(&*message, "`files` names `files`/ask_pair.py. Use ask_pair.");
        assert_eq!(message.format_with(|_| "HINT".into()), "HINT names `files`/ask_pair.py. Use HINT.");
    }

    #[test]
    fn a_message_serializes_as_a_string() {
        assert_eq!(serde_json::json!(message!("Use ", Hint::AskPair)), "Use ask_pair");
    }
}
