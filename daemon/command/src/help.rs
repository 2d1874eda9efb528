//! Shell completions and manual pages, made from the same definitions as `--help`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;

pub fn print_completions(shell: clap_complete::Shell, cli: &clap::Command) {
    // The generators offer hidden subcommands too.
    let shown = cli.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut cli = clap::Command::new("ferricl").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "ferricl", &mut script);
    // A reader that has seen enough, such as `head`, is no error.
    drop(io::stdout().write_all(&script));
}

pub fn write_manual_pages(dir: PathBuf, cli: clap::Command) -> anyhow::Result<()> {
    clap_mangen::generate_to(cli, &dir).with_context(|| format!("cannot write to {}", dir.display()))
}
