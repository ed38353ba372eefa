//! The launches that multiply by weights, with experts or without.

use super::arguments::{Combine, Matmul, Routing};
use super::matrix::{Matrix, Piece};
use super::repack::BAND_ROWS;
use super::rows::{Rows, Terms};
use super::{Cuda, Shape};
use crate::Result;
use crate::decoder::ops::Activation;

pub struct Experts {
    pub gate_up: Matrix,
    pub down: Matrix,
    pub scales: Piece,
    pub used: usize,
    pub activation: Activation,
}

impl Cuda {
    /// With `routing`, the output has a row for each choice of an expert.
    pub(super) fn multiply(
        &self,
        x: &Rows,
        matrix: &Matrix,
        routing: Option<&Routing>,
    ) -> Result<Vec<Rows>> {
        let Some(operand) = x.operand else {
            let ready = self.operand(x.count, x.width)?;
            self.add_norm(x, Terms::default(), Some(&ready), None)?;
            return self.multiply(&ready, matrix, routing);
        };
        // No expert gets a row twice.
        let most_for_an_expert = routing.map_or(x.count, |routing| routing.rows as usize);
        let tokens = routing.map_or(x.count, |routing| (routing.rows * routing.used) as usize);
        let slice = if most_for_an_expert <= 8 { 8 } else { 32 };
        let out = self.floats(tokens, matrix.padded_rows, matrix.padded_rows)?;
        for block in &matrix.blocks {
            let arguments = Matmul {
                weights: self.address(block.piece),
                x: operand,
                out: out.address + 4 * block.first_row as u64,
                groups: routing.map_or(0, |routing| routing.groups),
                chosen: routing.map_or(0, |routing| routing.chosen),
                expert_bytes: block.expert_bytes as u64,
                rows: block.rows as u32,
                tiles: block.tiles as u32,
                out_stride: out.stride as u32,
                tokens: tokens as u32,
                tokens_per_row: (tokens / x.count) as u32,
                group_stride: most_for_an_expert as u32 + 1,
            };
            let bands = block.rows / BAND_ROWS;
            let threads = if block.is_dense { 32 } else { 64 };
            let tuned = Shape::new(
                [most_for_an_expert.div_ceil(slice), bands, matrix.experts],
                threads,
            );
            let plain = Shape::new([bands, tokens, 1], BAND_ROWS);
            self.record_tuned_or_reference(
                &format!("{}_{slice}", block.kernel),
                Some(tuned),
                plain,
                arguments,
            )?;
        }
        Ok(matrix
            .parts
            .iter()
            .map(|&(start, width)| out.columns(start..start + width))
            .collect())
    }

    pub(super) fn route_and_mix(&self, experts: &Experts, scores: &Rows, x: &Rows) -> Result<Rows> {
        let count = experts.down.experts;
        let chosen = self.lease(4 * x.count * experts.used)?;
        let weights = self.lease(4 * x.count * experts.used)?;
        let groups = self.lease(4 * count * (x.count + 1))?;
        let routing = Routing {
            scores: scores.address,
            expert_scales: self.address(experts.scales),
            chosen: chosen.address,
            weights: weights.address,
            groups: groups.address,
            score_stride: scores.stride as u32,
            experts: count as u32,
            used: experts.used as u32,
            rows: x.count as u32,
        };
        self.record("route", Shape::a_thread_each(x.count), routing)?;
        self.record("group_by_expert", Shape::a_thread_each(count), routing)?;

        let gate_up = self.multiply(x, &experts.gate_up, Some(&routing))?;
        let gated = self.gated(experts.activation, &gate_up[0], &gate_up[1])?;
        let outputs = self
            .multiply(&gated, &experts.down, Some(&routing))?
            .swap_remove(0);
        let sum = self.padded_floats(x.count, outputs.width)?;
        let combine = Combine {
            outputs: outputs.address,
            weights: weights.address,
            sum: sum.address,
            output_stride: outputs.stride as u32,
            sum_stride: sum.stride as u32,
            width: sum.width as u32,
            used: experts.used as u32,
        };
        self.record(
            "combine_experts",
            Shape::new([sum.width.div_ceil(256), sum.count, 1], 256),
            combine,
        )?;
        Ok(sum)
    }
}
