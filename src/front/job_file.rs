//! Reads a job file, and points at the place in it that an error is about.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::params::{Language, fill};
use crate::error::{Error, ErrorKind, Result, excerpt, unknown, without_password};
use crate::job::{Input, Job, OneOrMore};
use crate::mysql;
use crate::properties;
use crate::store::Location;

/// Far above any job, and below any data file that was named in its place.
const LARGEST_FILE: u64 = 4 << 20;

pub(crate) struct JobFile {
    path: PathBuf,
    text: String,
}

/// What the command line changes in a job file.
#[derive(Debug, Default)]
pub(crate) struct Overrides {
    pub params: BTreeMap<String, String>,
    pub inputs: Vec<String>,
    pub output: Option<String>,
    pub properties: Vec<(String, String)>,
}

impl JobFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let unreadable = |error| Error::refused(format!("cannot read the job file {}: {error}", path.display()));
        if std::fs::metadata(path).map_err(unreadable)?.len() > LARGEST_FILE {
            return Err(Error::refused(format!(
                "{} is too large for a job file; name the TOML file, and pass data with --input",
                path.display()
            )));
        }
        Ok(Self { path: path.to_owned(), text: std::fs::read_to_string(path).map_err(unreadable)? })
    }

    /// The job, with its parameters filled in and its paths made absolute.
    pub(crate) fn job(&self, overrides: &Overrides) -> Result<Job> {
        let mut root = DeTable::parse(&self.text).map_err(|error| self.explain(&error))?;
        let table = root.get_mut();
        remove_replaced_paths(table, overrides);
        for (key, value) in table.iter_mut() {
            self.fill_params(value, &[key.get_ref()], &overrides.params)?;
        }
        let mut properties = BTreeMap::new();
        if let Some(value) = table.remove("properties") {
            self.flatten_properties("", &value, &mut properties)?;
        }
        let mut job = Job::deserialize(toml::de::Deserializer::from(root)).map_err(|error| self.explain(&error))?;
        job.folder = self.path.parent().unwrap_or(Path::new("")).to_owned();
        job.properties = properties::merge(properties.into_iter().chain(overrides.properties.iter().cloned()));
        job.name = (job.name.or_else(|| job.properties.get("mapreduce.job.name").cloned()))
            .or_else(|| self.path.file_stem().map(|stem| stem.to_string_lossy().into_owned()));
        resolve_paths(&mut job, overrides).map_err(|error| self.locate(error))?;
        Ok(job)
    }

    fn fill_params(
        &self,
        value: &mut Spanned<DeValue>,
        keys: &[&str],
        params: &BTreeMap<String, String>,
    ) -> Result<()> {
        let start = value.span().start;
        match value.get_mut() {
            DeValue::String(text) => {
                *text = fill(text, Language::at(keys), params).map_err(|error| self.point_at(start, error))?.into()
            }
            DeValue::Array(items) => items.iter_mut().try_for_each(|item| self.fill_params(item, keys, params))?,
            DeValue::Table(table) => {
                for (key, value) in table.iter_mut() {
                    self.fill_params(value, &[keys, &[key.get_ref()]].concat(), params)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// TOML reads a property's dotted name as nested tables, unless it is in quotes.
    fn flatten_properties(
        &self,
        name: &str,
        value: &Spanned<DeValue>,
        properties: &mut BTreeMap<String, String>,
    ) -> Result<()> {
        let text = match value.get_ref() {
            DeValue::Table(table) => {
                let inner = |key: &str| if name.is_empty() { key.to_owned() } else { format!("{name}.{key}") };
                return table
                    .iter()
                    .try_for_each(|(key, value)| self.flatten_properties(&inner(key.get_ref()), value, properties));
            }
            DeValue::String(text) if !name.is_empty() => text.to_string(),
            DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_) if !name.is_empty() => {
                self.text[value.span()].replace('_', "")
            }
            _ => {
                return Err(self.point_at(
                    value.span().start,
                    Error::refused("a property is a name with a string, a number or a boolean"),
                ));
            }
        };
        properties.insert(name.to_owned(), text);
        Ok(())
    }

    /// Adds the place of the key that a refusal names, or of the nearest one above it that is written.
    pub(crate) fn locate(&self, error: Error) -> Error {
        let (Some(key), ErrorKind::Refused, Ok(root)) = (error.job_key(), error.kind(), DeTable::parse(&self.text))
        else {
            return error;
        };
        let root = Spanned::new(root.span(), DeValue::Table(root.into_inner()));
        let (mut value, mut start) = (&root, None);
        for step in key.split('.') {
            let Some(inner) = value.get_ref().get(step).or_else(|| value.get_ref().get(step.parse::<usize>().ok()?))
            else {
                break;
            };
            (value, start) = (inner, Some(inner.span().start));
        }
        start.map_or(error.clone(), |start| self.point_at(start, error))
    }

    fn point_at(&self, offset: usize, error: Error) -> Error {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line_start = before.rfind('\n').map_or(0, |line_end| line_end + 1);
        let (line, column) = (before.matches('\n').count() + 1, before[line_start..].chars().count() + 1);
        let text =
            excerpt(without_password(self.text[line_start..].lines().next().unwrap_or_default().trim()).as_bytes());
        let message = format!("{}:{line}:{column}: {error}\n  {line} | {text}", self.path.display());
        error.with_message(message)
    }

    fn explain(&self, error: &toml::de::Error) -> Error {
        // serde words these as: unknown field `x`, expected one of `a`, `b`
        let (message, quoted) = (error.message(), error.message().split('`').skip(1).step_by(2).collect::<Vec<_>>());
        let refusal = match (message.split('`').next(), quoted.split_first()) {
            (Some("unknown field "), Some((name, valid))) => unknown("key", name, valid.iter().copied()),
            (Some("unknown variant "), Some((name, valid))) => unknown("value", name, valid.iter().copied()),
            (Some("invalid type: map, expected a sequence"), _) => {
                Error::refused("a list is needed here; a stage starts with [[stage]], in double brackets")
            }
            _ => Error::refused(
                message
                    .replace("a sequence", "a list in [brackets]")
                    .replace("a nonzero u64", "a number above 0")
                    .replace("a nonzero u32", "a number above 0"),
            ),
        };
        self.point_at(error.span().map_or(0, |span| span.start), refusal)
    }
}

/// The job's own paths start at its folder, and those of the command line at the current one.
fn resolve_paths(job: &mut Job, overrides: &Overrides) -> Result<()> {
    let (folder, here) = (job.folder.as_path(), Path::new(""));
    let resolve = |paths: &[String], base: &Path| {
        paths
            .iter()
            .map(|path| Ok(Location::parse(path, base)?.to_string()))
            .collect::<Result<Vec<_>>>()
            .map(OneOrMore::Many)
    };
    let named = job.inputs.iter_mut().map(|(name, input)| (format!("inputs.{name}"), input));
    for (key, input) in job.input.iter_mut().map(|input| ("input".to_owned(), input)).chain(named) {
        input.path = resolve(input.path.as_slice(), folder).map_err(|error| error.at(format!("{key}.path")))?;
        let manifest = input.manifest.as_ref().map(|path| Location::parse(path, folder).map(String::from));
        input.manifest = manifest.transpose().map_err(|error| error.at(format!("{key}.manifest")))?;
    }
    if !overrides.inputs.is_empty() {
        let input = match job.inputs.len() {
            0 => job.input.get_or_insert_with(Input::default),
            1 => &mut job.inputs[0],
            _ => {
                return Err(Error::refused(
                    "--input cannot tell which of several inputs is meant; put `${NAME}` in their paths, and pass --param",
                ));
            }
        };
        (input.path, input.manifest) = (resolve(&overrides.inputs, here)?, None);
    }
    let output = |path: &String, base| {
        if mysql::is_url(path) { Ok(path.clone()) } else { Location::parse(path, base).map(String::from) }
    };
    job.output.path = match (&overrides.output, &job.output.path) {
        (Some(path), _) => Some(output(path, here)?),
        (None, path) => {
            path.as_ref().map(|path| output(path, folder)).transpose().map_err(|error| error.at("output.path"))?
        }
    };
    Ok(())
}

/// A path that the command line replaces need not have its parameters set.
fn remove_replaced_paths(root: &mut DeTable, overrides: &Overrides) {
    let remove = |section: &mut Spanned<DeValue>, keys: &[&str]| {
        if let DeValue::Table(section) = section.get_mut() {
            keys.iter().for_each(|key| drop(section.remove(*key)));
        }
    };
    let replaces_input = !overrides.inputs.is_empty();
    for (key, section) in root.iter_mut() {
        match &**key.get_ref() {
            "input" if replaces_input => remove(section, &["path", "manifest"]),
            "inputs" if replaces_input && let DeValue::Table(inputs) = section.get_mut() => {
                inputs.iter_mut().for_each(|(_, input)| remove(input, &["path", "manifest"]))
            }
            "output" if overrides.output.is_some() => remove(section, &["path"]),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, overrides: &Overrides) -> Result<Job> {
        JobFile { path: "/jobs/job.toml".into(), text: text.to_owned() }.job(overrides)
    }

    #[test]
    fn a_name_of_the_users_does_not_change_how_a_parameter_is_quoted() {
        let text = r#"
            inputs.command.path = "${p}"
            properties.my.command = "${p}"
            properties.my.map.title = "'${p}'"

            [[stage]]
            map.count.command = "name = '${p}'"
            map.command = "grep ${p}"
        "#;
        let params = BTreeMap::from([("p".to_owned(), "it's".to_owned())]);
        let job = read(text, &Overrides { params, ..Overrides::default() }).unwrap();
        assert_eq!(job.inputs["command"].path.as_slice(), ["/jobs/it's"]);
        assert_eq!([&job.properties["my.command"], &job.properties["my.map.title"]], ["it's", "'it's'"]);
        assert_eq!(job.stages[0].map.count["command"], "name = 'it''s'");
        assert_eq!(job.stages[0].map.command.as_deref(), Some(r"grep 'it'\''s'"));
    }

    #[test]
    fn a_replaced_path_need_not_have_its_parameters() {
        let overrides = Overrides { inputs: vec!["/in".into()], output: Some("/out".into()), ..Overrides::default() };
        for key in ["input.path", "input.manifest", "inputs.logs.path", "inputs.logs.manifest", "output.path"] {
            let job = read(&format!("{key} = '${{unset}}'"), &overrides).unwrap();
            assert_eq!(job.input_at(0).path.as_slice(), ["/in"], "{key}");
            assert_eq!(job.output.path.as_deref(), Some("/out"), "{key}");
        }
        assert!(read("output.manifest = 'x'", &overrides).unwrap_err().to_string().contains("unknown key `manifest`"));
    }
}
