//! Fills `${NAME}` in a job file's strings.

use std::collections::BTreeMap;

use crate::error::{Error, Result, nearest};

/// The language of a string, which decides how a value must be written to stay text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    Plain,
    Sql,
}

impl Language {
    /// The language of the strings under a key.
    pub(super) fn under(self, key: &str) -> Self {
        if ["map", "reduce", "partition"].contains(&key) { Self::Sql } else { self }
    }

    /// `value`, as it must be written after `before`.
    fn escape(self, before: &str, value: &str) -> String {
        let toggle = |open: Option<char>, next: char| match open {
            None => ['\'', '"'].contains(&next).then_some(next),
            Some(quote) => (next != quote).then_some(quote),
        };
        match (self, before.chars().fold(None, toggle)) {
            (Self::Sql, Some(quote)) => value.replace(quote, &String::from_iter([quote, quote])),
            _ => value.to_owned(),
        }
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
        assert!(fill("${whom}", Language::Plain, &params).unwrap_err().to_string().contains("--param whom=VALUE"));
        assert!(fill("${who", Language::Plain, &params).is_err());
    }
}
