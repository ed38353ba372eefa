//! Downloads, from a loopback server that plays the hub.

use edgeval_models::digest::sha256;
use serde_json::json;

use crate::server::{Asked, Server, response};
use crate::{Scratch, skip, tiny_model};

fn weights() -> Vec<u8> {
    std::fs::read(tiny_model("qwen3.gguf")).unwrap()
}

fn hub(mut serve: impl FnMut(&Asked) -> Vec<u8> + Send + 'static) -> (Scratch, Server) {
    let server = Server::start(move |asked| {
        let file = |path| {
            json!({
                "type": "file",
                "path": path,
                "oid": "aa",
                "size": weights().len(),
                "lfs": {"oid": sha256(weights())},
            })
        };
        match asked.path.as_str() {
            "/api/models/o/r/revision/main" => response(200, r#"{"sha": "c0ffee"}"#),
            "/api/models/o/r/tree/c0ffee?recursive=true" => response(
                200,
                json!([
                    file("mmproj.gguf"),
                    file("../out.gguf"),
                    file("m-BF16.gguf")
                ])
                .to_string(),
            ),
            "/o/r/resolve/c0ffee/m-BF16.gguf" => serve(asked),
            _ => response(404, ""),
        }
    });
    (
        Scratch::new()
            .with("HF_HUB_CACHE", "hub")
            .with("HF_ENDPOINT", &server.url)
            .with("HF_TOKEN", "hf_test"),
        server,
    )
}

#[test]
fn a_broken_download_resumes_into_the_standard_cache() {
    let (scratch, server) = hub(|asked| {
        let from = asked.headers.lines().find_map(|line| {
            line.strip_prefix("range: bytes=")?
                .strip_suffix('-')?
                .parse::<usize>()
                .ok()
        });
        from.map_or_else(
            || response(200, weights())[..9000].to_vec(),
            |from| response(206, &weights()[from..]),
        )
    });
    assert_eq!(
        scratch.run("model pull hf:o/r").ok().out,
        "hub/models--o--r/snapshots/c0ffee/m-BF16.gguf\n"
    );
    let asked = server.take();
    assert!(
        asked.len() == 4
            && asked
                .iter()
                .all(|asked| asked.headers.contains("bearer hf_test"))
    );
    assert_eq!(
        std::fs::read(scratch.path(&format!("hub/models--o--r/blobs/{}", sha256(weights()))))
            .unwrap(),
        weights()
    );
    assert_eq!(
        std::fs::read_to_string(scratch.path("hub/models--o--r/refs/main")).unwrap(),
        "c0ffee"
    );

    scratch.run("model logits hf:o/r:BF16 --tokens 1").ok();
    assert!(
        server.take().is_empty(),
        "a cached model opens no connection"
    );
}

#[test]
fn a_gated_missing_or_damaged_download_says_what_to_do() {
    let (scratch, _server) = hub(|_| response(403, ""));
    scratch.run("model pull hf:o/r").fails(
        2,
        "accept its terms at https://huggingface.co/o/r and set HF_TOKEN",
    );
    scratch
        .run("model pull hf:o/missing")
        .fails(2, "Check the name");
    scratch
        .run("model pull hf:o/r:Q4_0")
        .fails(2, "m-BF16.gguf");

    let (scratch, server) = hub(|_| response(200, vec![0; weights().len()]));
    scratch.run("model pull hf:o/r").fails(1, "SHA-256");
    server.take();
    scratch
        .run("model logits hf:o/r --tokens 1 --offline")
        .fails(2, "downloads are off");
    scratch
        .with("HF_HUB_OFFLINE", 1)
        .run("run commuter --model hf:o/r")
        .fails(2, "edgeval model pull");
    assert!(server.take().is_empty());
}

#[test]
fn a_pulled_folder_runs_a_whole_sweep_with_no_network() {
    let (workstation, _server) = hub(|_| response(200, weights()));
    let board = Scratch::new();
    assert_eq!(
        workstation.run("model pull hf:o/r --to carried").ok().out,
        "carried/m-BF16.gguf\n"
    );
    std::fs::rename(workstation.path("carried"), board.path("carried")).unwrap();
    drop(workstation);

    let isolated = |line| board.command(&["unshare", "--user", "--net"], line);
    if !isolated("--version")
        .output()
        .is_ok_and(|output| output.status.success())
    {
        return skip("unshare cannot make a network namespace here");
    }
    Scratch::finish(
        isolated("run commuter --model carried/m-BF16.gguf --limit 2 --max-tokens 4"),
        "",
    )
    .ok();
    assert_eq!(board.table()[0]["episodes"], 2);
}

#[test]
fn a_folder_with_one_gguf_model_is_that_model() {
    let scratch = Scratch::new();
    scratch.write("folder/m.gguf", weights());
    let expected = scratch
        .run("model logits folder/m.gguf --tokens 1,2")
        .ok()
        .out;
    for beside in [
        "mmproj-m.gguf",
        "mtp-m.gguf",
        "._m.gguf",
        "config.json",
        "README.md",
    ] {
        scratch.write(&format!("folder/{beside}"), "{}");
        assert_eq!(
            scratch.run("model logits folder --tokens 1,2").ok().out,
            expected,
            "{beside}"
        );
    }
    scratch.write("folder/n.gguf", weights());
    scratch.run("model logits folder --tokens 1").fails(
        2,
        "several GGUF models, so give the file itself: m.gguf, n.gguf",
    );
    scratch.write("empty/README.md", "");
    scratch
        .run("model logits empty --tokens 1")
        .fails(2, "no config.json, and no GGUF model");
}

#[test]
fn a_name_means_one_file_whatever_the_cache_holds_and_however_the_hub_answers() {
    let file =
        |path: &str| json!([{"type": "file", "path": path, "oid": "aa", "size": weights().len()}]);
    let mut is_busy = true;
    let server = Server::start(move |asked| match asked.path.as_str() {
        _ if !asked.headers.contains("bearer hf_older") => response(401, ""),
        _ if std::mem::take(&mut is_busy) => response(429, ""),
        "/api/models/o/r/revision/main" => response(200, r#"{"sha": "c0ffee"}"#),
        "/api/models/o/r/revision/v1" => response(200, r#"{"sha": "01d"}"#),
        path if path.ends_with("?recursive=true") => {
            let page = String::from_utf8(response(200, file("m-Q8_0.gguf").to_string())).unwrap();
            let link = format!("X\r\nLink: <http://hub.invalid{path}&cursor=2>; rel=\"next\"\r\n");
            page.replacen("X\r\n", &link, 1).into()
        }
        path if path.ends_with("&cursor=2") => response(200, file("m-Q4_0.gguf").to_string()),
        _ => response(200, weights()),
    });
    let scratch = Scratch::new()
        .with("HF_ENDPOINT", &server.url)
        .with("HF_HUB_CACHE", "")
        .with("HUGGINGFACE_HUB_CACHE", "hub")
        .with("HF_TOKEN", "")
        .with("HUGGING_FACE_HUB_TOKEN", "hf_older");
    let has = |file: &str| {
        scratch
            .path(&format!("hub/models--o--r/snapshots/{file}"))
            .exists()
    };
    scratch.run("model pull hf:o/r:Q8_0").ok();
    scratch
        .run("model logits hf:o/r --tokens 1 --offline")
        .fails(2, "not in the cache");

    // Another client leaves no list of the repository's files.
    std::fs::remove_dir_all(scratch.path("hub/models--o--r/edgeval")).unwrap();
    scratch
        .run("model logits hf:o/r --tokens 1 --offline")
        .ok()
        .says("the cached m-Q8_0.gguf");
    scratch.run("model logits hf:o/r --tokens 1").ok();
    assert!(has("c0ffee/m-Q4_0.gguf"));

    scratch.run("model pull hf:o/r@v1").ok();
    scratch
        .run("model logits hf:o/r@v1 --tokens 1 --offline")
        .ok();
    assert!(has("01d/m-Q4_0.gguf"));
    scratch
        .with("HF_TOKEN", "hf_stale")
        .run("model pull hf:o/r")
        .fails(2, "has expired");
}
