//! Parses the SQL fragments of a job, and ties their names to columns.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use arrow::compute::SortOptions;
use arrow::datatypes::{Field, Schema};
use datafusion_sql::sqlparser::ast::{self, Expr, FunctionArguments, Ident, SelectItem, visit_expressions_mut};
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::parser::{Parser, ParserError};
use datafusion_sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::columns::names;
use crate::error::{Error, Result, excerpt, unknown};
use crate::format::columns::{find_name, is_virtual};
use crate::shuffle::order::SortColumn;

/// Longer expressions could nest deeply enough to exhaust a thread's stack. Values in a list do not count.
const MOST_PARTS: usize = 2000;

fn tokens(text: &str) -> Vec<Token> {
    Tokenizer::new(&GenericDialect, text).tokenize().unwrap_or_default()
}

fn parse<T>(text: &str, rule: impl FnOnce(&mut Parser) -> Result<T, ParserError>) -> Result<T> {
    let is_part = |token: &Token| {
        !matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens(text).into_iter().filter(is_part).count() > MOST_PARTS {
        return Err(Error::refused(format!(
            "the expression has over {MOST_PARTS} names and operators; use IN, a join, or several stages"
        )));
    }
    let parsed = Parser::new(&GenericDialect).try_with_sql(text).and_then(|mut parser| {
        let value = rule(&mut parser)?;
        parser.expect_token(&Token::EOF).map(|_| value)
    });
    parsed.map_err(|error| {
        Error::refused(format!(
            "cannot parse `{}`: {}",
            excerpt(text.as_bytes()),
            error.to_string().trim_start_matches("sql parser error: ")
        ))
    })
}

pub(super) fn parse_type(text: &str) -> Result<ast::DataType> {
    parse(text, |parser| parser.parse_data_type())
}

/// The position of the column that `name` means.
pub(crate) fn resolve(schema: &Schema, name: &str) -> Result<usize> {
    find_name(names(schema), name).ok_or_else(|| unknown("column", name, names(schema)))
}

/// One entry of a list such as `map.select`.
pub(super) enum Item {
    /// `*`
    Everything,
    Named(String, Box<Expr>),
}

/// Parses an expression with an optional `AS name`. Without one, it is named by its column or its text.
pub(super) fn parse_item(text: &str, schema: &Schema) -> Result<Item> {
    let text = text.trim();
    // A column's name needs no quotes when it stands alone, whatever is in it.
    let (mut expr, alias) = if text != "*" && names(schema).any(|name| name == text) {
        (Expr::Identifier(Ident::new(text)), None)
    } else {
        match parse(text, |parser| parser.parse_select_item())? {
            SelectItem::UnnamedExpr(expr) => (expr, None),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias.value)),
            _ if text == "*" => return Ok(Item::Everything),
            _ => {
                return Err(Error::refused(format!("`{text}` is not supported; write `*` alone, or list the columns")));
            }
        }
    };
    resolve_names(&mut expr, schema)?;
    let name = alias
        .unwrap_or_else(|| if let Expr::Identifier(column) = &expr { column.value.clone() } else { text.to_owned() });
    Ok(Item::Named(name, Box::new(expr)))
}

pub(super) fn parse_condition(text: &str, schema: &Schema) -> Result<Expr> {
    let mut expr = parse(text, |parser| parser.parse_expr())?;
    resolve_names(&mut expr, schema)?;
    Ok(expr)
}

/// The parts of a condition that must all be true; none if it does not parse.
pub(super) fn conjuncts(text: &str) -> Vec<Expr> {
    let (mut open, mut parts) = (Vec::from_iter(parse(text, |parser| parser.parse_expr())), Vec::new());
    while let Some(expr) = open.pop() {
        match expr {
            Expr::BinaryOp { left, op: ast::BinaryOperator::And, right } => open.extend([*left, *right]),
            Expr::Nested(inner) => open.push(*inner),
            other => parts.push(other),
        }
    }
    parts
}

/// Spells each column as the schema does.
fn resolve_names(expr: &mut Expr, schema: &Schema) -> Result<()> {
    let outcome = visit_expressions_mut(expr, |expr| {
        if matches!(expr, Expr::Function(function) if function.over.is_some()) {
            return ControlFlow::Break(Error::refused(
                "window functions are not supported; use `key` and `order`, with `reduce.first` or a reducer",
            ));
        }
        // The parser takes words such as `user` for functions.
        if let Expr::Function(function) = expr
            && function.args == FunctionArguments::None
            && find_name(names(schema), &function.name.to_string()).is_some()
        {
            *expr = Expr::Identifier(Ident::new(function.name.to_string()));
        }
        let name = match expr {
            Expr::Identifier(name) => name,
            Expr::CompoundIdentifier(path) => &mut path[0],
            _ => return ControlFlow::Continue(()),
        };
        match resolve(schema, &name.value) {
            Ok(position) => *name = Ident::with_quote('"', schema.field(position).name()),
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    });
    outcome.break_value().map_or(Ok(()), Err)
}

/// Parses a column's name with an optional direction and place for nulls, which go last by default.
pub(crate) fn parse_sort_column(text: &str, schema: &Schema) -> Result<SortColumn> {
    let (name, options) = match find_name(names(schema), text) {
        Some(_) => (text.to_owned(), SortOptions { descending: false, nulls_first: false }),
        None => split_sort_column(text),
    };
    let index = resolve(schema, &name).map_err(|error| match name.contains(['(', '+', '|', '*', '/', '%']) {
        true => Error::refused(format!(
            "`{name}` is not a column; compute it in `map.select`, name it with AS, and use that name"
        )),
        false => error,
    })?;
    Ok(SortColumn { index, options })
}

fn split_sort_column(text: &str) -> (String, SortOptions) {
    let mut rest = text.trim();
    let mut ends_with = |words: &[&str]| {
        let strip = |rest: &'_ str, word: &&str| {
            let (before, last) = rest.rsplit_once(char::is_whitespace)?;
            last.eq_ignore_ascii_case(word).then_some(before.trim_end().len())
        };
        let shorter = words.iter().rev().try_fold(rest, |rest, word| Some(&rest[..strip(rest, word)?]));
        rest = shorter.unwrap_or(rest);
        shorter.is_some()
    };
    let nulls_first = !ends_with(&["NULLS", "LAST"]) && ends_with(&["NULLS", "FIRST"]);
    let descending = !ends_with(&["ASC"]) && ends_with(&["DESC"]);
    let quoted = rest.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    (quoted.map_or_else(|| rest.to_owned(), |name| name.replace("\"\"", "\"")), SortOptions { descending, nulls_first })
}

/// The columns that some part of a job may read. It errs towards too many, which costs only time.
#[derive(Debug, Clone, Default)]
pub(crate) struct Needed {
    /// Whether every real column is needed. One such as `_file` is needed only if it is named.
    all: bool,
    /// In lower case.
    names: BTreeSet<String>,
}

impl Needed {
    pub(crate) fn includes(&self, column: &Field) -> bool {
        (self.all && !is_virtual(column)) || self.names.contains(&column.name().to_lowercase())
    }

    /// The positions of the needed columns.
    pub(crate) fn positions(&self, schema: &Schema) -> Vec<usize> {
        (0..schema.fields().len()).filter(|position| self.includes(schema.field(*position))).collect()
    }

    pub(crate) fn and_all(self) -> Self {
        Self { all: true, ..self }
    }

    pub(crate) fn or(self, other: &Self) -> Self {
        Self { all: self.all || other.all, names: &self.names | &other.names }
    }

    /// Adds every name in some SQL fragments.
    pub(crate) fn and<'a>(mut self, fragments: impl IntoIterator<Item = &'a String>) -> Self {
        for text in fragments {
            let words = tokens(text)
                .into_iter()
                .filter_map(|token| if let Token::Word(word) = token { Some(word.value) } else { None });
            let whole = [text.clone(), text.trim().to_owned(), split_sort_column(text).0];
            self.names.extend(words.chain(whole).map(|name| name.to_lowercase()));
        }
        self
    }
}
