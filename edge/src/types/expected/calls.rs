//! The calls that a task expects.

use edgeval_models::chat::ToolCall;
use serde_json::json;

use super::align;
use super::value::ExpectedValue;

/// The calls that solve a task.
#[derive(Clone, Debug, Default)]
pub struct ExpectedCalls {
    /// A tool and its arguments, in any order.
    pub calls: Vec<(String, ExpectedValue)>,
    /// Tools that may be called at will, such as those that look things up.
    pub free: Vec<String>,
    /// Whether some call must be made, though none in particular.
    pub needs_a_call: bool,
}

impl ExpectedCalls {
    /// Whether the tool may be called at will.
    pub fn is_free(&self, tool: &str) -> bool {
        self.free.iter().any(|free| free == tool)
    }

    /// Whether each expected call is among these, and only free ones are beside them.
    pub fn is_met_by(&self, calls: &[&ToolCall]) -> bool {
        // Those that must be paired go first, since a pairing once made is never lost.
        let mut calls = calls.to_vec();
        calls.sort_by_key(|call| self.is_free(&call.name));
        let misfit = |(name, matcher): &(String, ExpectedValue), call: &ToolCall| {
            *name != call.name || !matcher.accepts(&json!(call.arguments))
        };
        let costs: Vec<Vec<usize>> = self
            .calls
            .iter()
            .map(|wanted| {
                calls
                    .iter()
                    .map(|call| misfit(wanted, call).into())
                    .collect()
            })
            .collect();
        let met: Vec<usize> = align::freely(&costs)
            .into_iter()
            .filter(|&(row, at)| costs[row][at] == 0)
            .map(|(_, at)| at)
            .collect();
        met.len() == self.calls.len()
            && (0..calls.len()).all(|at| met.contains(&at) || self.is_free(&calls[at].name))
            && !(self.needs_a_call && calls.is_empty())
    }
}
