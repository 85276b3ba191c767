//! The results of release 0.1.0, where they have been corrected since.
//!
//! After a crash a job computes its latest rows again, and skips as many as its outputs already hold. If the server was
//! upgraded in between, those rows must come out as they did before, or others would be lost or repeated. Both plans of a
//! query have the same operators and slots, so one state fits either.

use super::{Graph, Plan};
use crate::eval::{Arithmetic, Expr, Function, Op, Type};

impl Plan {
    /// The same query with that release's results. None if that release could not compile it.
    pub(crate) fn as_first_release(&self) -> Option<Plan> {
        let graph = Graph {
            query: self.0.query.clone(),
            is_first_release: true,
            ..Graph::default()
        };
        super::plan(graph).ok()
    }
}

/// The expression with that release's rule for its outermost operation. Aggregates see to their own.
pub(super) fn uncorrected(mut expr: Expr) -> Expr {
    let cast = |target, value: Expr| Expr {
        op: Op::Cast(target),
        span: value.span,
        args: vec![value],
    };
    match expr.op {
        Op::Arithmetic(Arithmetic::BitAnd | Arithmetic::BitOr | Arithmetic::BitXor) => {
            return cast(Type::BigInt, expr);
        }
        Op::Call(Function::JsonParse) => {
            expr.args = expr
                .args
                .into_iter()
                .map(|json| cast(Type::Text, json))
                .collect()
        }
        Op::Call(Function::Stuff) => expr.op = Op::Call(Function::StuffOrNull),
        _ => {}
    }
    expr
}
