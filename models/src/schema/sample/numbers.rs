//! A number of a likely size, within its bounds.

use serde_json::{Value, json};

use super::vocabulary::{Draws, Hint, VOCABULARY};
use crate::schema::{Kind, Node};

const USUAL_RANGE: [f64; 2] = [11.0, 989.0];
/// Past this, a float no longer holds every whole number.
const MAX_EXACT: f64 = 9e15;
const MAX_DECIMALS: i32 = 9;

/// The least and the greatest multiple of `step` that the bounds allow, counted in steps.
fn allowed_steps(node: Node, step: f64) -> [f64; 2] {
    // Dividing 0.3 by 0.1 falls just short of 3.
    let in_steps = |keyword| {
        let steps = node.keyword(keyword)?.as_f64()? / step;
        let is_whole = (steps - steps.round()).abs() < 1e-9;
        Some(if is_whole { steps.round() } else { steps })
    };
    let lows = [
        in_steps("minimum").map(f64::ceil),
        in_steps("exclusiveMinimum").map(|it| it.floor() + 1.0),
    ];
    let highs = [
        in_steps("maximum").map(f64::floor),
        in_steps("exclusiveMaximum").map(|it| it.ceil() - 1.0),
    ];
    [
        lows.into_iter().flatten().fold(-MAX_EXACT, f64::max),
        highs.into_iter().flatten().fold(MAX_EXACT, f64::min),
    ]
}

/// The coarsest step that leaves a choice of values.
fn step(node: Node, decimals: i32) -> f64 {
    let is_integer = matches!(node.kind(), Kind::Integer);
    match node.keyword("multipleOf").and_then(Value::as_f64) {
        Some(step) if !is_integer || step.fract() == 0.0 => return step,
        _ if is_integer => return 1.0,
        _ => {}
    }
    let leaves_a_choice = |step: &f64| {
        let [low, high] = allowed_steps(node, *step);
        high - low >= 4.0
    };
    let mut steps = (decimals..MAX_DECIMALS).map(|it| 10f64.powi(-it));
    let finest = 10f64.powi(-MAX_DECIMALS);
    steps.find(leaves_a_choice).unwrap_or(finest)
}

pub fn draw(draws: &mut Draws, node: Node, hint: &Hint) -> Option<Value> {
    let likely = hint.find(&VOCABULARY.numbers, |it| &it.names);
    let step = step(node, likely.map_or(0, |it| it.decimals));
    let [least, most] = allowed_steps(node, step);
    if least > most {
        return None;
    }
    // The likely range, moved as far as the bounds demand.
    let range = likely.map_or(USUAL_RANGE, |it| it.range);
    let [low, high] = range.map(|end| (end / step).round());
    let width = (high - low).max(8.0);
    let [low, high] = if low > most - 4.0 {
        // A small maximum must not make a count negative.
        let floor = if most > 1.0 { 1.0 } else { most - width };
        [least.max(floor).max(most - width), most]
    } else if high < least + 4.0 {
        [least, most.min(least + width)]
    } else {
        [low.max(least), most.min(low + width)]
    };
    draws.distinct(node, |draws| {
        let steps = low + draws.random.below((high - low) as usize + 1) as f64;
        let number: f64 = format!("{:.9}", steps * step).parse().ok()?;
        Some(match number.fract() == 0.0 && number.abs() < MAX_EXACT {
            true => json!(number as i64),
            false => json!(number),
        })
    })
}
