//! Groups the commands and flags in `--help` by what a user wants to do, as the manual does.

use clap::Command;

const COMMANDS: [(&str, &str); 6] = [
    ("Run an evaluation", "run suite model"),
    ("Read the results", "table report compare curve"),
    ("Find what went wrong", "errors show probe"),
    ("Mend calls to your own tools", "lint tune serve"),
    (
        "Keep and share results",
        "export import merge rescore remove",
    ),
    ("Set up and check a machine", "doctor replay completions"),
];

/// By their long names. A flag that is not here keeps its heading.
const SWEEP_FLAGS: [(&str, &str); 6] = [
    ("What to run", "model set limit task shard repeats"),
    (
        "What to vary",
        "temperature schema decoding system replace-system thinking effort quant lora",
    ),
    (
        "Sampling and limits",
        "seed top-k top-p min-p max-tokens max-turns context",
    ),
    (
        "Served models and cost",
        "dry-run max-cost prices concurrency retries timeout",
    ),
    ("Scoring", "held-out judge judge-repeats fail-under latency"),
    ("Results", "db label fresh out tools format"),
];

fn list_of_commands(cli: &Command) -> String {
    let style = cli.get_styles().get_header();
    let mut list = String::new();
    for (heading, names) in COMMANDS {
        list += &format!("{style}{heading}:{style:#}\n");
        for name in names.split(' ') {
            let about = cli.find_subcommand(name).and_then(Command::get_about);
            let about = about.map(ToString::to_string).unwrap_or_default();
            list += &format!("  {name:<12} {about}\n");
        }
        list += "\n";
    }
    list + &format!("{style}Options:{style:#}")
}

fn with_flag_groups(mut command: Command) -> Command {
    let flags = SWEEP_FLAGS
        .iter()
        .flat_map(|(heading, names)| names.split(' ').map(move |name| (*heading, name)));
    for (order, (heading, name)) in flags.enumerate() {
        let found = command
            .get_arguments()
            .find(|flag| flag.get_long() == Some(name));
        if let Some(id) = found.map(|flag| flag.get_id().clone()) {
            command = command.mut_arg(id, |flag| flag.help_heading(heading).display_order(order));
        }
    }
    // Headings come in the order of their flags, and a flag that is changed goes last.
    let others = command
        .get_arguments()
        .filter(|flag| flag.get_help_heading() == Some("Local models"));
    let others: Vec<_> = others.map(|flag| flag.get_id().clone()).collect();
    others
        .into_iter()
        .fold(command, |command, id| command.mut_arg(id, |flag| flag))
}

pub fn grouped(cli: Command) -> Command {
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}\n{{options}}{{after-help}}",
        list_of_commands(&cli)
    );
    cli.help_template(template)
        .mut_subcommand("run", with_flag_groups)
        .mut_subcommand("tune", with_flag_groups)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn every_command_and_every_flag_of_a_sweep_is_in_a_group() {
        let cli = grouped(Cli::command());
        let listed: BTreeSet<&str> = COMMANDS.iter().flat_map(|it| it.1.split(' ')).collect();
        assert_eq!(
            listed,
            cli.get_subcommands().map(Command::get_name).collect()
        );
        for name in ["run", "tune"] {
            let flags = cli.find_subcommand(name).unwrap().get_arguments();
            for flag in flags.filter(|flag| !flag.is_positional()) {
                assert!(flag.get_help_heading().is_some(), "{name} {flag}");
            }
        }
    }
}
