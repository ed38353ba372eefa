//! Which kernels run, and how they are launched.

use std::collections::BTreeSet;

use super::recorder::Launching;
use crate::{Result, bad_input, files};

const VARIABLE: &str = "EDGEVAL_CUDA";

#[derive(Clone, Debug)]
pub struct Choice {
    pub tuned: Tuned,
    pub launching: Launching,
    /// Whether every buffer is an allocation of its own, for a memory checker.
    pub apart: bool,
}

#[derive(Clone, Debug)]
pub enum Tuned {
    AllBut(BTreeSet<String>),
    Only(Option<&'static str>),
}

impl Choice {
    /// The fastest, less what `EDGEVAL_CUDA` turns off. None of it changes a result.
    pub fn from_environment() -> Result<Self> {
        let mut choice = Self { tuned: Tuned::AllBut(BTreeSet::new()), launching: Launching::Graphs, apart: false };
        for switch in files::variable(VARIABLE).iter().flat_map(|switches| switches.split(',')) {
            match switch.trim() {
                "plain" => choice.tuned = Tuned::Only(None),
                "direct" => choice.launching = Launching::Direct,
                "apart" => {
                    choice.apart = true;
                    choice.launching = Launching::Direct;
                }
                other => {
                    return Err(bad_input!("{VARIABLE} has `{other}`; it takes plain, direct and apart, with commas"));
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

    pub fn bar(&mut self, kernel: &str) {
        if let Tuned::AllBut(barred) = &mut self.tuned {
            barred.insert(kernel.to_owned());
        }
    }
}

/// The name of a tuned kernel's plain twin. Products for any number of tokens share one.
pub fn twin(kernel: &str) -> String {
    let family = kernel.strip_suffix("_8").or(kernel.strip_suffix("_32")).unwrap_or(kernel);
    format!("{family}_plain")
}
