//! The built-in mappers, combiners and reducers, all written in SQL.

pub(crate) mod aggregate;
mod checked;
mod groups;
pub(crate) mod map;
pub(crate) mod sql;
mod sum;
pub(crate) mod syntax;
mod words;
