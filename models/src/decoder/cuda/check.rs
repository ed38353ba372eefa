//! Checks each reference (`_plain`) kernel against the CPU, and each tuned kernel
//! against its reference kernel.

use std::collections::{BTreeMap, BTreeSet};

use half::f16;
use serde::{Deserialize, Serialize};

use super::cases::{self, Case};
use super::choice::{KernelConfig, Tuned, reference_kernel};
use super::plan::PAGE_TOKENS;
use super::{Context, Cuda, LaunchMode, Plan};
use crate::decoder::compare::{same_bits, worst_difference};
use crate::decoder::cpu::{Cpu, Isa};
use crate::decoder::unfused::Unfused;
use crate::decoder::{Capacity, KvPrecision};
use crate::{Error, Result};

/// The most that rounding alone makes a row differ, as a share of its size. Another order of sums
/// makes millionths, and one activation rounded to the next byte a few ten-thousandths. A lost
/// block makes 5% or more.
const ROUNDING: f32 = 2e-3;
/// Enough for the activations, and for the inputs, of the largest case.
const CASE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KernelStatus {
    /// Bit-identical: a reference kernel to the CPU, or a tuned kernel to its reference.
    Exact,
    /// A reference kernel that differs from the CPU by rounding only.
    Inexact,
    /// A tuned kernel that differs from its reference kernel, which is used in its place.
    GaveWay,
}

/// One case's output, and the kernels that made it.
struct Outcome {
    rows: Vec<Vec<f32>>,
    kernels: BTreeSet<&'static str>,
}

struct Checker {
    context: &'static Context,
    choice: KernelConfig,
    standings: BTreeMap<String, KernelStatus>,
}

/// Every kernel's standing, or an error that names the first wrong one.
pub fn kernels(
    context: &'static Context,
    choice: &KernelConfig,
) -> Result<BTreeMap<String, KernelStatus>> {
    let choice = KernelConfig {
        launching: LaunchMode::OneByOne,
        ..choice.clone()
    };
    let mut checker = Checker {
        context,
        choice,
        standings: BTreeMap::new(),
    };
    for case in cases::all()? {
        let plain = checker.check_reference_kernels(&case)?;
        checker.check_tuned(&case, &plain)?;
    }
    Ok(checker.standings)
}

fn on_cpu(case: &Case) -> Result<Vec<Vec<f32>>> {
    match case.kv() {
        KvPrecision::Half => case.run(&Unfused(Cpu::<f16>::new(Isa::best()))),
        KvPrecision::Full => case.run(&Unfused(Cpu::<f32>::new(Isa::best()))),
    }
}

fn is_close(expected: &[Vec<f32>], found: &[Vec<f32>]) -> bool {
    worst_difference(expected, found) <= ROUNDING
}

impl Checker {
    fn run(&self, case: &Case, tuned: Tuned) -> Result<Outcome> {
        let capacity =
            Capacity::one_sequence(cases::MAX_LENGTH).with_forks(cases::MAX_FORKS, PAGE_TOKENS);
        let plan = Plan::with_sizes(case.layout(), case.kv(), capacity, [CASE_BYTES; 2]);
        let gpu = Cuda::new(
            self.context,
            KernelConfig {
                tuned,
                ..self.choice.clone()
            },
            plan,
        )?;
        let rows = case.run(&gpu)?;
        let kernels = gpu.recorder().launched.clone();
        Ok(Outcome { rows, kernels })
    }

    fn check_reference_kernels(&mut self, case: &Case) -> Result<Outcome> {
        let expected = on_cpu(case)?;
        let plain = self.run(case, Tuned::Only(None))?;
        if !is_close(&expected, &plain.rows) {
            let difference = worst_difference(&expected, &plain.rows);
            let suspects = self.suspects(case, &expected, &plain)?.join("` or `");
            return Err(Error::Fatal(format!(
                "the kernel `{suspects}` differs from the CPU by {difference:.3}"
            )));
        }
        // An inexact kernel makes every later case that uses it inexact, so only a new one takes
        // the blame.
        let is_exact = same_bits(&expected, &plain.rows);
        let is_explained = plain
            .kernels
            .iter()
            .any(|kernel| self.standings.get(*kernel) == Some(&KernelStatus::Inexact));
        let has_new = plain
            .kernels
            .iter()
            .any(|kernel| !self.standings.contains_key(*kernel));
        for kernel in &plain.kernels {
            let standing = if is_exact {
                KernelStatus::Exact
            } else {
                KernelStatus::Inexact
            };
            let known = self.standings.entry(kernel.to_string()).or_insert(standing);
            if !is_exact && !is_explained && !has_new {
                *known = KernelStatus::Inexact;
            }
        }
        Ok(plain)
    }

    /// The reference kernels that may be at fault: those that no earlier case has checked, if there
    /// are any. Of those, it is the one whose tuned version fixes the case, if one does.
    fn suspects(&self, case: &Case, expected: &[Vec<f32>], plain: &Outcome) -> Result<Vec<String>> {
        let mut suspects: Vec<String> = plain.kernels.iter().map(ToString::to_string).collect();
        let is_new = |kernel: &String| !self.standings.contains_key(kernel);
        // A race may come and go with any swap, so a kernel that has passed is not tried.
        if suspects.iter().any(is_new) {
            suspects.retain(is_new);
        }
        let tuned = self.run(case, Tuned::AllBut(BTreeSet::new()))?;
        for kernel in tuned.kernels.difference(&plain.kernels) {
            let twin = reference_kernel(kernel);
            if suspects.contains(&twin)
                && is_close(expected, &self.run(case, Tuned::Only(Some(kernel)))?.rows)
            {
                return Ok(vec![twin]);
            }
        }
        Ok(suspects)
    }

    /// The kernels that ran, and whether they gave the twins' bits. It runs twice, since a race may
    /// not show at once.
    fn agrees(
        &self,
        case: &Case,
        tuned: Tuned,
        plain: &Outcome,
    ) -> Result<(BTreeSet<&'static str>, bool)> {
        let first = self.run(case, tuned.clone())?;
        let second = self.run(case, tuned)?;
        let agrees = same_bits(&plain.rows, &first.rows) && same_bits(&plain.rows, &second.rows);
        Ok((&first.kernels - &plain.kernels, agrees))
    }

    fn check_tuned(&mut self, case: &Case, plain: &Outcome) -> Result<()> {
        loop {
            let (kernels, agrees) = self.agrees(case, self.choice.tuned.clone(), plain)?;
            if agrees {
                self.standings.extend(
                    kernels
                        .iter()
                        .map(|kernel| (kernel.to_string(), KernelStatus::Exact)),
                );
                return Ok(());
            }
            if kernels.is_empty() {
                let names = Vec::from_iter(plain.kernels.iter().copied()).join("` or `");
                return Err(Error::Fatal(format!(
                    "the kernel `{names}` gives another result each time"
                )));
            }
            let mut wrong = Vec::new();
            for &kernel in &kernels {
                if !self.agrees(case, Tuned::Only(Some(kernel)), plain)?.1 {
                    wrong.push(kernel);
                }
            }
            // If none is wrong alone, none of them can be trusted.
            for kernel in if wrong.is_empty() {
                kernels.into_iter().collect()
            } else {
                wrong
            } {
                self.choice.disable(kernel);
                self.standings
                    .insert(kernel.to_owned(), KernelStatus::GaveWay);
            }
        }
    }
}
