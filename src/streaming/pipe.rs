//! A Streaming command as a mapper, combiner or reducer.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::record_schema;
use super::wire::{Giving, Taking, Wire};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::job::Shipped;
use crate::operator::{Emit, Function, Operator, Reduction, SortedInput};
use crate::program::{Archives, Launch, Running, label};
use crate::properties;

pub(crate) struct Pipe {
    pub(super) launch: Launch,
    pub(super) giving: Giving,
    pub(super) taking: Taking,
    /// The job's properties become variables, whose values are cut to this length.
    pub(super) longest_value: usize,
    /// Variables that are set after those.
    pub(super) overrides: Vec<(String, String)>,
}

/// Words end at a space or a quote, and nothing else is special. There is no shell.
fn split_words(command: &str) -> Vec<&str> {
    let (mut words, mut rest) = (Vec::new(), command);
    while let Some(first) = rest.chars().next() {
        let (word, after) = match first {
            '\'' | '"' => rest[1..].split_once(first).unwrap_or((&rest[1..], "")),
            ' ' => ("", &rest[1..]),
            _ => rest.split_at(rest.find([' ', '\'', '"']).unwrap_or(rest.len())),
        };
        words.extend((!word.is_empty()).then_some(word));
        rest = after;
    }
    words
}

/// How to start `command`, in which a shipped file may have its name or its original path.
pub(super) fn launch(role: &str, command: &str, files: &[Shipped], archives: &Arc<Archives>) -> Result<Launch> {
    let in_folder = |word: &str| {
        let is_named =
            |file: &&Shipped| file.path.trim_start_matches("./") == word.trim_start_matches("./") && word.contains('/');
        let is_shadowed = files.iter().any(|file| file.name == word.trim_start_matches("./"));
        files.iter().find(is_named).filter(|_| !is_shadowed).map_or(word.to_owned(), |file| format!("./{}", file.name))
    };
    let words: Vec<String> = split_words(command).into_iter().map(in_folder).collect();
    if words.is_empty() {
        return Err(Error::refused(format!("the {role}'s command is empty")));
    }
    // The working folder comes before the PATH. The shell only finds the program, and runs one with no `#!` line.
    const FIND: &str = r#"if [ -f "./$0" ] && [ "${0#/}" = "$0" ]; then exec "./$0" "$@"; else exec "$0" "$@"; fi"#;
    Ok(Launch { arguments: words, archives: Some(archives.clone()), ..Launch::new(label(role, command), FIND) })
}

impl Pipe {
    fn start_process(&self, context: &Context, has_input: bool) -> Result<Running> {
        let mut environment = BTreeMap::new();
        for (name, value) in context.properties() {
            let value = &value[..value.floor_char_boundary(self.longest_value)];
            let variable = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            environment.extend(properties::names_of(name).into_iter().map(|name| (variable(name), value.to_owned())));
        }
        environment.extend(self.overrides.iter().cloned());
        let reporter_prefix = self.launch.reporter_prefix.clone().filter(|_| has_input);
        let launch = Launch { environment, reporter_prefix, ..self.launch.clone() };
        let wire = Wire::new(self.giving.clone(), self.taking.clone(), launch.label.clone());
        Running::start(&launch, Box::new(wire), context)
    }
}

impl Function for Pipe {
    fn schema(&self) -> SchemaRef {
        record_schema()
    }

    fn start(self: Arc<Self>, context: &Context) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.start_process(context, true)?))
    }
}

impl Reduction for Pipe {
    fn schema(&self) -> SchemaRef {
        record_schema()
    }

    fn run(&self, input: SortedInput, context: &Context, emit: Emit) -> Result<()> {
        let mut input = input.peekable();
        let has_input = input.peek().is_some();
        let mut running = self.start_process(context, has_input)?;
        input.try_for_each(|sorted| running.push(sorted?.rows, emit))?;
        // Hadoop runs a reducer that gets no records too, but drops all that it gives.
        running.finish(&mut |rows| if has_input { emit(rows) } else { Ok(()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_ends_a_word_and_a_backslash_is_literal() {
        assert_eq!(split_words(r#"a'b c'd  '' "it's" x\ y 'open"#), ["a", "b c", "d", "it's", "x\\", "y", "open"]);
    }
}
