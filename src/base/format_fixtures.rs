//! Assertions on the records that release 0.2.0 wrote. `tests/fixtures/README.md` describes the fixtures.

use std::any::type_name;
use std::fs;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::Value;

use crate::base::state;

/// Returns the fixtures that match the glob `pattern`, which is relative to a scenario's state directory.
/// Panics if there are none.
pub fn find_fixtures(pattern: &str) -> Vec<PathBuf> {
    let glob = GlobBuilder::new(&format!("*/state/{pattern}")).literal_separator(true).build().unwrap();
    let matcher = glob.compile_matcher();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/0.2.0");

    let mut fixtures = Vec::new();
    let mut pending = vec![root.clone()];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if matcher.is_match(path.strip_prefix(&root).unwrap()) {
            fixtures.push(path);
        }
    }

    assert!(!fixtures.is_empty(), "no fixture matches {pattern}");
    fixtures
}

/// Returns the `record` member of the versioned JSON file at `path`.
pub fn read_record(path: &Path) -> Value {
    state::load_record(path).unwrap()
}

/// Asserts that deserializing `stored` as `T` and serializing it again gives `stored`.
#[track_caller]
pub fn assert_round_trip<T: Serialize + DeserializeOwned>(stored: &Value, path: &Path) {
    let context = format!("{} as {}", path.display(), type_name::<T>());
    let record = T::deserialize(stored).unwrap_or_else(|error| panic!("failed to deserialize {context}: {error}"));

    assert_eq!(&serde_json::to_value(record).unwrap(), stored, "the round trip changed {context}");
}

/// Applies [`assert_round_trip`] to each versioned JSON file that matches `pattern`.
#[track_caller]
pub fn assert_records_round_trip<T: Serialize + DeserializeOwned>(pattern: &str) {
    for path in find_fixtures(pattern) {
        assert_round_trip::<T>(&read_record(&path), &path);
    }
}

/// Applies [`assert_round_trip`] to each line of the JSON Lines files that match `pattern`.
#[track_caller]
pub fn assert_lines_round_trip<T: Serialize + DeserializeOwned>(pattern: &str) {
    for path in find_fixtures(pattern) {
        for line in fs::read_to_string(&path).unwrap().lines() {
            assert_round_trip::<T>(&serde_json::from_str(line).unwrap(), &path);
        }
    }
}

/// Asserts that the serialized field or variant names of `T` start with `expected`, in that order.
///
/// This covers the names that no fixture contains, and a swap of two postcard fields of one type, which a round trip
/// does not detect. `T` must not have a flattened field.
#[track_caller]
pub fn assert_serde_names<T: DeserializeOwned>(expected: &[&str]) {
    let mut actual: &[&str] = &[];
    let _ = T::deserialize(NameRecorder(&mut actual));

    assert!(actual.starts_with(expected), "{} has the names {actual:?}, expected {expected:?}", type_name::<T>());
}

/// A deserializer that records the names that a derived `Deserialize` passes to it, and then fails.
struct NameRecorder<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for NameRecorder<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _visitor: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("NameRecorder provides no values"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = variants;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}
