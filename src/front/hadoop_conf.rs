//! Hadoop's configuration: its XML files, and the `${name}` references in its values.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::properties::{self, Properties};

/// Fills `${name}` from the other properties and `${env.NAME}` from the environment. An unknown name stays.
pub(super) fn expand(value: &str, properties: &Properties) -> Result<String> {
    const MOST_DEPTH: usize = 20;
    static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{([^}$ ]+)\}").expect("the pattern is valid"));
    let look_up = |name: &str| match name.strip_prefix("env.") {
        Some(variable) => {
            let (variable, default) =
                variable.split_once('-').map_or((variable, None), |(name, default)| (name, Some(default)));
            let set = std::env::var(variable.trim_end_matches(':')).ok();
            set.filter(|value| !(value.is_empty() && variable.ends_with(':'))).or(default.map(str::to_owned))
        }
        None => (properties.get(properties::names_of(name)[0]).cloned())
            .or_else(|| std::env::var("USER").ok().filter(|_| name == "user.name")),
    };
    let mut value = value.to_owned();
    for _ in 0..MOST_DEPTH {
        let filled =
            NAME.replace_all(&value, |found: &Captures| look_up(&found[1]).unwrap_or_else(|| found[0].to_owned()));
        if filled == value {
            return Ok(value);
        }
        value = Some(filled.into_owned()).filter(|value| value.len() < 1 << 20).ok_or_else(circular)?;
    }
    Err(circular())
}

fn circular() -> Error {
    Error::refused("its `${...}` names lead back to themselves; write the value out")
}

/// The properties in an XML file. As in Hadoop, one with an empty value is not set.
pub(super) fn read(path: &str) -> Result<Vec<(String, String)>> {
    #[derive(Deserialize)]
    struct Configuration {
        #[serde(default)]
        property: Vec<Property>,
        include: Option<serde::de::IgnoredAny>,
    }
    #[derive(Deserialize)]
    struct Property {
        #[serde(alias = "@name")]
        name: String,
        #[serde(alias = "@value")]
        value: Option<String>,
    }
    let unreadable =
        |problem: &dyn std::fmt::Display| Error::refused(format!("cannot read the configuration {path}: {problem}"));
    let text = std::fs::read_to_string(path).map_err(|error| unreadable(&error))?;
    let configuration: Configuration = quick_xml::de::from_str(&text).map_err(|error| unreadable(&error))?;
    if configuration.include.is_some() {
        return Err(unreadable(&"it includes another file; pass each with its own -conf"));
    }
    let set = configuration
        .property
        .into_iter()
        .filter_map(|Property { name, value }| Some((name.trim().to_owned(), value.filter(|it| !it.is_empty())?)));
    Ok(set.collect())
}
