//! Properties as the values that Streaming makes of them.

use super::Classes;
use super::fields::Fields;
use super::wire::{Giving, Mode, Taking};
use crate::error::{Error, Result, unknown};
use crate::format::sequence::Writable;
use crate::properties::{self, Properties};

pub(super) const KEY_SEPARATOR: &str = "mapreduce.map.output.key.field.separator";

#[derive(Clone, Copy)]
pub(crate) struct Configuration<'a>(pub &'a Properties);

impl<'a> Configuration<'a> {
    pub(super) fn get(self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(String::as_str)
    }

    /// Hadoop's tasks never see an empty value.
    pub(super) fn separator(self, name: &str) -> &'a str {
        self.get(name).filter(|text| !text.is_empty()).unwrap_or("\t")
    }

    pub(super) fn switch(self, name: &str, default: bool) -> Result<bool> {
        Ok(properties::switch(self.0, name)?.unwrap_or(default))
    }

    pub(crate) fn number(self, name: &str) -> Result<Option<i64>> {
        let parse = |text: &str| text.trim().parse().map_err(|_| properties::invalid(name, text, "a whole number"));
        self.get(name).map(parse).transpose()
    }

    pub(super) fn mode(self, name: &str) -> Result<Mode> {
        let modes = [
            ("text", Mode::Text),
            ("keyonlytext", Mode::KeyOnlyText),
            ("rawbytes", Mode::RawBytes),
            ("typedbytes", Mode::TypedBytes),
        ];
        let text = self.get(name).unwrap_or("text");
        let found = modes.iter().find(|(known, _)| known.eq_ignore_ascii_case(text)).map(|(_, mode)| *mode);
        found.ok_or_else(|| unknown("mode", text, modes.map(|(known, _)| known)).during(name))
    }

    /// `step` is `map` or `reduce`.
    pub(super) fn taking(self, step: &str) -> Result<Taking> {
        Ok(Taking {
            mode: self.mode(&format!("stream.{step}.output"))?,
            separator: self.separator(&format!("stream.{step}.output.field.separator")).into(),
            key_fields: self.number(&format!("stream.num.{step}.output.key.fields"))?.unwrap_or(1).max(1) as usize,
        })
    }

    pub(super) fn giving(self, step: &str, classes: Classes) -> Result<Giving> {
        let separator = Some(self.separator(&format!("stream.{step}.input.field.separator")).into());
        Ok(Giving { mode: self.mode(&format!("stream.{step}.input"))?, classes, separator })
    }

    /// `owner` is `map` or `job`.
    pub(super) fn classes(self, owner: &str, defaults: Classes) -> Result<Classes> {
        let [key, value] = [0, 1].map(|side| {
            let name = format!("mapreduce.{owner}.output.{}.class", ["key", "value"][side]);
            self.get(&name).map_or(Ok(defaults[side]), |class| {
                let unsupported = || {
                    Error::refused(format!("{name} is {class}, which is not supported; use org.apache.hadoop.io.Text"))
                };
                Writable::of_class(class.trim()).map(Writable::unchecked).ok_or_else(unsupported)
            })
        });
        Ok([key?, value?])
    }

    pub(super) fn fields(self, options: &str) -> Result<Option<Fields>> {
        Fields::parse(self.get(options).unwrap_or_default(), self.separator(KEY_SEPARATOR))
            .map_err(|error| error.during(options))
    }
}
