//! The structs that the kernels take, field for field. The files in `kernels/` say what each field
//! means.

use bytemuck::{Pod, Zeroable};

use super::driver::Address;

macro_rules! mirrors {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Copy, Default, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name {
            $(pub $field: $type,)*
        }
    )*};
}

mirrors! {
    Operand {
        floats: Address,
        words: Address,
        scales: Address,
        stride: u32,
        rows: u32,
    }
    AddNorm {
        x: Address,
        take: Address,
        update: Address,
        update_weight: Address,
        weight: Address,
        sum: Operand,
        normed: Operand,
        x_stride: u32,
        update_stride: u32,
        width: u32,
        rows: u32,
        eps: f32,
        scale: f32,
    }
    NormRuns {
        x: Address,
        weight: Address,
        out: Address,
        x_stride: u32,
        out_stride: u32,
        width: u32,
        runs: u32,
        rows: u32,
        eps: f32,
    }
    Gate {
        gate: Address,
        up: Address,
        out: Operand,
        gate_stride: u32,
        up_stride: u32,
        width: u32,
        rows: u32,
        linear: f32,
        cubic: f32,
        activation: u32,
        unused: u32,
    }
    Softcap {
        logits: Address,
        stride: u32,
        width: u32,
        cap: f32,
        slope: f32,
    }
    Matmul {
        weights: Address,
        x: Operand,
        out: Address,
        groups: Address,
        chosen: Address,
        expert_bytes: u64,
        rows: u32,
        tiles: u32,
        out_stride: u32,
        tokens: u32,
        tokens_per_row: u32,
        group_stride: u32,
    }
    Page {
        memory: Address,
        start: u32,
        readers_at: u32,
        readers: u32,
        unused: u32,
    }
    Row {
        first_visible: u32,
        position: u32,
        pages_at: u32,
    }
    PageTable {
        pages: Address,
        rows: Address,
        indices: Address,
        page_count: u32,
        unused: u32,
    }
    Layer {
        table: Address,
        offset: u64,
        kv_heads: u32,
        query_heads: u32,
        dim: u32,
        rows: u32,
    }
    Projection {
        heads: Address,
        norm: Address,
        stride: u32,
        unused: u32,
    }
    Rope {
        layer: Layer,
        query: Projection,
        key: Projection,
        value: Projection,
        cos_sin: Address,
        query_cos_sin: Address,
        queries: Address,
        heads: u32,
        eps: f32,
    }
    Attention {
        layer: Layer,
        queries: Address,
        scores: Address,
        out: Address,
        query_stride: u32,
        score_stride: u32,
        scale: f32,
        rows_per_block: u32,
        dims_per_thread: u32,
        unused: u32,
    }
    Sequence {
        state: Address,
        first_row: u32,
        rows: u32,
        is_new: u32,
        unused: u32,
    }
    Columns {
        values: Address,
        stride: u32,
        unused: u32,
    }
    Convolve {
        sequences: Address,
        slot_offset: u64,
        x: Columns,
        weights: Address,
        out: Address,
        channels: u32,
        taps: u32,
        has_silu: u32,
        unused: u32,
    }
    DeltaRule {
        sequences: Address,
        slot_offset: u64,
        queries: Columns,
        keys: Columns,
        values: Columns,
        betas: Columns,
        alphas: Columns,
        decay_rates: Address,
        step_biases: Address,
        out: Address,
        key_heads: u32,
        value_heads: u32,
        key_dim: u32,
        value_dim: u32,
        is_in_gguf_form: u32,
        unused: u32,
    }
    Routing {
        scores: Address,
        expert_scales: Address,
        chosen: Address,
        weights: Address,
        groups: Address,
        score_stride: u32,
        experts: u32,
        used: u32,
        rows: u32,
    }
    Combine {
        outputs: Address,
        weights: Address,
        sum: Address,
        output_stride: u32,
        sum_stride: u32,
        width: u32,
        used: u32,
    }
}
