//! The commands of the Jetson page, as they stand there and in their order.
//!
//! Folders play the workstation and the board, a loopback server the hub, and the emulator the GPU.

use std::process::Command;

use edgeval_models::digest::sha256;
use serde_json::json;

use crate::server::{Server, response};
use crate::{Ran, Scratch, columns, root, skip, tiny_model};

/// The package has this build's binary, since a test cannot wait for a cross build or run its
/// result.
const WORKSTATION: &str = r#"
cross/build() {
    local name=edgeval-0.1.0-$1
    mkdir -p "$name" dist
    ln -s "$BINARY" "$name/edgeval"
    cp "$ROOT/cross/gpu-check" "$name"
    tar czf "dist/$name.tar.gz" "$name"
    (cd dist && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
}
cargo() { [ "$1 $2 $3" = "run --release --" ] && "$BINARY" "${@:4}"; }
scp() { [ "${*: -1}" = board: ] && cp "${@:1:$#-1}" ../board; }
"#;

/// The sweep is cut short, since random weights never stop writing.
const BOARD: &str = r#"
sudo() { [ "$1 $3" = "install /usr/local/bin" ] && ln -s "$PWD/$2" installed; }
edgeval() {
    [ "$1" != run ] || set -- "$@" --limit 1 --max-tokens 4
    ./installed "$@"
}
"#;

fn hub() -> Server {
    let weights = std::fs::read(tiny_model("gemma4-edge-Q4_0.gguf")).unwrap();
    Server::start(move |asked| {
        let file = |path| {
            json!({
                "type": "file",
                "path": path,
                "oid": "aa",
                "size": weights.len(),
                "lfs": {"oid": sha256(&weights)},
            })
        };
        match asked
            .path
            .replace("google/gemma-4-E2B-it-qat-q4_0-gguf", "REPO")
            .as_str()
        {
            "/api/models/REPO/revision/main" => response(200, r#"{"sha": "c0ffee"}"#),
            "/api/models/REPO/tree/c0ffee?recursive=true" => response(
                200,
                json!([
                    file("gemma-4-E2B-it-mmproj.gguf"),
                    file("gemma-4-E2B_q4_0-it.gguf")
                ])
                .to_string(),
            ),
            "/REPO/resolve/c0ffee/gemma-4-E2B_q4_0-it.gguf" => response(200, &weights),
            _ => response(404, ""),
        }
    })
}

#[test]
fn the_jetson_page_leads_from_a_workstation_to_an_audited_table() {
    let offline = ["unshare", "--user", "--map-root-user", "--net"];
    if !Command::new(offline[0])
        .args(&offline[1..])
        .arg("true")
        .status()
        .is_ok_and(|status| status.success())
    {
        return skip("unshare cannot make a network namespace here");
    }
    let page = std::fs::read_to_string(root().join("docs/jetson.md")).unwrap();
    let blocks: Vec<&str> = page
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap())
        .collect();
    let hub = hub();
    let scratch = Scratch::new();
    let shell = |machine: &str, wrapper: &[&str], script: String| {
        std::fs::create_dir_all(scratch.path(machine)).unwrap();
        let mut command = Command::new("env");
        command
            .args(wrapper)
            .args(["bash", "-euc", &script])
            .current_dir(scratch.path(machine));
        command
            .env("BINARY", env!("CARGO_BIN_EXE_edgeval"))
            .env("ROOT", root())
            .env("HF_ENDPOINT", &hub.url);
        Ran::from(
            command
                .env("HF_HUB_CACHE", "hub")
                .env("EDGEVAL_CACHE", "cache")
                .output()
                .unwrap(),
        )
        .ok()
    };
    shell("board", &[], "true".into());
    shell("workstation", &[], format!("{WORKSTATION}{}", blocks[0]));

    // With this little memory, `gpu-check` times neither shape, which would take the emulator
    // hours.
    let emulate = root().join("cross/emulate");
    let on_board = [
        &[emulate.to_str().unwrap(), "--memory", "1500"],
        &offline[..],
    ]
    .concat();
    shell("board", &on_board, format!("{BOARD}{}", blocks[1]))
        .says("gemma-4-e2b: 6 episodes to run");
    let table = scratch
        .run("table --db board/edgeval.db --format json")
        .ok()
        .json();
    let rows = columns(
        table.as_array().unwrap(),
        &["model", "where", "episodes", "errored"],
    );
    assert_eq!(
        rows,
        json!(vec![json!(["gemma-4-e2b", "emulated", 1, 0]); 6])
    );
    let report = edgeval_models::files::read_json(&scratch.path("board/gpu-check.json")).unwrap();
    assert!(
        report["error"].is_null() && report["kernels"][0]["result"] == "exact",
        "{report}"
    );
    assert!(
        report["notes"]
            .to_string()
            .contains("gemma-4-12b was not timed")
    );

    let fetch = r#"scp() { cp "../board/${1#board:}" "$2"; }"#;
    shell(
        "workstation",
        &[],
        format!("{WORKSTATION}{fetch}\n{}", blocks[2]),
    )
    .says("6 episodes, all identical");
}
