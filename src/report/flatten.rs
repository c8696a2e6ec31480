//! Deserializes a flattened struct without hiding its keys from the flattened fields that follow it.

use serde::de::Visitor;
use serde::{Deserialize, Deserializer};

/// For `#[serde(flatten, deserialize_with)]`. Like any flattened `Option`, the value is `None` if the keys do not form
/// a `T`.
///
/// Serde removes the keys of a flattened struct from the input, even if the struct then fails to deserialize. It does
/// not remove those of a flattened map, so `T` is deserialized as a map.
pub fn deserialize_without_consuming<'de, T, D>(deserializer: D) -> Result<Option<T>, D::Error>
where
    T: Deserialize<'de>,
    D: Deserializer<'de>,
{
    Ok(T::deserialize(MapDeserializer(deserializer)).ok())
}

/// Forwards every request to `deserialize_map`.
struct MapDeserializer<D>(D);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for MapDeserializer<D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        self.0.deserialize_map(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
