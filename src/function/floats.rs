//! Makes every NaN equal, and above all numbers, in comparisons. Arrow orders NaNs by their bits, so the
//! negative one that `0.0 / 0.0` gives on some processors would be below everything.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, DataFusionError, Result};
use datafusion_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::columns::map_leaves;
use crate::shuffle::order::canonical;

const COMPARING_FUNCTIONS: [&str; 18] = [
    "greatest",
    "least",
    "nullif",
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_position",
    "array_positions",
    "array_sort",
    "array_distinct",
    "array_min",
    "array_max",
    "array_union",
    "array_intersect",
    "array_except",
    "array_remove",
    "array_remove_n",
    "array_remove_all",
];

/// Gives one comparison canonical operands.
pub(super) fn rewrite(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let wrap = |operand: Expr| {
        let mut has_floats = false;
        map_leaves(&operand.get_type(columns)?, &mut |leaf| {
            has_floats |= leaf.is_floating();
            leaf.clone()
        });
        Ok(if has_floats {
            ScalarUDF::from(Canonical(Signature::any(1, Volatility::Immutable))).call(vec![operand])
        } else {
            operand
        })
    };
    let compares = match &expr {
        Expr::BinaryExpr(binary) => {
            matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
        }
        Expr::ScalarFunction(call) => COMPARING_FUNCTIONS.contains(&call.name()),
        other => matches!(other, Expr::Between(_) | Expr::InList(_)),
    };
    match expr {
        Expr::Case(mut case) if case.expr.is_some() => {
            for operand in case.expr.iter_mut().chain(case.when_then_expr.iter_mut().map(|(when, _)| when)) {
                **operand = wrap(std::mem::take(operand))?;
            }
            Ok(Transformed::yes(Expr::Case(case)))
        }
        _ if compares => expr.map_children(|operand| wrap(operand).map(Transformed::yes)),
        _ => Ok(Transformed::no(expr)),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Canonical(Signature);

impl ScalarUDFImpl for Canonical {
    fn name(&self) -> &str {
        "canonical"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        Ok(operands[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = canonical(&call.args[0].to_array(call.number_rows)?);
        values.map(ColumnarValue::Array).map_err(|error| DataFusionError::External(error.into()))
    }
}
