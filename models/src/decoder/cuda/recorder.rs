//! Collects a step's inputs and launches, and then runs them: as one graph, or one by one.
//!
//! All that changes from step to step is in the inputs, so two steps of the same shape record the
//! same launches. A graph is reused only for launches that equal its own, byte for byte.

use std::collections::{BTreeSet, VecDeque};

use bytemuck::Pod;
use tracing::warn;

use super::arena::ALIGNMENT;
use super::driver::{Address, Buffer, Graph, Launch, Stream};
use crate::{Error, Result};

/// The size of the CUDA graph cache. Each batch size in use needs its own graph.
const MAX_GRAPHS: usize = 64;

/// The host's copy of a piece of the arena that is sent whole, once a step.
pub struct Staging {
    address: Address,
    capacity: usize,
    bytes: Vec<u8>,
}

impl Staging {
    pub fn new(address: Address, capacity: usize) -> Self {
        Self {
            address,
            capacity,
            bytes: Vec::new(),
        }
    }

    /// Where the values will be.
    pub fn push<T: Pod>(&mut self, values: &[T]) -> Result<Address> {
        let start = self.bytes.len().next_multiple_of(ALIGNMENT);
        if start + size_of_val(values) > self.capacity {
            return Err(Error::Fatal(format!(
                "a bug in edgeval: a step's inputs are over {} bytes",
                self.capacity
            )));
        }
        self.bytes.resize(start, 0);
        self.bytes.extend_from_slice(bytemuck::cast_slice(values));
        Ok(self.address + start as u64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LaunchMode {
    Graphs,
    Direct,
    /// Waits for each kernel, so that an error names it.
    OneByOne,
}

pub struct Recorder {
    pub inputs: Staging,
    pub tables: Staging,
    pub launches: Vec<Launch>,
    /// Activations that have allocations of their own, for a memory checker.
    pub buffers: Vec<Buffer>,
    /// The kernels that have run one by one.
    pub launched: BTreeSet<&'static str>,
    launching: LaunchMode,
    /// Whether more steps of this one's shape are likely.
    will_recur: bool,
    /// Least recently used first.
    graphs: VecDeque<(Vec<Launch>, Graph)>,
}

impl Recorder {
    pub fn new(inputs: Staging, tables: Staging, launching: LaunchMode) -> Self {
        Self {
            inputs,
            tables,
            launches: Vec::new(),
            buffers: Vec::new(),
            launched: BTreeSet::new(),
            launching,
            will_recur: false,
            graphs: VecDeque::new(),
        }
    }

    /// Drops whatever a failed step left.
    pub fn begin(&mut self, will_recur: bool) {
        self.will_recur = will_recur;
        self.inputs.bytes.clear();
        self.tables.bytes.clear();
        self.launches.clear();
        self.buffers.clear();
    }

    /// Runs what has been recorded, and waits for it.
    pub fn run(&mut self, stream: &Stream) -> Result<()> {
        let launches = std::mem::take(&mut self.launches);
        if launches.is_empty() {
            return Ok(());
        }
        stream.upload(self.inputs.address, &self.inputs.bytes)?;
        stream.upload(self.tables.address, &self.tables.bytes)?;
        match self.launching {
            LaunchMode::Graphs if self.will_recur => {
                if let Err(error) = self.launch_as_graph(stream, &launches) {
                    warn!("{error}; the graph gives way to direct launches, which are slower");
                    self.launching = LaunchMode::Direct;
                    self.graphs.clear();
                    stream.launch(&launches)?;
                }
            }
            LaunchMode::Graphs | LaunchMode::Direct => stream.launch(&launches)?,
            LaunchMode::OneByOne => {
                for launch in launches {
                    let name = launch.kernel.name;
                    self.launched.insert(name);
                    stream.launch(&[launch])?;
                    stream.wait(&format!("running `{name}`"))?;
                }
            }
        }
        stream.wait("running a step")
    }

    fn launch_as_graph(&mut self, stream: &Stream, launches: &[Launch]) -> Result<()> {
        let known = self.graphs.iter().rposition(|(known, _)| known == launches);
        let entry = match known.and_then(|index| self.graphs.remove(index)) {
            Some(entry) => entry,
            None => (launches.to_vec(), stream.capture(launches)?),
        };
        stream.launch_graph(&entry.1)?;
        if self.graphs.len() == MAX_GRAPHS {
            self.graphs.pop_front();
        }
        self.graphs.push_back(entry);
        Ok(())
    }
}
