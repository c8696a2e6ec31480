//! Splits the host's input into messages, in one pass and in bounded memory. The same pass finds each message's `id`, so
//! that a request that is too large or cannot be parsed still gets a response.

use crate::mcp::json_limits::{JsonLexer, MAX_JSON_VALUES};

pub const MAX_MESSAGE_BYTES: usize = 16 * 1024 * 1024;

/// Enough for the longest key of [`Envelope`] with every character escaped.
const MAX_KEY_BYTES: usize = 64;

/// The bytes that can occur outside the messages and strings of a line: a byte order mark, whitespace, and the
/// punctuation, numbers and literals of a batch.
const BYTES_BETWEEN_MESSAGES: &[u8] = b"\xEF\xBB\xBF \t\r[],\"+-.0123456789Eaeflnrstu";

/// One message: the object on a line, or an object in a batch. It is not validated, and may be truncated.
#[derive(Default)]
pub struct Frame {
    /// Empty if the message exceeds [`MAX_MESSAGE_BYTES`] or [`MAX_JSON_VALUES`].
    pub json: Vec<u8>,
    pub byte_count: usize,
    pub value_count: usize,
    pub envelope: Envelope,
}

/// The top-level members that tell a request, a notification and a response apart.
#[derive(Default)]
pub struct Envelope {
    /// The JSON text of `id`.
    pub id: Option<Vec<u8>>,
    pub has_method: bool,
    pub has_result_or_error: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Position {
    #[default]
    OutsideMessage,
    /// In the key of a top-level member.
    Key,
    IdValue,
    OtherValue,
    /// The line is not JSON.
    SkippedLine,
}

#[derive(Default)]
pub struct MessageFramer {
    position: Position,
    lexer: JsonLexer,
    frame: Frame,
    /// The JSON text of the current top-level key.
    key: Vec<u8>,
    line_has_message: bool,
}

impl MessageFramer {
    /// Consumes `input` up to the end of the next message. Returns the number of consumed bytes, and the message if it
    /// ends in `input`.
    pub fn push_bytes(&mut self, input: &[u8]) -> (usize, Option<Frame>) {
        let mut index = 0;
        while index < input.len() {
            // Most of a large message is string content, which is copied in one step.
            let plain_count = self.lexer.count_plain_string_bytes(&input[index..]);
            if plain_count > 0 {
                self.store_member_bytes(&input[index..index + plain_count]);
                self.store_frame_bytes(&input[index..index + plain_count]);
                index += plain_count;
                continue;
            }

            let frame = self.push_byte(input[index]);
            index += 1;
            if frame.is_some() {
                return (index, frame);
            }
        }
        (index, None)
    }

    /// Ends the current line. Returns its truncated message, or the line itself if it may be JSON that has no object.
    pub fn finish_line(&mut self) -> Option<Frame> {
        let Self { position, frame, line_has_message, .. } = std::mem::take(self);
        match position {
            Position::Key | Position::IdValue | Position::OtherValue => Some(frame),
            Position::OutsideMessage if !line_has_message && frame.byte_count > 0 => Some(frame),
            Position::OutsideMessage | Position::SkippedLine => None,
        }
    }

    fn push_byte(&mut self, byte: u8) -> Option<Frame> {
        match self.position {
            _ if byte == b'\n' => return self.finish_line(),
            Position::SkippedLine => {}
            Position::OutsideMessage => self.push_byte_outside_message(byte),
            Position::Key | Position::IdValue | Position::OtherValue => return self.push_message_byte(byte),
        }
        None
    }

    fn push_byte_outside_message(&mut self, byte: u8) {
        if !self.lexer.is_in_string() {
            if byte == b'{' {
                *self = Self { position: Position::Key, line_has_message: true, ..Self::default() };
            } else if !BYTES_BETWEEN_MESSAGES.contains(&byte) {
                self.position = Position::SkippedLine;
                return;
            }
        }

        self.lexer.push_byte(byte);
        self.store_frame_bytes(&[byte]);
    }

    fn push_message_byte(&mut self, byte: u8) -> Option<Frame> {
        let is_top_level = self.lexer.depth() == 1 && !self.lexer.is_in_string();
        self.lexer.push_byte(byte);
        self.store_frame_bytes(&[byte]);

        match byte {
            b'}' if is_top_level => {
                self.position = Position::OutsideMessage;
                return Some(std::mem::take(&mut self.frame));
            }
            b',' if is_top_level => {
                self.key.clear();
                self.position = Position::Key;
            }
            b':' if is_top_level && self.position == Position::Key => self.start_member_value(),
            _ => self.store_member_bytes(&[byte]),
        }
        None
    }

    fn start_member_value(&mut self) {
        let envelope = &mut self.frame.envelope;
        self.position = Position::OtherValue;

        match serde_json::from_slice::<String>(&self.key).as_deref() {
            Ok("id") => {
                envelope.id = Some(Vec::new());
                self.position = Position::IdValue;
            }
            Ok("method") => envelope.has_method = true,
            Ok("result" | "error") => envelope.has_result_or_error = true,
            _ => {}
        }
    }

    /// Appends `bytes` to the current key or `id`, if they are part of one.
    fn store_member_bytes(&mut self, bytes: &[u8]) {
        match (self.position, &mut self.frame.envelope.id) {
            // The whitespace before a key does not count against its limit.
            (Position::Key, _) if self.key.is_empty() && bytes.trim_ascii().is_empty() => {}
            (Position::Key, _) => extend_up_to(&mut self.key, bytes, MAX_KEY_BYTES),
            (Position::IdValue, Some(id)) => extend_up_to(id, bytes, MAX_MESSAGE_BYTES),
            _ => {}
        }
    }

    fn store_frame_bytes(&mut self, bytes: &[u8]) {
        let frame = &mut self.frame;
        frame.byte_count += bytes.len();
        frame.value_count = self.lexer.value_count();

        if frame.byte_count <= MAX_MESSAGE_BYTES && frame.value_count <= MAX_JSON_VALUES {
            frame.json.extend_from_slice(bytes);
        } else {
            frame.json = Vec::new();
        }
    }
}

fn extend_up_to(buffer: &mut Vec<u8>, bytes: &[u8], max_bytes: usize) {
    let byte_count = bytes.len().min(max_bytes - buffer.len());
    buffer.extend_from_slice(&bytes[..byte_count]);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the frames of `input` when it arrives in chunks of `chunk_bytes`.
    fn split_frames(input: &str, chunk_bytes: usize) -> Vec<Frame> {
        let mut framer = MessageFramer::default();
        let mut frames = Vec::new();
        for mut chunk in input.as_bytes().chunks(chunk_bytes) {
            while !chunk.is_empty() {
                let (consumed_count, frame) = framer.push_bytes(chunk);
                frames.extend(frame);
                chunk = &chunk[consumed_count..];
            }
        }
        frames.extend(framer.finish_line());
        frames
    }

    #[test]
    fn messages_and_ids_are_found_at_any_chunk_size() {
        let messages = [
            (r#"{"params":{"id":9,"a":"}\"\\"},"\u0069d":"a,}","method":"m"}"#, Some(r#""a,}""#)),
            (r#"{ "id" :2}"#, Some("2")),
            (r#"{"method":"id"}"#, None),
            (r#"{"id":4,"method":"truncated"#, Some("4")),
            (r#"{"id":5}"#, Some("5")),
        ];
        let [first, second, third, truncated, last] = messages.map(|(json, _)| json);
        let input =
            format!("\u{feff}{first}\r\n\n[{second}, null, \"{{\", {third}]\n[INFO] {first}\n{truncated}\n{last}");

        for chunk_bytes in 1..=input.len() {
            let frames = split_frames(&input, chunk_bytes);

            assert_eq!(frames.len(), messages.len());
            for (frame, (json, id)) in frames.iter().zip(messages) {
                assert_eq!(frame.json, json.as_bytes());
                assert_eq!(frame.envelope.id.as_deref(), id.map(str::as_bytes));
            }
        }
    }

    #[test]
    fn message_with_too_many_values_is_not_buffered() {
        let input = format!(r#"{{"params":[{}0],"id":7}}"#, "0,".repeat(MAX_JSON_VALUES));

        let frames = split_frames(&input, 4_096);

        assert!(frames[0].json.is_empty());
        assert_eq!(frames[0].envelope.id.as_deref(), Some(&b"7"[..]));
    }
}
