//! Runs the tests in `../peers`, which hold the binary to the official SDKs, SciPy, Inspect AI,
//! Chromium, Firefox, axe, llama-server and Ollama.

use std::path::Path;
use std::process::Command;

use crate::skip;

fn pytest(file: &str) {
    let packages = "pytest anthropic axe_playwright_python google.genai inspect_ai junitparser openai openrouter selenium statsmodels";
    let look = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))";
    if !Command::new("python3")
        .args(["-c", look])
        .args(packages.split(' '))
        .output()
        .is_ok_and(|it| it.status.success())
    {
        return skip(&format!(
            "{file} needs: pip install -r edge/tests/peers/requirements.txt"
        ));
    }
    let output = Command::new("python3")
        .args([
            "-B",
            "-m",
            "pytest",
            "-q",
            "-rfEs",
            "-p",
            "no:cacheprovider",
            file,
        ])
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/peers"))
        .envs([
            ("EDGEVAL", env!("CARGO_BIN_EXE_edgeval")),
            ("NO_PROXY", "127.0.0.1"),
        ])
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{said}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    said.lines()
        .filter(|line| line.starts_with("SKIPPED"))
        .for_each(skip);
}

#[test]
fn every_provider_keeps_one_contract() {
    pytest("test_providers.py");
}

#[test]
fn compat_works_with_a_real_llama_server() {
    pytest("test_llama_server.py");
}

#[test]
fn compat_names_only_what_a_real_ollama_heeds() {
    pytest("test_ollama.py");
}

#[test]
fn a_suite_takes_its_tools_from_the_official_sdk_over_http() {
    pytest("test_mcp.py");
}

#[test]
fn the_statistics_agree_with_scipy_and_statsmodels() {
    pytest("test_statistics.py");
}

#[test]
fn serve_works_with_the_official_client_and_inspect() {
    pytest("test_serve.py");
}

#[test]
fn the_report_works_in_chromium_and_firefox() {
    pytest("test_report.py");
}

#[test]
fn exported_logs_open_in_inspect() {
    pytest("test_inspect.py");
}

#[test]
fn a_real_parser_reads_the_junit_of_a_gate() {
    pytest("test_junit.py");
}
