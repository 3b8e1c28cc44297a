//! Integer arithmetic that fails on overflow, where DataFusion's wraps around.

use arrow::compute::kernels::numeric;
use arrow::datatypes::DataType;
use datafusion_common::tree_node::Transformed;
use datafusion_common::{DFSchema, Result, ScalarValue};
use datafusion_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};

/// Replaces one operation on integers, whose types are already coerced, by its checked form.
pub(super) fn rewrite(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    let is_arithmetic = matches!(
        &expr,
        Expr::Negative(_)
            | Expr::BinaryExpr(BinaryExpr { op: Operator::Plus | Operator::Minus | Operator::Multiply, .. })
    );
    if !is_arithmetic || !expr.get_type(columns)?.is_integer() {
        return Ok(Transformed::no(expr));
    }
    let (operator, operands) = match expr {
        // The difference of two dates is an integer too.
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if left.get_type(columns)?.is_integer() => {
            (op, vec![*left, *right])
        }
        Expr::Negative(operand) => {
            (Operator::Minus, vec![lit(ScalarValue::new_zero(&operand.get_type(columns)?)?), *operand])
        }
        other => return Ok(Transformed::no(other)),
    };
    let function =
        Checked { operator, name: format!("checked {operator}"), signature: Signature::any(2, Volatility::Immutable) };
    Ok(Transformed::yes(ScalarUDF::from(function).call(operands)))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operator: Operator,
    name: String,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        &self.name
    }

    /// The default spells out the operands, which makes planning a long sum take cubic time.
    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.name.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        Ok(operands[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let operation = match self.operator {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            _ => numeric::mul,
        };
        let operand = |index: usize| call.args[index].to_array(call.number_rows);
        Ok(ColumnarValue::Array(operation(&operand(0)?, &operand(1)?)?))
    }
}
