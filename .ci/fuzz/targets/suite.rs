//! A user's task, whose `reply` field plays the model: requests, schemas, expectations, diagnosis
//! and grammars.
#![no_main]

use std::sync::{Arc, LazyLock};

use edgeval_fuzz::{assess, open, write};
use edgeval_models::chat::{Request, openai};
use edgeval_models::engine::{GrammarMatcher, Options, TokenTable};
use edgeval_models::format::Prompter;
use edgeval_models::weights::Checkpoint;

static GEMMA: LazyLock<(Prompter, Arc<TokenTable>)> = LazyLock::new(|| {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../models/tests/fixtures/gemma4-trained.gguf"
    );
    let checkpoint = Checkpoint::open(path.as_ref()).unwrap();
    let prompter = Options::default().load_prompter(&checkpoint).unwrap().0;
    let token_table = TokenTable::new(
        prompter.tokenizer(),
        checkpoint.weights.config().vocab,
        prompter.stop_tokens().collect(),
    );
    (prompter, Arc::new(token_table.unwrap()))
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(suite) = open(write("suite.jsonl", bytes).to_str().unwrap(), &[]) else {
        return;
    };
    let (task, (prompter, token_table)) = (&suite.tasks()[0], &*GEMMA);
    let replies = [suite.oracle(task, &task.messages)]
        .into_iter()
        .chain(openai::read_reply(&task.data["reply"]));
    replies.for_each(|reply| assess(&*suite, task, reply));
    let request = Request {
        messages: task.messages.clone(),
        tools: task.tools.clone(),
        ..Request::default()
    };
    (
        prompter.render(&request).ok(),
        GrammarMatcher::new(token_table.clone(), prompter, &task.tools, &[]).ok(),
    );
});
