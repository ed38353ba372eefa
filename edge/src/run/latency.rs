//! Times a model's replies.
//!
//! In an ordinary sweep a local model's replies share batches, so only a server's are timed. With a
//! [`Stopwatch`] the model is asked one thing at a time, and a local one is asked each thing twice:
//! as it would be in use, with a warm prefix, and then with a cold one.

use edgeval_models::chat::{Message, Reply, Request};
use edgeval_models::{Model, Origin, Receipt, Result};

use crate::board::{Board, Meter};
use crate::store::Cost;
use crate::types::{Condition, Timing};

pub struct Stopwatch {
    /// Only for a local model, since a server's energy is not this board's.
    meter: Option<Meter>,
}

fn is_local(model: &dyn Model) -> bool {
    matches!(model.identity().origin, Origin::Local { .. })
}

impl Stopwatch {
    pub fn new(model: &dyn Model) -> Self {
        Self {
            meter: is_local(model).then(|| Meter::start(Board::this())),
        }
    }

    /// Leaves a local model's cache with all that comes before the user's last message, and nothing
    /// of this or any other episode.
    pub async fn warm_up(&self, model: &dyn Model, request: &Request) {
        model.clear_cache();
        let is_user = |message: &Message| matches!(message, Message::User { .. });
        let asked = request.messages.iter().rposition(is_user);
        let Some(asked) = asked.filter(|_| is_local(model)) else {
            return;
        };
        // Sliding and recurrent layers keep a prefix only where two prompts have parted.
        for content in ["1", "2"] {
            let mut other = request.clone();
            other.messages.truncate(asked);
            other.messages.push(Message::User {
                content: content.into(),
            });
            other.settings.max_tokens = Some(1);
            // Whatever fails here fails the real request too, which says why.
            let _ = model.reply(&other).await;
        }
    }
}

async fn timed(
    model: &dyn Model,
    request: &Request,
    condition: Condition,
    meter: Option<&Meter>,
    timings: &mut Vec<Timing>,
) -> (Result<Reply>, Receipt) {
    let joules = || meter.and_then(Meter::joules);
    let before = joules();
    let (reply, receipt) = model.reply_with_receipt(request).await;
    let after = joules();
    let is_written = |it: &&Reply| !it.tokens.is_empty() || !is_local(model);
    if let (Some(reply), Some(elapsed)) = (reply.as_ref().ok().filter(is_written), receipt.elapsed)
    {
        timings.push(Timing {
            condition,
            seconds: elapsed.as_secs_f64(),
            first_token_seconds: receipt.first_token.map(|it| it.as_secs_f64()),
            output_tokens: reply.usage.output_tokens,
            has_call: !reply.calls.is_empty(),
            joules: after.zip(before).map(|(after, before)| after - before),
            retries: receipt.retries,
        });
    }
    (reply, receipt)
}

/// Asks for a reply, and adds to `timings` whatever is a true latency.
pub async fn ask(
    model: &dyn Model,
    request: &Request,
    stopwatch: Option<&Stopwatch>,
    timings: &mut Vec<Timing>,
) -> (Result<Reply>, Receipt) {
    let meter = stopwatch.and_then(|it| it.meter.as_ref());
    match (is_local(model), stopwatch) {
        (false, None) => timed(model, request, Condition::Sweep, None, timings).await,
        (false, Some(_)) => timed(model, request, Condition::Alone, None, timings).await,
        (true, None) => model.reply_with_receipt(request).await,
        (true, Some(_)) => {
            let warm = timed(model, request, Condition::Warm, meter, timings).await;
            model.clear_cache();
            // It is the same reply, and leaves the cache as the next turn should find it.
            let _ = timed(model, request, Condition::Cold, meter, timings).await;
            warm
        }
    }
}

/// What a local episode used, without what was spent only on measuring it.
pub fn cost_when_warm(timings: &[Timing]) -> Cost {
    let warm = || timings.iter().filter(|it| it.condition == Condition::Warm);
    Cost {
        seconds: warm().fold(0.0, |sum, it| sum + it.seconds),
        joules: warm().next().and(warm().map(|it| it.joules).sum()),
        dollars: None,
    }
}
