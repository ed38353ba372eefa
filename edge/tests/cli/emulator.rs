//! The emulator and the self-check catch what they are for: faults planted in a copy of the
//! kernels.

use serde_json::json;

use crate::gpu::with_model;
use crate::{Scratch, columns, root};

const RUN: &str =
    "run nesting --model gemma4-edge-Q4_0.gguf --limit 1 --max-tokens 6 --temperature 0";

/// A scratch folder whose `kernels` have the first `right` in one file replaced.
fn planted(file: &str, right: &str, wrong: &str) -> Scratch {
    let scratch = with_model();
    for entry in std::fs::read_dir(root().join("models/src/decoder/cuda/kernels")).unwrap() {
        let path = entry.unwrap().path();
        let mut source = std::fs::read_to_string(&path).unwrap();
        if path.ends_with(file) {
            assert!(source.contains(right), "{file} no longer has {right:?}");
            source = source.replacen(right, wrong, 1);
        }
        scratch.write(
            &format!("kernels/{}", path.file_name().unwrap().display()),
            source,
        );
    }
    scratch
}

#[test]
fn a_missing_barrier_makes_the_kernel_give_way_and_changes_no_result() {
    let scratch = planted(
        "attention.cu",
        "__syncthreads();  // The keys are used.",
        "",
    );
    let warning = "warning: the GPU kernel `scores_f16` is wrong here, and gives way to the \
        slower `scores_f16_plain`";
    let ran = scratch
        .emulate("--kernels kernels", &format!("{RUN} --device cuda"))
        .ok()
        .says(warning);
    assert_eq!(
        ran.err.matches("gives way").count(),
        2,
        "only the two precisions of that kernel: {}",
        ran.err
    );
    assert_eq!(columns(&scratch.table(), &["where"]), json!([["emulated"]]));
    scratch
        .run("replay --device cpu")
        .ok()
        .says("all identical");

    let again = scratch
        .emulate("--kernels kernels", &format!("{RUN} --device cuda"))
        .ok()
        .says(warning);
    assert!(!again.err.contains("checking the GPU"));
}

#[test]
fn a_missing_bounds_check_names_its_kernel_and_records_nothing() {
    let scratch = planted("experts.cu", "if (column >= a.width) return;", "");
    scratch
        .emulate("--kernels kernels", &format!("{RUN} --device cuda"))
        .fails(1, "`combine_experts`");
    assert!(!scratch.path("edgeval.db").exists());
}

#[test]
fn address_sanitizer_sees_an_overrun_that_changes_no_result() {
    let scratch = planted(
        "experts.cu",
        "if (expert >= a.experts) return;",
        "if (expert > a.experts) return;",
    );
    scratch
        .emulate("--kernels kernels", &format!("{RUN} --device cuda"))
        .ok();
    let sanitized = scratch.emulate(
        "--kernels kernels --sanitize",
        &format!("{RUN} --device cuda"),
    );
    sanitized
        .fails(1, "ERROR: AddressSanitizer")
        .says("group_by_expert");
}

#[test]
fn a_fused_multiply_add_marks_the_rows_inexact() {
    let scratch = planted(
        "rope.cu",
        "front * cos - back * sin",
        "fmaf(front, cos, -(back * sin))",
    );
    let ran = scratch
        .emulate("--kernels kernels", &format!("{RUN} --device cuda"))
        .ok();
    ran.says("warning: this GPU rounds otherwise than the CPU");
    scratch
        .emulate("", &format!("{RUN} --device cuda"))
        .ok()
        .says("1 episode to run");
    let mut places: Vec<String> = scratch
        .table()
        .iter()
        .map(|row| row["where"].to_string())
        .collect();
    places.sort();
    assert_eq!(places, [r#""emulated""#, r#""emulated-inexact""#]);
    scratch
        .run("replay --device cpu")
        .says("tokens may rightly differ");
}

#[test]
fn a_swapped_argument_names_the_kernel_and_records_nothing() {
    let scratch = planted(
        "rows.cu",
        "const float* gate;\n    const float* up;",
        "const float* up;\n    const float* gate;",
    );
    scratch
        .emulate("--kernels kernels", &format!("{RUN} --device cuda"))
        .fails(1, "the kernel `gate_plain` differs");
    assert!(!scratch.path("edgeval.db").exists());
    scratch
        .emulate("--kernels kernels", RUN)
        .ok()
        .says("device: cpu")
        .says("`gate_plain`");

    scratch
        .emulate("--kernels kernels", "doctor --out report.json")
        .fails(1, "`gate_plain`");
    let report = edgeval_models::files::read_json(&scratch.path("report.json")).unwrap();
    assert!(report["error"].as_str().unwrap().contains("`gate_plain`"));
    assert_eq!(report["machine"]["gpu"], "edgeval emulator (sm_87)");
}

#[test]
fn a_wrong_twin_is_told_from_the_other_kernels_of_its_operation() {
    let scratch = planted(
        "attention.cu",
        "a.out[thread_index()] = sum;",
        "a.out[thread_index()] = -sum;",
    );
    let ran = scratch.emulate("--kernels kernels", &format!("{RUN} --device cuda"));
    ran.fails(1, "the kernel `mix_f16_plain` differs");
}

#[test]
fn the_driver_refuses_what_its_documentation_forbids() {
    let mut command = std::process::Command::new(root().join("cross/emulate"));
    command
        .arg("python3")
        .arg(root().join("edge/tests/peers/misuse_driver.py"));
    let ran = crate::Ran::from(command.output().unwrap()).ok();
    assert!(ran.out.lines().count() > 15, "{}", ran.out);
}
