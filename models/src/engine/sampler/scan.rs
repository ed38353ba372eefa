//! Finds the highest logits of a row without looking at most of the others twice.

/// Logits are scanned once, for the highest in each run of this many. Most runs need no second
/// look.
pub const RUN: usize = 128;

fn highest_of(logits: &[f32]) -> f32 {
    // Unlike `f32::max`, this form becomes one vector instruction.
    let higher = |a: f32, b: f32| if b > a { b } else { a };
    let mut lanes = [f32::NEG_INFINITY; 16];
    let (whole, rest) = logits.as_chunks::<16>();
    for chunk in whole {
        for (lane, &logit) in lanes.iter_mut().zip(chunk) {
            *lane = higher(*lane, logit);
        }
    }
    lanes
        .iter()
        .chain(rest)
        .copied()
        .fold(f32::NEG_INFINITY, higher)
}

/// A row of logits, with the highest of each [`RUN`] and of all.
pub struct Scanned<'a> {
    pub logits: &'a [f32],
    pub peaks: Vec<f32>,
    pub highest: f32,
}

impl<'a> Scanned<'a> {
    pub fn new(logits: &'a [f32]) -> Self {
        let peaks: Vec<f32> = logits.chunks(RUN).map(highest_of).collect();
        Self {
            logits,
            highest: highest_of(&peaks),
            peaks,
        }
    }

    /// In order, each token whose logit is `wanted`. That must hold for any higher logit too.
    pub fn tokens(&self, wanted: impl Fn(f32) -> bool + Copy) -> impl Iterator<Item = (u32, f32)> {
        let runs = self
            .logits
            .chunks(RUN)
            .zip(&self.peaks)
            .enumerate()
            .filter(move |(_, (_, peak))| wanted(**peak));
        let tokens =
            runs.flat_map(|(index, (run, _))| ((index * RUN) as u32..).zip(run.iter().copied()));
        tokens.filter(move |(_, logit)| wanted(*logit))
    }

    pub fn argmax(&self) -> u32 {
        self.tokens(|logit| logit == self.highest)
            .next()
            .map_or(0, |(token, _)| token)
    }

    /// A lower bound on the `count`-th highest logit, from the chunk maxima. For top-k.
    pub fn reached_by(&self, count: usize) -> Option<f32> {
        let mut peaks = (1..=self.peaks.len())
            .contains(&count)
            .then(|| self.peaks.clone())?;
        Some(
            *peaks
                .select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a))
                .1,
        )
    }
}
