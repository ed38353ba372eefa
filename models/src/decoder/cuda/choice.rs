//! Which kernels run, and how they are launched.

use std::collections::BTreeSet;

use super::recorder::LaunchMode;
use crate::{Result, bad_input, files};

const VARIABLE: &str = "EDGEVAL_CUDA";

#[derive(Clone, Debug)]
pub struct KernelConfig {
    pub tuned: Tuned,
    pub launching: LaunchMode,
    /// Whether every buffer is an allocation of its own, for a memory checker.
    pub apart: bool,
}

#[derive(Clone, Debug)]
pub enum Tuned {
    AllBut(BTreeSet<String>),
    Only(Option<&'static str>),
}

impl KernelConfig {
    /// The fastest, less what `EDGEVAL_CUDA` turns off. None of it changes a result.
    pub fn from_environment() -> Result<Self> {
        let mut choice = Self {
            tuned: Tuned::AllBut(BTreeSet::new()),
            launching: LaunchMode::Graphs,
            apart: false,
        };
        for switch in files::variable(VARIABLE)
            .iter()
            .flat_map(|switches| switches.split(','))
        {
            match switch.trim() {
                "plain" => choice.tuned = Tuned::Only(None),
                "direct" => choice.launching = LaunchMode::Direct,
                "apart" => {
                    choice.apart = true;
                    choice.launching = LaunchMode::Direct;
                }
                other => {
                    return Err(bad_input!(
                        "{VARIABLE} has `{other}`; it takes plain, direct and apart, with commas"
                    ));
                }
            }
        }
        Ok(choice)
    }

    pub fn allows(&self, kernel: &str) -> bool {
        match &self.tuned {
            Tuned::AllBut(barred) => !barred.contains(kernel),
            Tuned::Only(only) => *only == Some(kernel),
        }
    }

    pub fn disable(&mut self, kernel: &str) {
        if let Tuned::AllBut(barred) = &mut self.tuned {
            barred.insert(kernel.to_owned());
        }
    }
}

/// The name of the simple reference kernel that a tuned one is checked against and
/// falls back to. The 8-token and 32-token matmul kernels share one.
pub fn reference_kernel(kernel: &str) -> String {
    let family = kernel
        .strip_suffix("_8")
        .or(kernel.strip_suffix("_32"))
        .unwrap_or(kernel);
    format!("{family}_plain")
}
