//! Holds answers to the OpenAPI document. It knows the few keywords of JSON Schema that the document uses.

use std::sync::LazyLock;

use serde_json::Value;

use crate::support::repository;

pub static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let path = repository().join("probe-daemon/src/daemon/api/openapi.json");
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
});

fn resolve(value: &Value) -> &Value {
    value["$ref"].as_str().map_or(value, |target| DOCUMENT.pointer(&target[1..]).unwrap())
}

fn list(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        single => std::slice::from_ref(single),
    }
}

fn has_type(value: &Value, name: &Value) -> bool {
    match name.as_str().unwrap() {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64(),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        other => panic!("{other} is no type"),
    }
}

pub fn conforms(value: &Value, schema: &Value) -> bool {
    let schema = resolve(schema);
    let allows = |keyword: &str, fits: &dyn Fn(&Value) -> bool| {
        schema[keyword].is_null() || list(&schema[keyword]).iter().any(fits)
    };
    let branches: Vec<_> =
        list(&schema["oneOf"]).iter().filter(|branch| conforms(value, branch)).collect();
    let fits_field = |(name, field): (&String, &Value)| match schema["properties"].get(name) {
        Some(property) => conforms(field, property),
        None if schema["unevaluatedProperties"] == false => {
            branches[0]["properties"].get(name).is_some()
        }
        None => conforms(field, &schema["additionalProperties"]),
    };
    *schema != false
        && allows("type", &|name| has_type(value, name))
        && allows("enum", &|choice| choice == value)
        && allows("const", &|choice| choice == value)
        && (schema["oneOf"].is_null() || branches.len() == 1)
        && list(&schema["required"]).iter().all(|name| value.get(name.as_str().unwrap()).is_some())
        && value.as_object().into_iter().flatten().all(fits_field)
        && value.as_array().into_iter().flatten().all(|item| conforms(item, &schema["items"]))
}

/// Fails unless the document lists this status and content type for the request, and `body` fits its schema.
pub fn check(method: &str, target: &str, status: u16, content_type: &str, body: &[u8]) {
    let path = target.split('?').next().unwrap();
    let fits = |template: &str| {
        template.split('/').count() == path.split('/').count()
            && template.split('/').zip(path.split('/')).all(|(t, p)| t == p || t == "{id}")
    };
    let item = DOCUMENT["paths"].as_object().unwrap().iter().find(|(template, _)| fits(template));
    let Some(operation) = item.and_then(|(_, item)| item.get(method.to_lowercase())) else {
        return assert_eq!(status, if item.is_some() { 405 } else { 404 }, "{method} {target}");
    };
    let response = resolve(&operation["responses"][status.to_string()]);
    assert!(response.is_object(), "{method} {target} gave {status}, which is not documented");
    if response["content"].is_null() {
        return assert!(body.is_empty());
    }
    let content = &response["content"][content_type.split(';').next().unwrap()];
    assert!(content.is_object(), "{method} {target} gave {content_type}, which is not documented");
    if let Some(schema) = content.get("schema") {
        for value in serde_json::Deserializer::from_slice(body).into_iter::<Value>() {
            let value = value.unwrap();
            assert!(conforms(&value, schema), "{method} {target} gave {value}, against {schema}");
        }
    }
}

#[test]
fn the_checker_refuses_what_the_document_does_not_describe() {
    let event = &DOCUMENT["components"]["schemas"]["Event"];
    let good = serde_json::json!({"seq": 1, "time": 0.5, "job": 1, "kind": "notice", "text": ""});
    assert!(conforms(&good, event));
    for (name, value) in [("seq", "1"), ("kind", "interval"), ("kind", "other"), ("extra", "")] {
        let mut bad = good.clone();
        bad[name] = value.into();
        assert!(!conforms(&bad, event), "{bad}");
    }
}
