//! The `ringmill` command.

mod banner;
mod local;
mod serve;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A Kafka-compatible broker for bare-metal Linux.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node until SIGTERM or Ctrl-C.
    Serve {
        /// Kafka's server.properties. Without it the node listens on 127.0.0.1:9092 and keeps its data in
        /// ./ringmill-data.
        file: Option<PathBuf>,
        /// A setting that wins over the file's. It may be given many times.
        #[arg(long = "override", value_name = "KEY=VALUE")]
        overrides: Vec<String>,
    },
    /// Run a cluster of three nodes on this machine, for trying things out, until SIGTERM or Ctrl-C.
    Local {
        /// Where the nodes keep their settings, logs and data.
        #[arg(long, default_value = "ringmill-local")]
        dir: PathBuf,
        /// The first of six ports on 127.0.0.1: three for clients, and three for the quorum.
        #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..=65_530))]
        port: u16,
        /// A setting for every node. It may be given many times.
        #[arg(long = "override", value_name = "KEY=VALUE")]
        overrides: Vec<String>,
    },
}

/// Exits with 1 if the command fails, and with 2 if its arguments make no sense.
pub fn main() -> ExitCode {
    abort_on_panic();
    let command = Arguments::parse().command;
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false).init();
    let outcome = match command {
        Command::Serve { file, overrides } => serve::run(file.as_deref(), &overrides),
        Command::Local { dir, port, overrides } => local::run(&dir, port, &overrides),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            tracing::error!("{failure}");
            ExitCode::FAILURE
        }
    }
}

/// No core may outlive another, whichever way the binary was built.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
