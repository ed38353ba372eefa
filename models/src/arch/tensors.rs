//! The tensors that a model of some architecture must have.

use super::{Architecture, DeltaNet, Experts, Recurrence};

/// Names and shapes, with what goes before each name.
struct Listing {
    prefix: String,
    tensors: Vec<(String, Vec<usize>)>,
}

impl Listing {
    fn add(&mut self, name: &str, shape: &[usize]) {
        let name = format!("{}{name}", self.prefix);
        self.tensors.push((name, shape.to_vec()));
    }

    fn weight(&mut self, name: &str, shape: &[usize]) {
        self.add(&format!("{name}.weight"), shape);
    }

    fn delta_net(&mut self, net: &DeltaNet, hidden: usize) {
        self.weight("attn_qkv", &[net.channels(), hidden]);
        self.weight("attn_gate", &[net.value_width(), hidden]);
        self.weight("ssm_beta", &[net.value_heads, hidden]);
        self.weight("ssm_alpha", &[net.value_heads, hidden]);
        self.weight("ssm_conv1d", &[net.channels(), net.taps]);
        self.add("ssm_a", &[net.value_heads]);
        self.add("ssm_dt.bias", &[net.value_heads]);
        self.weight("ssm_norm", &[net.value_dim]);
        self.weight("ssm_out", &[hidden, net.value_width()]);
    }

    fn short_conv(&mut self, taps: usize, hidden: usize) {
        self.weight("shortconv.in_proj", &[3 * hidden, hidden]);
        self.weight("shortconv.conv", &[hidden, taps]);
        self.weight("shortconv.out_proj", &[hidden, hidden]);
    }

    fn attention(&mut self, architecture: &Architecture, index: usize) {
        let parts = architecture.family.parts;
        let hidden = architecture.config.hidden;
        let layer = &architecture.config.layers[index];
        let heads = &layer.heads;
        let queries = heads.query * heads.dim;
        let mut projection = |name: &str, rows: usize, has_norm: bool| {
            self.weight(name, &[rows, hidden]);
            if parts.qkv_bias {
                self.add(&format!("{name}.bias"), &[rows]);
            }
            if has_norm {
                self.weight(&format!("{name}_norm"), &[heads.dim]);
            }
        };
        let gates = if parts.attention_gate { queries } else { 0 };
        projection("attn_q", queries + gates, parts.head_norms);
        if layer.kv_layer == index {
            projection("attn_k", heads.kv * heads.dim, parts.head_norms);
            if !layer.value_is_key {
                projection("attn_v", heads.kv * heads.dim, false);
            }
        }
        self.weight("attn_output", &[hidden, queries]);
    }

    fn experts(&mut self, experts: &Experts, hidden: usize) {
        let Experts { count, width, .. } = *experts;
        self.weight("ffn_gate_inp", &[count, hidden]);
        if experts.fused {
            self.weight("ffn_gate_up_exps", &[count, 2 * width, hidden]);
        } else {
            self.weight("ffn_gate_exps", &[count, width, hidden]);
            self.weight("ffn_up_exps", &[count, width, hidden]);
        }
        self.weight("ffn_down_exps", &[count, hidden, width]);
        self.add("ffn_down_exps.scale", &[count]);
        self.add("ffn_gate_inp.scale", &[hidden]);
        for name in ["pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"] {
            self.weight(name, &[hidden]);
        }
    }

    fn layer(&mut self, architecture: &Architecture, index: usize) {
        let parts = architecture.family.parts;
        let config = &architecture.config;
        let hidden = config.hidden;
        let mlp = config.layers[index].mlp;
        self.weight("attn_norm", &[hidden]);
        match architecture.recurrence_of(index) {
            None => self.attention(architecture, index),
            Some(Recurrence::ShortConv { taps }) => self.short_conv(taps, hidden),
            Some(Recurrence::GatedDeltaNet(net)) => self.delta_net(&net, hidden),
        }
        if parts.post_norms {
            self.weight("post_attention_norm", &[hidden]);
        }
        self.weight("ffn_norm", &[hidden]);
        self.weight("ffn_gate", &[mlp, hidden]);
        self.weight("ffn_up", &[mlp, hidden]);
        self.weight("ffn_down", &[hidden, mlp]);
        if parts.post_norms {
            self.weight("post_ffw_norm", &[hidden]);
        }
        if config.layer_input_width > 0 {
            self.weight("inp_gate", &[config.layer_input_width, hidden]);
            self.weight("proj", &[hidden, config.layer_input_width]);
            self.weight("post_norm", &[hidden]);
        }
        if parts.output_scale {
            self.weight("layer_output_scale", &[1]);
        }
        if let Some(experts) = &config.experts {
            self.experts(experts, hidden);
        }
    }
}

impl Architecture {
    /// The GGUF name and shape of every tensor that the decoder reads. The cache of quantised
    /// weights has its matrices in this order.
    pub fn tensors(&self) -> Vec<(String, Vec<usize>)> {
        let config = &self.config;
        let mut listing = Listing {
            prefix: String::new(),
            tensors: Vec::new(),
        };
        listing.weight("token_embd", &[config.vocab, config.hidden]);
        listing.weight("output_norm", &[config.hidden]);
        if !config.tied {
            listing.weight("output", &[config.vocab, config.hidden]);
        }
        if config.layer_input_width > 0 {
            let width = config.layers.len() * config.layer_input_width;
            listing.weight("per_layer_token_embd", &[config.vocab, width]);
            listing.weight("per_layer_model_proj", &[width, config.hidden]);
            listing.weight("per_layer_proj_norm", &[config.layer_input_width]);
        }
        for index in 0..config.layers.len() {
            listing.prefix = format!("blk.{index}.");
            listing.layer(self, index);
        }
        listing.tensors
    }
}
