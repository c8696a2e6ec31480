//! The JSON object with which the worker ends a proof job.

use serde_json::{Map, Value};

use crate::answer::structured::{StructuredAnswer, get_field, iter_items};

pub struct ProverAnswer {
    /// The command line that runs the tests.
    pub command: String,
    pub test_paths: Vec<String>,
}

impl StructuredAnswer for ProverAnswer {
    const MARKER_KEY: &str = "command";
    const FORMAT_INSTRUCTIONS: &str = include_str!("../../../config/review/proof.md");

    fn is_answer_object(object: &Map<String, Value>, _is_entire_answer: bool) -> bool {
        !get_field(object, &["tests"]).is_null()
    }

    fn from_object(object: &Map<String, Value>) -> Option<Self> {
        let command = match get_field(object, &["command"]) {
            Value::String(command) => command.clone(),
            args => shell_words::join(iter_items(args).filter_map(Value::as_str)),
        };

        let tests = iter_items(get_field(object, &["tests"])).filter_map(Value::as_str);
        Some(Self { command: command.trim().into(), test_paths: tests.map(strip_test_case).collect() })
    }

    fn is_equivalent_to(&self, other: &Self) -> bool {
        self.command == other.command
    }
}

/// Returns the path in a test runner's id, such as `tests/test_a.py::test_empty`.
fn strip_test_case(test_id: &str) -> String {
    test_id.split("::").next().unwrap_or_default().trim().to_owned()
}
