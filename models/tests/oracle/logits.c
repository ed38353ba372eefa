// Usage: logits MODEL.gguf TOKEN...   Writes llama.cpp's logits after each token, as raw f32.
#include <stdio.h>
#include <stdlib.h>

#include "llama.h"

int main(int argc, char **argv) {
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) return 1;
    struct llama_context_params parameters = llama_context_default_params();
    parameters.n_threads = parameters.n_threads_batch = 1;
    // Its flash attention sums in f16, which would be the largest difference measured.
    parameters.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    if (getenv("F32_KV_CACHE")) parameters.type_k = parameters.type_v = GGML_TYPE_F32;
    struct llama_context *context = llama_init_from_model(model, parameters);
    int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    for (int i = 2; i < argc; i++) {
        llama_token token = atoi(argv[i]);
        if (!context || llama_decode(context, llama_batch_get_one(&token, 1))) return 1;
        fwrite(llama_get_logits(context), sizeof(float), vocabulary, stdout);
    }
    return 0;
}
