//! Colours, pipes and completions.

use std::process::Command;

use crate::{Scratch, skip};

#[test]
fn only_a_terminal_gets_colours_and_no_color_turns_them_off() {
    let help = |no_color: &str| {
        let scratch = Scratch::new()
            .with("NO_COLOR", no_color)
            .with("TERM", "xterm")
            .with("CLICOLOR_FORCE", "");
        scratch
            .command(&["sh", "-c", "script -qec \"$0 $1\" /dev/null"], "--help")
            .output()
            .unwrap()
    };
    assert!(
        !Scratch::new()
            .with("CLICOLOR_FORCE", "")
            .run("--help")
            .ok()
            .out
            .contains('\u{1b}')
    );
    if !help("").status.success() {
        return skip("`script` cannot make a terminal here");
    }
    assert_eq!(
        ["", "1"].map(|no_color| help(no_color).stdout.contains(&0x1b)),
        [true, false]
    );
}

#[test]
fn a_closed_pipe_is_no_failure_and_stops_no_sweep() {
    let scratch = Scratch::new();
    for line in [
        "run nesting --model oracle",
        "table --format csv",
        "export",
        "show",
        "completions bash",
        "suite list",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = scratch
            .command(&[], line)
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .status()
            .unwrap();
        assert_eq!(ended.code(), Some(0), "{line}");
    }
    assert_eq!(scratch.table()[0]["passed"], 50);
    let full = std::fs::File::create("/dev/full").unwrap();
    assert_eq!(
        scratch
            .command(&[], "export")
            .stdout(full)
            .output()
            .unwrap()
            .status
            .code(),
        Some(1)
    );
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = Scratch::new().run("completions bash").ok().out;
    let completed = |words: &str| {
        let ask = format!("COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))");
        let call =
            r#"_edgeval edgeval "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        let scratch = Scratch::new();
        scratch.write("try", format!("{script}\n{ask}; {call}"));
        String::from_utf8(
            Command::new("bash")
                .arg(scratch.path("try"))
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    assert_eq!(completed("edgeval ta"), "table\n");
    assert_eq!(
        completed("edgeval run --temp"),
        "--temperature --template\n"
    );
}
