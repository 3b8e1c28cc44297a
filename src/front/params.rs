//! Fills `${NAME}` in a job file's strings.

use std::collections::BTreeMap;

use crate::error::{Error, Result, nearest};

/// The language of a string, which decides how a value must be written to stay text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    Plain,
    Sql,
    Shell,
}

impl Language {
    /// The language of the strings at a place in the job file. `keys` leads there from the top, without list indexes.
    pub(super) fn at(keys: &[&str]) -> Self {
        match keys {
            ["stage", "map" | "combine" | "reduce", "command"] => Self::Shell,
            ["stage", "map" | "reduce" | "partition", ..] => Self::Sql,
            _ => Self::Plain,
        }
    }

    /// `value`, as it must be written after `before`.
    fn escape(self, before: &str, value: &str) -> String {
        let is_plain_word = !value.is_empty() && value.chars().all(|c| c.is_alphanumeric() || "-_./:=,@+".contains(c));
        match (self, self.open_quote(before)) {
            (Self::Sql, Some(quote)) => value.replace(quote, &String::from_iter([quote, quote])),
            // The quotes around it are closed for a word of its own, and opened again.
            (Self::Shell, quote) if !is_plain_word => {
                let quote = quote.map(String::from).unwrap_or_default();
                format!("{quote}'{}'{quote}", value.replace('\'', r"'\''"))
            }
            _ => value.to_owned(),
        }
    }

    fn open_quote(self, text: &str) -> Option<char> {
        let (mut open, mut characters) = (None, text.chars());
        while let Some(next) = characters.next() {
            match (open, next) {
                (None | Some('"'), '\\') if self == Self::Shell => drop(characters.next()),
                (None, '\'' | '"') => open = Some(next),
                _ => open = open.filter(|quote| *quote != next),
            }
        }
        open
    }
}

pub(super) fn fill(template: &str, language: Language, params: &BTreeMap<String, String>) -> Result<String> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            filled += &format!("{before}${{");
            rest = after;
            continue;
        }
        let (name, after) = after
            .split_once('}')
            .ok_or_else(|| Error::refused("`${` is not closed; write `$${` for those characters themselves"))?;
        let value = params.get(name).ok_or_else(|| {
            let hint = nearest(name, params.keys().map(String::as_str)).map(|given| format!(" (`{given}` was given)"));
            Error::refused(format!(
                "the parameter `{name}` is not set{}; pass --param {name}=VALUE",
                hint.unwrap_or_default()
            ))
        })?;
        filled += before;
        filled += &language.escape(&filled, value);
        rest = after;
    }
    Ok(filled + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_text_inside_quotes() {
        let params = BTreeMap::from([("who".to_owned(), "O'Brien ${n}".to_owned()), ("n".to_owned(), "3".to_owned())]);
        assert_eq!(
            fill("name = '${who}' AND n > ${n}", Language::Sql, &params).unwrap(),
            "name = 'O''Brien ${n}' AND n > 3"
        );
        assert_eq!(fill("it's/${who}/$${n}/$5", Language::Plain, &params).unwrap(), "it's/O'Brien ${n}/${n}/$5");
        for template in ["printf %s ${who}", "printf %s '${who}'", "printf %s \"${who}\""] {
            let printed = std::process::Command::new("sh")
                .args(["-c", &fill(template, Language::Shell, &params).unwrap()])
                .output();
            assert_eq!(printed.unwrap().stdout, b"O'Brien ${n}");
        }
        assert!(fill("${whom}", Language::Plain, &params).unwrap_err().to_string().contains("--param whom=VALUE"));
        assert!(fill("${who", Language::Plain, &params).is_err());
    }
}
