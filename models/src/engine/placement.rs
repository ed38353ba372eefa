//! Choosing the device for one model.

use super::device::{Device, DeviceName, announce_cpu, supported_gpu};
use super::{DEFAULT_CONTEXT, Options, memory};
use crate::decoder::Backend;
use crate::weights::Checkpoint;
use crate::{Model, Result};

/// How many episodes a store already has in the rows that a model would fill.
pub type StoredEpisodes<'a> = dyn Fn(&dyn Model) -> usize + 'a;

/// The device that was asked for, and what `auto` goes by. It takes the place of
/// [`Options::device`].
#[derive(Clone, Copy, Default)]
pub struct Placement<'a> {
    device: DeviceName,
    context: Option<usize>,
    pub(super) reserve: u64,
    stored: Option<&'a StoredEpisodes<'a>>,
}

impl<'a> Placement<'a> {
    /// On this device, for the default context.
    pub fn new(device: DeviceName) -> Self {
        Self {
            device,
            ..Self::default()
        }
    }

    /// The longest context that will be used, where it is not the usual one.
    pub fn context(self, context: Option<usize>) -> Self {
        Self { context, ..self }
    }

    /// Bytes that a GPU's KV cache must leave free, beyond those that it always does.
    pub fn reserve(self, reserve: u64) -> Self {
        Self { reserve, ..self }
    }

    /// Lets `auto` stay on the CPU to resume stored CPU results, instead of starting a
    /// separate row of the results table on the GPU.
    pub fn continuing(self, stored: &'a StoredEpisodes<'a>) -> Self {
        Self {
            stored: Some(stored),
            ..self
        }
    }

    /// Picks the device. `count(device, stored)` must return how many episodes are already
    /// stored for this model on that device, by calling `stored`.
    pub(super) fn choose(
        &self,
        checkpoint: &Checkpoint,
        options: &Options,
        mut count: impl FnMut(&Device, &StoredEpisodes) -> usize,
    ) -> Result<Device> {
        if self.device != DeviceName::Auto {
            return Device::open(self.device);
        }
        let found = Device::or_cpu(self.fitting_gpu(checkpoint, options))?;
        if found.is_gpu()
            && let Some(stored) = self.stored
        {
            let cpu = Device::from(Backend::Cpu);
            // A sweep that has got further on the GPU stays there.
            if count(&cpu, stored) >= count(&found, stored).max(1) {
                announce_cpu(
                    "the store has this row from the CPU; --device cuda starts one on the GPU",
                );
                return Ok(cpu);
            }
        }
        found.announce_gpu();
        Ok(found)
    }

    fn fitting_gpu(&self, checkpoint: &Checkpoint, options: &Options) -> Result<Device> {
        supported_gpu()?;
        if !options.ignore_memory {
            let context = self
                .context
                .unwrap_or(DEFAULT_CONTEXT)
                .min(checkpoint.weights.config().context);
            let capacity = options.capacity(context, 0);
            memory::require_room_on_gpu(
                &checkpoint.weights,
                options.layout(checkpoint, true),
                capacity,
            )?;
        }
        Device::cuda()
    }
}
