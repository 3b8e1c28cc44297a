//! The type of a JSON column, guessed from its values. Values of several kinds make it text, which holds any.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use indexmap::IndexMap;

use crate::columns::json::{Cursor, Invalid, from_scalars, from_texts_with};
use crate::columns::parse::Misfit;
use crate::format::cells::guess::{self, Guess};

/// An object with more keys than this is a map by another name.
const MOST_MEMBERS: usize = 500;
/// Parquet's readers and Arrow's give up at not much more than this.
const MOST_DEPTH: usize = 20;

#[derive(Debug, Clone, Default)]
pub(super) enum Shape {
    #[default]
    Unknown,
    /// Booleans or numbers.
    Literal(Guess),
    List(Box<Shape>),
    Object(IndexMap<String, Shape>),
    Text,
}

impl Shape {
    /// Takes the text of a value that is not null.
    pub(super) fn observe(&mut self, value: &str, depth: usize) {
        let first = value.as_bytes()[0];
        if let Self::Unknown = self {
            *self = match first {
                b'[' => Self::List(Box::default()),
                b'{' => Self::Object(IndexMap::new()),
                _ => Self::Literal(Guess::default()),
            };
        }
        let fits = match (&mut *self, first) {
            (Self::Text, _) | (_, b'"') | (Self::Literal(_), b'[' | b'{') => false,
            (Self::Literal(guess), _) => {
                guess.observe(value.as_bytes());
                true
            }
            _ if depth == MOST_DEPTH => false,
            (Self::List(item), b'[') => Cursor::new(value)
                .elements(|value| value.into_iter().for_each(|it| item.observe(it, depth + 1)))
                .is_ok(),
            (Self::Object(members), b'{') => {
                observe_members(members, value, depth + 1) && members.len() <= MOST_MEMBERS
            }
            _ => false,
        };
        if !fits {
            *self = Self::Text;
        }
    }

    pub(super) fn data_type(&self) -> DataType {
        let inner = |shape: &Shape| crate::columns::stored_type(&shape.data_type());
        match self {
            Self::Unknown => DataType::Null,
            Self::Literal(guess) => guess.data_type(),
            Self::List(item) => DataType::new_list(inner(item), true),
            Self::Object(members) if !members.is_empty() => {
                DataType::Struct(members.iter().map(|(name, shape)| Field::new(name, inner(shape), true)).collect())
            }
            Self::Object(_) | Self::Text => DataType::Utf8View,
        }
    }
}

/// False if the object has a key twice.
pub(super) fn observe_members(members: &mut IndexMap<String, Shape>, object: &str, depth: usize) -> bool {
    let mut found = Vec::new();
    let position = |key: &str| {
        let add = |members: &mut IndexMap<String, Shape>| members.insert_full(key.to_owned(), Shape::Unknown).0;
        Ok::<_, Invalid>(members.get_index_of(key).unwrap_or_else(|| add(members)))
    };
    let is_valid = Cursor::new(object).members(position, |position, value| found.push((position, value))).is_ok();
    for (position, value) in &found {
        value.iter().for_each(|value| members[*position].observe(value, depth));
    }
    found.sort_unstable_by_key(|(position, _)| *position);
    is_valid && found.windows(2).all(|pair| pair[0].0 != pair[1].0)
}

/// Reads values as the nested type that was guessed, which none may lose anything to.
pub(super) fn parse(values: &[Option<&str>], data_type: &DataType) -> Result<ArrayRef, Misfit> {
    from_texts_with(values, data_type, &|values, data_type| match data_type.is_string() {
        true => from_scalars(values, data_type, crate::columns::parse::parse_strings),
        false => guess::parse_strings(values, data_type).map_err(|row| Misfit { row, problem: String::new() }),
    })
}
