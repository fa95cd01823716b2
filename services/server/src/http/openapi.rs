//! The OpenAPI document and the JSON Schemas, made from the table of routes and the wire types.

use gpuledger_schema::{
    AllocationId, Answer, Command, EventView, FabricName, FindingId, Name, Problem, ServerName, TenantName,
};
use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator, schema_for};
use serde_json::{Map, Value, json};

use super::route::SchemaOf;
use super::{Access, Route, reply};

/// The generated files of `schema/`, by name.
pub fn documents() -> [(&'static str, Value); 4] {
    [
        ("openapi.json", openapi()),
        ("command.schema.json", whole_variants(schema_for!(Command).into())),
        ("answer.schema.json", schema_for!(Answer).into()),
        ("event.schema.json", schema_for!(EventView).into()),
    ]
}

pub(crate) fn openapi() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut paths = json!({});
    for route in crate::routes() {
        if let Some(operation) = operation(&route, &mut generator) {
            paths[&route.path][route.method.as_str().to_lowercase()] = operation;
        }
    }
    let refusal = json!({
        "description": "A refusal, as an RFC 9457 problem. A 503 has `Retry-After`.",
        "content": {reply::PROBLEM: {"schema": generator.subschema_for::<Problem>()}},
    });
    let mut schemas = generator.take_definitions(true);
    schemas["Command"] = whole_variants(schemas["Command"].take());
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "gpuledger",
            "description": "The system of record for multi-tenant GPU clouds.",
            "version": env!("CARGO_PKG_VERSION"),
            "license": {"name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE")},
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Refusal": refusal},
            "schemas": schemas,
        },
    })
}

/// Moves the fields that all commands share into each of them, and closes each. Client generators and
/// fuzzers do not follow the `unevaluatedProperties` that would otherwise say the same.
fn whole_variants(mut command: Value) -> Value {
    let object = command.as_object_mut().expect("a schema is an object");
    let [shared, required, _] =
        ["properties", "required", "unevaluatedProperties"].map(|key| object.remove(key));
    for variant in command["oneOf"].as_array_mut().into_iter().flatten() {
        for (name, field) in shared.iter().filter_map(Value::as_object).flatten() {
            variant["properties"][name] = field.clone();
        }
        let all =
            [required.as_ref(), variant.get("required")].into_iter().flatten().filter_map(Value::as_array);
        variant["required"] = all.flatten().cloned().collect();
        variant["title"] = variant["properties"]["type"]["const"].clone();
        variant["additionalProperties"] = false.into();
    }
    command
}

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Option<Value> {
    let (id, summary) = route.doc.title?;
    let mut parameters = Vec::new();
    for name in route.path.split('/').filter_map(|part| part.strip_circumfix('{', '}')) {
        let schema = path_schema(name)(generator);
        parameters.push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
    }
    for &(name, of) in route.parameters.iter().flatten() {
        parameters.push(query_parameter(name, &of(generator)));
    }
    for &(name, meaning, of) in &route.doc.headers {
        parameters
            .push(json!({"name": name, "in": "header", "description": meaning, "schema": of(generator)}));
    }
    let replies = route.doc.replies.iter();
    let content: Map<_, _> =
        replies.map(|&(media, of)| (media.into(), json!({"schema": of(generator)}))).collect();
    let status = route.doc.status;
    let refusal = json!({"$ref": "#/components/responses/Refusal"});
    let mut operation = json!({
        "operationId": id,
        "summary": summary,
        "parameters": parameters,
        "responses": {
            status.as_str(): {"description": status.canonical_reason(), "content": content},
            "4XX": refusal,
            "5XX": refusal,
        },
    });
    if let Some(of) = route.doc.body {
        operation["requestBody"] =
            json!({"required": true, "content": {reply::JSON: {"schema": of(generator)}}});
    }
    if route.access == Access::Public {
        operation["security"] = json!([]);
    }
    Some(operation)
}

fn path_schema(name: &str) -> SchemaOf {
    match name {
        "fabric" => SchemaGenerator::subschema_for::<FabricName>,
        "tenant" => SchemaGenerator::subschema_for::<TenantName>,
        "server" => SchemaGenerator::subschema_for::<ServerName>,
        "allocation" => SchemaGenerator::subschema_for::<AllocationId>,
        "finding" => SchemaGenerator::subschema_for::<FindingId>,
        _ => SchemaGenerator::subschema_for::<Name>,
    }
}

/// Describes the field `name` of `object`. A query has no null: an optional parameter is left out.
fn query_parameter(name: &str, object: &Schema) -> Value {
    let object = object.as_value();
    let field = &object["properties"][name];
    assert!(field.is_object(), "a route takes `{name}`, which its query type lacks");
    let mut schema = field["anyOf"].get(0).unwrap_or(field).clone();
    if let Some(kind) = schema["type"].get(0) {
        schema["type"] = kind.clone();
    }
    let required = object["required"].as_array().is_some_and(|names| names.contains(&name.into()));
    let mut parameter = json!({"name": name, "in": "query", "required": required, "schema": schema});
    if let Some(description) = field.get("description") {
        parameter["description"] = description.clone();
    }
    parameter
}
