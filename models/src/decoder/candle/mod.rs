//! The decoder's operations in stock candle, as an independent check on our kernels.
//! It runs on the CPU or, with the `cuda` feature, on a GPU.
//!
//! candle's CPU backend accepts strided tensors where its CUDA backend fails or copies, so
//! [`require_contiguous_f32`] and [`product`] make CUDA's demands on every device.

mod recurrent;

use std::ops::Range;

use candle_core::quantized::{GgmlDType, QMatMul, QStorage, QTensor};
use candle_core::{DType, Device, Module, Tensor, bail};

use super::ops::{Activation, DeltaInputs};
use super::primitives::{Carried, Primitives, Span};
use crate::Result;
use crate::arch::{DeltaNet, Heads};
use crate::weights::Stored;

/// A matrix reaches the device in parts of about this size. That bounds the host's copy while
/// loading, and Jetsons fail on very large single buffers.
pub const PART_BYTES: usize = 64 << 20;
pub const PAGE_TOKENS: usize = 256;

pub struct CandleOps {
    pub device: Device,
    /// What keys and values are cached in: bf16 or f32.
    pub cached: DType,
}

pub enum Part {
    Quantised(QMatMul),
    Dense(Tensor),
}

/// Both are shaped `[kv heads, tokens, dim]`.
pub struct Page {
    keys: Tensor,
    values: Tensor,
}

fn require_contiguous_f32(x: &Tensor) -> candle_core::Result<&Tensor> {
    if !x.is_contiguous() || x.dtype() != DType::F32 || x.elem_count() == 0 {
        bail!(
            "CUDA needs contiguous f32 here, got {:?} with {:?}",
            x.dtype(),
            x.layout()
        );
    }
    Ok(x)
}

/// A matrix product in the type of `b`, given back as f32.
fn product(a: &Tensor, b: &Tensor) -> candle_core::Result<Tensor> {
    for operand in [a, b] {
        let dims = operand.dims();
        let strides = operand.stride();
        let rows = dims.len() - 2;
        let columns = dims.len() - 1;
        let runs = |inner: usize, outer: usize| {
            (strides[inner] == 1 || dims[inner] == 1)
                && (strides[outer] == dims[inner] || dims[outer] == 1)
        };
        if dims.len() > 3 || !(runs(columns, rows) || runs(rows, columns)) {
            bail!(
                "cuBLAS needs plain or transposed matrices, got {:?}",
                operand.layout()
            );
        }
    }
    let a = a.to_dtype(b.dtype())?;
    if b.device().is_cpu() && b.dtype() == DType::BF16 {
        // The CPU has no bf16 product, so it rounds where the GPU would.
        let exact = a.to_dtype(DType::F32)?.matmul(&b.to_dtype(DType::F32)?)?;
        return exact.to_dtype(DType::BF16)?.to_dtype(DType::F32);
    }
    a.matmul(b)?.to_dtype(DType::F32)
}

impl CandleOps {
    fn part(&self, stored: &Stored, rows: Range<usize>) -> Result<Part> {
        let shape = [rows.len(), stored.width()];
        let bytes = stored.read(rows)?;
        let dense = |dtype| {
            Ok(Part::Dense(Tensor::from_raw_buffer(
                &bytes,
                dtype,
                &shape,
                &self.device,
            )?))
        };
        match stored.dtype {
            GgmlDType::F32 => dense(DType::F32),
            GgmlDType::F16 => dense(DType::F16),
            GgmlDType::BF16 => dense(DType::BF16),
            dtype => {
                let storage = QStorage::from_data(bytes.into(), &self.device, dtype)?;
                Ok(Part::Quantised(QMatMul::QTensor(
                    QTensor::new(storage, &shape)?.into(),
                )))
            }
        }
    }

    /// Zero where a query may see a key and minus infinity elsewhere, built on the device.
    fn mask(&self, queries: &Range<usize>, keys: &Range<usize>, heads: &Heads) -> Result<Tensor> {
        let positions = |range: &Range<usize>| {
            Tensor::arange(range.start as f32, range.end as f32, &self.device)
        };
        let ago = positions(queries)?
            .unsqueeze(1)?
            .broadcast_sub(&positions(keys)?.unsqueeze(0)?)?;
        let hidden = Tensor::full(f32::NEG_INFINITY, ago.shape(), &self.device)?.contiguous()?;
        let causal = ago.ge(0f32)?.where_cond(&ago.zeros_like()?, &hidden)?;
        Ok(match heads.window {
            Some(window) => ago.lt(window as f32)?.where_cond(&causal, &hidden)?,
            None => causal,
        })
    }

    fn attend_span(&self, q: &Tensor, span: &Span<Page>, heads: &Heads) -> Result<Tensor> {
        let tokens = span.positions.len();
        let group = heads.query / heads.kv;
        let visible = heads.first_visible(span.positions.start)..span.positions.end;
        // Heads that share keys become rows of one product, so keys are never repeated.
        let q = q
            .reshape((tokens, heads.kv, group, heads.dim))?
            .permute((1, 2, 0, 3))?;
        let q =
            q.affine(heads.scale.into(), 0.0)?
                .reshape((heads.kv, group * tokens, heads.dim))?;

        let pieces: Vec<(&Page, usize, usize)> = (visible.start / PAGE_TOKENS
            ..visible.end.div_ceil(PAGE_TOKENS))
            .map(|index| {
                let start = index * PAGE_TOKENS;
                let from = visible.start.saturating_sub(start);
                (
                    span.page(index),
                    from,
                    (visible.end - start).min(PAGE_TOKENS) - from,
                )
            })
            .collect();
        let mut scores = Vec::with_capacity(pieces.len());
        for &(page, from, count) in &pieces {
            // Scores are exponentiated, so bf16 is too coarse for them.
            let keys = page.keys.narrow(1, from, count)?.to_dtype(DType::F32)?;
            scores.push(product(&q, &keys.t()?)?);
        }
        let mut scores = Tensor::cat(&scores, 2)?.reshape((heads.query, tokens, visible.len()))?;
        if tokens > 1 {
            scores = scores.broadcast_add(&self.mask(&span.positions, &visible, heads)?)?;
        }
        let weights = candle_nn::ops::softmax_last_dim(require_contiguous_f32(&scores)?)?;
        let weights = weights.reshape((heads.kv, group * tokens, visible.len()))?;

        let mut mixed = q.zeros_like()?;
        let mut column = 0;
        for &(page, from, count) in &pieces {
            let weights = weights.narrow(2, column, count)?.force_contiguous()?;
            mixed = (mixed + product(&weights, &page.values.narrow(1, from, count)?)?)?;
            column += count;
        }
        let mixed = mixed
            .reshape((heads.query, tokens, heads.dim))?
            .transpose(0, 1)?;
        Ok(mixed.reshape((tokens, heads.query * heads.dim))?)
    }
}

impl Primitives for CandleOps {
    type Rows = Tensor;
    type Matrix = Vec<Part>;
    type Page = Page;
    const PAGE_TOKENS: usize = PAGE_TOKENS;

    fn matrix(&self, stored: &Stored) -> Result<Vec<Part>> {
        let step = (PART_BYTES / stored.row_bytes())
            .next_multiple_of(256)
            .max(256);
        // CUDA's quantised kernels read rows in pairs, so an odd last one goes apart, expanded.
        let even = stored.rows() / 2 * 2;
        let odd = (even < stored.rows()).then(|| {
            Ok(Part::Dense(
                self.upload(stored.floats(even..even + 1)?, stored.width())?,
            ))
        });
        (0..even)
            .step_by(step)
            .map(|start| self.part(stored, start..even.min(start + step)))
            .chain(odd)
            .collect()
    }

    fn upload(&self, values: Vec<f32>, width: usize) -> Result<Tensor> {
        let shape = (values.len() / width, width);
        Ok(Tensor::from_vec(values, shape, &self.device)?)
    }

    fn download(&self, x: Tensor) -> Result<Vec<Vec<f32>>> {
        Ok(x.to_vec2()?)
    }

    fn matmul(&self, x: &Tensor, weights: &Vec<Part>) -> Result<Tensor> {
        let x = require_contiguous_f32(x)?;
        let parts = weights.iter().map(|part| match part {
            Part::Quantised(weights) => weights.forward(x),
            // Gemma's activations overflow f16, so such weights are widened instead.
            Part::Dense(weights) if weights.dtype() == DType::F16 => {
                product(x, &weights.to_dtype(DType::F32)?.t()?)
            }
            Part::Dense(weights) => product(x, &weights.t()?),
        });
        Ok(Tensor::cat(
            &parts.collect::<candle_core::Result<Vec<_>>>()?,
            1,
        )?)
    }

    fn norm(&self, x: &Tensor, weight: &Tensor, eps: f32) -> Result<Tensor> {
        let runs = require_contiguous_f32(x)?.reshape(((), weight.elem_count()))?;
        Ok(
            candle_nn::ops::rms_norm(&runs, &require_contiguous_f32(weight)?.flatten_all()?, eps)?
                .reshape(x.shape())?,
        )
    }

    fn rope(&self, x: Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let (tokens, half) = cos.dims2()?;
        let heads = require_contiguous_f32(&x)?.reshape((1, tokens, (), 2 * half))?;
        Ok(candle_nn::rotary_emb::rope_thd(
            &heads,
            require_contiguous_f32(cos)?,
            require_contiguous_f32(sin)?,
        )?
        .reshape(x.shape())?)
    }

    fn gate(&self, activation: Activation, gate: Tensor, up: &Tensor) -> Result<Tensor> {
        let gate = match activation {
            Activation::Silu => gate.silu()?,
            Activation::GeluTanh => gate.gelu()?,
            Activation::Sigmoid => candle_nn::ops::sigmoid(&gate)?,
            Activation::Identity => gate,
        };
        Ok((gate * up)?)
    }

    fn add(&self, x: Tensor, other: &Tensor) -> Result<Tensor> {
        Ok((x + other)?)
    }

    fn add_bias(&self, x: Tensor, bias: &Tensor) -> Result<Tensor> {
        Ok(x.broadcast_add(bias)?)
    }

    fn scale(&self, x: Tensor, factor: f32) -> Result<Tensor> {
        Ok(x.affine(factor.into(), 0.0)?)
    }

    fn softcap(&self, x: Tensor, cap: f32) -> Result<Tensor> {
        let capped = x
            .affine(1.0 / f64::from(cap), 0.0)?
            .tanh()?
            .affine(cap.into(), 0.0)?;
        // Zero times infinity is NaN, which keeps an overflow visible.
        Ok((capped + x.affine(0.0, 0.0)?)?)
    }

    fn take_rows(&self, x: &Tensor, rows: &[u32]) -> Result<Tensor> {
        Ok(require_contiguous_f32(x)?.index_select(&Tensor::new(rows, &self.device)?, 0)?)
    }

    fn take_columns(&self, x: &Tensor, columns: Range<usize>) -> Result<Tensor> {
        Ok(x.narrow(1, columns.start, columns.len())?
            .force_contiguous()?)
    }

    fn add_to_rows(
        &self,
        x: Tensor,
        rows: &[u32],
        other: &Tensor,
        weights: &[f32],
    ) -> Result<Tensor> {
        let weighted = other.broadcast_mul(&self.upload(weights.to_vec(), 1)?)?;
        Ok(require_contiguous_f32(&x)?.index_add(
            &Tensor::new(rows, &self.device)?,
            require_contiguous_f32(&weighted)?,
            0,
        )?)
    }

    fn new_page(&self, heads: &Heads) -> Result<Page> {
        let zeros = || {
            Tensor::zeros(
                (heads.kv, PAGE_TOKENS, heads.dim),
                self.cached,
                &self.device,
            )
        };
        Ok(Page {
            keys: zeros()?,
            values: zeros()?,
        })
    }

    fn copy_page(&self, page: &Page) -> Result<Page> {
        Ok(Page {
            keys: page.keys.copy()?,
            values: page.values.copy()?,
        })
    }

    fn store(
        &self,
        page: &mut Page,
        at: usize,
        [k, v]: [&Tensor; 2],
        rows: Range<usize>,
    ) -> Result<()> {
        for (cached, new) in [(&page.keys, k), (&page.values, v)] {
            let (kv_heads, _, dim) = cached.dims3()?;
            let new = require_contiguous_f32(new)?
                .narrow(0, rows.start, rows.len())?
                .reshape((rows.len(), kv_heads, dim))?;
            cached.slice_set(
                &new.transpose(0, 1)?.to_dtype(self.cached)?.contiguous()?,
                1,
                at,
            )?;
        }
        Ok(())
    }

    fn attend(&self, q: &Tensor, spans: &[Span<Page>], heads: &Heads) -> Result<Tensor> {
        let mut mixed = Vec::with_capacity(spans.len());
        let mut row = 0;
        for span in spans {
            mixed.push(self.attend_span(
                &require_contiguous_f32(q)?.narrow(0, row, span.positions.len())?,
                span,
                heads,
            )?);
            row += span.positions.len();
        }
        Ok(Tensor::cat(&mixed, 0)?)
    }

    fn convolve(
        &self,
        x: &Tensor,
        weights: &Tensor,
        has_silu: bool,
        sequences: Vec<Carried<Tensor>>,
    ) -> Result<Tensor> {
        let mixed = recurrent::convolve(x, weights, sequences)?;
        Ok(if has_silu { mixed.silu()? } else { mixed })
    }

    fn delta_rule(
        &self,
        net: &DeltaNet,
        decay: [&Tensor; 2],
        inputs: &DeltaInputs<Tensor>,
        sequences: Vec<Carried<Tensor>>,
    ) -> Result<Tensor> {
        Ok(recurrent::delta_rule(net, decay, inputs, sequences)?)
    }
}
