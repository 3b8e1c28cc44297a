//! Keeps timestamps in microseconds. DataFusion's own are in nanoseconds, which end in 2262.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::planner::TypePlanner;
use datafusion_expr::{Expr, ExprSchemable};
use datafusion_sql::sqlparser::ast;

const UTC: &str = "UTC";

/// Gives SQL's names for timestamps their meaning here.
#[derive(Debug)]
pub(super) struct Microseconds;

impl TypePlanner for Microseconds {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let zone = match sql_type {
            ast::DataType::Timestamp(None, ast::TimezoneInfo::Tz | ast::TimezoneInfo::WithTimeZone) => Some(UTC.into()),
            ast::DataType::Timestamp(None, _) | ast::DataType::Datetime(None) => None,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", DataType::Timestamp(TimeUnit::Microsecond, zone), true))))
    }
}

/// The zone, or lack of one, of an expression that is in nanoseconds.
fn nanosecond_zone(expr: &Expr, columns: &DFSchema) -> Option<Option<Arc<str>>> {
    match expr.get_type(columns) {
        Ok(DataType::Timestamp(TimeUnit::Nanosecond, zone)) => Some(zone),
        _ => None,
    }
}

/// Casts what a function such as `now()` gives, unless it was given nanoseconds or asked for them.
pub(super) fn rewrite_call(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::ScalarFunction(call) = &expr else { return Ok(Transformed::no(expr)) };
    let is_meant = || {
        ["to_timestamp_nanos", "arrow_cast", "get_field", "array_element"].contains(&call.name())
            || call.args.iter().any(|argument| nanosecond_zone(argument, columns).is_some())
    };
    let Some(zone) = nanosecond_zone(&expr, columns).filter(|_| !is_meant()) else { return Ok(Transformed::no(expr)) };
    let zone = zone.or_else(|| (call.name() == "now").then(|| UTC.into()));
    expr.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, zone), columns).map(Transformed::yes)
}

/// Changes a comparison in which coercion has cast every operand to nanoseconds, though none was in them.
pub(super) fn rewrite_comparison(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    let compares = match &expr {
        Expr::BinaryExpr(binary) => binary.op.negate().is_some(),
        other => matches!(other, Expr::Between(_) | Expr::InList(_)),
    };
    let is_widened = |operand: &Expr| match operand {
        Expr::Cast(cast) => {
            nanosecond_zone(operand, columns).is_some() && nanosecond_zone(&cast.expr, columns).is_none()
        }
        _ => false,
    };
    let stop_unless_widened =
        |operand: &Expr| Ok(if is_widened(operand) { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop });
    if !compares || expr.apply_children(stop_unless_widened)? == TreeNodeRecursion::Stop {
        return Ok(Transformed::no(expr));
    }
    expr.map_children(|operand| match (nanosecond_zone(&operand, columns), operand) {
        (Some(zone), Expr::Cast(cast)) => {
            cast.expr.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, zone), columns).map(Transformed::yes)
        }
        (_, other) => Ok(Transformed::no(other)),
    })
}
