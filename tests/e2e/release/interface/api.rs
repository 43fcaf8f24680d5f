//! The daemon's API: what its OpenAPI document promises, and what a running daemon does.

use std::io::Write;

use serde_json::{Value, json};

use super::{Listing, compare, keys};
use crate::daemon::rig::{Rig, User};
use crate::support::text;

/// One event of each kind that a job reports. The daemon parses each, and writes it anew.
const REPORT: &str = r#"{"kind":"interval","index":0,"start":0,"elapsed":1,"user":1,"kernel":0,"samples":9}
{"kind":"phase_changed","phase":0,"new":true,"start":0}
{"kind":"window_captured","window":0,"pid":1,"start":0,"pause_seconds":0,"resident_bytes":1}
{"kind":"probe_written","path":"/p","bytes":1,"quality":100,"phases":1,"windows":1}
{"kind":"window_timed","window":0,"phase":0,"seconds":1,"verification":"exact"}
{"kind":"prediction","predicted_seconds":1,"interval_seconds":[1,2],"ratio":1,"quality":100}
{"kind":"progress","step":"timing","done":1,"total":2}
{"kind":"notice","text":"words"}
{"kind":"end","exit_status":0}
"#;

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// The items of an array, or a lone value.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter(|it| !it.is_null())
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap()
}

struct Api<'a> {
    user: User<'a>,
    document: &'a Value,
    listing: Listing,
}

impl<'a> Api<'a> {
    fn resolve(&self, value: &'a Value) -> &'a Value {
        value["$ref"].as_str().map_or(value, |path| self.document.pointer(&path[1..]).unwrap())
    }

    fn add_schema(&mut self, name: &str, schema: &'a Value) {
        let schema = self.resolve(schema);
        let values = items(&schema["enum"]).chain(items(&schema["const"]));
        let types = items(&schema["type"]).map(|name| word(name).to_owned());
        self.listing.add(name, types.chain(values.map(|value| format!("={}", word(value)))));
        for (key, property) in entries(&schema["properties"]) {
            self.add_schema(&format!("{name}.{key}"), property);
        }
        for item in items(&schema["items"]) {
            self.add_schema(&format!("{name}[]"), item);
        }
        for branch in items(&schema["oneOf"]) {
            self.add_schema(
                &format!("{name}({})", word(&branch["properties"]["kind"]["const"])),
                branch,
            );
        }
    }

    /// Sends a request that names no job or probe, and returns what the daemon says to it.
    fn try_out(&self, method: &str, path: &str, query: &str, body: &str) -> String {
        let head = format!(
            "{method} {}?{query} HTTP/1.0\r\nUpgrade: probe-events",
            path.replace("{id}", "0")
        );
        let (_, answer) = self.user.rig.raw(&head, body);
        std::io::read_to_string(answer).unwrap()
    }

    fn add_operation(&mut self, method: &str, path: &str, operation: &'a Value) {
        let name = format!("{method} {path}");
        let is_served =
            !self.try_out(method, path, "follow=false", "").contains("see /v1/openapi.json");
        self.listing.add(&name, is_served.then_some("served"));
        let known = |answer: String| (!answer.contains("unknown field")).then_some("known");
        for parameter in
            items(&operation["parameters"]).map(|it| self.resolve(it)).collect::<Vec<_>>()
        {
            let key = word(&parameter["name"]);
            self.add_schema(&format!("{name} ?{key}"), &parameter["schema"]);
            if parameter["in"] == "query" {
                let answer = self.try_out(method, path, &format!("{key}=!"), "");
                self.listing.add(&format!("{name} ?{key}"), known(answer));
            }
        }
        for request in items(&operation["requestBody"]["content"]["application/json"]["schema"]) {
            self.add_schema(&format!("{name} takes "), request);
            for (key, _) in entries(&self.resolve(request)["properties"]) {
                let answer = self.try_out(method, path, "", &json!({key: null}).to_string());
                self.listing.add(&format!("{name} takes .{key}"), known(answer));
            }
        }
        for (status, response) in entries(&operation["responses"]) {
            let contents = entries(&self.resolve(response)["content"]);
            self.listing.add(&name, [status]);
            // Every refusal has the same schema, which one route's serves to list.
            for (media, content) in
                contents.filter(|_| status.starts_with('2') || path == "/metrics")
            {
                self.listing.add(&name, [media]);
                self.add_schema(&format!("{name} gives "), &content["schema"]);
            }
        }
    }

    /// The rig holds each answer to the document. This shows that the keys also come.
    fn add_answers(&mut self) {
        let (id, mut connection) = self.user.rig.client_job();
        connection.write_all(REPORT.as_bytes()).unwrap();
        drop(connection);
        self.user.ended(id, "finished");
        let (id, _connection) = self.user.rig.client_job();
        let answers = [
            ("a job", self.user.post(&format!("/v1/jobs/{id}/cancel")).json(200)),
            ("a probe", self.user.ask("POST", "/v1/probes", b"bytes").json(201)),
            ("a refusal", self.user.get("/v1/jobs/0").json(404)),
        ];
        for (name, answer) in answers {
            keys::add(&mut self.listing, &format!("{name} "), &answer);
        }
        for event in self.user.events("follow=false") {
            keys::add(&mut self.listing, &format!("the event {} ", word(&event["kind"])), &event);
        }
        for line in text(&self.user.get("/metrics").body).lines() {
            if let Some((name, kind)) =
                line.strip_prefix("# TYPE ").and_then(|it| it.split_once(' '))
            {
                self.listing.add(&format!("the metric {name}"), [kind]);
            }
        }
    }
}

#[test]
fn released_routes_keys_and_events_remain() {
    let rig = Rig::start("");
    let document = rig.me().get("/v1/openapi.json").json(200);
    let mut api = Api { user: rig.me(), document: &document, listing: Listing::default() };
    for (path, methods) in entries(&document["paths"]) {
        for (method, operation) in entries(methods) {
            api.add_operation(&method.to_uppercase(), path, operation);
        }
    }
    api.add_answers();
    compare("api.txt", &api.listing);
}
