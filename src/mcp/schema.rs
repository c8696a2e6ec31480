//! Generates input schemas in the flat subset of JSON Schema that every host accepts.

use rmcp::model::JsonObject;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

pub fn generate_schema<T: JsonSchema>() -> JsonObject {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let full_schema = settings.into_generator().into_root_schema_for::<T>().to_value();

    let full_properties = full_schema["properties"].as_object().into_iter().flatten();
    let properties = full_properties.map(|(name, property)| (name.clone(), simplify_property(property))).collect();
    build_object_schema(properties, full_schema.get("required").cloned())
}

/// Returns the schema of a tool whose only argument is the required string `argument_name`.
pub fn build_id_schema(argument_name: &str) -> JsonObject {
    let properties = JsonObject::from_iter([(argument_name.to_owned(), json!({"type": "string"}))]);
    build_object_schema(properties, Some(json!([argument_name])))
}

pub fn build_empty_schema() -> JsonObject {
    build_object_schema(JsonObject::new(), None)
}

fn build_object_schema(properties: JsonObject, required_names: Option<Value>) -> JsonObject {
    let mut schema =
        JsonObject::from_iter([("type".into(), json!("object")), ("properties".into(), properties.into())]);
    if let Some(required_names) = required_names {
        schema.insert("required".into(), required_names);
    }
    schema
}

/// Keeps only the keywords that every host accepts. An optional argument may be absent, so `null` is never a type.
fn simplify_property(property: &Value) -> Value {
    let mut simplified = json!({});
    for (keyword, value) in property.as_object().into_iter().flatten() {
        simplified[keyword] = match (keyword.as_str(), value) {
            ("type", Value::Array(types)) => types.iter().find(|name| *name != "null").cloned().unwrap_or_default(),
            ("enum", Value::Array(choices)) => choices.iter().filter(|choice| !choice.is_null()).cloned().collect(),
            ("items", items) => simplify_property(items),
            ("minimum", minimum) if *minimum != 0 => minimum.clone(),
            ("type" | "description" | "maximum", _) => value.clone(),
            _ => continue,
        };
    }
    simplified
}
