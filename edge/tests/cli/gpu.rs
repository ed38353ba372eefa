//! Our GPU kernels on the emulator: the CPU's bits, and what happens when the GPU cannot be used.

use std::path::Path;

use serde_json::{Value, json};

use crate::{Scratch, columns, lines, root, shared, tiny_model};

const MODEL: &str = "gemma4-edge-Q4_0.gguf";
const SWEEP: &str =
    "run nesting --model gemma4-edge-Q4_0.gguf --max-tokens 12 --temperature 0,1 --repeats 2";

pub fn with_model() -> Scratch {
    let scratch = Scratch::new();
    scratch.link(&tiny_model(MODEL));
    scratch
}

fn transcripts(scratch: &Scratch, device: &str) -> Vec<Value> {
    let episodes: Vec<Value> = scratch
        .export()
        .into_iter()
        .filter(|episode| episode["where"] == device)
        .collect();
    columns(
        &episodes,
        &["task", "temperature", "repeat", "messages", "replies"],
    )
    .as_array()
    .unwrap()
    .clone()
}

fn places(scratch: &Scratch) -> Value {
    columns(&scratch.table(), &["where", "temperature", "episodes"])
}

/// Every architecture and weight type through prefill, decode, fork, batch and draft, past the
/// sliding window.
fn doctor_finds_every_bit(scratch: &Scratch, options: &str) -> Vec<String> {
    let ran = scratch
        .emulate(options, "doctor --device cuda --format json")
        .ok();
    assert!(!ran.err.contains("warning:"), "{}", ran.err);
    let report = ran.json();
    let rows = report["self_check"].as_array().unwrap();
    let stages = columns(
        rows,
        &[
            "prefill", "decode", "fork", "batch", "draft", "limit", "result",
        ],
    );
    assert_eq!(
        stages,
        json!(vec![json!([0.0, 0.0, 0.0, 0.0, 0.0, 0.0, "ok"]); 11])
    );
    let weight_types = |row: &Value| row["weights"].as_str().unwrap().split(' ').count();
    let weight_types: Vec<usize> = rows.iter().map(weight_types).collect();
    assert_eq!(weight_types, [&[15; 6][..], &[2; 5]].concat());
    assert_eq!(
        report["batching"],
        json!([{"device": "emulated", "batched_against_alone": 0.0}])
    );
    let kernels = report["kernels"].as_array().unwrap();
    assert!(kernels.iter().all(|kernel| kernel["result"] == "exact"));
    kernels
        .iter()
        .map(|kernel| kernel["kernel"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn every_kernel_gives_the_cpus_bits() {
    let manifest =
        std::fs::read_to_string(root().join("models/src/decoder/cuda/compiled/manifest.tsv"))
            .unwrap();
    let compiled: Vec<&str> = manifest
        .lines()
        .skip(1)
        .map(|line| line.split('\t').next().unwrap())
        .collect();
    assert_eq!(
        doctor_finds_every_bit(&Scratch::new(), "--order forward"),
        compiled
    );
}

#[test]
fn so_they_do_in_reverse_under_address_sanitizer() {
    doctor_finds_every_bit(&Scratch::new(), "--order reverse --sanitize");
}

#[test]
fn so_do_the_plain_twins_alone() {
    let kernels = doctor_finds_every_bit(
        &Scratch::new().with("EDGEVAL_CUDA", "plain"),
        "--gpu sm_110",
    );
    assert!(kernels.contains(&"mix_f16_plain".into()) && !kernels.contains(&"mix_f16".into()));
}

#[test]
fn real_files_give_the_cpus_logits() {
    let scratch = Scratch::new();
    // More than one step's rows, and many windows.
    let tokens: Vec<String> = (0..140).map(|at| (at * 37 % 250).to_string()).collect();
    let entries = std::fs::read_dir(tiny_model(""))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let models: Vec<_> = entries
        .filter(|path| path.is_dir() || path.extension().unwrap() == "gguf")
        .collect();
    assert!(models.len() > 20);
    for model in &models {
        scratch.link(model);
    }
    let bases = [
        ("gemma3", "gemma3-text-Q8_0.gguf"),
        ("gemma4", "gemma4-edge-Q4_0.gguf"),
        ("granite", "granite-hybrid"),
    ];
    for model in models {
        let mut name = model.file_name().unwrap().display().to_string();
        if name.contains("-lora") {
            let family = name.split('-').next().unwrap();
            let base = bases.iter().find(|it| it.0 == family);
            name = format!("{} --lora {name}", base.map_or(family, |it| it.1));
        }
        let line = format!("model logits {name} --tokens {} --device", tokens.join(","));
        let on_cpu = scratch.run(&format!("{line} cpu")).ok().out;
        assert!(
            scratch.emulate("", &format!("{line} cuda")).ok().out == on_cpu,
            "{name}"
        );
    }
}

#[test]
fn a_sweep_has_the_cpus_transcripts_in_rows_of_its_own() {
    let scratch = with_model();
    let sweep = format!("{SWEEP} --limit 3 --decoding free,constrained");
    scratch
        .run(&format!("{sweep} --device cpu --no-reuse"))
        .ok();
    // The budget is too small for all three tasks, so pages are evicted and used again.
    let on_gpu = format!("{sweep} --device cuda --draft on --kv-tokens 2500");
    scratch.emulate("", &on_gpu).ok().says("18 episodes to run");
    let [mut ours, mut theirs] = ["emulated", "cpu"].map(|device| transcripts(&scratch, device));
    for episodes in [&mut ours, &mut theirs] {
        episodes.sort_by_key(Value::to_string);
    }
    assert!(ours.len() == 18 && ours == theirs);
    scratch
        .run("replay --device cpu")
        .ok()
        .says("36 episodes, all identical");
}

#[test]
fn so_has_one_on_recurrent_layers_with_checkpoints_and_drafts() {
    for model in ["qwen35.gguf", "lfm2.gguf"] {
        let scratch = Scratch::new();
        scratch.link(&tiny_model(model));
        let sweep = SWEEP.replace(MODEL, model) + " --limit 2";
        scratch
            .emulate(
                "",
                &format!("{sweep} --device cuda --draft on --kv-tokens 2500"),
            )
            .ok()
            .never_says("gives way");
        scratch
            .run("replay --device cpu --no-reuse")
            .ok()
            .says("6 episodes, all identical");
    }
}

/// A Gemma whose window is shorter than `commuter`'s prompts, but longer than a step.
fn with_wide_window(scratch: &Scratch) {
    for entry in std::fs::read_dir(tiny_model("gemma4-edge"))
        .unwrap()
        .flatten()
    {
        let name = format!("wide/{}", entry.file_name().display());
        scratch.write(&name, std::fs::read(entry.path()).unwrap());
    }
    let mut config = edgeval_models::files::read_json(&scratch.path("wide/config.json")).unwrap();
    config["text_config"]["sliding_window"] = 512.into();
    scratch.write("wide/config.json", config.to_string());
}

#[test]
fn checkpoints_give_way_to_a_sequence_that_is_longer_than_the_budget() {
    let scratch = Scratch::new();
    with_wide_window(&scratch);
    let task = |id: &str| {
        let messages = json!([
            {"role": "system", "content": "trains run ".repeat(70)},
            {"role": "user", "content": id.repeat(200)},
        ]);
        json!({"id": id, "messages": messages, "tools": [], "expect": []})
    };
    scratch.write("long.jsonl", lines(["north", "south"].map(task)));
    let sweep = "run long.jsonl --model wide --max-tokens 4 --temperature 0 --draft off";
    scratch
        .emulate("", &format!("{sweep} --device cuda --kv-tokens 1000"))
        .ok();
    assert_eq!(places(&scratch), json!([["emulated", 0.0, 2]]));

    // With little memory free, the shared start is still computed only once.
    let computed = |scratch: Scratch| {
        with_wide_window(&scratch);
        scratch.write("long.jsonl", lines(["north", "south"].map(task)));
        scratch.write("proc/meminfo", "MemAvailable: 500000 kB\n");
        scratch.run(&format!("{sweep} --device cpu")).ok();
        scratch.export()[0]["run"]["measured"]["computed_tokens"]
            .as_u64()
            .unwrap()
    };
    let short = Scratch::new().with("EDGEVAL_SYSROOT", ".");
    assert_eq!(computed(short), computed(Scratch::new()));
}

#[test]
fn a_decode_step_is_one_graph_of_tuned_kernels_whatever_the_batch() {
    let scratch = with_model();
    let counts = |sequences: u64, reply: u64| {
        let line = format!(
            "model bench {MODEL} --device cuda --prompt 8 --context 70 --sequences {sequences} \
             --reply {reply}"
        );
        scratch.emulate("--counts counts.json", &line).ok();
        edgeval_models::files::read_json(&scratch.path("counts.json")).unwrap()
    };
    // The first run also checks the GPU.
    assert!(counts(2, 1)["plain_twin_launches"].as_u64() > Some(0));
    let one_more_step = |sequences| {
        let before = counts(sequences, 2);
        let after = counts(sequences, 3);
        assert_eq!(after["plain_twin_launches"], 0);
        let names = [
            "launches",
            "graph_launches",
            "graphs_made",
            "allocations",
            "copies_to_device",
            "copies_from_device",
        ];
        // The benchmark makes that step for one sequence, and then for the batch.
        names.map(|name| (after[name].as_u64().unwrap() - before[name].as_u64().unwrap()) / 2)
    };
    let [launches, rest @ ..] = one_more_step(2);
    assert!(launches <= 18 * 6 + 20, "{launches}");
    assert_eq!(rest, [1, 0, 0, 2, 1]);
    assert_eq!(one_more_step(32), one_more_step(2));
}

#[test]
fn the_trained_gemma_4_makes_its_nested_call() {
    let Some(template) = shared("chat/templates/gemma4-r4-2026-07-09-edge.jinja") else {
        return;
    };
    let learnt = edgeval_models::files::read_json(&tiny_model("gemma4-trained.json")).unwrap();
    let task = json!({
        "id": "book",
        "messages": [{"role": "user", "content": "book it"}],
        "tools": learnt["tools"],
        "expect": [{"name": "book", "arguments": learnt["arguments"]}],
    });
    let scratch = Scratch::new();
    scratch.write("book.jsonl", task.to_string());
    scratch
        .link(&tiny_model("gemma4-trained.gguf"))
        .link(&template);
    let line = "run book.jsonl --model gemma4-trained.gguf --template \
        gemma4-r4-2026-07-09-edge.jinja --quant none,q8_0";
    let ran = scratch
        .emulate("", &format!("{line} --thinking on,off --device cuda"))
        .ok();
    assert!(!ran.err.contains("gives way"), "{}", ran.err);
    let rows = columns(
        &scratch.table(),
        &["where", "calls", "passed", "nested_calls", "nested_errors"],
    );
    assert_eq!(rows, json!(vec![json!(["emulated", "native", 1, 1, 0]); 4]));
}

#[test]
fn auto_continues_a_cpu_row_and_otherwise_takes_the_gpu() {
    let scratch = with_model();
    let sweep = format!("run nesting --model {MODEL} --max-tokens 4");
    scratch
        .run(&format!("{sweep} --temperature 0 --limit 1"))
        .ok()
        .says("device: cpu");
    scratch
        .emulate("", &format!("{sweep} --temperature 0 --limit 2"))
        .ok()
        .says("the store has this row from the CPU");
    assert_eq!(places(&scratch), json!([["cpu", 0.0, 2]]));

    scratch
        .emulate("", &format!("{sweep} --temperature 1 --limit 2"))
        .ok()
        .says("device: emulated");
    scratch
        .run(&format!("{sweep} --temperature 1 --limit 1 --device cpu"))
        .ok();
    scratch
        .emulate("", &format!("{sweep} --temperature 1 --limit 3"))
        .ok()
        .says("1 episode to run, 2 already");
}

#[test]
fn auto_falls_back_saying_why_and_cuda_never_does() {
    let causes = [
        ("--fail cuInit", "no GPU was found", "no GPU was found"),
        (
            "--gpu sm_72",
            "is not supported: it is sm_72",
            "need sm_75 or later",
        ),
        (
            "--fail cuModuleLoadData",
            "is not supported",
            "loading the kernels",
        ),
        (
            "--memory 300",
            "the GPU is too small",
            "only 300 MiB is available",
        ),
        (
            "--fail cuMemAlloc",
            "the driver cannot give that much",
            "the GPU ran out of memory",
        ),
        (
            "--fail cuLaunchKernel:3",
            "fails its self-check",
            "launching `add_norm_plain`",
        ),
    ];
    for (options, on_auto, on_cuda) in causes {
        let scratch = with_model();
        let sweep = format!("run nesting --model {MODEL} --max-tokens 4 --limit 1 --temperature 0");
        scratch
            .emulate(options, &format!("{sweep} --device cuda"))
            .fails(1, on_cuda);
        scratch
            .emulate(options, &sweep)
            .ok()
            .says("device: cpu")
            .says(on_auto);
        assert_eq!(places(&scratch), json!([["cpu", 0.0, 1]]), "{options}");
    }
    let mistyped = with_model().with("EDGEVAL_CUDA", "plane");
    mistyped
        .emulate("", &format!("model logits {MODEL} --tokens 1"))
        .fails(2, "takes plain, direct and apart");
}

#[test]
fn a_failing_driver_costs_speed_or_a_rerun_but_no_result() {
    let reference = with_model();
    let sweep = format!("{SWEEP} --limit 4 --concurrency 3 --draft off");
    reference.run(&format!("{sweep} --device cpu")).ok();
    let expected = transcripts(&reference, "cpu");

    let scratch = with_model();
    let sweep = format!("{sweep} --device cuda");
    scratch
        .emulate(
            "",
            &format!("model logits {MODEL} --tokens 1 --device cuda"),
        )
        .ok();
    for call in [
        "cuStreamBeginCapture",
        "cuGraphInstantiateWithFlags",
        "cuGraphLaunch:5",
    ] {
        let ran = scratch
            .emulate(&format!("--fail {call}"), &sweep)
            .ok()
            .says("gives way to direct launches");
        assert_eq!(
            ran.err
                .lines()
                .filter(|line| line.starts_with("warning: the CUDA driver failed"))
                .count(),
            1
        );
        assert!(transcripts(&scratch, "emulated") == expected, "{call}");
        std::fs::remove_file(scratch.path("edgeval.db")).unwrap();
    }

    scratch
        .emulate("--fail cuMemAlloc", &sweep)
        .fails(1, "the GPU ran out of memory");
    scratch
        .emulate("--fail cuMemcpyDtoHAsync:30", &sweep)
        .fails(1, "the CUDA driver failed while copying from the GPU");
    let finished = scratch
        .export()
        .iter()
        .filter(|episode| episode["errored"] == false)
        .count();
    assert!((1..12).contains(&finished), "{finished}");
    scratch
        .emulate("", &sweep)
        .ok()
        .says(&format!("{finished} already stored"));
    assert!(transcripts(&scratch, "emulated") == expected);
}

#[test]
fn the_kv_budget_follows_free_memory_up_to_32_contexts() {
    let scratch = with_model();
    let budget = |memory: u64, flags: &str| -> u64 {
        let line = format!(
            "run nesting --model {MODEL} --device cuda --limit 1 --max-tokens 1 --context \
             4096{flags}"
        );
        let ran = scratch.emulate(&format!("--memory {memory}"), &line).ok();
        std::fs::remove_file(scratch.path("edgeval.db")).unwrap();
        let plan = ran
            .err
            .lines()
            .find(|line| line.starts_with("memory:"))
            .unwrap();
        plan.split(" for ")
            .nth(1)
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    assert_eq!(
        [
            budget(8192, ""),
            budget(1000, ""),
            budget(8192, " --kv-tokens 5000")
        ],
        [32 * 4096, 4096, 5000]
    );
    let between = budget(1470, "");
    assert!(4096 < between && between < 32 * 4096, "{between}");
    assert_eq!(budget(1470, &format!(" --judge {MODEL}")), 4096);

    let line = format!("run nesting --model {MODEL} --device cuda --limit 1 --context 4096");
    let refused = scratch
        .emulate("--fail cuMemAlloc", &line)
        .fails(1, "the GPU ran out of memory");
    assert!(
        ["131072", "65536", "8192", "4096"]
            .iter()
            .all(|tokens| refused.err.contains(&format!("for {tokens} tokens")))
    );
    let absurd = format!("{line} --kv-tokens 4294967296 --ignore-memory");
    scratch
        .emulate("", &absurd)
        .fails(1, "ran out of memory while planning the KV cache");
}

/// The share of a file that is in the page cache.
fn cached_share(file: &Path) -> f64 {
    let fincore = std::process::Command::new("fincore")
        .args(["--bytes", "--noheadings", "--output=RES"])
        .arg(file)
        .output();
    let resident: f64 = String::from_utf8(fincore.unwrap().stdout)
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    resident / file.metadata().unwrap().len() as f64
}

#[test]
fn loading_for_the_gpu_leaves_no_weights_in_the_page_cache() {
    // A copy of its own, on a disk: other tests read the original, and a folder in memory cannot be
    // dropped.
    let disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let scratch = Scratch::new().with("EDGEVAL_CACHE", disk.path().join("cache").display());
    let model = disk.path().join("model");
    let source = edgeval_models::Spec::parse("smollm2-135m")
        .unwrap()
        .locate(false)
        .unwrap();
    std::fs::create_dir(&model).unwrap();
    for name in ["config.json", "model.safetensors"] {
        std::fs::copy(source.join(name), model.join(name)).unwrap();
    }
    let line = "model logits model --quant q8_0 --tokens 2,17 --device";
    let on_cpu = scratch.link(&model).run(&format!("{line} cpu")).ok().out;
    let quantised = std::fs::read_dir(disk.path().join("cache/quantised"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let shares = || {
        [
            cached_share(&model.join("model.safetensors")),
            cached_share(&quantised),
        ]
    };
    assert!(shares().iter().all(|share| *share > 0.5), "{:?}", shares());

    assert!(scratch.emulate("", &format!("{line} cuda")).ok().out == on_cpu);
    assert!(shares().iter().all(|share| *share < 0.05), "{:?}", shares());
}

#[test]
fn only_the_types_that_got_new_kernels_have_new_keys() {
    let scratch = Scratch::new();
    for (file, revision) in [
        ("wide-Q4_K_M.gguf", 1),
        ("gemma4-experts-Q8_0.gguf", 1),
        ("wide-Q5_K_M.gguf", 2),
    ] {
        let line = format!(
            "run nesting --model {file} --device cpu --limit 1 --max-tokens 1 --temperature 0"
        );
        let rows = scratch
            .link(&tiny_model(file))
            .run(&format!("{line} --format json"))
            .ok()
            .json();
        assert_eq!(rows[0]["origin"]["engine_revision"], revision, "{file}");
    }
}
