//! Edits a hook file's concrete syntax tree (CST), which preserves its comments and formatting.

use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::Value;

use super::{HOOKS_KEY, parse_gate_hook_program};

/// Returns the array `hooks.EVENT`, or `None` if it or one of its ancestors has another type.
pub fn get_or_create_event_groups(root: &CstRootNode, event: &str) -> Option<CstArray> {
    root.object_value_or_create()?.object_value_or_create(HOOKS_KEY)?.array_value_or_create(event)
}

/// Removes the gate's hooks from every event, and returns whether there were any.
pub fn remove_gate_hooks(root: &CstRootNode) -> bool {
    let Some(hooks_object) = root.object_value().and_then(|object| object.object_value(HOOKS_KEY)) else {
        return false;
    };

    let mut had_gate_hooks = false;
    for event in hooks_object.properties() {
        let Some(groups) = event.array_value() else { continue };
        for group in groups.elements() {
            had_gate_hooks |= remove_gate_hooks_from_group(group);
        }
    }
    had_gate_hooks
}

/// Returns whether `group` had any of the gate's hooks. If it had no other hooks, `group` itself is removed.
fn remove_gate_hooks_from_group(group: CstNode) -> bool {
    let Some(hooks) = group.as_object().and_then(|object| object.array_value(HOOKS_KEY)) else { return false };
    let (gate_hooks, user_hooks): (Vec<_>, Vec<_>) = hooks.elements().into_iter().partition(is_gate_hook);
    if gate_hooks.is_empty() {
        return false;
    }

    if user_hooks.is_empty() {
        group.remove();
    } else {
        gate_hooks.into_iter().for_each(CstNode::remove);
    }
    true
}

fn is_gate_hook(hook: &CstNode) -> bool {
    hook.to_serde_value().is_some_and(|value| parse_gate_hook_program(&value).is_some())
}

pub fn remove_property_if_empty(object: &CstObject, name: &str) {
    if let Some(property) = object.get(name)
        && property.value().is_some_and(|value| is_empty_container(&value.to_string()))
    {
        property.remove();
    }
}

/// Returns whether `json` is an empty array or object. One that contains a comment is not empty.
pub fn is_empty_container(json: &str) -> bool {
    json.chars().all(|character| character.is_whitespace() || "[]{}".contains(character))
}

pub fn to_cst_value(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(boolean) => CstInputValue::Bool(boolean),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(to_cst_value).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.into_iter().map(|(key, member)| (key, to_cst_value(member))).collect())
        }
    }
}
