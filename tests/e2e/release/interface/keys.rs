//! The keys of a JSON document, and the types of their values.

use serde_json::{Value, json};

use super::{Listing, new_release};

const TYPES: [&str; 5] = ["boolean", "number", "string", "array", "object"];

/// Adds `value` as `name`, and what it holds as `name.key` and `name[]`.
pub fn add(listing: &mut Listing, name: &str, value: &Value) {
    let types: &[&str] = match value {
        // What is null here may have had a value on the machine that made the release's listing.
        Value::Null if new_release().is_none() => &TYPES,
        Value::Null => &[],
        Value::Bool(_) => &["boolean"],
        Value::Number(_) => &["number"],
        Value::String(_) => &["string"],
        Value::Array(_) => &["array"],
        Value::Object(_) => &["object"],
    };
    listing.add(name, types.iter().copied());
    for (key, field) in value.as_object().into_iter().flatten() {
        add(listing, &format!("{name}.{key}"), field);
    }
    // A list of texts, such as warnings, is empty on some machines.
    for item in value.as_array().into_iter().flatten().filter(|item| !item.is_string()) {
        add(listing, &format!("{name}[]"), item);
    }
}

#[test]
fn a_removal_is_named_and_an_addition_passes() {
    let listing = |value: Value| {
        let mut listing = Listing::default();
        add(&mut listing, "run ", &value);
        listing
    };
    let released = listing(json!({"phases": [{"weight": 1, "gap": "why"}]}));
    let lost = |value| released.lost_in(&listing(value));
    assert_eq!(lost(json!({"phases": [{"gap": ""}]})), ["run .phases[].weight is gone"]);
    assert_eq!(
        lost(json!({"phases": [{"weight": "1", "gap": ""}]})),
        ["run .phases[].weight has lost `number`"]
    );
    assert_eq!(lost(json!({"phases": [{"weight": 0.5, "gap": "", "new": 1}], "more": 2})), [""; 0]);
}
