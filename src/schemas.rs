//! Keeps `schemas/` equal to what the Rust types say. `UPDATE_SCHEMAS=1 cargo test schemas` rewrites it.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::{JsonSchema, schema_for};

use crate::job::Job;
use crate::run::records::{Closed, Done, Failure, Heartbeat, Outcome, PlanRecord, Report, Sealed, Verdict};
use crate::store::record::Versioned;
use crate::task::part::OpenUpload;

fn record<T: JsonSchema>(name: &str) -> (String, schemars::Schema) {
    let mut schema = schema_for!(Versioned<T>);
    schema.insert("title".to_owned(), name.into());
    schema.insert("description".to_owned(), schema_for!(T).get("description").cloned().unwrap());
    (name.to_owned(), schema)
}

#[test]
fn schemas_match_the_types() {
    let schemas = [
        ("job".to_owned(), schema_for!(Job)),
        record::<PlanRecord>("plan"),
        record::<Done>("done"),
        record::<Failure>("failed"),
        record::<Sealed>("sealed"),
        record::<Outcome>("outcome"),
        record::<Verdict>("verdict"),
        record::<Closed>("closed"),
        record::<Heartbeat>("worker"),
        record::<OpenUpload>("upload"),
        record::<Report>("report"),
    ];
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("schemas");
    let file = |(name, schema)| {
        (folder.join(format!("{name}.schema.json")), serde_json::to_string_pretty(&schema).unwrap() + "\n")
    };
    let expected = BTreeMap::from(schemas.map(file));
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        expected.iter().for_each(|(path, text)| std::fs::write(path, text).unwrap());
    }
    let paths = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let found: BTreeMap<_, _> = paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect();
    assert!(found == expected, "schemas/ is out of date; run UPDATE_SCHEMAS=1 cargo test schemas");
}
