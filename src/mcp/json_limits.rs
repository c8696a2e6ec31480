//! Measures JSON without parsing it. A parsed value takes hundreds of bytes, although its text may take two, so a limit
//! on the length of the text does not limit memory.

/// The limit on the values in a message, and in a string of JSON inside it. A list of paths has at most 1,000.
pub const MAX_JSON_VALUES: usize = 20_000;

/// Tracks the strings, the depth and the number of values in JSON, one byte at a time. It does not validate.
#[derive(Default)]
pub struct JsonLexer {
    state: LexerState,
    depth: usize,
    value_count: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum LexerState {
    #[default]
    OutsideString,
    InString,
    AfterBackslash,
}

impl JsonLexer {
    pub fn push_byte(&mut self, byte: u8) {
        match (self.state, byte) {
            (LexerState::OutsideString, b'"') | (LexerState::AfterBackslash, _) => self.state = LexerState::InString,
            (LexerState::InString, b'\\') => self.state = LexerState::AfterBackslash,
            (LexerState::InString, b'"') => self.state = LexerState::OutsideString,
            (LexerState::OutsideString, b'[' | b'{') => {
                self.depth += 1;
                self.value_count += 1;
            }
            (LexerState::OutsideString, b']' | b'}') => self.depth = self.depth.saturating_sub(1),
            (LexerState::OutsideString, b',') => self.value_count += 1,
            _ => {}
        }
    }

    /// Returns how many bytes at the start of `input` are plain string content on the current line. They do not change
    /// the lexer's state, so the caller need not push them.
    pub fn count_plain_string_bytes(&self, input: &[u8]) -> usize {
        if self.state != LexerState::InString {
            return 0;
        }
        input.iter().position(|byte| matches!(byte, b'"' | b'\\' | b'\n')).unwrap_or(input.len())
    }

    pub fn is_in_string(&self) -> bool {
        self.state != LexerState::OutsideString
    }

    /// The number of open arrays and objects.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The number of array items and object members so far. An empty array or object counts as one more.
    pub fn value_count(&self) -> usize {
        self.value_count
    }
}

/// Whether `json` has more than [`MAX_JSON_VALUES`]. Check this before parsing a string that a host has sent.
pub fn has_too_many_values(json: &str) -> bool {
    if json.len() <= MAX_JSON_VALUES {
        return false;
    }

    let mut lexer = JsonLexer::default();
    for byte in json.bytes() {
        lexer.push_byte(byte);
    }
    lexer.value_count() > MAX_JSON_VALUES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_counted_at_any_depth_and_not_inside_strings() {
        let numbers = vec!["1"; MAX_JSON_VALUES].join(",");

        assert!(!has_too_many_values(&format!("[{numbers}]")));
        assert!(has_too_many_values(&format!(r#"{{"a":[{numbers}]}}"#)));
        assert!(has_too_many_values(&"[".repeat(MAX_JSON_VALUES + 1)));
        assert!(!has_too_many_values(&format!(r#"["\"{numbers},{numbers}"]"#)));
        assert!(has_too_many_values(&format!(r#"["\\",{numbers}]"#)));
    }
}
