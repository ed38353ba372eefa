//! The decoder's operations on our own CUDA kernels, bit-identical to the CPU backend.
//!
//! An operation does not run when it is called. It records its launches, and a step runs them all
//! at once. `kernels/` has the sources, and `compiled/` what `cross/kernels` made of them.

mod arena;
mod arguments;
mod attention;
mod cases;
pub mod check;
mod choice;
mod compiled;
mod driver;
mod matrix;
mod ops;
mod pages;
mod plan;
mod products;
mod recorder;
mod recurrent;
mod repack;
mod rows;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use bytemuck::Pod;

use self::arena::{Arena, Lease, Scratch};
pub use self::choice::{KernelConfig, reference_kernel};
use self::driver::{Address, Launch, Stream};
pub use self::driver::{Context, is_out_of_memory};
use self::matrix::{Content, Piece};
use self::pages::Pool;
pub use self::plan::{PAGE_TOKENS, Plan};
pub use self::recorder::LaunchMode;
use self::recorder::{Recorder, Staging};
use super::pages::PageAllocator;
use super::stack::{Forward, Stack};
use super::{CHUNK_TOKENS, Capacity, KvPrecision, Step};
use crate::weights::Weights;
use crate::{Error, Result, bad_input};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Cuda {
    context: &'static Context,
    choice: KernelConfig,
    plan: Plan,
    /// Weights queued for upload once the arena has been allocated.
    listed: Mutex<Vec<Content>>,
    loaded: OnceLock<Loaded>,
    stream: Stream,
}

struct Loaded {
    recorder: Mutex<Recorder>,
    scratch: Scratch,
    /// For each kind of layer.
    pools: Vec<Arc<Pool>>,
    states: Arc<Pool>,
    /// The last logits, end to end. It is kept, since fresh memory of that size is slow to touch.
    downloaded: Mutex<Vec<f32>>,
    arena: Arena,
}

/// The size of a launch.
#[derive(Clone, Copy)]
struct Shape {
    grid: [usize; 3],
    threads: usize,
    shared_bytes: usize,
}

impl Shape {
    fn new(grid: [usize; 3], threads: usize) -> Self {
        Self {
            grid,
            threads,
            shared_bytes: 0,
        }
    }

    /// At least `count` threads, in one dimension.
    fn a_thread_each(count: usize) -> Self {
        Self::new([count.div_ceil(128), 1, 1], 128)
    }

    /// `count` blocks, each of which works as `Together` in `kernels/arithmetic.h`.
    fn a_block_each(count: usize, threads: usize) -> Self {
        Self {
            shared_bytes: 4 * (1024 + 8 + 32),
            ..Self::new([count, 1, 1], threads)
        }
    }
}

impl Cuda {
    fn new(context: &'static Context, choice: KernelConfig, plan: Plan) -> Result<Self> {
        Ok(Self {
            context,
            choice,
            plan,
            listed: Mutex::default(),
            loaded: OnceLock::new(),
            stream: context.stream()?,
        })
    }

    fn list(&self, content: Content) -> Piece {
        let mut listed = lock(&self.listed);
        listed.push(content);
        Piece(listed.len() - 1)
    }

    /// Takes the whole arena, and then reads the listed weights into it.
    fn load(&self) -> Result<()> {
        let plan = &self.plan;
        // Listing the pages of an absurd budget would use up the host's memory first.
        let [_, total] = self.context.memory()?;
        if plan.kv_bytes() as u64 > total {
            return Err(driver::out_of_memory("planning the KV cache"));
        }
        let listed = std::mem::take(&mut *lock(&self.listed));
        let mut pieces: Vec<usize> = listed.iter().map(Content::bytes).collect();
        pieces.extend([plan.scratch, plan.inputs, plan.tables]);
        for (bytes, count) in plan.pools() {
            pieces.extend(std::iter::repeat_n(bytes, count));
        }
        let arena = Arena::allocate(self.context, &pieces, self.choice.apart)?;
        for (content, &address) in listed.iter().zip(&arena.addresses) {
            content.upload(&self.stream, address)?;
        }

        let (steps, mut blocks) = arena.addresses[listed.len()..].split_at(3);
        let inputs = Staging::new(steps[1], plan.inputs);
        let tables = Staging::new(steps[2], plan.tables);
        let mut pools = Vec::new();
        for (bytes, count) in plan.pools() {
            pools.push(Pool::new(&blocks[..count], bytes));
            blocks = &blocks[count..];
        }
        let loaded = Loaded {
            recorder: Mutex::new(Recorder::new(inputs, tables, self.choice.launching)),
            scratch: Scratch::new(steps[0], plan.scratch),
            states: pools.remove(plan.layout.kinds.len()),
            pools,
            downloaded: Mutex::default(),
            arena,
        };
        self.loaded.get_or_init(|| loaded);
        Ok(())
    }

    fn loaded(&self) -> &Loaded {
        self.loaded
            .get()
            .expect("operations come after `finish_loading`")
    }

    fn recorder(&self) -> MutexGuard<'_, Recorder> {
        lock(&self.loaded().recorder)
    }

    fn address(&self, piece: Piece) -> Address {
        self.loaded().arena.addresses[piece.0]
    }

    fn lease(&self, bytes: usize) -> Result<Lease> {
        if !self.choice.apart {
            return self.loaded().scratch.lease(bytes);
        }
        let buffer = self.context.allocate(bytes)?;
        let lease = Lease::borrowed(buffer.address);
        self.recorder().buffers.push(buffer);
        Ok(lease)
    }

    fn record(&self, name: &str, shape: Shape, arguments: impl Pod) -> Result<()> {
        let kernel = self.context.kernels()?.get(name);
        self.recorder().launches.push(Launch {
            kernel: kernel.ok_or_else(|| {
                Error::Fatal(format!("a bug in edgeval: there is no kernel `{name}`"))
            })?,
            grid: shape.grid.map(|blocks| blocks as u32),
            threads: shape.threads as u32,
            shared_bytes: shape.shared_bytes as u32,
            arguments: bytemuck::bytes_of(&arguments).to_vec(),
        });
        Ok(())
    }

    /// Records a launch of the tuned kernel, or of its reference (`_plain`) version if it
    /// is disabled. `tuned` is `None` for shapes that the tuned kernel does not support.
    fn record_tuned_or_reference(
        &self,
        name: &str,
        tuned: Option<Shape>,
        plain: Shape,
        arguments: impl Pod,
    ) -> Result<()> {
        match tuned {
            Some(shape) if self.choice.allows(name) => self.record(name, shape, arguments),
            _ => self.record(&reference_kernel(name), plain, arguments),
        }
    }

    fn run(&self) -> Result<()> {
        self.recorder().run(&self.stream)
    }
}

/// A model on the GPU. Its steps share one arena, so they take turns.
struct OnGpu(Mutex<Stack<Cuda>>);

pub fn load(
    context: &'static Context,
    choice: KernelConfig,
    weights: &Weights,
    kv: KvPrecision,
    capacity: Capacity,
) -> Result<Box<dyn Forward>> {
    let ops = Cuda::new(
        context,
        choice,
        Plan::new(weights.architecture(), kv, capacity),
    )?;
    Ok(Box::new(OnGpu(Mutex::new(Stack::load(ops, weights)?))))
}

impl Forward for OnGpu {
    fn forward(&self, allocator: &PageAllocator, steps: &mut [Step]) -> Result<Vec<Vec<f32>>> {
        let stack = lock(&self.0);
        let rows: usize = steps.iter().map(|step| step.tokens.len()).sum();
        if rows > CHUNK_TOKENS {
            return Err(bad_input!(
                "a step on the GPU takes up to {CHUNK_TOKENS} tokens, not {rows}"
            ));
        }
        let longest = steps
            .iter()
            .map(|step| step.cache.tokens().len() + step.tokens.len())
            .max()
            .unwrap_or(0);
        if longest > stack.ops.plan.context {
            let planned = stack.ops.plan.context;
            return Err(bad_input!(
                "the GPU's memory was planned for sequences of {planned} tokens, not {longest}"
            ));
        }
        // Use CUDA graphs for decode and draft-verification steps, which have few shapes.
        // Prefill has too many shapes to be worth capturing.
        stack
            .ops
            .recorder()
            .begin(steps.iter().all(|step| step.logits == step.tokens.len()));
        let logits = stack.forward(allocator, steps)?;
        // A step that wants no logits has not run yet.
        stack.ops.run()?;
        Ok(logits)
    }
}

/// Takes so much memory, and gives it back. A Jetson's GPU cannot always have all that seems to be
/// available.
pub fn try_allocating(context: &'static Context, bytes: usize) -> Result<()> {
    const PIECE_BYTES: usize = 64 << 20;
    Arena::allocate(
        context,
        &vec![PIECE_BYTES; bytes.div_ceil(PIECE_BYTES)],
        false,
    )
    .map(drop)
}

/// Gives a function that copies `bytes` within the GPU's memory and waits, to be timed.
pub fn copier(context: &'static Context, bytes: usize) -> Result<impl Fn() -> Result<()>> {
    let buffers = [context.allocate(bytes)?, context.allocate(bytes)?];
    let stream = context.stream()?;
    Ok(move || {
        let [from, to] = &buffers;
        stream.copy(to.address, from.address, bytes)?;
        stream.wait("timing a copy")
    })
}
