//! Models behind an HTTP API. A provider is one module and one line in [`PROVIDERS`].

mod compat;
mod http;

use crate::{Model, Result};

#[derive(Debug)]
pub struct Provider {
    /// The prefix in `PROVIDER:MODEL`.
    pub name: &'static str,
    pub open: fn(&str) -> Result<Box<dyn Model>>,
}

pub static PROVIDERS: [Provider; 1] = [Provider { name: "compat", open: compat::open }];
